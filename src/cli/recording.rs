//! A profiler under the command line's control, with the command that it may have launched.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nperf_sampler::procfs;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::sampling::SamplingArgs;
use super::signals::Signals;
use super::{Console, inherited, termination};
use crate::base::{Task, lock};
use crate::profiler::{Link, Snapshot};
use crate::{Builder, Profiler, Result};

pub(super) struct Recording {
    pub profiler: Profiler,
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
        builder.hooks.on_end = Some(signals.bell());
        let (profiler, child) = match args.command.split_first() {
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                inherited::pass_on(command.args(arguments));
                prepare(&mut command);
                builder.spawn(command).map(|(profiler, child)| (profiler, Some(child)))?
            }
            None => (builder.start()?, None),
        };
        Ok(Self {
            link: profiler.link()?.clone(),
            profiler,
            signals,
            child,
            was_told_to_stop: false,
            has_ended: false,
            warnings_shown: Vec::new(),
        })
    }

    pub fn child_id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// The child is left a zombie, so that its CPU time can still be read and its id is not reused.
    pub fn child_has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.child
            .as_ref()
            .is_some_and(|child| !matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None)))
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
        let shown: HashSet<_> = std::mem::replace(&mut self.warnings_shown, warnings).into_iter().collect();
        self.warnings_shown.iter().filter(|warning| !shown.contains(*warning)).cloned().collect()
    }

    /// Ends sampling, and tells the command to end if it has not.
    pub fn stop(&mut self) -> Result<Arc<Snapshot>> {
        let is_child_running = !self.child_has_exited();
        let last = self.link.stop();
        self.dismiss_child(is_child_running);
        last
    }

    /// As [`Recording::stop`], but waits for nothing and leaves the samples with the profiler. It may be repeated.
    pub fn end(&mut self) {
        let is_child_running = !std::mem::replace(&mut self.has_ended, true) && !self.child_has_exited();
        self.link.begin_to_stop();
        self.dismiss_child(is_child_running);
    }

    fn dismiss_child(&mut self, is_child_running: bool) {
        self.was_signalled();
        if is_child_running && let Some(child) = &self.child {
            self.was_told_to_stop = true;
            // The id is still our child's, since we have not reaped it. A stopped one acts only once it goes on.
            for signal in [Signal::TERM, Signal::CONT] {
                let _ = kill_process(Pid::from_child(child), signal);
            }
        }
    }

    /// Returns when the command has exited, or there is a reason not to wait for that.
    fn wait_for_child(&self, pid: u32, console: Console) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let began = Instant::now();
        let mut has_said_so = false;
        while !self.child_has_exited() {
            if self.signals.take_stop() && !termination::has_come() {
                return;
            }
            if began.elapsed() >= PATIENCE {
                let is_stopped = procfs::stat(Task::main(crate::base::Pid(pid))).is_some_and(|stat| stat.state == b'T');
                if termination::has_come() || is_stopped {
                    return console.warn(format_args!("process {pid} was sent SIGTERM, and has yet to exit"));
                }
                if !std::mem::replace(&mut has_said_so, true) {
                    console.say(format_args!("waiting for process {pid} to exit; Ctrl-C leaves it running"));
                }
            }
            self.signals.wait(Duration::from_millis(250));
        }
    }

    /// Waits for the command, unless another signal comes, and gives the status to exit with. If a signal killed
    /// the command, this process dies of the same.
    pub fn exit_code(mut self, failed: bool, console: Console) -> ExitCode {
        self.signals.take_stop();
        if let Some(pid) = self.child_id() {
            self.wait_for_child(pid, console);
        }
        let status = self.child.as_mut().and_then(|child| child.try_wait().ok()?).filter(|_| !self.was_told_to_stop);
        // Exiting frees what the profiler holds faster than dropping it does.
        std::mem::forget(self.profiler);
        match status {
            _ if failed => ExitCode::FAILURE,
            None => ExitCode::SUCCESS,
            Some(status) => ExitCode::from(status.signal().map_or(status.code().unwrap_or(1), die_of) as u8),
        }
    }
}

/// Returns the shell's status for that signal, should this process survive it.
fn die_of(signal: libc::c_int) -> libc::c_int {
    // SAFETY: the calls get a pointer to a live `rlimit`, and the default action is a valid one for any signal.
    unsafe {
        // Our core dump would be mistaken for the command's.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    128 + signal
}
