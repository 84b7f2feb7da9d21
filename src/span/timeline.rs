//! The instrumented thread's side of spans: a ring of the times at which its innermost span changed.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use nperf_sampler::sys;

use super::paths::{self, PathId};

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
    pub tid: u32,
    /// Each has the low 48 bits of its time above the path's id.
    changes: Box<[AtomicU64]>,
    written: AtomicU64,
    /// When the thread ended, or 0.
    pub ended: AtomicU64,
}

impl Timeline {
    #[inline]
    fn push(&self, time: u64, path: PathId) {
        let at = self.written.load(Ordering::Relaxed);
        self.changes[(at % CHANGES) as usize].store(time << 16 | u64::from(path.0), Ordering::Release);
        self.written.store(at + 1, Ordering::Release);
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// The change with that number, unless it has been overwritten: whether it came after `time`, and its path.
    pub fn get(&self, number: u64, time: u64) -> Option<(bool, PathId)> {
        let change = self.changes[(number % CHANGES) as usize].load(Ordering::Acquire);
        let is_later = (change & !0xffff).wrapping_sub(time << 16) as i64 > 0;
        (self.written() - number < CHANGES).then_some((is_later, PathId(change as u16)))
    }
}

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
            let _ = announce
                .send(own.insert(Arc::new(Timeline { tid, changes, written: 0.into(), ended: 0.into() })).clone());
        }
    }

    /// Returns the thread's id and the time.
    #[inline]
    fn change(&self, path: PathId) -> Option<(u32, u64)> {
        let (timeline, time) = (self.timeline.try_borrow().ok()?, sys::now());
        let timeline = timeline.as_ref()?;
        timeline.push(time, path);
        self.path.set(path);
        Some((timeline.tid, time))
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.timeline.get_mut().iter().for_each(|timeline| timeline.ended.store(sys::now(), Ordering::Release));
    }
}

/// What it takes to leave a span again.
#[derive(Debug)]
pub(super) struct Entered {
    time: u64,
    outer: PathId,
    /// The same as `outer` for a span that is past the limits.
    inner: PathId,
}

/// A stretch of time that one thread spent in a span.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub tid: u32,
    pub start: u64,
    pub end: u64,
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
        local.change(inner).map(|(_, time)| Entered { time, outer, inner })
    };
    LOCAL.try_with(enter).ok()?
}

#[inline]
pub(super) fn leave(name: &'static str, entered: &Entered) -> Option<Stretch> {
    let leave = |local: &Local| {
        let path = match local.path.get() {
            path if path == entered.inner => entered.outer,
            path if entered.inner == entered.outer => path,
            path => paths::without(path, name),
        };
        local.change(path).map(|(tid, end)| Stretch { tid, start: entered.time, end })
    };
    LOCAL.try_with(leave).ok()?
}
