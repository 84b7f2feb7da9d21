//! What each thread did, in time order, with the wake that ended each of its waits.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::sorted::Sorted;
use crate::analysis::stretches::{ALWAYS, joined, overlapping};
use crate::base::{Tid, Time};
use crate::profile::marks::{FutureId, Instance, Mark, WakeSource};
use crate::profile::tables::{ThreadId, TraceId};
use crate::profile::{Profile, State};

/// What happened this near to a window still tells of it.
pub(crate) const MARGIN: Duration = Duration::from_millis(50);
/// A thread can be woken just before it leaves its CPU. Then it is back within this time.
const EARLY_WAKE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct Wait {
    pub during: Range<Time>,
    pub trace: TraceId,
    /// The one that it left.
    pub cpu: Option<u32>,
    pub is_blocked: bool,
    pub wake: Option<(Time, WakeSource)>,
    /// See [`Mark::TimedOut`].
    pub timed_out: Option<Time>,
    /// See [`Mark::SocketsWatched`].
    pub watched_sockets: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub time: Time,
    pub trace: TraceId,
    pub cpu: Option<u32>,
}

#[derive(Default)]
pub(super) struct Timeline {
    /// They do not overlap.
    pub waits: Sorted<Wait>,
    pub samples: Sorted<Sample>,
    /// From when on it had each of its names.
    rows: Sorted<(Time, ThreadId)>,
    /// When it began and who started it, if that was during the recording.
    pub birth: Option<(Time, Tid)>,
    pub exit: Option<Time>,
}

/// A call of a future's waker.
pub(super) struct FutureWake {
    pub time: Time,
    pub tid: Tid,
    pub awaited_in: Arc<str>,
}

#[derive(Default)]
pub(super) struct Future {
    pub polls: Vec<(Range<Time>, Tid)>,
    pub wakes: Vec<FutureWake>,
}

pub(crate) struct Threads<'a> {
    pub(super) profile: &'a Profile,
    pub(super) timelines: FxHashMap<Tid, Timeline>,
    /// Those of all threads.
    pub(super) samples: Sorted<Sample>,
    pub(super) futures: FxHashMap<FutureId, Future>,
    /// The threads that have polled a future.
    pub(super) executors: FxHashSet<Tid>,
}

impl<'a> Threads<'a> {
    /// Loads only what the paths of these need.
    pub fn load(profile: &'a Profile, subjects: &[Instance]) -> io::Result<Self> {
        let with_margins = |subject: &Instance| subject.during.start - MARGIN..subject.during.end + MARGIN;
        let windows = joined(subjects.iter().map(with_margins).collect());
        let futures = subjects.iter().filter_map(|subject| Some((subject.future?, Future::default()))).collect();
        let mut threads = Self {
            profile,
            timelines: FxHashMap::default(),
            samples: Sorted::default(),
            futures,
            executors: FxHashSet::default(),
        };
        threads.load_entries(&windows)?;
        profile.marks.replay(&ALWAYS, |mark| threads.add_mark(mark))?;
        for future in threads.futures.values_mut() {
            future.polls.sort_unstable_by_key(|(during, _)| during.start);
            future.wakes.sort_by_key(|wake| wake.time);
        }
        Ok(threads)
    }

    fn load_entries(&mut self, windows: &[Range<Time>]) -> io::Result<()> {
        let tables = &self.profile.tables;
        self.profile.log.replay_since(windows.first().map_or(Time::MAX, |first| first.start), |entry| {
            if overlapping(windows, &entry.stretch()).is_empty() {
                return Ok(());
            }
            let trace = &tables.traces[entry.trace];
            let timeline = self.timelines.entry(tables.threads[trace.thread].tid).or_default();
            match trace.state {
                State::Running => {
                    timeline.samples.items.push(Sample { time: entry.time, trace: entry.trace, cpu: entry.cpu })
                }
                State::Blocked | State::Preempted => timeline.waits.items.push(Wait {
                    during: entry.stretch(),
                    trace: entry.trace,
                    cpu: entry.cpu,
                    is_blocked: trace.state == State::Blocked,
                    wake: None,
                    timed_out: None,
                    watched_sockets: false,
                }),
                State::Kernel | State::Unsampled => return Ok(()),
            }
            timeline.note_row(entry.time, trace.thread);
            Ok(())
        })?;
        for timeline in self.timelines.values_mut() {
            timeline.put_in_order(|trace| tables.traces[trace].wait.is_uncertain);
            self.samples.items.extend(&timeline.samples.items);
        }
        self.samples.items.sort_by_key(|sample| sample.time);
        Ok(())
    }

    fn add_mark(&mut self, mark: Mark) {
        match mark {
            Mark::Wake { time, woken, source } => {
                if let Some(timeline) = self.timelines.get_mut(&woken) {
                    timeline.add_wake(time, source);
                }
            }
            Mark::TimedOut { time, tid } => {
                if let Some(wait) = self.wait_at(tid, time) {
                    wait.timed_out = Some(time);
                }
            }
            Mark::SocketsWatched { time, tid } => {
                if let Some(wait) = self.wait_at(tid, time) {
                    wait.watched_sockets = true;
                }
            }
            Mark::Resident { .. } => {}
            Mark::Exit { time, tid } => {
                // An id may be used again.
                if let Some(timeline) = self.timelines.get_mut(&tid)
                    && timeline.waits.items.last().is_none_or(|last| last.during.start <= time)
                {
                    timeline.exit = Some(timeline.exit.map_or(time, |other| other.min(time)));
                }
            }
            Mark::Poll { future, tid, during } => {
                self.executors.insert(tid);
                if let Some(future) = self.futures.get_mut(&future) {
                    future.polls.push((during, tid));
                }
            }
            Mark::FutureWoken { future, tid, time, awaited_in } => {
                if let Some(future) = self.futures.get_mut(&future) {
                    future.wakes.push(FutureWake { time, tid, awaited_in });
                }
            }
            Mark::Instance(_) => {}
        }
    }

    fn wait_at(&mut self, tid: Tid, time: Time) -> Option<&mut Wait> {
        self.timelines.get_mut(&tid)?.first_to_end(time).filter(|wait| wait.during.start <= time)
    }

    pub(super) fn tid_of(&self, trace: TraceId) -> Tid {
        let tables = &self.profile.tables;
        tables.threads[tables.traces[trace].thread].tid
    }

    /// A thread's row, under the name that it had at that time.
    pub(super) fn row_at(&self, tid: Tid, time: Time) -> Option<ThreadId> {
        let rows = &self.timelines.get(&tid)?.rows;
        let &(_, row) = rows.items.get(rows.count(|&(since, _)| since <= time).saturating_sub(1))?;
        Some(row)
    }

    /// The time between two samples of a busy thread.
    pub(super) fn period(&self) -> Duration {
        self.profile.meta.usual_period().map_or(Duration::from_millis(1), Duration::from_nanos)
    }
}

impl Sorted<Sample> {
    pub fn during(&self, stretch: &Range<Time>) -> &[Sample] {
        self.between(|sample| sample.time < stretch.start, |sample| sample.time < stretch.end)
    }
}

impl Timeline {
    fn note_row(&mut self, time: Time, row: ThreadId) {
        match self.rows.items.last_mut() {
            Some((since, last)) if *last == row => *since = time.min(*since),
            _ => self.rows.items.push((time, row)),
        }
    }

    /// Also joins the parts of a wait that the recorder has split.
    fn put_in_order(&mut self, is_uncertain: impl Fn(TraceId) -> bool) {
        self.rows.items.sort_unstable();
        self.samples.items.sort_unstable_by_key(|sample| sample.time);
        self.waits.items.sort_unstable_by_key(|wait| wait.during.start);
        self.waits.items.dedup_by(|wait, before| {
            let is_alike =
                wait.is_blocked == before.is_blocked && is_uncertain(wait.trace) == is_uncertain(before.trace);
            if wait.during.start == before.during.end && is_alike {
                before.during.end = wait.during.end;
                return true;
            }
            wait.during.start = wait.during.start.max(before.during.end);
            wait.during.is_empty()
        });
    }

    fn add_wake(&mut self, time: Time, source: WakeSource) {
        if let WakeSource::Parent(parent) = source {
            if self.waits.items.first().is_none_or(|first| time <= first.during.start) {
                self.birth = Some((time, parent));
            }
            return;
        }
        if let Some(wait) = self.first_to_end(time)
            && (wait.during.start <= time || wait.during.end <= time + EARLY_WAKE)
            && wait.wake.is_none_or(|(other, _)| other < time)
        {
            wait.wake = Some((time, source));
        }
    }

    /// The first wait that ends at that time or later.
    fn first_to_end(&mut self, time: Time) -> Option<&mut Wait> {
        let at = self.waits.count(|wait| wait.during.end < time);
        self.waits.items.get_mut(at)
    }

    /// Those that overlap a stretch.
    pub fn waits_in(&self, during: &Range<Time>) -> &[Wait] {
        self.waits.between(|wait| wait.during.end <= during.start, |wait| wait.during.start < during.end)
    }

    /// When it lived, as far as the recording says.
    pub fn life(&self) -> Range<Time> {
        self.birth.map_or(Time::ZERO, |(born, _)| born)..self.exit.unwrap_or(Time::MAX)
    }
}
