//! A profiler under the command line's control, with the command that it may have launched.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nperf_sampler::procfs;
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::base::{Pid, Task, lock};
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::os::{Signals, dispositions, inherited, termination};
use crate::cli::ui::Console;
use crate::profiler::{Link, Snapshot};
use crate::{Builder, Profiler, Result};

/// How long a command that was sent SIGTERM has to exit before the user hears of it.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A shell reports a death by signal as this plus the signal's number.
const SIGNAL_STATUS_BASE: i32 = 128;

/// How nperf's own work went.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

impl Outcome {
    /// Prints the error, if there is one.
    pub fn report(result: Result<()>, console: Console) -> Self {
        match result {
            Ok(()) => Self::Succeeded,
            Err(error) => {
                console.error(error);
                Self::Failed
            }
        }
    }
}

pub(crate) struct Recording {
    profiler: Profiler,
    pub link: Link,
    pub signals: Signals,
    child: Option<Child>,
    /// A signal, the duration or the user ended it, and not the command.
    was_told_to_stop: bool,
    has_ended: bool,
    warnings_shown: Vec<String>,
}

impl Recording {
    /// `prepare` may redirect the command's streams.
    pub fn start(
        args: &SamplingArgs,
        mut builder: Builder,
        console: Console,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        args.wait_for_names(console);
        let signals = Signals::install()?;
        let wakeup = signals.wakeup();
        builder.hooks.on_end = Some(Box::new(move || wakeup.wake()));
        let (profiler, child) = match args.command.split_first() {
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                inherited::pass_on(command.args(arguments));
                prepare(&mut command);
                let (profiler, child) = builder.spawn(command)?;
                (profiler, Some(child))
            }
            None => (builder.start()?, None),
        };
        let link = profiler.link()?.clone();
        if let Some(layout) = link.shared.layout.get() {
            console.detail(layout);
        }
        Ok(Self {
            link,
            profiler,
            signals,
            child,
            was_told_to_stop: false,
            has_ended: false,
            warnings_shown: Vec::new(),
        })
    }

    pub fn child_pid(&self) -> Option<Pid> {
        self.child.as_ref().map(|child| Pid(child.id()))
    }

    /// The child is left a zombie, so that its CPU time can still be read and its id is not reused.
    pub fn child_has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let Some(child) = &self.child else { return false };
        let status = waitid(WaitId::Pid(rustix::process::Pid::from_child(child)), options);
        !matches!(status, Ok(None))
    }

    /// Whether SIGINT, SIGTERM or SIGHUP has come.
    pub fn was_signalled(&mut self) -> bool {
        self.was_told_to_stop |= self.signals.take_stop();
        self.was_told_to_stop
    }

    /// Whether a signal has come, the time is up, or the targets or the command have exited.
    pub fn is_over(&mut self) -> bool {
        self.was_signalled() || self.child_has_exited() || !self.profiler.is_running()
    }

    /// The warnings that have come since the last call.
    pub fn new_warnings(&mut self) -> Vec<String> {
        let warnings = lock(&self.link.shared.warnings).clone();
        let shown: HashSet<_> = self.warnings_shown.iter().collect();
        let new = warnings.iter().filter(|warning| !shown.contains(warning)).cloned().collect();
        self.warnings_shown = warnings;
        new
    }

    /// Ends sampling, and tells the command to end if it has not.
    pub fn stop(&mut self) -> Result<Arc<Snapshot>> {
        let is_child_running = !self.child_has_exited();
        let last = self.link.stop();
        self.was_told_to_stop |= self.signals.take_stop();
        if is_child_running {
            self.terminate_child();
        }
        last
    }

    /// As [`Recording::stop`], but waits for nothing and leaves the samples with the profiler. It may be repeated.
    pub fn end(&mut self) {
        let is_child_running = !self.child_has_exited();
        self.link.begin_to_stop();
        self.was_told_to_stop |= self.signals.take_stop();
        if is_child_running && !self.has_ended {
            self.terminate_child();
        }
        self.has_ended = true;
    }

    fn terminate_child(&mut self) {
        let Some(child) = &self.child else { return };
        self.was_told_to_stop = true;
        // The id is still our child's, since we have not reaped it. A stopped one acts only once it goes on.
        for signal in [Signal::TERM, Signal::CONT] {
            let _ = kill_process(rustix::process::Pid::from_child(child), signal);
        }
    }

    /// Returns when the command has exited, or there is a reason not to wait for that.
    fn wait_for_child(&self, pid: Pid, console: Console) {
        let began = Instant::now();
        let mut has_said_so = false;
        while !self.child_has_exited() {
            if self.signals.take_stop() && !termination::has_come() {
                return;
            }
            if began.elapsed() >= EXIT_GRACE {
                let is_stopped = procfs::stat(Task::main(pid)).is_some_and(|stat| stat.state == b'T');
                if termination::has_come() || is_stopped {
                    console.warn(format_args!("process {pid} was sent SIGTERM, and has yet to exit"));
                    return;
                }
                if !has_said_so {
                    has_said_so = true;
                    console.say(format_args!("waiting for process {pid} to exit; Ctrl-C leaves it running"));
                }
            }
            self.signals.wait(EXIT_CHECK_INTERVAL);
        }
    }

    /// Waits for the command, unless another signal comes, and gives the status to exit with. If a signal killed
    /// the command, this process dies of the same.
    pub fn exit_code(mut self, outcome: Outcome, console: Console) -> ExitCode {
        self.signals.take_stop();
        if let Some(pid) = self.child_pid() {
            self.wait_for_child(pid, console);
        }
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
        // Exiting frees what the profiler holds faster than dropping it does.
        std::mem::forget(self.profiler);
        if outcome == Outcome::Failed {
            return ExitCode::FAILURE;
        }
        match status {
            Some(status) if !self.was_told_to_stop => exit_like(status),
            _ => ExitCode::SUCCESS,
        }
    }
}

fn exit_like(status: ExitStatus) -> ExitCode {
    let code = match status.signal() {
        Some(signal) => {
            dispositions::die_of(signal);
            SIGNAL_STATUS_BASE + signal
        }
        None => status.code().unwrap_or(1),
    };
    ExitCode::from(code as u8)
}
