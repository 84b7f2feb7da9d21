//! The flags that say what to sample and how, which `record`, `top` and `serve` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use nperf_sampler::{Rate, procfs, sys};

use super::values::{self, Ids};
use super::{Console, called_as_perf};
use crate::base::{Pid, Tid};
use crate::profiler::config;
use crate::profiler::targets::processes_named;
use crate::{Builder, Error, ErrorKind, Profiler, Result};

#[derive(Args)]
#[command(next_help_heading = "Targets")]
pub(super) struct SamplingArgs {
    /// Launch this command and follow its threads and children; beside another target it only sets the duration
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    /// These processes, with the threads and children that they start later
    #[arg(short, long, value_name = "PID,…", value_parser = values::ids)]
    pid: Vec<Ids>,
    /// Exactly these threads, of any processes
    #[arg(short, long, value_name = "TID,…", value_parser = values::ids)]
    tid: Vec<Ids>,
    /// Every process of this name
    #[arg(long)]
    name: Vec<String>,
    /// Beside -p or --name, also the descendants that already exist
    #[arg(long)]
    with_children: bool,
    /// Wait for a process of that name to appear
    #[arg(long, requires = "name")]
    wait: bool,
    /// Of the targets, only the threads whose name matches; repeatable
    #[arg(long, value_name = "GLOB")]
    thread: Vec<String>,
    /// Every process, on all CPUs
    #[arg(short, long)]
    all_cpus: bool,
    /// Every process, on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpu_list)]
    cpu: Option<Cpus>,
    /// Every process in this cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<PathBuf>,

    /// Samples a second of each running thread, or `max` [default: 997]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, help_heading = "Sampling")]
    freq: Option<u64>,
    /// The event, by perf's name; see `nperf list` [default: task-clock]
    #[arg(short, long, help_heading = "Sampling")]
    event: Vec<String>,
    /// Sample once in this many events, instead of at a frequency
    #[arg(short, long, value_name = "PERIOD", conflicts_with = "freq", help_heading = "Sampling")]
    count: Option<u64>,
    /// How to unwind, and how much stack the kernel copies [default: auto]
    #[arg(long, value_name = "auto|fp|dwarf[,BYTES]", value_parser = call_graph, help_heading = "Sampling")]
    call_graph: Option<CallGraph>,
    /// Accepted for perf's sake: stacks are always recorded
    #[arg(short = 'g', help_heading = "Sampling")]
    _stacks: bool,
    /// Never look beyond the kernel's copy of the stack
    #[arg(long, help_heading = "Sampling")]
    no_stitch: bool,
    /// Add the time that threads spend blocked or waiting for a CPU
    #[arg(long, help_heading = "Sampling")]
    off_cpu: bool,
    /// Also store command lines and the titles that processes give themselves; they can hold secrets
    #[arg(long, help_heading = "Sampling")]
    args: bool,
    /// Stop after this long, as in 30, 1.5s, 500ms or 2m
    #[arg(short, long, value_name = "TIME", value_parser = values::seconds, help_heading = "Sampling")]
    duration: Option<Duration>,
    /// Wait this long before sampling; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = values::milliseconds, help_heading = "Sampling")]
    delay: Option<Duration>,
    /// The size of each CPU's ring, in pages or with K, M or G
    #[arg(short, long, value_name = "PAGES", value_parser = ring_size, help_heading = "Sampling")]
    mmap_pages: Option<usize>,
    /// Accepted for perf's sake: the clock is always monotonic
    #[arg(short = 'k', long = "clockid", value_name = "mono", value_parser = clock, help_heading = "Sampling")]
    _clock: Option<String>,
    /// Run nperf's threads on these CPUs; by default they keep off those that targets are pinned to
    #[arg(long, value_name = "LIST", value_parser = cpu_list, help_heading = "Sampling")]
    own_cpus: Option<Cpus>,
    /// Look for debug files in this folder too, by build id; repeatable
    #[arg(long, value_name = "DIR", help_heading = "Sampling")]
    debug_dir: Vec<PathBuf>,
    /// Only user code, as with the event's :u
    #[arg(long, hide = true, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Only the kernel, as with the event's :k
    #[arg(long, hide = true)]
    all_kernel: bool,
}

#[derive(Clone)]
struct Cpus(Vec<u32>);

fn cpu_list(text: &str) -> Result<Cpus, String> {
    let cpus = procfs::parse_cpu_list(text).filter(|cpus| !cpus.is_empty());
    cpus.map(Cpus).ok_or_else(|| "write CPUs as numbers and ranges below 8192, as in 0-3,8".into())
}

fn frequency(text: &str) -> Result<u64, String> {
    match text.parse() {
        Ok(hertz @ 1..) => Ok(hertz),
        _ if text == "max" => {
            Ok(procfs::sysctl("perf_event_max_sample_rate").map_or(100_000, |limit| limit.max(1) as u64))
        }
        _ => Err("the frequency (-F) is a whole number of samples a second above 0, such as 997".into()),
    }
}

#[derive(Clone, Copy, Default)]
struct CallGraph {
    frame_pointers: bool,
    bytes: Option<usize>,
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size.parse::<usize>()))) {
        ("auto" | "dwarf", None) => Ok(CallGraph::default()),
        // perf's number here is a limit on frames, and nperf's is above any that the kernel allows.
        ("fp", None | Some(Ok(_))) => Ok(CallGraph { frame_pointers: true, bytes: None }),
        ("auto" | "dwarf", Some(Ok(bytes @ 8..=65_536))) => Ok(CallGraph { frame_pointers: false, bytes: Some(bytes) }),
        ("auto" | "dwarf", Some(_)) => {
            Err("the kernel copies from 8 to 65528 bytes; deeper stacks are stitched".into())
        }
        ("lbr", _) => Err("nperf does not read the last branch record; auto gives whole stacks without it".into()),
        _ => Err("use auto, fp, dwarf or dwarf,BYTES".into()),
    }
}

fn ring_size(text: &str) -> Result<usize, String> {
    // What follows a comma is for perf's AUX area, which nperf has no use for.
    let size = text.split(',').next().unwrap_or_default();
    let (number, unit) = size.split_at(size.find(char::is_alphabetic).unwrap_or(size.len()));
    let unit = match unit.to_ascii_uppercase().as_str() {
        "" => Some(sys::page_size()),
        "B" => Some(1),
        "K" => Some(1 << 10),
        "M" => Some(1 << 20),
        "G" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse::<usize>().ok().zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
    bytes
        .filter(|bytes| (1..=1 << 30).contains(bytes))
        .ok_or_else(|| "give pages, or a size up to 1G, as in 512 or 8M".into())
}

fn clock(text: &str) -> Result<String, String> {
    match text.to_ascii_lowercase().trim_start_matches("clock_") {
        "mono" | "monotonic" | "1" => Ok(text.into()),
        _ => Err("nperf records on the monotonic clock only; profiles also hold the wall-clock time".into()),
    }
}

impl SamplingArgs {
    /// Checks the flags.
    pub fn builder(&self, console: Console) -> Result<Builder> {
        let mut builder = Profiler::builder();
        let options = &mut builder.options;
        let ids = |lists: &[Ids]| lists.iter().flat_map(|list| list.0.clone()).collect::<Vec<_>>();
        let targets = &mut options.targets;
        targets.pids = ids(&self.pid).into_iter().map(Pid).collect();
        targets.tids = ids(&self.tid).into_iter().map(Tid).collect();
        targets.names = self.name.clone();
        (targets.cpus, targets.cgroup) = (self.cpu.clone().map(|cpus| cpus.0), self.cgroup.clone());
        targets.with_children = self.with_children;
        targets.stores_args = self.args;
        // perf lets -p and -t override -a, and samples everything when it is given nothing.
        targets.everything = targets.is_empty() && (self.all_cpus || (called_as_perf() && self.command.is_empty()));
        if targets.is_empty() && self.command.is_empty() {
            let cure = "give a command after `--`, or -p PID, -t TID, --name NAME, -a, -C LIST or -G CGROUP";
            return Err(Error::new(ErrorKind::InvalidInput, "there is nothing to sample").with_cure(cure));
        }
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            let message = format!("--debug-dir {} is not a folder", folder.display());
            return Err(
                Error::new(ErrorKind::NotFound, message).with_cure("name the folder that holds the debug files")
            );
        }
        let CallGraph { frame_pointers, bytes } = self.call_graph.unwrap_or_default();
        options.rate = self.count.map(Rate::Period).or(self.freq.map(Rate::Frequency)).unwrap_or(options.rate);
        (options.frame_pointers, options.stack_bytes, options.ring_bytes) = (frame_pointers, bytes, self.mmap_pages);
        (options.stitch, options.off_cpu, options.owns_process) = (!self.no_stitch, self.off_cpu, true);
        (options.delay, options.duration) = (self.delay.unwrap_or_default(), self.duration);
        (options.thread_names, options.own_cpus) = (self.thread.clone(), self.own_cpus.clone().map(|cpus| cpus.0));
        options.vocabulary = super::vocabulary::FLAGS;
        options.search = super::debug_search(&self.debug_dir, console);
        if !self.event.is_empty() {
            options.event = self.event.join(",");
        } else if called_as_perf() {
            options.event = "cycles".into();
            if !config::config(options).is_ok_and(|config| config.negotiate().is_ok()) {
                options.event = "cpu-clock".into();
            }
        }
        if self.all_user || self.all_kernel {
            let name = options.event.split(':').next().unwrap_or_default();
            options.event = format!("{name}:{}", if self.all_user { 'u' } else { 'k' });
        }
        config::config(options)?;
        nperf_symbolize::guard_mappings();
        Ok(builder)
    }

    /// With `--wait`, returns once each name has a process.
    pub fn wait_for_names(&self, console: Console) {
        for name in self.name.iter().filter(|name| self.wait && processes_named(name).is_empty()) {
            console.say(format_args!("waiting for a process named {name}"));
            while processes_named(name).is_empty() {
                std::thread::sleep(Duration::from_millis(25));
            }
        }
    }

    /// Whether there is a target besides the command.
    pub fn attaches(&self) -> bool {
        !(self.pid.is_empty() && self.tid.is_empty() && self.name.is_empty())
            || self.all_cpus
            || self.cpu.is_some()
            || self.cgroup.is_some()
    }

    /// The process that stands for the targets in a file's name.
    pub fn first_pid(&self) -> Option<u32> {
        let given = self.pid.iter().chain(&self.tid).flat_map(|list| &list.0).find_map(|&id| procfs::status(Tid(id)));
        given.map(|status| status.pid).or_else(|| processes_named(self.name.first()?).first().copied()).map(|pid| pid.0)
    }
}
