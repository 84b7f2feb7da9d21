//! The profiler's side of spans: which span a thread was in at a given time.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use nperf_sampler::sys;
use rustc_hash::FxHashMap;

use super::paths::{self, PathId};
use super::timeline::{ANNOUNCEMENTS, CHANGES, GENERATION, READERS, Timeline};
use crate::pipeline::SECOND;

/// Every live thread's timeline, in the order that they came, and how many have come. Only profilers lock it.
static TIMELINES: Mutex<(Vec<Arc<Timeline>>, u64)> = Mutex::new((Vec::new(), 0));

struct Cursor {
    timeline: Arc<Timeline>,
    next: u64,
    /// `None` after changes were overwritten unread.
    path: Option<PathId>,
}

impl Cursor {
    fn advance(&mut self, time: u64) {
        let written = self.timeline.written();
        while self.next < written {
            match self.timeline.get(self.next, time) {
                Some((true, _)) => break,
                Some((false, path)) => (self.path, self.next) = (Some(path), self.next + 1),
                None => (self.path, self.next) = (None, self.timeline.written() - CHANGES + CHANGES / 16),
            }
        }
    }
}

/// While one exists, spans are recorded.
pub(crate) struct SpanReader {
    cursors: FxHashMap<u32, Cursor>,
    timelines_seen: u64,
    hurried_until: u64,
    unlabelled: u64,
}

fn has_ended(timeline: &Timeline, before: u64) -> bool {
    (1..before).contains(&timeline.ended.load(Ordering::Acquire))
}

impl SpanReader {
    pub fn new() -> Self {
        paths::prepare();
        ANNOUNCEMENTS.get_or_init(crossbeam_channel::unbounded);
        let mut reader = Self { cursors: FxHashMap::default(), timelines_seen: 0, hurried_until: 0, unlabelled: 0 };
        reader.find_new_threads();
        // Changes from before now may be too old for their 48 bits of time, and only the last one matters.
        for cursor in reader.cursors.values_mut() {
            cursor.next = cursor.timeline.written();
            cursor.path = Some(
                cursor
                    .next
                    .checked_sub(1)
                    .and_then(|last| cursor.timeline.get(last, 0))
                    .map_or(PathId::NONE, |last| last.1),
            );
        }
        GENERATION.fetch_add(1, Ordering::Release);
        READERS.fetch_add(1, Ordering::Release);
        reader
    }

    pub fn find_new_threads(&mut self) {
        let (timelines, count) = &mut *TIMELINES.lock().unwrap_or_else(PoisonError::into_inner);
        for timeline in ANNOUNCEMENTS.get().into_iter().flat_map(|(_, announced)| announced.try_iter()) {
            timelines.push(timeline);
            *count += 1;
        }
        if std::mem::replace(&mut self.timelines_seen, *count) == *count {
            return;
        }
        // Another profiler may be a little behind this one.
        let long_ago = sys::now().saturating_sub(SECOND);
        timelines.retain(|timeline| !has_ended(timeline, long_ago));
        for timeline in timelines {
            let is_new = |cursor: &Cursor| !Arc::ptr_eq(&cursor.timeline, timeline) && !has_ended(timeline, u64::MAX);
            if self.cursors.get(&timeline.tid).is_none_or(is_new) {
                self.cursors
                    .insert(timeline.tid, Cursor { timeline: timeline.clone(), next: 0, path: Some(PathId::NONE) });
            }
        }
    }

    /// For one thread, `time` never goes back.
    pub fn path_at(&mut self, tid: u32, time: u64) -> PathId {
        let Some(cursor) = self.cursors.get_mut(&tid) else { return PathId::NONE };
        // The ring must be read before it comes round. Once reading is prompt, a small backlog keeps it so.
        let backlog = if time < self.hurried_until { CHANGES / 128 } else { CHANGES / 2 };
        if cursor.timeline.written().saturating_sub(cursor.next) > backlog {
            self.hurried_until = time + SECOND;
        }
        cursor.advance(time);
        self.unlabelled += u64::from(cursor.path.is_none());
        cursor.path.unwrap_or(PathId::NONE)
    }

    /// No sample from before `now` is still to come.
    pub fn catch_up(&mut self, now: u64) {
        self.cursors.retain(|_, cursor| !has_ended(&cursor.timeline, now.saturating_sub(SECOND)));
        self.cursors.values_mut().for_each(|cursor| cursor.advance(now));
    }

    pub fn has_threads(&self) -> bool {
        !self.cursors.is_empty()
    }

    /// Whether some thread changes spans so fast that its ring needs reading promptly.
    pub fn is_hurried(&self, now: u64) -> bool {
        now < self.hurried_until
    }

    /// What the labels lack, if anything.
    pub fn warning(&self) -> Option<String> {
        match self.unlabelled {
            0 if paths::is_full() => {
                Some("spans nest in over 8,191 ways, so some samples have only the outer ones".into())
            }
            0 => None,
            _ => Some("spans changed too fast to follow, so some samples lack their span".into()),
        }
    }
}

impl Drop for SpanReader {
    fn drop(&mut self) {
        if READERS.fetch_sub(1, Ordering::Release) == 1 {
            self.find_new_threads();
            TIMELINES
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .0
                .retain(|timeline| !has_ended(timeline, u64::MAX));
        }
    }
}
