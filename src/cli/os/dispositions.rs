//! Reads and changes what signals do, where neither rustix nor signal-hook has a safe call for it.

use std::ffi::c_int;
use std::io;

use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};
use signal_hook::consts::{SIGTERM, SIGTSTP, SIGTTOU};
use signal_hook::low_level;

use super::terminal_modes;

pub(crate) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Lets the calling thread take every signal.
pub(super) fn unblock_all() {
    // SAFETY: all zeros is a valid `sigset_t`, and the calls get pointers to it, or null where that is allowed.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

/// A job in the background stops whenever it uses the terminal. After SIGTERM it has to go on, so that it can exit.
pub(super) fn ignore_sigttou_after_sigterm() -> io::Result<()> {
    let ignore_sigttou = || {
        // SAFETY: the call takes no pointer, and the action is a valid one.
        unsafe { libc::signal(SIGTTOU, libc::SIG_IGN) };
    };
    // SAFETY: the handler makes one call, which is safe in a signal handler.
    unsafe { low_level::register(SIGTERM, ignore_sigttou) }?;
    Ok(())
}

/// Has a signal that kills the process restore the terminal first.
pub(crate) fn restore_terminal_before_dying_of(signal: c_int) -> io::Result<()> {
    let restore_and_die = move || {
        terminal_modes::restore();
        let _ = low_level::emulate_default_handler(signal);
    };
    // SAFETY: both functions make only calls that are safe in a signal handler.
    unsafe { low_level::register(signal, restore_and_die) }?;
    Ok(())
}

/// Stops the process as Ctrl-Z does. Unlike SIGSTOP, SIGTSTP's own action does nothing where no shell could resume us.
pub(crate) fn stop_until_resumed() {
    // SAFETY: all zeros is the default action, and the handler that is put back is the one that was there.
    unsafe {
        let default: libc::sigaction = std::mem::zeroed();
        let mut handler: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGTSTP, &default, &mut handler);
        libc::raise(SIGTSTP);
        libc::sigaction(SIGTSTP, &handler, std::ptr::null_mut());
    }
}

/// Kills this process with `signal`. Returns only if the signal's default action is not to kill.
pub(crate) fn die_of(signal: c_int) {
    // Our core dump would be mistaken for the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: the call takes no pointer, and the default action is a valid one for any signal.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    let _ = low_level::raise(signal);
}
