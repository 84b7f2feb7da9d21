//! What nperf was started with, so that a command which it launches can start with the same.

use std::ffi::{OsStr, c_int};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nperf_sampler::procfs;
use rustix::stdio;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

const SIGNALS: RangeInclusive<c_int> = 1..=64;
const STANDARD_STREAMS: [BorrowedFd<'static>; 3] = [stdio::stdin(), stdio::stdout(), stdio::stderr()];

struct StartState {
    /// A set of [`signal_bit`]s.
    ignored: u64,
    blocked: libc::sigset_t,
    /// For each of [`STANDARD_STREAMS`].
    is_closed: [bool; 3],
}

static START_STATE: OnceLock<StartState> = OnceLock::new();

/// Before `main`, Rust's runtime ignores SIGPIPE and opens closed streams. The loader calls this earlier still.
#[used]
// SAFETY: this section holds pointers to C functions, which are called once, in the only thread.
#[unsafe(link_section = ".init_array")]
static SAVE_BEFORE_MAIN: extern "C" fn() = save_start_state;

fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Returns what a signal's handler was. Unlike libc's call, this also works on the signals that libc keeps to itself.
fn swap_handler(signal: c_int, handler: Option<libc::sighandler_t>) -> libc::sighandler_t {
    // The kernel's struct: the handler, and then flags, a return path and a mask.
    let new = handler.map(|handler| [handler, 0, 0, 0]);
    let mut old = [libc::SIG_DFL; 4];
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are null or to live arrays as large as that struct, and callers give no function.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut old, size_of::<u64>()) };
    old[0]
}

extern "C" fn save_start_state() {
    let mut ignored = 0;
    for signal in SIGNALS {
        if swap_handler(signal, None) == libc::SIG_IGN {
            ignored |= signal_bit(signal);
        }
    }
    // SAFETY: all zeros is a valid `sigset_t`, and with no new mask the call only fills in the old one.
    let blocked = unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        blocked
    };
    let is_closed = STANDARD_STREAMS.map(|stream| rustix::io::fcntl_getfd(stream).is_err());
    let _ = START_STATE.set(StartState { ignored, blocked, is_closed });
}

/// Whether the program's file gave it more privileges than its user has.
fn has_gained_privileges() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Has `command` start with the signals, streams and environment that it would have had without nperf.
pub(crate) fn pass_on(command: &mut Command) {
    if has_gained_privileges() {
        restore_environment(command);
    }
    let Some(start) = START_STATE.get() else { return };
    let restore = move || {
        for signal in SIGNALS {
            let was_ignored = start.ignored & signal_bit(signal) != 0;
            swap_handler(signal, Some(if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL }));
        }
        // SAFETY: the mask is a live one, and the other pointer may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &start.blocked, std::ptr::null_mut()) };
        for (stream, was_closed) in STANDARD_STREAMS.into_iter().zip(start.is_closed) {
            if was_closed {
                // SAFETY: nothing in the child uses its standard streams before `exec`.
                unsafe { rustix::io::close(stream.as_raw_fd()) };
            }
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(restore) };
}

/// For a program with capabilities, libc drops variables such as LD_LIBRARY_PATH. The command has no capabilities, so
/// it gets them back.
fn restore_environment(command: &mut Command) {
    let environment = procfs::first_environment().unwrap_or_default();
    for entry in environment.split(|&byte| byte == 0) {
        let Some(equals) = entry.iter().position(|&byte| byte == b'=') else { continue };
        let name = OsStr::from_bytes(&entry[..equals]);
        if std::env::var_os(name).is_none() {
            command.env(name, OsStr::from_bytes(&entry[equals + 1..]));
        }
    }
}

/// A command that shows what is in the files that it is given must not read them with more than its user's rights.
pub(crate) fn read_only_as_the_user() -> std::io::Result<()> {
    if has_gained_privileges() {
        let mut sets = capabilities(None)?;
        sets.effective -= CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE;
        set_capabilities(None, sets)?;
    }
    Ok(())
}
