//! The signals that steer a recording, and a way to sleep until one comes.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::{flag, low_level};

use super::termination;
use crate::{Error, Result};

/// The handlers stay for the life of the process, so that a repeated signal cannot cut the outputs short.
pub(super) struct Signals {
    stop: Arc<AtomicBool>,
    dump: Arc<AtomicBool>,
    bell: UnixStream,
    ear: UnixStream,
}

pub(super) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// What to give [`Signals::wait_with`] to wait for those events on a descriptor.
pub(super) fn interest(descriptor: &impl AsRawFd, events: libc::c_short) -> libc::pollfd {
    libc::pollfd { fd: descriptor.as_raw_fd(), events, revents: 0 }
}

impl Signals {
    pub fn install() -> Result<Self> {
        Self::register().map_err(|cause| Error::io("handle signals", &cause))
    }

    fn register() -> io::Result<Self> {
        let (bell, ear) = UnixStream::pair()?;
        let signals = Self { stop: Arc::default(), dump: Arc::default(), bell, ear };
        // A shell starts background jobs with SIGINT ignored and scripts send it all the same. `nohup` means it.
        for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| signal != SIGHUP || !is_ignored(signal)) {
            flag::register(signal, signals.stop.clone())?;
            low_level::pipe::register(signal, signals.bell.try_clone()?)?;
        }
        flag::register(SIGUSR1, signals.dump.clone())?;
        // With SIGXFSZ caught, an output that passes `ulimit -f` fails by itself.
        for signal in [SIGUSR1, SIGCHLD, SIGXFSZ] {
            low_level::pipe::register(signal, signals.bell.try_clone()?)?;
        }
        termination::watch()?;
        // Whoever started nperf may have left some of these blocked.
        // SAFETY: all zeros is a valid `sigset_t`, and the calls get pointers to it, or null where that is allowed.
        unsafe {
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        }
        Ok(signals)
    }

    /// Sleeps until a signal comes, a [`Signals::bell`] rings or the time is up.
    pub fn wait(&self, timeout: Duration) {
        let _ = self.ear.set_read_timeout(Some(timeout.max(Duration::from_millis(1))));
        let _ = (&self.ear).read(&mut [0; 64]);
    }

    /// As [`Signals::wait`], but also ends when one of `others` is ready, and fills in their `revents`.
    pub fn wait_with(&self, others: &mut Vec<libc::pollfd>, timeout: Duration) {
        others.push(interest(&self.ear, libc::POLLIN));
        let milliseconds = timeout.as_micros().div_ceil(1000).try_into().unwrap_or(libc::c_int::MAX);
        // SAFETY: the pointer and the length are those of a live vector.
        unsafe { libc::poll(others.as_mut_ptr(), others.len() as libc::nfds_t, milliseconds) };
        if others.pop().is_some_and(|ear| ear.revents != 0) {
            self.wait(Duration::ZERO);
        }
    }

    /// Has one more signal end a wait, and set the flag that this returns.
    pub fn watch(&self, signal: libc::c_int) -> io::Result<Arc<AtomicBool>> {
        let has_come = Arc::<AtomicBool>::default();
        flag::register(signal, has_come.clone())?;
        low_level::pipe::register(signal, self.bell.try_clone()?)?;
        Ok(has_come)
    }

    /// A way for another thread to end [`Signals::wait`].
    pub fn bell(&self) -> Box<dyn FnOnce() + Send> {
        let bell = self.bell.try_clone();
        Box::new(move || _ = bell.and_then(|mut bell| bell.write(&[0])))
    }

    /// Whether SIGINT, SIGTERM or SIGHUP has come since the last call.
    pub fn take_stop(&self) -> bool {
        self.stop.swap(false, Ordering::Relaxed)
    }

    /// Whether SIGUSR1 has come since the last call.
    pub fn take_dump(&self) -> bool {
        self.dump.swap(false, Ordering::Relaxed)
    }
}
