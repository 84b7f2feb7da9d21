//! Finds what inputs to a merge hold twice: snapshots of one recording, or recordings of one thread at one time.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::stretches::{joined, without};
use crate::base::{Pid, Tid, Time};
use crate::profile::log::Entry;
use crate::profile::quality::{Count, overlap};
use crate::profile::tables::{Table, TraceId};
use crate::profile::{Gap, Meta, Profile, State, Unit};

/// Within one boot, the wall clock and the samples' clock drift apart by less than this between two recordings.
const SAME_BOOT: Duration = Duration::from_secs(1);

/// What a thread was doing. Stacks are no part of it: a later snapshot may have better names, or other estimates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Activity {
    pid: Pid,
    tid: Tid,
    state: State,
    gap: Option<Gap>,
}

/// One input, and what it holds of the time that later inputs may cover too. Times are on its own clock.
pub(super) struct Coverage {
    meta: Meta,
    activities: Table<TraceId, Activity>,
    /// Later inputs begin no earlier than this.
    shared_from: Time,
    samples: FxHashSet<(Tid, Time)>,
    /// Sorted and apart, once the input is finished.
    stretches: FxHashMap<Activity, Vec<Range<Time>>>,
    /// Each thread that it follows, in which state and on which CPU.
    followed: FxHashSet<(Pid, Tid, State, Option<u32>)>,
}

/// The wall clock's reading when the samples' clock read 0. Every part cut from a recording has the same.
fn origin(meta: &Meta) -> u64 {
    meta.unix_start().wrapping_sub(meta.start.as_nanos())
}

fn window(meta: &Meta) -> Range<Time> {
    // The last sample of an imported recording is at its very end.
    meta.start..meta.end() + Duration::from_nanos(1)
}

fn is_same_boot(a: &Meta, b: &Meta) -> bool {
    let is_dated = |meta: &Meta| meta.started_at.is_some() && meta.has_times();
    is_dated(a) && is_dated(b) && a.host == b.host && Duration::from_nanos(origin(a).abs_diff(origin(b))) < SAME_BOOT
}

impl Coverage {
    /// `next` is the input that begins next on the same host.
    pub fn new(profile: &Profile, next: Option<&Meta>) -> Self {
        let activities = profile.tables.traces.map(|trace| {
            let thread = &profile.tables.threads[trace.thread];
            Activity { pid: thread.pid, tid: thread.tid, state: trace.state, gap: trace.gap }
        });
        let shared_from = match next {
            Some(next) if is_same_boot(&profile.meta, next) => next.start - SAME_BOOT,
            _ => Time::MAX,
        };
        Self {
            meta: profile.meta.clone(),
            activities,
            shared_from,
            samples: FxHashSet::default(),
            stretches: FxHashMap::default(),
            followed: FxHashSet::default(),
        }
    }

    /// Whether a later input may hold some of the same.
    pub fn overlaps(&self, later: &Meta) -> bool {
        is_same_boot(&self.meta, later) && overlap(&window(&self.meta), &window(later)).is_some()
    }

    fn is_same_recording(&self, other: &Self) -> bool {
        origin(&self.meta) == origin(&other.meta)
    }

    /// Takes in one of this input's entries, and replaces `new_parts` with what no earlier input holds of it.
    pub fn admit(&mut self, entry: Entry, earlier: &[Self], new_parts: &mut Vec<Entry>) {
        let activity = self.activities[entry.trace];
        let thread = (activity.pid, activity.tid, activity.state, entry.cpu);
        let is_stretch = self.meta.unit == Unit::Nanoseconds && activity.state != State::Running;
        if is_stretch && entry.stretch().end > self.shared_from {
            self.followed.insert(thread);
            self.stretches.entry(activity).or_default().push(entry.stretch());
        } else if !is_stretch && entry.time >= self.shared_from {
            self.followed.insert(thread);
            self.samples.insert((activity.tid, entry.time));
        }

        // The same recording has the very same entries. Another one stands for all its time, if it had this thread.
        new_parts.clear();
        if !is_stretch {
            let holds_it = |other: &Self| {
                if self.is_same_recording(other) {
                    other.samples.contains(&(activity.tid, entry.time))
                } else {
                    other.followed.contains(&thread) && window(&other.meta).contains(&entry.time)
                }
            };
            if !earlier.iter().any(holds_it) {
                new_parts.push(entry);
            }
            return;
        }
        new_parts.push(entry);
        for other in earlier {
            let all_its_time = [window(&other.meta)];
            let held: &[Range<Time>] = if self.is_same_recording(other) {
                other.stretches.get(&activity).map_or(&[], Vec::as_slice)
            } else if other.followed.contains(&thread) {
                &all_its_time
            } else {
                continue;
            };
            let pieces = new_parts.iter().flat_map(|piece| without(piece.stretch(), held));
            *new_parts = pieces.map(|piece| entry.during(piece)).collect();
        }
    }

    /// The parts of one of this input's counts that no earlier input has counted.
    pub fn new_parts(&self, count: &Count, earlier: &[Self]) -> Vec<Count> {
        let same_recording = earlier.iter().filter(|other| self.is_same_recording(other));
        let counted = joined(same_recording.map(|other| window(&other.meta)).collect());
        without(count.during.clone(), &counted).iter().filter_map(|part| count.within(part)).collect()
    }

    /// All of this input's entries have been admitted.
    pub fn finish(mut self) -> Self {
        for stretches in self.stretches.values_mut() {
            *stretches = joined(std::mem::take(stretches));
        }
        self
    }
}
