//! A critical path: the pieces of its time, each with the chain of waits that leads to it.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Tid, Time, nanoseconds};
use crate::profile::Ending;
use crate::profile::marks::Instance;
use crate::profile::tables::{ThreadId, TraceId};

pub(crate) struct Path {
    /// What it is the path of. One that is no span's has an empty name.
    pub subject: Instance,
    /// The thread that it begins on, unless the profile has nothing of that.
    pub thread: Option<ThreadId>,
    /// They cover the subject's time without a gap, in order.
    pub pieces: Vec<Piece>,
}

pub(crate) struct Piece {
    pub during: Range<Time>,
    /// The innermost wait that this piece explains.
    pub link: Option<Arc<Link>>,
    pub tid: Tid,
    pub doing: Doing,
}

/// One wait for a thread.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub outer: Option<Arc<Link>>,
    pub waiter: Waiter,
    pub awaited: Option<ThreadId>,
    pub is_inferred: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Waiter {
    Thread(TraceId),
    /// `awaited_in` is the innermost span in which it was pending. If it `is_woken`, it waits only to be polled.
    Future {
        awaited_in: Option<Arc<str>>,
        is_woken: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Doing {
    /// With the nearest sample, if one is near.
    Running(Option<TraceId>),
    Preempted(TraceId),
    Waiting(TraceId, Ending),
    /// The subject's future was pending, and nothing tells who woke it.
    Pending,
    /// With the wait's trace, if the thread is known to have waited.
    Unknown(Option<TraceId>, Doubt),
}

/// Why a path goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Doubt {
    /// The recording has no wakers.
    NotRecorded,
    /// No thread, or several, would fit.
    NotInferred,
    /// No recorded thread ended the wait.
    NoThread,
    /// One that is not recorded did.
    Outsider,
    /// It outlasted the recording.
    NotOver,
    RecordsLost,
    /// The waits lead in a circle, or too deep.
    TooDeep,
}

impl Piece {
    pub fn weight(&self) -> u64 {
        nanoseconds(self.during.end.since(self.during.start))
    }

    /// The waits that lead to it, innermost first.
    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.link.iter().flat_map(|link| link.chain())
    }
}

impl Link {
    /// This and those outside it.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |link| link.outer.as_deref())
    }
}

impl Doing {
    pub fn trace(self) -> Option<TraceId> {
        match self {
            Self::Running(trace) | Self::Unknown(trace, _) => trace,
            Self::Preempted(trace) | Self::Waiting(trace, _) => Some(trace),
            Self::Pending => None,
        }
    }
}
