//! The instrumented thread's side of spans.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nperf_sampler::sys;

use super::paths;
use super::region::Region;
use super::rings::{Change, Note, PathId};
use super::timeline::Timeline;
use crate::base::{Tid, Time};
use crate::profile::marks::FutureId;

/// How many profilers in this process read spans now, with [`IS_EXPOSED`] if one outside it may.
pub(super) static READERS: AtomicUsize = AtomicUsize::new(0);
pub(super) const IS_EXPOSED: usize = 1 << (usize::BITS - 1);
/// How many of those in this process follow wakers.
pub(super) static FOLLOWERS: AtomicUsize = AtomicUsize::new(0);
/// Changes whenever threads have to look again at where their rings belong.
pub(super) static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// Threads announce their timelines here, since a list would need a lock.
pub(super) static ANNOUNCEMENTS: OnceLock<Channel> = OnceLock::new();
type Channel = (Sender<Arc<Timeline>>, Receiver<Arc<Timeline>>);

/// An instance that lasts this long is always noted. Of briefer ones a thread notes one of a path in each pause.
const NOT_BRIEF: Duration = Duration::from_millis(10);
const PAUSE: Duration = Duration::from_millis(1);
/// For how many paths a thread remembers its pause.
const PAUSES: usize = 32;

#[derive(Clone, Copy)]
struct Pause {
    path: PathId,
    until: Time,
    skipped: u32,
}

/// What each thread keeps for itself.
struct Local {
    timeline: RefCell<Option<Arc<Timeline>>>,
    generation: Cell<usize>,
    /// Whether the profilers in this process have been told of the timeline.
    is_announced: Cell<bool>,
    path: Cell<PathId>,
    futures: Cell<u32>,
    pauses: [Cell<Pause>; PAUSES],
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            timeline: RefCell::new(None),
            generation: Cell::new(0),
            path: Cell::new(PathId::NONE),
            futures: Cell::new(0),
            pauses: [const { Cell::new(Pause { path: PathId::NONE, until: Time::ZERO, skipped: 0 }) }; PAUSES],
            is_announced: Cell::new(false),
        }
    };
}

impl Local {
    #[inline]
    fn prepare(&self) {
        let generation = GENERATION.load(Ordering::Acquire);
        if self.generation.get() != generation {
            self.generation.set(generation);
            self.announce();
        }
    }

    /// After a `fork` the thread has another id, and after `expose` its rings belong in the shared region.
    #[cold]
    fn announce(&self) {
        let Ok(mut own) = self.timeline.try_borrow_mut() else { return };
        let tid = sys::thread_id();
        let is_misplaced =
            |timeline: &Timeline| timeline.tid != tid || (timeline.is_on_heap() && Region::own().is_some());
        if let Some(misplaced) = own.take_if(|timeline| is_misplaced(timeline)) {
            misplaced.end();
            self.is_announced.set(false);
        }
        let timeline = own.get_or_insert_with(|| Arc::new(Timeline::new(tid)));
        // Without a profiler in this process, nobody would take it out of the channel.
        if !self.is_announced.get()
            && READERS.load(Ordering::Acquire) & !IS_EXPOSED != 0
            && let Some((announce, _)) = ANNOUNCEMENTS.get()
        {
            self.is_announced.set(announce.send(timeline.clone()).is_ok());
        }
    }

    /// Returns the thread's id and the time.
    #[inline]
    fn change(&self, path: PathId) -> Option<(Tid, Time)> {
        let timeline = self.timeline.try_borrow().ok()?;
        let timeline = timeline.as_ref()?;
        let time = sys::now();
        timeline.rings().push_change(Change::new(time, path));
        self.path.set(path);
        Some((timeline.tid, time))
    }

    fn note(&self, note: Note) {
        self.prepare();
        if let Ok(timeline) = self.timeline.try_borrow()
            && let Some(timeline) = timeline.as_ref()
        {
            timeline.rings().push_note(note);
        }
    }

    #[inline]
    fn end_instance(&self, Ended { path, start, end, value, future }: Ended) {
        let cell = &self.pauses[usize::from(path.0) % PAUSES];
        let pause = cell.get();
        let mut skipped = 0;
        if end < start + NOT_BRIEF {
            if pause.path == path && end < pause.until {
                return cell.set(Pause { skipped: pause.skipped.saturating_add(1), ..pause });
            }
            skipped = if pause.path == path { pause.skipped } else { 0 };
            cell.set(Pause { path, until: end + PAUSE, skipped: 0 });
        }
        self.note(Note::Instance { path, start, end, value, future, skipped });
        if let Some(region) = Region::own() {
            region.spans.end_if_over(end);
            region.wakers.end_if_over(end);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if let Some(timeline) = self.timeline.get_mut() {
            timeline.end();
        }
    }
}

/// What it takes to leave a span again.
#[derive(Debug)]
pub(super) struct Entered {
    pub time: Time,
    outer: PathId,
    /// The same as `outer` for a span that is past the limits.
    inner: PathId,
}

impl Entered {
    /// That of the span, unless it is past the limits.
    pub fn path(&self) -> Option<PathId> {
        (self.inner != self.outer).then_some(self.inner)
    }
}

/// A stretch of time that one thread spent in a span.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub tid: Tid,
    pub start: Time,
    pub end: Time,
}

/// An instance of a span that is over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub path: PathId,
    pub start: Time,
    pub end: Time,
    pub value: Option<u64>,
    pub future: Option<FutureId>,
}

/// Whether any profiler reads spans.
#[inline]
pub(super) fn is_observed() -> bool {
    match READERS.load(Ordering::Relaxed) {
        0 => false,
        IS_EXPOSED => Region::own().is_some_and(|region| region.spans.is_held()),
        _ => true,
    }
}

/// Whether any profiler wants the polls and wakes of futures.
pub(super) fn follows_wakers() -> bool {
    FOLLOWERS.load(Ordering::Relaxed) != 0 || Region::own().is_some_and(|region| region.wakers.is_held())
}

#[inline]
pub(super) fn enter(name: &'static str) -> Option<Entered> {
    if is_observed() { enter_observed(name) } else { None }
}

fn enter_observed(name: &'static str) -> Option<Entered> {
    let enter = |local: &Local| {
        local.prepare();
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

// These fail only while the thread exits, when its spans no longer matter.

#[inline]
pub(super) fn end_instance(ended: Ended) {
    if ended.path != PathId::NONE {
        let _ = LOCAL.try_with(|local| local.end_instance(ended));
    }
}

pub(super) fn note(note: Note) {
    let _ = LOCAL.try_with(|local| local.note(note));
}

pub(super) fn new_future_id() -> Option<FutureId> {
    let new = |local: &Local| {
        let tid = local.timeline.try_borrow().ok()?.as_ref()?.tid;
        local.futures.set(local.futures.get().wrapping_add(1));
        Some(FutureId(u64::from(tid.0) << u32::BITS | u64::from(local.futures.get())))
    };
    LOCAL.try_with(new).ok()?
}
