//! The settings of a profiler.

use std::fmt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use nperf_sampler::Rate;

use super::callbacks::Rule;
use super::handle::{Hooks, Profiler, Starting};
use super::launch::launch;
use super::layout::Layout;
use super::options::Options;
use crate::base::{Pid, Result, Tid};
use crate::profile::Profile;

/// Sets up a [`Profiler`]. Nothing is checked until [`start`](Self::start).
///
/// With no target it samples this process, less the profiler's own threads. [`process`](Self::process),
/// [`process_name`](Self::process_name) and [`thread`](Self::thread) add up.
#[must_use = "call `start` to begin sampling"]
pub struct Builder {
    pub(crate) options: Options,
    pub(crate) hooks: Hooks,
}

impl Profiler {
    /// The settings, at their defaults.
    pub fn builder() -> Builder {
        Builder { options: Options::default(), hooks: Hooks::default() }
    }
}

impl Builder {
    /// Samples a second of each running thread; 997 by default. Above the kernel's maximum it is lowered,
    /// with a warning in the profile.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.options.rate = Some(Rate::Frequency(hertz.into()));
        self
    }

    /// Samples once in that many events instead of at a frequency. A clock's events are nanoseconds.
    pub fn period(mut self, events: u64) -> Self {
        self.options.rate = Some(Rate::Period(events));
        self
    }

    /// The event by perf's name, such as `page-faults` or `cycles:u`; `task-clock` by default.
    ///
    /// A list such as `task-clock,page-faults/period=10/` records a [series](crate::Profile::each_series) for each.
    pub fn event(mut self, name: &str) -> Self {
        self.options.event = name.into();
        self
    }

    /// Adds the time that threads spend blocked or waiting for a CPU.
    pub fn off_cpu(mut self, enabled: bool) -> Self {
        self.options.off_cpu = enabled;
        self
    }

    /// Also records what ended each wait, so that a slow span's critical path can be followed. This implies
    /// [`off_cpu`](Self::off_cpu). Without the privilege to trace the scheduler, wakers are inferred.
    pub fn wakers(mut self, enabled: bool) -> Self {
        self.options.wakers = enabled;
        self
    }

    /// Also samples allocations, as the [series](crate::Profile::each_series) `alloc-bytes`, `alloc-count` and
    /// `live-bytes`. A process needs [`Heap`](crate::Heap) for that, and one other than this also
    /// [`expose`](crate::expose). A command that [`spawn`](Self::spawn) launches needs neither.
    pub fn heap(mut self, enabled: bool) -> Self {
        self.options.heap = enabled;
        self
    }

    /// With [`heap`](Self::heap), takes a sample once in this many bytes on average. The default is 512 KiB.
    pub fn heap_interval(mut self, bytes: u64) -> Self {
        self.options.heap_interval = bytes;
        self
    }

    /// Keeps only the last stretch of samples, so that the profiler can run for as long as the process lives.
    pub fn history(mut self, length: Duration) -> Self {
        self.options.history = Some(length);
        self
    }

    /// Calls `callback` with the samples of each instance of the [`span`](crate::span) `name` that lasts `limit`
    /// or longer. With [`wakers`](Self::wakers), the profile is the instance's critical path. This can be given many
    /// times.
    ///
    /// Callbacks run one at a time on a thread of the profiler's. While they are slow, up to 64 spans wait and
    /// the rest are counted in a warning, as are callbacks that panic. Stopping waits up to 2 s for them.
    pub fn on_slow_span(mut self, name: &str, limit: Duration, callback: impl FnMut(Profile) + Send + 'static) -> Self {
        self.hooks.rules.push(Rule { name: name.into(), limit, callback: Box::new(callback) });
        self
    }

    /// Samples a process, with the threads and children that it starts later.
    pub fn process(mut self, pid: u32) -> Self {
        self.options.targets.pids.push(Pid(pid));
        self
    }

    /// Samples every process that now has this name.
    pub fn process_name(mut self, name: &str) -> Self {
        self.options.targets.names.push(name.into());
        self
    }

    /// Beside [`process`](Self::process) or [`process_name`](Self::process_name), also samples the descendants that
    /// those already have, as a server's workers.
    pub fn with_children(mut self, enabled: bool) -> Self {
        self.options.targets.with_children = enabled;
        self
    }

    /// Samples one thread, of any process. One that is gone costs a warning, unless no target is left.
    pub fn thread(mut self, tid: u32) -> Self {
        self.options.targets.tids.push(Tid(tid));
        self
    }

    /// Of the targets, keeps only the threads whose name matches a pattern such as `verify:*`. This can be
    /// given many times.
    pub fn thread_name(mut self, glob: &str) -> Self {
        self.options.thread_names.push(glob.into());
        self
    }

    /// Samples every process.
    pub fn all_cpus(mut self) -> Self {
        self.options.targets.everything = true;
        self
    }

    /// Samples every process, while it is on one of these CPUs.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Self {
        self.options.targets.cpus = Some(cpus.into_iter().collect());
        self
    }

    /// Samples every process in a cgroup, given by its folder or by its path within the hierarchy.
    pub fn cgroup(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.targets.cgroup = Some(path.into());
        self
    }

    /// Also stores command lines, and the titles that processes give themselves. They can hold secrets, so by
    /// default a profile has only the names of programs.
    pub fn args(mut self, enabled: bool) -> Self {
        self.options.targets.stores_args = enabled;
        self
    }

    /// Runs the profiler's threads on these CPUs. By default they keep off those that sampled threads are
    /// pinned to.
    pub fn own_cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Self {
        self.options.own_cpus = Some(cpus.into_iter().collect());
        self
    }

    /// Forces how events are opened. By default that follows from the targets, the machine and this user's limits.
    pub fn layout(mut self, layout: Layout) -> Self {
        self.options.layout = layout;
        self
    }

    /// Looks for debug files in this folder too, by build id.
    pub fn debug_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.search.debug_dirs.push(folder.into());
        self
    }

    /// Begins sampling.
    ///
    /// It fails when a setting makes no sense, a target is missing, or the kernel or a sandbox forbids it.
    /// The error says which, and what to do.
    pub fn start(self) -> Result<Profiler> {
        Starting::begin(self.options, self.hooks, None)?.wait()
    }

    /// Runs a command, and samples it with its threads and children from its first instruction.
    ///
    /// Beside another target, the command is run but not sampled. It is for the caller to wait for the child.
    ///
    /// ```
    /// use std::process::Command;
    ///
    /// let (profiler, mut child) = nperf::Profiler::builder().spawn(Command::new("true"))?;
    /// child.wait()?;
    /// let profile = profiler.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn(self, command: Command) -> Result<(Profiler, Child)> {
        launch(self.options, self.hooks, command)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { targets, event, rate, .. } = &self.options;
        out.debug_struct("Builder")
            .field("targets", targets)
            .field("event", event)
            .field("rate", rate)
            .finish_non_exhaustive()
    }
}
