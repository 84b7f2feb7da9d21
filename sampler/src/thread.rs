//! Starts nperf's own threads, and tells them from others.

use std::io;
use std::sync::mpsc::channel;
use std::thread::{self, JoinHandle};

use crate::ids::{Pid, Task, Tid};
use crate::{procfs, sys};

/// What the names of nperf's own threads begin with.
pub const THREAD_PREFIX: &str = "nperf:";

/// Starts a background thread that is named for its `job`. Returns once it runs, with the kernel's id for it.
pub fn spawn_thread<T: Send + 'static>(
    job: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<(JoinHandle<T>, Tid)> {
    let (announce, tid) = channel();
    let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}{job}")).spawn(move || {
        sys::become_background_thread();
        let _ = announce.send(sys::thread_id());
        work()
    })?;
    Ok((thread, tid.recv().map_err(io::Error::other)?))
}

/// Whether a thread belongs to one of the profilers in this process.
pub fn is_profiler_thread(task: Task) -> bool {
    task.pid == Pid::own() && procfs::stat(task).is_some_and(|stat| stat.name.starts_with(THREAD_PREFIX.as_bytes()))
}
