//! The flags that say what to sample and how, which `record`, `top`, `serve` and `agent` share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use nperf_sampler::{Rate, procfs};

use super::debug_search::debug_search;
use super::sampling_values::{CallGraph, call_graph, clock, cpu_list, frequency, ring_size};
use super::values::{self, Ids, all_ids};
use crate::base::{Pid, Tid};
use crate::cli::os::{called_as_perf, inherited};
use crate::cli::ui::{Console, FLAGS};
use crate::profiler::config;
use crate::profiler::options::Side;
use crate::profiler::targets::processes_named;
use crate::{Builder, Error, ErrorKind, Layout, Profiler, Result};

/// How often `--wait` looks for its processes.
const WAIT_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Args)]
#[command(next_help_heading = "Targets")]
pub(crate) struct SamplingArgs {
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
    cpu: Option<Ids>,
    /// Every process in this cgroup
    #[arg(short = 'G', long)]
    cgroup: Option<PathBuf>,

    /// Samples a second of each running thread, or `max` [default: 997]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency, help_heading = "Sampling")]
    freq: Option<u64>,
    /// The events, by perf's names, as in cycles,page-faults/period=10/; see `nperf list` [default: task-clock]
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
    /// Also record what ended each wait, for `nperf why`; implies --off-cpu
    #[arg(long, help_heading = "Sampling")]
    wakers: bool,
    /// Also sample allocations, once in this many bytes on average [default: 512K]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes, help_heading = "Sampling")]
    #[arg(num_args = 0..=1, require_equals = true)]
    heap: Option<Option<u64>>,
    /// Also store command lines and the titles that processes give themselves; they can hold secrets
    #[arg(long, help_heading = "Sampling")]
    args: bool,
    /// Stop after this long, as in 30, 1.5s, 500ms or 2m
    #[arg(short, long, value_name = "TIME", value_parser = values::seconds, help_heading = "Sampling")]
    duration: Option<Duration>,
    /// Wait this long before sampling; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = values::milliseconds, help_heading = "Sampling")]
    delay: Option<Duration>,
    /// Open one event for each thread; by default nperf chooses a layout, and -v says which
    #[arg(long, conflicts_with = "per_cpu", help_heading = "Sampling")]
    per_thread: bool,
    /// Open one event for each CPU, in the targets' cgroup, and keep only the targets' samples
    #[arg(long, help_heading = "Sampling")]
    per_cpu: bool,
    /// The size of each ring, in pages or with K, M or G
    #[arg(short, long, value_name = "PAGES", value_parser = ring_size, help_heading = "Sampling")]
    mmap_pages: Option<usize>,
    /// Accepted for perf's sake: the clock is always monotonic
    #[arg(short = 'k', long = "clockid", value_name = "mono", value_parser = clock, help_heading = "Sampling")]
    _clock: Option<String>,
    /// Run nperf's threads on these CPUs; by default they keep off those that targets are pinned to
    #[arg(long, value_name = "LIST", value_parser = cpu_list, help_heading = "Sampling")]
    own_cpus: Option<Ids>,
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

impl SamplingArgs {
    /// The command to launch, if there is one.
    pub fn command_to_launch(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        inherited::pass_on(command.args(arguments));
        Some(command)
    }

    /// Checks the flags.
    pub fn builder(&self, console: Console) -> Result<Builder> {
        let mut builder = Profiler::builder();
        self.set_targets(&mut builder)?;
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            let message = format!("--debug-dir {} is not a folder", folder.display());
            return Err(
                Error::new(ErrorKind::NotFound, message).with_cure("name the folder that holds the debug files")
            );
        }
        self.set_tunings(&mut builder);
        builder.options.search = debug_search(&self.debug_dir, console);
        self.set_event(&mut builder);
        config::config(&builder.options)?;
        nperf_symbolize::guard_mappings();
        Ok(builder)
    }

    fn set_targets(&self, builder: &mut Builder) -> Result<()> {
        let targets = &mut builder.options.targets;
        targets.pids = all_ids(&self.pid).map(Pid).collect();
        targets.tids = all_ids(&self.tid).map(Tid).collect();
        targets.names = self.name.clone();
        targets.cpus = self.cpu.clone().map(|cpus| cpus.0);
        targets.cgroup = self.cgroup.clone();
        targets.with_children = self.with_children;
        targets.stores_args = self.args;
        // perf lets -p and -t override -a, and samples everything when it is given nothing.
        targets.everything = targets.is_empty() && (self.all_cpus || (called_as_perf() && self.command.is_empty()));
        if targets.is_empty() && self.command.is_empty() {
            let cure = "give a command after `--`, or -p PID, -t TID, --name NAME, -a, -C LIST or -G CGROUP";
            return Err(Error::new(ErrorKind::InvalidInput, "there is nothing to sample").with_cure(cure));
        }
        Ok(())
    }

    fn set_tunings(&self, builder: &mut Builder) {
        let options = &mut builder.options;
        if let Some(period) = self.count {
            options.rate = Some(Rate::Period(period));
        } else if let Some(hertz) = self.freq {
            options.rate = Some(Rate::Frequency(hertz));
        }
        let call_graph = self.call_graph.unwrap_or_default();
        options.frame_pointers = call_graph.frame_pointers;
        options.stack_bytes = call_graph.bytes;
        options.ring_bytes = self.mmap_pages;
        options.stitch = !self.no_stitch;
        options.off_cpu = self.off_cpu;
        options.wakers = self.wakers;
        options.heap = self.heap.is_some();
        options.heap_interval = self.heap.flatten().unwrap_or(options.heap_interval);
        if self.per_cpu {
            options.layout = Layout::PerCpu;
        } else if self.per_thread && !options.targets.has_cpus() {
            // perf too lets -a and -C override it.
            options.layout = Layout::PerThread;
        }
        options.delay = self.delay.unwrap_or_default();
        options.duration = self.duration;
        options.thread_names = self.thread.clone();
        options.own_cpus = self.own_cpus.clone().map(|cpus| cpus.0);
        options.owns_process = true;
        options.vocabulary = FLAGS;
    }

    /// Call this last, since it tries perf's default event with the other options.
    fn set_event(&self, builder: &mut Builder) {
        let options = &mut builder.options;
        if !self.event.is_empty() {
            options.event = self.event.join(",");
        } else if called_as_perf() {
            options.event = "cycles".into();
            if !config::config(options).is_ok_and(|config| config.negotiate().is_ok()) {
                options.event = "cpu-clock".into();
            }
        }
        if self.all_user || self.all_kernel {
            options.only = Some(if self.all_user { Side::User } else { Side::Kernel });
        }
    }

    /// With `--wait`, returns once each name has a process.
    pub fn wait_for_names(&self, console: Console) {
        if !self.wait {
            return;
        }
        for name in &self.name {
            if processes_named(name).is_empty() {
                console.say(format_args!("waiting for a process named {name}"));
            }
            while processes_named(name).is_empty() {
                std::thread::sleep(WAIT_INTERVAL);
            }
        }
    }

    /// Whether there is a target besides the command.
    pub fn attaches(&self) -> bool {
        let names_tasks = !self.pid.is_empty() || !self.tid.is_empty() || !self.name.is_empty();
        names_tasks || self.all_cpus || self.cpu.is_some() || self.cgroup.is_some()
    }

    /// The process that stands for the targets in a file's name.
    pub fn first_pid(&self) -> Option<Pid> {
        for id in all_ids(&self.pid).chain(all_ids(&self.tid)) {
            if let Some(status) = procfs::status(Tid(id)) {
                return Some(status.pid);
            }
        }
        processes_named(self.name.first()?).first().copied()
    }
}
