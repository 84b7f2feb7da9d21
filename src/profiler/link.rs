//! The way to a session's thread from any other: requests in, and what it tells without being asked.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};

use nperf_sampler::{Waker, sys};
use nperf_unwind::StepCounts;

use super::sink::{Mailbox, SinkThread};
use super::snapshot::Snapshot;
use crate::base::{Error, ErrorKind, Result, Tid, Time, lock};

/// A session that has ended answers by hanging up, and has left its last snapshot in [`Shared`].
pub(super) type Reply = Sender<Arc<Snapshot>>;

pub(super) enum Request {
    Snapshot(Reply),
    Stop(Reply),
    /// End at once; nobody wants the profile.
    Abandon,
    /// Another thread of the profiler's has started, and needs its CPUs.
    Place(Tid),
    AddSink(Arc<Mailbox>),
}

#[derive(Default)]
pub(crate) struct Shared {
    pub samples: AtomicU64,
    pub lost_samples: AtomicU64,
    pub warnings: Mutex<Vec<String>>,
    /// What is sampled.
    pub target: OnceLock<String>,
    /// How the events are opened, and why.
    pub layout: OnceLock<String>,
    /// Who made the unwinding steps. It is filled in when the recording ends.
    pub steps: Mutex<StepCounts>,
    pub(super) start: Mutex<Option<Time>>,
    /// There from when the recording has ended.
    pub(super) last_snapshot: Mutex<Option<Arc<Snapshot>>>,
}

impl Shared {
    /// When sampling began, or `None` during a delay.
    pub fn start(&self) -> Option<Time> {
        *lock(&self.start)
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.load(Ordering::Relaxed)
    }
}

#[derive(Clone)]
pub(crate) struct Link {
    pub(super) requests: Sender<Request>,
    pub(super) waker: Waker,
    pub shared: Arc<Shared>,
}

impl Link {
    pub(super) fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        self.waker.wake();
    }

    fn ask(&self, request: fn(Reply) -> Request) -> Result<Arc<Snapshot>> {
        let (reply, answer) = channel();
        self.send(request(reply));
        answer.recv().or_else(|_| lock(&self.shared.last_snapshot).clone().ok_or_else(session_died))
    }

    /// The recording so far. This waits for names, and for the end of any delay.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.ask(Request::Snapshot)
    }

    /// Ends sampling, and waits for the last snapshot.
    pub fn stop(&self) -> Result<Arc<Snapshot>> {
        self.ask(Request::Stop)
    }

    /// Ends sampling without waiting. [`Link::snapshot`] then gives the last one.
    pub fn begin_to_stop(&self) {
        self.send(Request::Stop(channel().0));
    }

    /// Gives the calling thread the CPUs that the profiler's own have.
    pub fn place_thread(&self) {
        self.send(Request::Place(sys::thread_id()));
    }

    /// Has the sink get updates from now on. The first has all that was recorded before.
    pub fn add_sink(&self, sink: &SinkThread) {
        self.send(Request::AddSink(sink.mailbox.clone()));
    }
}

pub(super) fn session_died() -> Error {
    Error::new(ErrorKind::Other, "the profiler's thread has died").with_cure("this is a bug in nperf; please report it")
}
