//! The profiler's side of spans: which span a thread was in at a given time, and what else it has noted.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::sys;
use rustc_hash::FxHashMap;

use super::outside::OutsideThreads;
use super::own::{KEPT_AFTER_END, OwnThreads};
use super::paths;
use super::rings::{CHANGES, NOTES, Note, PathId};
use super::timeline::Timeline;
use crate::base::{Notice, Tid, Time};
use crate::profile::marks::{Instance, Mark};

/// How long reading stays prompt after a ring was found filling up.
const HURRY: Duration = Duration::from_secs(1);
/// With more than this part of a ring unread, reading becomes prompt, so that the ring is not overwritten.
const PART_TO_HURRY: u64 = 2;
/// Once reading is prompt, even this small a part keeps it so.
const PART_TO_KEEP_HURRYING: u64 = 128;
/// After missing changes, a reader goes on this far past the oldest one, which is the next to be overwritten.
const RESUME_MARGIN: u64 = CHANGES / 16;
/// More than this from all threads in one reading would hold up the samples.
const MOST_NOTES_AT_ONCE: usize = 100_000;

/// How far one timeline has been read.
struct Cursor {
    timeline: Arc<Timeline>,
    next: u64,
    /// `None` after changes were overwritten unread.
    path: Option<PathId>,
    next_note: u64,
}

impl Cursor {
    fn advance(&mut self, time: Time) {
        let rings = self.timeline.rings();
        let written = rings.written();
        // A thread that keeps writing, or that lies, must not keep the reader here.
        for _ in 0..=CHANGES {
            if self.next >= written {
                break;
            }
            match rings.change(self.next) {
                Some(change) if change.is_after(time) => break,
                Some(change) => {
                    self.path = Some(change.path());
                    self.next += 1;
                }
                None => {
                    self.path = None;
                    self.next = rings.written().saturating_sub(CHANGES - RESUME_MARGIN);
                }
            }
        }
    }

    /// Changes from before now may be too old for their few bits of time, and only the last one matters.
    fn skip_to_end(&mut self) {
        let rings = self.timeline.rings();
        self.next = rings.written();
        let last = self.next.checked_sub(1).and_then(|last| rings.change(last));
        self.path = Some(last.map_or(PathId::NONE, |change| change.path()));
        self.next_note = rings.noted();
    }

    /// Appends the new notes, and returns how many there were. Some of those may have been overwritten.
    fn read_notes(&mut self, notes: &mut Vec<Note>) -> u64 {
        let rings = self.timeline.rings();
        let noted = rings.noted();
        let first = std::mem::replace(&mut self.next_note, noted);
        notes.extend((first.max(noted.saturating_sub(NOTES))..noted).filter_map(|number| rings.note(number)));
        noted.saturating_sub(first)
    }
}

enum Threads {
    Own(OwnThreads),
    Outside(OutsideThreads),
}

/// Reads the spans of one process.
pub(crate) struct SpanReader {
    threads: Threads,
    cursors: FxHashMap<Tid, Cursor>,
    /// The innermost name of each path that a note has had.
    names: FxHashMap<PathId, Arc<str>>,
    hurried_until: Time,
    has_missed_changes: bool,
    has_missed_notes: bool,
}

impl SpanReader {
    /// With `follows_wakers`, the polls and wakes of futures are noted too.
    pub fn of_own_process(follows_wakers: bool) -> Self {
        let (threads, earlier) = OwnThreads::new(follows_wakers);
        let mut reader = Self::new(Threads::Own(threads));
        reader.add(earlier);
        reader.skip_the_past();
        reader
    }

    /// `memory` is what the process has exposed.
    pub fn of_other_process(memory: &File, follows_wakers: bool) -> io::Result<Self> {
        Ok(Self::new(Threads::Outside(OutsideThreads::new(memory, follows_wakers)?)))
    }

    fn new(threads: Threads) -> Self {
        Self {
            threads,
            cursors: FxHashMap::default(),
            names: FxHashMap::default(),
            hurried_until: Time::ZERO,
            has_missed_changes: false,
            has_missed_notes: false,
        }
    }

    /// Passes over all that the known threads have written so far.
    pub fn skip_the_past(&mut self) {
        self.cursors.values_mut().for_each(Cursor::skip_to_end);
    }

    /// `outer_tid` gives the id of another process's thread by the one that it has in its PID namespace.
    pub fn find_new_threads(&mut self, outer_tid: impl FnMut(Tid) -> Option<Tid>) {
        let timelines = match &mut self.threads {
            Threads::Own(threads) => threads.new_timelines(),
            Threads::Outside(threads) => threads.new_timelines(outer_tid),
        };
        self.add(timelines);
    }

    fn add(&mut self, timelines: Vec<Arc<Timeline>>) {
        for timeline in timelines {
            // A thread that has ended may have left its id to a new one.
            if !(timeline.has_ended() && self.cursors.contains_key(&timeline.tid)) {
                self.cursors.insert(timeline.tid, Cursor { timeline, next: 0, path: Some(PathId::NONE), next_note: 0 });
            }
        }
    }

    /// For one thread, `time` never goes back.
    pub fn path_at(&mut self, tid: Tid, time: Time) -> PathId {
        let Some(cursor) = self.cursors.get_mut(&tid).filter(|cursor| !cursor.timeline.is_evicted()) else {
            return PathId::NONE;
        };
        let backlog = cursor.timeline.rings().written().saturating_sub(cursor.next);
        hurry_if_behind(&mut self.hurried_until, backlog, CHANGES, time);
        cursor.advance(time);
        self.has_missed_changes |= cursor.path.is_none();
        cursor.path.unwrap_or(PathId::NONE)
    }

    /// The names in a path, innermost first.
    pub fn names(&self, path: PathId) -> Vec<String> {
        self.threads.names(path)
    }

    /// Hands over the marks that have been noted. No sample from before `now` is still to come.
    pub fn catch_up(&mut self, now: Time, mut keep: impl FnMut(Mark)) {
        let mut notes = Vec::new();
        let mut room = MOST_NOTES_AT_ONCE;
        for (&tid, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| !cursor.timeline.is_evicted()) {
            cursor.advance(now);
            let backlog = cursor.read_notes(&mut notes);
            hurry_if_behind(&mut self.hurried_until, backlog, NOTES, now);
            // A mark from the future would keep a history from forgetting all that comes after it.
            let present = sys::now();
            notes.retain(|note| note.end() <= present);
            notes.truncate(room);
            room -= notes.len();
            self.has_missed_notes |= backlog > notes.len() as u64;
            let mut name_of = |path| {
                let innermost = || self.threads.names(path).into_iter().next().unwrap_or_default().into();
                self.names.entry(path).or_insert_with(innermost).clone()
            };
            for note in notes.drain(..) {
                keep(mark_of(note, tid, &mut name_of));
            }
        }
        self.cursors.retain(|_, cursor| !cursor.timeline.has_ended_before(now - KEPT_AFTER_END));
    }

    /// Whether it has to look now and then, however idle the process seems.
    pub fn is_active(&self) -> bool {
        !self.cursors.is_empty() || matches!(self.threads, Threads::Outside(_))
    }

    /// Whether some thread changes spans so fast that its ring needs reading promptly.
    pub fn is_hurried(&self, now: Time) -> bool {
        now < self.hurried_until
    }

    /// What the labels and the instances lack.
    pub fn notices(&self) -> impl Iterator<Item = Notice> + use<> {
        let lack_of_room = match &self.threads {
            Threads::Own(_) => paths::is_full().then_some(Notice::TooManySpanPaths),
            Threads::Outside(threads) => threads.has_turned_threads_away().then_some(Notice::TooManyExposedThreads),
        };
        let changes = self.has_missed_changes.then_some(Notice::SpansTooFast);
        [changes, self.has_missed_notes.then_some(Notice::InstancesLost), lack_of_room].into_iter().flatten()
    }
}

impl Threads {
    fn names(&self, path: PathId) -> Vec<String> {
        match self {
            Self::Own(_) => paths::names(path).into_iter().map(String::from).collect(),
            Self::Outside(threads) => threads.names(path),
        }
    }
}

/// `backlog` entries are unread in a ring that holds `capacity`.
fn hurry_if_behind(hurried_until: &mut Time, backlog: u64, capacity: u64, now: Time) {
    let part = if now < *hurried_until { PART_TO_KEEP_HURRYING } else { PART_TO_HURRY };
    if backlog > capacity / part {
        *hurried_until = now + HURRY;
    }
}

fn mark_of(note: Note, tid: Tid, mut name_of: impl FnMut(PathId) -> Arc<str>) -> Mark {
    match note {
        Note::Instance { path, start, end, value, future, skipped } => Mark::Instance(Instance {
            name: name_of(path),
            value,
            tid,
            during: start..end,
            future,
            skipped: skipped.into(),
        }),
        Note::Poll { future, start, end } => Mark::Poll { future, tid, during: start..end },
        Note::FutureWoken { future, time, awaited_in } => {
            Mark::FutureWoken { future, tid, time, awaited_in: name_of(awaited_in) }
        }
    }
}
