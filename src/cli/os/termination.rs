//! Sees to it that SIGTERM ends nperf within seconds, also when whatever it writes to has stopped reading.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nperf_sampler::{Pid, procfs, spawn_thread, sys};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, kill_process};
use signal_hook::consts::SIGTERM;
use signal_hook::{flag, low_level};

use super::dispositions;

/// How often the watchdog looks. A stream that takes nothing for one round is given up.
const ROUND: Duration = Duration::from_secs(1);
/// How many rounds in a row nperf may spend waiting, with no work done, before it exits.
const MOST_IDLE_ROUNDS: u32 = 5;
/// Threads that only wake up and sleep again use less CPU time than this in a round.
const MOST_IDLE_CPU_TIME: Duration = Duration::from_millis(50);

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether SIGTERM has come.
pub(crate) fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

/// Starts the watchdog, which sleeps until SIGTERM comes.
pub(super) fn watch() -> io::Result<()> {
    flag::register(SIGTERM, HAS_COME.clone())?;
    dispositions::ignore_sigttou_after_sigterm()?;
    let (writer, mut reader) = UnixStream::pair()?;
    low_level::pipe::register(SIGTERM, writer)?;
    let null = File::options().write(true).open("/dev/null").ok();
    spawn_thread("term", move || {
        if reader.read_exact(&mut [0]).is_ok() {
            exit_once_idle(null.as_ref());
        }
    })?;
    Ok(())
}

/// Lets the process finish its outputs for as long as it makes progress, and then ends it.
fn exit_once_idle(null: Option<&File>) -> ! {
    let mut idle_rounds = 0;
    while idle_rounds < MOST_IDLE_ROUNDS {
        let cpu_time_before = own_cpu_time();
        let stuck_before = StuckStreams::now();
        std::thread::sleep(ROUND);
        if let Some(null) = null {
            redirect_stuck_streams(stuck_before, null);
        }
        let has_worked = own_cpu_time().saturating_sub(cpu_time_before) > MOST_IDLE_CPU_TIME;
        if has_worked || is_waiting_for_disk() {
            idle_rounds = 0;
        } else {
            idle_rounds += 1;
        }
    }
    if !is_full(io::stderr().as_fd()) {
        let message = b"error: ended by SIGTERM while an output took nothing; it is not whole\n";
        let _ = rustix::io::write(io::stderr(), message);
    }
    low_level::exit(1)
}

fn own_cpu_time() -> Duration {
    sys::process_cpu_time(Pid::own()).unwrap_or_default()
}

fn is_waiting_for_disk() -> bool {
    procfs::threads(Pid::own()).into_iter().filter_map(procfs::stat).any(|stat| stat.state == b'D')
}

/// The streams for messages that would block a write.
#[derive(Clone, Copy)]
struct StuckStreams {
    /// Only a terminal counts, since anything else may hold an output.
    stdout: bool,
    stderr: bool,
}

impl StuckStreams {
    fn now() -> Self {
        Self {
            stdout: io::stdout().is_terminal() && is_full(io::stdout().as_fd()),
            stderr: is_full(io::stderr().as_fd()),
        }
    }
}

fn is_full(stream: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

/// Sends what is meant for the streams that are still stuck to `null`.
fn redirect_stuck_streams(before: StuckStreams, null: &File) {
    let now = StuckStreams::now();
    if before.stdout && now.stdout {
        let _ = rustix::stdio::dup2_stdout(null);
    }
    if before.stderr && now.stderr {
        let _ = rustix::stdio::dup2_stderr(null);
    }
    // A write that a handler interrupts starts again, on whatever the descriptor leads to by then.
    let _ = kill_process(getpid(), Signal::CHILD);
}
