//! Turns options into an open sampler and a pipeline that knows what was there at the start.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nperf_sampler::{Config, Event, EventKind, Granted, Rate, Sampler, Task, procfs, sys};
use nperf_unwind::{Method, Registers};

use super::builder::Options;
use super::explain;
use super::launch::Gate;
use super::placement::Placement;
use super::targets::Resolved;
use crate::glob::Glob;
use crate::pipeline::{Basis, Pipeline, Selection, Settings, Terms};
use crate::profile::{Meta, Unit};
use crate::span::SpanReader;
use crate::text::count;
use crate::{Error, ErrorKind, Result};

pub(super) struct Plan {
    pub options: Options,
    pub targets: Resolved,
    pub warnings: Vec<String>,
    /// The most threads to unwind on.
    pub workers: usize,
    /// The event as it was asked for.
    event: Event,
    selection: Selection,
    /// Holds a launched command back until its first instruction can be sampled.
    gate: Option<Gate>,
}

fn invalid(message: String, cure: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

/// Parses perf's spelling of one event, with its modifiers.
pub(crate) fn parse_event(text: &str) -> Result<Event> {
    let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
    // nperf unwinds from the interrupt's registers, so asking for a precise address changes nothing.
    let has_known_modifiers = modifiers.chars().all(|letter| "ukpPH".contains(letter));
    match Event::named(name) {
        _ if text.contains([',', '{']) && !text.contains('/') => Err(invalid(
            format!("`{text}` names several events, and a recording has one"),
            "record each of them by itself",
        )),
        Some(event) if has_known_modifiers => {
            let (user, kernel) = (modifiers.contains('u'), modifiers.contains('k'));
            Ok(Event { user: user || !kernel, kernel: kernel || !user, ..event })
        }
        Some(_) => Err(invalid(
            format!("the modifier in `{text}` is not supported"),
            "use :u for user code or :k for the kernel",
        )),
        None if !has_known_modifiers => Err(invalid(
            format!("`{text}` looks like a tracepoint, and nperf samples none"),
            "for waits use --off-cpu; `nperf list` shows the events",
        )),
        None => {
            Err(invalid(format!("there is no event named `{text}`"), "`nperf list` shows the events of this machine"))
        }
    }
}

/// What to ask the kernel for.
pub(crate) fn config(options: &Options) -> Result<Config> {
    let event = parse_event(&options.event)?;
    match options.rate {
        Rate::Frequency(0) => {
            return Err(invalid("the frequency (-F) is 0".into(), "give samples a second, such as 997"));
        }
        Rate::Period(period) if period as i64 <= 0 => {
            return Err(invalid(
                format!("the period (-c) of {period} is out of range"),
                "give events for each sample, such as 1000",
            ));
        }
        _ => {}
    }
    if options.off_cpu && event.kind != EventKind::Clock {
        let message = format!("off-CPU time cannot be added to `{}`, which is not a time", options.event);
        return Err(invalid(message, "use the event task-clock"));
    }
    if options.off_cpu && options.targets.cpus.is_some() {
        let message = "off-CPU time cannot be measured on some CPUs only (-C), as a thread may wake on another";
        return Err(invalid(message.into(), "sample processes or all CPUs, and filter afterwards"));
    }
    if options.history.is_some_and(|history| history.is_zero()) {
        return Err(invalid("the history is 0 long".into(), "give the time to keep, such as 60s"));
    }
    let Options { rate, stack_bytes, ring_bytes, off_cpu: switches, .. } = *options;
    Ok(Config { event, rate, register_mask: Registers::PERF_MASK, stack_bytes, ring_bytes, switches })
}

impl Plan {
    pub fn open(options: Options, mut gate: Option<Gate>) -> Result<(Self, Sampler, Placement)> {
        let config = config(&options)?;
        // Without descriptors /proc cannot be read, and every target would seem to be gone.
        let needed = procfs::open_descriptors() + 32;
        sys::reserve_descriptors(needed).map_err(|limit| {
            explain::sampler_error(nperf_sampler::Error::Descriptors { needed, limit }, &config.event)
        })?;
        let names = options.thread_names.iter().map(|glob| Glob::new(glob)).collect::<Result<_>>()?;
        let launched = gate.as_mut().map(Gate::child).transpose()?;
        let mut warnings = Vec::new();
        let targets = options.targets.resolve(launched, options.delay.is_zero(), &mut warnings)?;
        let placement = Placement::new(&options, &targets)?;
        let sampler =
            Sampler::open(&config, &targets.scope).map_err(|error| explain::sampler_error(error, &config.event))?;
        targets.check_attached(sampler.tasks(), &mut warnings)?;
        warnings.extend(notices(&config, &sampler.granted));
        let own_pid = std::process::id();
        let selection = Selection {
            names,
            only_pid: targets.is_own_process.then_some(own_pid),
            has_single_threads: !options.targets.tids.is_empty(),
            own_pid: (!targets.is_system_wide()).then_some(own_pid),
        };
        if !options.delay.is_zero() {
            gate.take().into_iter().for_each(Gate::open);
        }
        let workers = placement.cpu_count().div_ceil(2).max(placement.cpu_count().min(2)).min(16);
        Ok((Self { options, targets, warnings, workers, event: config.event, selection, gate }, sampler, placement))
    }

    /// Starts the events, and tells a new pipeline of the threads and mappings that are already there.
    pub fn begin(&mut self, sampler: &Sampler) -> Result<Pipeline> {
        let Granted { event, rate, .. } = &sampler.granted;
        let (is_clock, is_whole) = (event.kind == EventKind::Clock, self.event.user && self.event.kernel);
        let start = sys::now();
        let start_unix = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
        let period = sampler.granted.fixed_period().unwrap_or(0);
        let follows_threads = !self.targets.is_system_wide();
        let terms = Terms {
            basis: match () {
                _ if !(is_clock && is_whole) => Basis::Nothing,
                _ if follows_threads => Basis::Threads,
                _ => Basis::Sum,
            },
            period,
            cpus: sampler.cpus.len() as u64,
            kernel_is_hidden: !event.kernel,
            swaps_timers: !sampler.granted.inherits_guards,
            start,
        };
        let settings = Settings {
            is_live: true,
            same_kernel: true,
            cache: self.options.owns_process.then(runtime_folder).flatten(),
            method: if self.options.frame_pointers { Method::FramePointers } else { Method::Auto },
            stitch: self.options.stitch,
            follows_threads,
            sees_outsiders: !follows_threads && procfs::is_in_pid_namespace(),
            reads_titles: self.options.targets.stores_args,
            terms,
            selection: self.selection.clone(),
            search: self.options.search.clone(),
            workers: self.workers,
        };
        let modifier = match (event.user, event.kernel) {
            (true, true) => "",
            (true, false) => ":u",
            (false, _) => ":k",
        };
        let meta = Meta {
            target: self.targets.description.clone(),
            host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
            event: format!("{}{modifier}", event.name),
            unit: if is_clock { Unit::Nanoseconds } else { Unit::Events },
            period,
            frequency: if let &Rate::Frequency(hertz) = rate { hertz } else { 0 },
            off_cpu: self.options.off_cpu,
            start,
            start_unix,
            stack_bytes: sampler.granted.stack_bytes as u64,
            as_root: sys::user_id() == 0,
            is_stretch: self.is_stretch(),
            duration: 1,
        };
        let has_spans = !self.options.owns_process && self.targets.includes(std::process::id());
        let pipeline = Pipeline::new(settings, meta, has_spans.then(SpanReader::new));
        let mut pipeline = pipeline.map_err(|cause| Error::io("start a thread", &cause))?;
        match self.gate.take() {
            Some(gate) => {
                sampler.tasks().iter().for_each(|task| pipeline.adopt_unborn(task.pid));
                gate.open();
            }
            None => {
                sampler.set_enabled(true);
                self.adopt_tasks(&mut pipeline);
            }
        }
        if is_whole && !event.kernel && !is_clock {
            self.warnings.push(format!("{} in the kernel are left out, as this user may not sample there", event.name));
        }
        self.warnings.drain(..).for_each(|warning| pipeline.profile().quality.warn(warning));
        Ok(pipeline)
    }

    /// A launched command is a whole run, and so is what a program does between starting and stopping its profiler.
    fn is_stretch(&self) -> bool {
        let Options { targets, duration, history, .. } = &self.options;
        !targets.is_empty() || duration.is_some() || history.is_some()
    }

    fn adopt_tasks(&mut self, pipeline: &mut Pipeline) {
        for (pid, is_followed) in self.targets.processes() {
            for task in procfs::threads(pid).into_iter().map(|tid| Task { pid, tid }) {
                pipeline.adopt(task, is_followed || self.targets.names_thread(task), is_followed);
            }
            pipeline.open_books(pid, is_followed);
        }
        if !self.selection.names.is_empty() && pipeline.sampled_tids().is_empty() {
            let patterns = self.options.thread_names.join("` or `");
            self.warnings.push(format!(
                "no thread is named `{patterns}` so far; there are: {}",
                pipeline.thread_names().join(", ")
            ));
        }
    }
}

/// Where the command may keep things until the next boot. A host's library writes no such file.
fn runtime_folder() -> Option<PathBuf> {
    let parent = if sys::user_id() == 0 { "/run".into() } else { std::env::var_os("XDG_RUNTIME_DIR")? };
    Some(Path::new(&parent).join("nperf"))
}

/// Where what was granted falls short of what was asked.
fn notices(config: &Config, granted: &Granted) -> Vec<String> {
    let mut notices = Vec::new();
    if let Some(limit) = granted.clamped_to {
        notices.push(format!(
            "sampling at {} Hz, the kernel's maximum; to raise it: sudo sysctl kernel.perf_event_max_sample_rate=HZ",
            count(limit)
        ));
    }
    let samples_held = granted.ring_bytes / granted.stack_bytes;
    let is_tight = (samples_held as u64) < granted.expected_frequency() / 100 || granted.ring_bytes <= 512 << 10;
    let was_asked =
        config.ring_bytes.is_some() || config.stack_bytes.is_some_and(|bytes| bytes > granted.stack_bytes + 8);
    if granted.ring_bytes < granted.wanted_ring_bytes && (is_tight || was_asked) {
        notices.push(format!(
            "too little memory may be locked, so each ring has {} KiB instead of {} and a sample {} KiB of stack; \
             bursts may lose samples and deep stacks need stitching. To lift that, raise `ulimit -l`",
            granted.ring_bytes >> 10,
            granted.wanted_ring_bytes >> 10,
            granted.stack_bytes.div_ceil(1024),
        ));
    }
    notices
}
