//! The signals that steer a recording, and a way to sleep until one comes.

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::{flag, low_level};

use super::{dispositions, termination};
use crate::{Error, Result};

/// The handlers stay for the life of the process, so that a repeated signal cannot cut the outputs short.
pub(crate) struct Signals {
    stop_requested: Arc<AtomicBool>,
    dump_requested: Arc<AtomicBool>,
    /// Handlers and other threads write a byte to this socket, which ends a wait on `reader`.
    writer: Arc<UnixStream>,
    reader: UnixStream,
}

/// A way for another thread to end [`Signals::wait`].
pub(crate) struct Wakeup(Arc<UnixStream>);

impl Wakeup {
    pub fn wake(&self) {
        // If the socket is full, the wait ends anyway.
        let _ = rustix::io::write(&self.0, &[0]);
    }
}

impl Signals {
    pub fn install() -> Result<Self> {
        Self::register().map_err(|cause| Error::io("handle signals", &cause))
    }

    fn register() -> io::Result<Self> {
        let (writer, reader) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        let signals =
            Self { stop_requested: Arc::default(), dump_requested: Arc::default(), writer: writer.into(), reader };

        // A shell starts background jobs with SIGINT ignored, and scripts send it all the same. So only SIGHUP, which
        // `nohup` ignores on purpose, stays ignored.
        signals.set_flag_on(SIGINT, &signals.stop_requested)?;
        signals.set_flag_on(SIGTERM, &signals.stop_requested)?;
        if !dispositions::is_ignored(SIGHUP) {
            signals.set_flag_on(SIGHUP, &signals.stop_requested)?;
        }
        signals.set_flag_on(SIGUSR1, &signals.dump_requested)?;
        signals.wake_on(SIGCHLD)?;
        // With SIGXFSZ caught, an output that passes `ulimit -f` fails by itself.
        signals.wake_on(SIGXFSZ)?;
        termination::watch()?;
        // Whoever started nperf may have left some of these blocked.
        dispositions::unblock_all();
        Ok(signals)
    }

    fn set_flag_on(&self, signal: c_int, has_come: &Arc<AtomicBool>) -> io::Result<()> {
        flag::register(signal, has_come.clone())?;
        self.wake_on(signal)
    }

    fn wake_on(&self, signal: c_int) -> io::Result<()> {
        low_level::pipe::register(signal, self.writer.try_clone()?)?;
        Ok(())
    }

    /// Sleeps until a signal comes, a [`Wakeup`] is used or the time is up.
    pub fn wait(&self, timeout: Duration) {
        self.wait_with_all(Vec::new(), timeout);
    }

    /// As [`Signals::wait`], but also ends when `other` is ready. Returns what it is ready for.
    pub fn wait_with(&self, other: PollFd<'_>, timeout: Duration) -> PollFlags {
        self.wait_with_all(vec![other], timeout)[0]
    }

    /// As [`Signals::wait_with`], for any number of descriptors.
    pub fn wait_with_all<'a>(&'a self, mut watched: Vec<PollFd<'a>>, timeout: Duration) -> Vec<PollFlags> {
        watched.push(PollFd::new(&self.reader, PollFlags::IN));
        // A signal interrupts the call, and then nothing is ready.
        let _ = poll(&mut watched, Timespec::try_from(timeout).ok().as_ref());
        watched.pop();
        // Takes the wake-ups that have come. Any that are left over only end the next wait early.
        let _ = (&self.reader).read(&mut [0; 64]);
        watched.iter().map(PollFd::revents).collect()
    }

    /// Has one more signal end a wait, and set the flag that this returns.
    pub fn watch(&self, signal: c_int) -> io::Result<Arc<AtomicBool>> {
        let has_come = Arc::default();
        self.set_flag_on(signal, &has_come)?;
        Ok(has_come)
    }

    pub fn wakeup(&self) -> Wakeup {
        Wakeup(self.writer.clone())
    }

    /// Whether SIGINT, SIGTERM or SIGHUP has come since the last call.
    pub fn take_stop(&self) -> bool {
        self.stop_requested.swap(false, Ordering::Relaxed)
    }

    /// Whether SIGUSR1 has come since the last call.
    pub fn take_dump(&self) -> bool {
        self.dump_requested.swap(false, Ordering::Relaxed)
    }
}
