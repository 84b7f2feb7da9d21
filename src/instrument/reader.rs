//! The profiler's side of spans: which span a thread was in at a given time.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nperf_sampler::sys;
use rustc_hash::FxHashMap;

use super::paths::{self, PathId};
use super::timeline::{ANNOUNCEMENTS, CHANGES, GENERATION, READERS, Timeline};
use crate::base::{Notice, Tid, Time, lock};

/// How long a timeline is kept after its thread has ended. A profiler may be that far behind.
const KEPT_AFTER_END: Duration = Duration::from_secs(1);
/// How long reading stays prompt after a ring was found filling up.
const HURRY: Duration = Duration::from_secs(1);
/// With more unread changes than this in a ring, reading becomes prompt, so that the ring is not overwritten.
const BACKLOG_TO_HURRY: u64 = CHANGES / 2;
/// Once reading is prompt, even this few keep it so.
const BACKLOG_TO_KEEP_HURRYING: u64 = CHANGES / 128;
/// After missing changes, a reader goes on this far past the oldest one, which is the next to be overwritten.
const RESUME_MARGIN: u64 = CHANGES / 16;

/// Only profilers lock it.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { timelines: Vec::new(), announced: 0 });

struct Registry {
    /// Those of live threads, in the order that they came.
    timelines: Vec<Arc<Timeline>>,
    /// How many have ever come.
    announced: u64,
}

/// How far one timeline has been read.
struct Cursor {
    timeline: Arc<Timeline>,
    next: u64,
    /// `None` after changes were overwritten unread.
    path: Option<PathId>,
}

impl Cursor {
    fn advance(&mut self, time: Time) {
        let written = self.timeline.written();
        while self.next < written {
            match self.timeline.get(self.next) {
                Some(change) if change.is_after(time) => break,
                Some(change) => {
                    self.path = Some(change.path());
                    self.next += 1;
                }
                None => {
                    self.path = None;
                    self.next = self.timeline.written() - CHANGES + RESUME_MARGIN;
                }
            }
        }
    }

    /// Changes from before now may be too old for their few bits of time, and only the last one matters.
    fn skip_to_end(&mut self) {
        self.next = self.timeline.written();
        let last = self.next.checked_sub(1).and_then(|last| self.timeline.get(last));
        self.path = Some(last.map_or(PathId::NONE, |change| change.path()));
    }
}

/// While one exists, spans are recorded.
pub(crate) struct SpanReader {
    cursors: FxHashMap<Tid, Cursor>,
    timelines_seen: u64,
    hurried_until: Time,
    has_missed_changes: bool,
}

impl SpanReader {
    pub fn new() -> Self {
        paths::prepare();
        ANNOUNCEMENTS.get_or_init(crossbeam_channel::unbounded);
        let mut reader = Self {
            cursors: FxHashMap::default(),
            timelines_seen: 0,
            hurried_until: Time::ZERO,
            has_missed_changes: false,
        };
        reader.find_new_threads();
        for cursor in reader.cursors.values_mut() {
            cursor.skip_to_end();
        }
        GENERATION.fetch_add(1, Ordering::Release);
        READERS.fetch_add(1, Ordering::Release);
        reader
    }

    pub fn find_new_threads(&mut self) {
        let mut registry = lock(&REGISTRY);
        if let Some((_, announcements)) = ANNOUNCEMENTS.get() {
            for timeline in announcements.try_iter() {
                registry.timelines.push(timeline);
                registry.announced += 1;
            }
        }
        if self.timelines_seen == registry.announced {
            return;
        }
        self.timelines_seen = registry.announced;
        let long_ago = sys::now() - KEPT_AFTER_END;
        registry.timelines.retain(|timeline| !timeline.has_ended_before(long_ago));
        for timeline in &registry.timelines {
            let needs_cursor = match self.cursors.get(&timeline.tid) {
                None => true,
                // A thread that has ended may have left its id to a new one.
                Some(cursor) => !Arc::ptr_eq(&cursor.timeline, timeline) && !timeline.has_ended(),
            };
            if needs_cursor {
                let cursor = Cursor { timeline: timeline.clone(), next: 0, path: Some(PathId::NONE) };
                self.cursors.insert(timeline.tid, cursor);
            }
        }
    }

    /// For one thread, `time` never goes back.
    pub fn path_at(&mut self, tid: Tid, time: Time) -> PathId {
        let Some(cursor) = self.cursors.get_mut(&tid) else { return PathId::NONE };
        let backlog = cursor.timeline.written().saturating_sub(cursor.next);
        let limit = if time < self.hurried_until { BACKLOG_TO_KEEP_HURRYING } else { BACKLOG_TO_HURRY };
        if backlog > limit {
            self.hurried_until = time + HURRY;
        }
        cursor.advance(time);
        self.has_missed_changes |= cursor.path.is_none();
        cursor.path.unwrap_or(PathId::NONE)
    }

    /// No sample from before `now` is still to come.
    pub fn catch_up(&mut self, now: Time) {
        self.cursors.retain(|_, cursor| !cursor.timeline.has_ended_before(now - KEPT_AFTER_END));
        for cursor in self.cursors.values_mut() {
            cursor.advance(now);
        }
    }

    pub fn has_threads(&self) -> bool {
        !self.cursors.is_empty()
    }

    /// Whether some thread changes spans so fast that its ring needs reading promptly.
    pub fn is_hurried(&self, now: Time) -> bool {
        now < self.hurried_until
    }

    /// What the labels lack, if anything.
    pub fn notice(&self) -> Option<Notice> {
        if self.has_missed_changes {
            Some(Notice::SpansTooFast)
        } else if paths::is_full() {
            Some(Notice::TooManySpanPaths)
        } else {
            None
        }
    }
}

impl Drop for SpanReader {
    fn drop(&mut self) {
        let was_last = READERS.fetch_sub(1, Ordering::Release) == 1;
        if was_last {
            self.find_new_threads();
            lock(&REGISTRY).timelines.retain(|timeline| !timeline.has_ended());
        }
    }
}
