//! The instrumented thread's side of spans: a ring of the times at which its innermost span changed.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use nperf_sampler::sys;

use super::paths::{self, PathId};
use crate::base::{Tid, Time};

/// How many changes a thread's ring holds.
pub(super) const CHANGES: u64 = 8192;

/// How many profilers read spans now, and how many ever have.
pub(super) static READERS: AtomicUsize = AtomicUsize::new(0);
pub(super) static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// Threads announce their timelines here, since a list would need a lock.
pub(super) static ANNOUNCEMENTS: OnceLock<Channel> = OnceLock::new();
type Channel = (Sender<Arc<Timeline>>, Receiver<Arc<Timeline>>);

/// One thread writes it and overwrites the oldest changes. Any number read it.
pub(super) struct Timeline {
    pub tid: Tid,
    /// Each is a [`Change`].
    changes: Box<[AtomicU64]>,
    written: AtomicU64,
    /// When the thread ended, or 0.
    ended: AtomicU64,
}

/// One change of a thread's innermost span, in one word: the time in the high bits, and the path in the low ones.
#[derive(Clone, Copy)]
pub(super) struct Change(u64);

impl Change {
    const PATH_BITS: u32 = u16::BITS;

    fn new(time: Time, path: PathId) -> Self {
        Self(time.as_nanos() << Self::PATH_BITS | u64::from(path.0))
    }

    pub fn path(self) -> PathId {
        PathId(self.0 as u16)
    }

    /// It keeps only the low bits of its time, so this is right for a time within a day and a half of that.
    pub fn is_after(self, time: Time) -> bool {
        let own_time = self.0 & !u64::from(u16::MAX);
        let other_time = time.as_nanos() << Self::PATH_BITS;
        own_time.wrapping_sub(other_time).cast_signed() > 0
    }
}

impl Timeline {
    #[inline]
    fn push(&self, time: Time, path: PathId) {
        let at = self.written.load(Ordering::Relaxed);
        self.changes[(at % CHANGES) as usize].store(Change::new(time, path).0, Ordering::Release);
        self.written.store(at + 1, Ordering::Release);
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// The change with that number, unless it has been overwritten.
    pub fn get(&self, number: u64) -> Option<Change> {
        let change = Change(self.changes[(number % CHANGES) as usize].load(Ordering::Acquire));
        (self.written() - number < CHANGES).then_some(change)
    }

    pub fn has_ended_before(&self, time: Time) -> bool {
        let ended = self.ended.load(Ordering::Acquire);
        ended != 0 && ended < time.as_nanos()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended_before(Time::MAX)
    }
}

/// What each thread keeps for itself.
struct Local {
    timeline: RefCell<Option<Arc<Timeline>>>,
    generation: Cell<usize>,
    path: Cell<PathId>,
}

thread_local! {
    static LOCAL: Local =
        const { Local { timeline: RefCell::new(None), generation: Cell::new(0), path: Cell::new(PathId::NONE) } };
}

impl Local {
    /// Runs once for each profiler, since after a `fork` the thread has another id.
    #[cold]
    fn announce(&self, generation: usize) {
        self.generation.set(generation);
        let tid = sys::thread_id();
        if let Ok(mut own) = self.timeline.try_borrow_mut()
            && own.as_ref().is_none_or(|timeline| timeline.tid != tid)
            && let Some((announce, _)) = ANNOUNCEMENTS.get()
        {
            let changes = (0..CHANGES).map(|_| AtomicU64::new(0)).collect();
            let timeline = Arc::new(Timeline { tid, changes, written: 0.into(), ended: 0.into() });
            *own = Some(timeline.clone());
            let _ = announce.send(timeline);
        }
    }

    /// Returns the thread's id and the time.
    #[inline]
    fn change(&self, path: PathId) -> Option<(Tid, Time)> {
        let timeline = self.timeline.try_borrow().ok()?;
        let timeline = timeline.as_ref()?;
        let time = sys::now();
        timeline.push(time, path);
        self.path.set(path);
        Some((timeline.tid, time))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if let Some(timeline) = self.timeline.get_mut() {
            timeline.ended.store(sys::now().as_nanos(), Ordering::Release);
        }
    }
}

/// What it takes to leave a span again.
#[derive(Debug)]
pub(super) struct Entered {
    time: Time,
    outer: PathId,
    /// The same as `outer` for a span that is past the limits.
    inner: PathId,
}

/// A stretch of time that one thread spent in a span.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub tid: Tid,
    pub start: Time,
    pub end: Time,
}

#[inline]
pub(super) fn enter(name: &'static str) -> Option<Entered> {
    if READERS.load(Ordering::Relaxed) == 0 { None } else { enter_observed(name) }
}

fn enter_observed(name: &'static str) -> Option<Entered> {
    let enter = |local: &Local| {
        let generation = GENERATION.load(Ordering::Acquire);
        if local.generation.get() != generation {
            local.announce(generation);
        }
        let outer = local.path.get();
        let inner = paths::child(outer, name).unwrap_or(outer);
        let (_, time) = local.change(inner)?;
        Some(Entered { time, outer, inner })
    };
    LOCAL.try_with(enter).ok()?
}

#[inline]
pub(super) fn leave(name: &'static str, entered: &Entered) -> Option<Stretch> {
    let leave = |local: &Local| {
        let current = local.path.get();
        let next = if current == entered.inner {
            entered.outer
        } else if entered.inner == entered.outer {
            // The span was past the limits, and so is not in the path.
            current
        } else {
            // Spans that were entered inside it are still open.
            paths::without(current, name)
        };
        let (tid, end) = local.change(next)?;
        Some(Stretch { tid, start: entered.time, end })
    };
    LOCAL.try_with(leave).ok()?
}
