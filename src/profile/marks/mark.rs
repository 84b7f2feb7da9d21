//! The kinds of mark.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::base::{Tid, Time};

/// How much a recording says of what ended its waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wakers {
    #[default]
    NotRecorded,
    /// It has each wait by itself, and the polls and wakes of futures. The kernel told of some wakes, or of none.
    Inferred,
    /// The kernel told of every wake by a recorded thread.
    Seen,
}

/// Tells one instance of a span around a future from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FutureId(pub u64);

impl FutureId {
    /// That of every future whose polls and wakes were not recorded.
    pub const NOT_FOLLOWED: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mark {
    /// A thread became runnable.
    Wake {
        time: Time,
        woken: Tid,
        source: WakeSource,
    },
    Exit {
        time: Time,
        tid: Tid,
    },
    /// If the thread was waiting in `epoll_wait`, its timeout was over.
    TimedOut {
        time: Time,
        tid: Tid,
    },
    /// The thread's wait ended before its timeout. If that was in `epoll_wait`, it was for sockets and for its own
    /// process, and for nothing else.
    SocketsWatched {
        time: Time,
        tid: Tid,
    },
    /// An instance of a span ended.
    Instance(Instance),
    /// A thread polled a future.
    Poll {
        future: FutureId,
        tid: Tid,
        during: Range<Time>,
    },
    /// A thread called a future's waker. `awaited_in` is the innermost span around what was waited for.
    FutureWoken {
        future: FutureId,
        tid: Tid,
        time: Time,
        awaited_in: Arc<str>,
    },
    /// The memory that the processes whose heaps are sampled had in RAM.
    Resident {
        time: Time,
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WakeSource {
    Thread(Tid),
    /// The thread is new, and this one started it.
    Parent(Tid),
    Interrupt,
    SoftInterrupt,
    /// A thread that is not recorded.
    Outsider,
}

/// One run of a span.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    pub name: Arc<str>,
    pub value: Option<u64>,
    /// The thread that it ended on.
    pub tid: Tid,
    pub during: Range<Time>,
    /// Only for a span that is entered many times, as one around a future is.
    pub future: Option<FutureId>,
    /// How many brief instances before it were left out.
    pub skipped: u64,
}

impl Instance {
    pub fn duration(&self) -> Duration {
        self.during.end.since(self.during.start)
    }

    /// Its name, and its value if it has one.
    pub fn label(&self) -> String {
        self.value.map_or_else(|| self.name.to_string(), |value| format!("{} {value}", self.name))
    }

    /// How many instances it stands for.
    fn count(&self) -> u64 {
        self.skipped.saturating_add(1)
    }

    /// How many they all stand for.
    pub fn total(instances: &[Self]) -> u64 {
        instances.iter().map(Self::count).fold(0, u64::saturating_add)
    }

    /// The duration that this part of the instances does not exceed. Those that were left out count as like the next.
    pub fn quantile(instances: &[Self], part: f64) -> Option<Duration> {
        let mut sorted: Vec<_> =
            instances.iter().map(|instance| (instance.duration(), instance.count() as f64)).collect();
        sorted.sort_unstable_by_key(|&(duration, _)| duration);
        let mut left = part * sorted.iter().map(|(_, count)| count).sum::<f64>();
        sorted.into_iter().find_map(|(duration, count)| {
            left -= count;
            (left <= 0.0).then_some(duration)
        })
    }
}

impl Mark {
    /// The time that it covers, which may be a moment.
    pub fn during(&self) -> Range<Time> {
        match self {
            Self::Wake { time, .. }
            | Self::Exit { time, .. }
            | Self::TimedOut { time, .. }
            | Self::SocketsWatched { time, .. }
            | Self::Resident { time, .. }
            | Self::FutureWoken { time, .. } => *time..*time,
            Self::Instance(Instance { during, .. }) | Self::Poll { during, .. } => during.clone(),
        }
    }

    /// The same mark on another clock, and with other ids for its threads.
    pub fn moved(mut self, shift: impl Fn(Time) -> Time, renumber: impl Fn(Tid) -> Tid) -> Self {
        match &mut self {
            Self::Wake { time, woken, source } => {
                *time = shift(*time);
                *woken = renumber(*woken);
                if let WakeSource::Thread(tid) | WakeSource::Parent(tid) = source {
                    *tid = renumber(*tid);
                }
            }
            Self::Exit { time, tid }
            | Self::TimedOut { time, tid }
            | Self::SocketsWatched { time, tid }
            | Self::FutureWoken { time, tid, .. } => {
                *time = shift(*time);
                *tid = renumber(*tid);
            }
            Self::Resident { time, .. } => *time = shift(*time),
            Self::Instance(Instance { during, tid, .. }) | Self::Poll { during, tid, .. } => {
                *during = shift(during.start)..shift(during.end);
                *tid = renumber(*tid);
            }
        }
        self
    }
}
