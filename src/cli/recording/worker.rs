//! A thread for the jobs that wait for samples and their names, so that a keyboard or a listener never does.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use nperf_sampler::spawn_thread;

use super::control::Recording;
use crate::profiler::Link;
use crate::{Error, ErrorKind, Result};

type Job<T> = Box<dyn FnOnce(&Link) -> T + Send>;

/// Does its jobs in order. Nothing waits for the thread, which ends with its last job or with the process.
pub(crate) struct Worker<T> {
    jobs: Sender<Job<T>>,
    results: Receiver<T>,
    is_busy: bool,
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(name: &str, recording: &Recording) -> Result<Self> {
        let (jobs, inbox) = channel::<Job<T>>();
        let (outbox, results) = channel();
        let link = recording.link.clone();
        let wakeup = recording.signals.wakeup();
        let work = move || {
            link.place_thread();
            for job in inbox {
                let _ = outbox.send(job(&link));
                wakeup.wake();
            }
        };
        spawn_thread(name, work).map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self { jobs, results, is_busy: false })
    }

    /// Whether a job's result has yet to be taken.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Call this only while it is not busy. The end of the job ends a wait on the recording's signals.
    pub fn begin(&mut self, job: impl FnOnce(&Link) -> T + Send + 'static) {
        self.is_busy = true;
        let _ = self.jobs.send(Box::new(job));
    }

    /// The result of the job, if it is done.
    pub fn take(&mut self) -> Result<Option<T>> {
        match self.results.try_recv() {
            Ok(result) => {
                self.is_busy = false;
                Ok(Some(result))
            }
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => Err(Error::new(ErrorKind::Other, "one of nperf's threads has died")
                .with_cure("this is a bug in nperf; please report it")),
        }
    }
}
