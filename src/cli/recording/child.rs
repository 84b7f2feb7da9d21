//! Watches and ends a command that nperf has launched, and hands its status on.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use nperf_sampler::procfs;
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::base::{Pid, Task};
use crate::cli::os::{Signals, dispositions, termination};
use crate::cli::ui::Console;

/// How long a command that was sent SIGTERM has to exit before the user hears of it.
const EXIT_GRACE: Duration = Duration::from_secs(2);
const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A shell reports a death by signal as this plus the signal's number.
const SIGNAL_STATUS_BASE: i32 = 128;

/// The child is left a zombie, so that its CPU time can still be read and its id is not reused.
pub(crate) fn has_exited(child: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let status = waitid(WaitId::Pid(rustix::process::Pid::from_child(child)), options);
    !matches!(status, Ok(None))
}

/// For a child that has not been reaped, so that the id is still its own.
pub(crate) fn terminate(child: &Child) {
    // A stopped one acts only once it goes on.
    for signal in [Signal::TERM, Signal::CONT] {
        let _ = kill_process(rustix::process::Pid::from_child(child), signal);
    }
}

/// Returns when the command has exited, or there is a reason not to wait for that.
pub(crate) fn wait_for_exit(child: &Child, signals: &Signals, console: Console) {
    let pid = Pid(child.id());
    let began = Instant::now();
    let mut has_said_so = false;
    while !has_exited(child) {
        if signals.take_stop() && !termination::has_come() {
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
        signals.wait(EXIT_CHECK_INTERVAL);
    }
}

/// If a signal killed the command, this process dies of the same.
pub(crate) fn exit_like(status: ExitStatus) -> ExitCode {
    let code = match status.signal() {
        Some(signal) => {
            dispositions::die_of(signal);
            SIGNAL_STATUS_BASE + signal
        }
        None => status.code().unwrap_or(1),
    };
    ExitCode::from(code as u8)
}
