//! Starts nperf's own threads.

use std::io;
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};

use crate::sys;

/// What the names of nperf's own threads begin with.
pub const THREAD_PREFIX: &str = "nperf:";

/// Starts a thread that is named for its `job`. Returns once it runs, with the kernel's id for it.
pub fn spawn_thread(job: &str, work: impl FnOnce() + Send + 'static) -> io::Result<(JoinHandle<()>, u32)> {
    let (announce, tid) = channel();
    let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}{job}")).spawn(move || {
        let _ = announce.send(sys::thread_id());
        work();
    })?;
    Ok((thread, tid.recv().map_err(io::Error::other)?))
}
