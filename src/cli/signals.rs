//! The signals that steer a recording, and a way to sleep until one comes.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::{flag, low_level};

use crate::{Error, Result};

/// The handlers stay for the life of the process, so that a repeated signal cannot cut the outputs short.
pub(super) struct Signals {
    stop: Arc<AtomicBool>,
    dump: Arc<AtomicBool>,
    bell: UnixStream,
    ear: UnixStream,
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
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
        Ok(signals)
    }

    /// Sleeps until a signal comes, a [`Signals::bell`] rings or the time is up.
    pub fn wait(&self, timeout: Duration) {
        let _ = self.ear.set_read_timeout(Some(timeout.max(Duration::from_millis(1))));
        let _ = (&self.ear).read(&mut [0; 64]);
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
