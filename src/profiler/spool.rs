//! Moves the older part of a recording's log to a temporary file, on a thread that may wait for the disk.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nperf_sampler::spawn_thread;

use crate::base::Tid;
use crate::profile::log::Log;

/// Its thread starts when the log is first worth a file.
#[derive(Default)]
pub(super) struct Spool {
    worker: Option<Worker>,
    is_busy: bool,
}

struct Worker {
    logs: Sender<Log>,
    /// Each clone comes back with as much of it spilled as could be.
    spilled: Receiver<(Log, io::Result<()>)>,
    thread: JoinHandle<()>,
}

impl Spool {
    /// Frees what has been written since the last call, and begins to write more. `place` is told of a new thread.
    /// An error means that the log stays in memory for now.
    pub fn update(&mut self, log: &mut Log, place: impl FnOnce(Tid)) -> io::Result<()> {
        if let Some((clone, outcome)) = self.worker.as_ref().and_then(|worker| worker.spilled.try_recv().ok()) {
            self.is_busy = false;
            log.take_over_file_of(clone);
            outcome?;
        }
        if self.is_busy || !log.is_worth_spilling() {
            return Ok(());
        }
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(place)?),
        };
        self.is_busy = worker.logs.send(log.clone()).is_ok();
        Ok(())
    }
}

impl Worker {
    fn start(place: impl FnOnce(Tid)) -> io::Result<Self> {
        let (logs, inbox) = channel::<Log>();
        let (outbox, spilled) = channel();
        let (thread, tid) = spawn_thread("spool", move || {
            for mut log in inbox {
                let outcome = log.spill();
                let _ = outbox.send((log, outcome));
            }
        })?;
        place(tid);
        Ok(Self { logs, spilled, thread })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if let Some(Worker { logs, thread, .. }) = self.worker.take() {
            drop(logs);
            let _ = thread.join();
        }
    }
}
