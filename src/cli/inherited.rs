//! What nperf was started with, so that a command which it launches can start with the same.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nperf_sampler::procfs;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

const SIGNALS: std::ops::RangeInclusive<libc::c_int> = 1..=64;

#[derive(Clone, Copy)]
struct Start {
    /// Bit N - 1 is for signal N.
    ignored: u64,
    blocked: libc::sigset_t,
    /// For stdin, stdout and stderr.
    is_closed: [bool; 3],
}

static START: OnceLock<Start> = OnceLock::new();

/// Before `main`, Rust's runtime ignores SIGPIPE and opens closed streams. The loader calls this earlier still.
#[used]
// SAFETY: this section holds pointers to C functions, which are called once, in the only thread.
#[unsafe(link_section = ".init_array")]
static LOOK_BEFORE_MAIN: extern "C" fn() = look;

/// Returns what a signal's handler was. Unlike libc's call, this also works on the signals that libc keeps to itself.
fn swap_handler(signal: libc::c_int, handler: Option<libc::sighandler_t>) -> libc::sighandler_t {
    // The kernel's struct: the handler, and then flags, a return path and a mask.
    let new = handler.map(|handler| [handler, 0, 0, 0]);
    let mut old = [libc::SIG_DFL; 4];
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: both pointers are null or to live arrays as large as that struct, and callers give no function.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut old, size_of::<u64>()) };
    old[0]
}

extern "C" fn look() {
    let ignored = SIGNALS
        .filter(|&signal| swap_handler(signal, None) == libc::SIG_IGN)
        .fold(0, |set, signal| set | 1 << (signal - 1));
    // SAFETY: all zeros is a valid `sigset_t`, and with no new mask the call only fills in the old one.
    let blocked = unsafe {
        let mut blocked = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
        blocked
    };
    // SAFETY: the call takes no pointer and changes nothing.
    let is_closed = [0, 1, 2].map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0);
    let _ = START.set(Start { ignored, blocked, is_closed });
}

/// Whether the program's file gave it more privileges than its user has.
fn has_gained_privileges() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Has `command` start with the signals, streams and environment that it would have had without nperf.
pub(super) fn pass_on(command: &mut Command) {
    // For a program with capabilities, libc drops variables such as LD_LIBRARY_PATH. The command has none.
    if has_gained_privileges() {
        for entry in procfs::first_environment().unwrap_or_default().split(|&byte| byte == 0) {
            let Some(at) = entry.iter().position(|&byte| byte == b'=') else { continue };
            let name = OsStr::from_bytes(&entry[..at]);
            if std::env::var_os(name).is_none() {
                command.env(name, OsStr::from_bytes(&entry[at + 1..]));
            }
        }
    }
    let Some(&Start { ignored, blocked, is_closed }) = START.get() else { return };
    let restore = move || {
        for signal in SIGNALS {
            swap_handler(signal, Some(if ignored & 1 << (signal - 1) == 0 { libc::SIG_DFL } else { libc::SIG_IGN }));
        }
        // SAFETY: the mask is a live one, and nothing in the child uses its standard streams before `exec`.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
            for (stream, _) in (0..).zip(is_closed).filter(|&(_, is_closed)| is_closed) {
                libc::close(stream);
            }
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(restore) };
}

/// A command that shows what is in the files that it is given must not read them with more than its user's rights.
pub(super) fn read_only_as_the_user() -> std::io::Result<()> {
    if has_gained_privileges() {
        let mut sets = capabilities(None)?;
        sets.effective -= CapabilitySet::DAC_READ_SEARCH | CapabilitySet::SYS_PTRACE;
        set_capabilities(None, sets)?;
    }
    Ok(())
}
