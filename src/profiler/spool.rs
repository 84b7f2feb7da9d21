//! Packs the large chunks of a recording's log, and moves its older part to a temporary file. That is done on a thread
//! which may take its time, and wait for the disk.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nperf_sampler::spawn_thread;

use crate::base::Tid;
use crate::profile::log::Log;

/// Where the log's older chunks go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    TemporaryFile,
    /// A history is bounded, and writes no file.
    Memory,
}

/// Its thread starts when it first has work.
pub(super) struct Spool {
    storage: Storage,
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
    pub fn new(storage: Storage) -> Self {
        Self { storage, worker: None, is_busy: false }
    }

    /// Frees what has been written since the last call, and begins to write more. `place` is told of a new thread.
    /// An error means that the log stays in memory for now.
    pub fn update(&mut self, log: &mut Log, place: impl FnOnce(Tid)) -> io::Result<()> {
        if let Some((clone, outcome)) = self.worker.as_ref().and_then(|worker| worker.spilled.try_recv().ok()) {
            self.is_busy = false;
            log.take_over_file_of(clone);
            outcome?;
        }
        if self.is_busy || !(log.needs_packing || self.storage.should_spill(log)) {
            return Ok(());
        }
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(self.storage, place)?),
        };
        log.needs_packing = false;
        self.is_busy = worker.logs.send(log.clone()).is_ok();
        Ok(())
    }
}

impl Storage {
    fn should_spill(self, log: &Log) -> bool {
        self == Self::TemporaryFile && log.is_worth_spilling()
    }
}

impl Worker {
    fn start(storage: Storage, place: impl FnOnce(Tid)) -> io::Result<Self> {
        let (logs, inbox) = channel::<Log>();
        let (outbox, spilled) = channel();
        let (thread, tid) = spawn_thread("spool", move || {
            for mut log in inbox {
                log.pack();
                let outcome = if storage.should_spill(&log) { log.spill() } else { Ok(()) };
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
