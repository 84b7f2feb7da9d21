//! A profiler under the command line's control, with the command that it may have launched.

use std::collections::HashSet;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;

use super::child::{exit_like, has_exited, terminate, wait_for_exit};
use crate::base::{Pid, lock};
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::os::Signals;
use crate::cli::ui::Console;
use crate::profiler::{Link, Snapshot};
use crate::{Builder, Profiler, Result};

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
        let (profiler, child) = match args.command_to_launch() {
            Some(mut command) => {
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

    pub fn child_has_exited(&self) -> bool {
        self.child.as_ref().is_some_and(has_exited)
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
        terminate(child);
    }

    /// Waits for the command, unless another signal comes, and gives the status to exit with. If a signal killed
    /// the command, this process dies of the same.
    pub fn exit_code(mut self, outcome: Outcome, console: Console) -> ExitCode {
        self.signals.take_stop();
        if let Some(child) = &self.child {
            wait_for_exit(child, &self.signals, console);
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
