//! Passes a recording on to a pipe from a thread of its own, so that a slow reader holds up nothing else.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nperf_sampler::{THREAD_PREFIX, sys};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

/// The most that may wait for the reader. That is many hours of a busy machine's samples.
pub(super) const MAX_BACKLOG: u64 = 256 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Relay {
    /// A file in memory. What has been passed on is a hole in it.
    spool: File,
    /// Dropped to say that nothing more will be added.
    more: Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl Relay {
    /// Returns the file to write to instead. `open` runs on the relay's thread, as opening a pipe waits for a reader.
    pub fn start(open: impl FnOnce() -> io::Result<File> + Send + 'static) -> io::Result<(Self, File)> {
        let spool = File::from(memfd_create("nperf", MemfdFlags::CLOEXEC)?);
        let (source, inlet) = (spool.try_clone()?, spool.try_clone()?);
        let (more, may_be_more) = channel();
        let work = move || {
            sys::become_background_thread();
            pass_on(&source, open(), &may_be_more)
        };
        let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}relay")).spawn(work)?;
        Ok((Self { spool, more, thread }, inlet))
    }

    pub fn is_full(&self) -> bool {
        const BLOCK: u64 = 512;
        self.spool.metadata().is_ok_and(|facts| facts.blocks() * BLOCK > MAX_BACKLOG)
    }

    /// Waits until the reader has taken everything.
    pub fn finish(self) -> io::Result<()> {
        drop(self.more);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread has died")))
    }
}

/// After a failure it goes on emptying `spool`, and returns that failure at the end.
fn pass_on(spool: &File, mut out: io::Result<File>, may_be_more: &Receiver<()>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut offset = 0;
    let mut is_complete = false;
    loop {
        let length = spool.read_at(&mut buffer, offset)?;
        if length > 0 {
            out = out.and_then(|mut out| out.write_all(&buffer[..length]).map(|()| out));
            offset += length as u64;
            fallocate(spool, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, offset)?;
        } else if is_complete {
            return out.map(drop);
        } else {
            is_complete = may_be_more.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Disconnected);
        }
    }
}
