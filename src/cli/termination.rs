//! Sees to it that SIGTERM ends nperf within seconds, also when whatever it writes to has stopped reading.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nperf_sampler::{Pid, procfs, spawn_thread, sys};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, kill_process};
use signal_hook::consts::{SIGTERM, SIGTTOU};
use signal_hook::low_level;

/// How long a stream may take nothing before it is given up.
const PATIENCE_FOR_A_STREAM: Duration = Duration::from_secs(1);
/// How many of those nperf may spend waiting, with no work done, before it exits.
const MOST_IDLE_ROUNDS: u32 = 5;

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// Whether SIGTERM has come.
pub(super) fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}

pub(super) fn watch() -> io::Result<()> {
    let note = || {
        HAS_COME.store(true, Ordering::Relaxed);
        // SAFETY: the action is a valid one. Without it, a job in the background would stop at the terminal again.
        unsafe { libc::signal(SIGTTOU, libc::SIG_IGN) };
    };
    // SAFETY: the handler only stores to an atomic and makes a call that is safe in a signal handler.
    unsafe { low_level::register(SIGTERM, note) }?;
    let (bell, mut ear) = UnixStream::pair()?;
    low_level::pipe::register(SIGTERM, bell)?;
    let null = File::options().write(true).open("/dev/null").ok();
    let work = move || {
        if ear.read_exact(&mut [0]).is_ok() {
            hurry(null.as_ref());
        }
    };
    spawn_thread("term", work).map(drop)
}

fn hurry(null: Option<&File>) -> ! {
    let pid = Pid::own();
    let mut idle_rounds = 0;
    let mut used = sys::process_cpu_time(pid).unwrap_or_default();
    while idle_rounds < MOST_IDLE_ROUNDS {
        let were_stuck = stuck_streams();
        std::thread::sleep(PATIENCE_FOR_A_STREAM);
        if let Some(null) = null {
            mute(were_stuck, null);
        }
        let before = std::mem::replace(&mut used, sys::process_cpu_time(pid).unwrap_or_default());
        let has_worked = used.saturating_sub(before) > PATIENCE_FOR_A_STREAM / 20;
        let is_on_disk = |task| procfs::stat(task).is_some_and(|stat| stat.state == b'D');
        idle_rounds = if has_worked || procfs::threads(pid).into_iter().any(is_on_disk) { 0 } else { idle_rounds + 1 };
    }
    if !is_full(io::stderr().as_fd()) {
        let _ =
            rustix::io::write(io::stderr(), b"error: ended by SIGTERM while an output took nothing; it is not whole\n");
    }
    low_level::exit(1)
}

/// Whether stdout, if it is a terminal and so holds no output, and stderr take nothing now.
fn stuck_streams() -> [bool; 2] {
    [io::stdout().is_terminal() && is_full(io::stdout().as_fd()), is_full(io::stderr().as_fd())]
}

fn is_full(stream: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

/// Sends what is meant for the streams that are still stuck to `null`.
fn mute(were_stuck: [bool; 2], null: &File) {
    let are_stuck = stuck_streams();
    if were_stuck[0] && are_stuck[0] {
        let _ = rustix::stdio::dup2_stdout(null);
    }
    if were_stuck[1] && are_stuck[1] {
        let _ = rustix::stdio::dup2_stderr(null);
    }
    // A write that a handler interrupts starts again, on whatever the descriptor leads to by then.
    let _ = kill_process(getpid(), Signal::CHILD);
}
