//! Finds, for a wait whose stack was not read, the most similar wait whose stack was.
//!
//! A lender is always a wait of the same thread, state and span. Where the recorder saw the registers at each switch,
//! it must have waited at the same instruction with the same stack pointer. Else it must be of a similar length.
//! Among those, the nearest in time lends, so that estimates follow a program's phases.

use std::hash::BuildHasher;
use std::io;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::{Tid, Time};
use crate::profile::log::Entry;
use crate::profile::tables::{LocationId, SpanId, StackId, Table, Tables, TraceId};
use crate::profile::{Profile, StackSource, State, Trace};

/// The waits in a sum are shorter than this many nanoseconds.
const SUM_LENGTH: u64 = 1_000_000;
/// A wait of this many nanoseconds should have had its stack read, and is too unlike short ones to borrow theirs.
/// It is about 25 ms, where a [`length_class`] begins.
const LONG_WAIT: u64 = 3 << 23;
/// A list with this many runs is thinned out, which bounds the memory for a long recording.
const MOST_RUNS: usize = 16_384;

/// What a wait must share with its lender.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    tid: Tid,
    state: State,
    span: SpanId,
    likeness: Likeness,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Likeness {
    Place {
        leaf: LocationId,
        stack_pointer: i32,
    },
    /// See [`length_class`].
    Length(u32),
    /// Short enough to have been part of a sum.
    Brief,
}

/// Lengths in one class differ by less than half.
fn length_class(nanoseconds: u64) -> u32 {
    let doublings = nanoseconds.max(2).ilog2();
    let is_in_upper_half = nanoseconds & (1 << (doublings - 1)) != 0;
    2 * doublings + u32::from(is_in_upper_half)
}

/// Successive lenders with the same trace.
#[derive(Clone)]
struct Run {
    trace: TraceId,
    times: Range<Time>,
    weight: u64,
}

/// The lenders of one key, in time order.
#[derive(Default)]
struct Runs {
    runs: Vec<Run>,
    seen: u64,
    /// Only one lender in 2 to this power is noted.
    thinning: u32,
}

impl Runs {
    fn add(&mut self, entry: Entry) {
        self.seen += 1;
        if !self.seen.is_multiple_of(1 << self.thinning) {
            return;
        }
        match self.runs.last_mut() {
            Some(last) if last.trace == entry.trace => {
                last.times.end = entry.stretch().end.max(last.times.end);
                last.weight = last.weight.saturating_add(entry.weight);
            }
            _ => self.runs.push(Run { trace: entry.trace, times: entry.stretch(), weight: entry.weight }),
        }
        if self.runs.len() == MOST_RUNS {
            // Every other run could be the same stack, so the choice must not follow their order.
            self.runs.retain(|run| draw(run.times.start, 2) == 0);
            self.thinning = (self.thinning + 1).min(u64::BITS - 1);
        }
    }

    /// The `count` runs on either side of `time`.
    fn around(&self, time: Time, count: usize) -> &[Run] {
        let next = self.runs.partition_point(|run| run.times.start <= time);
        &self.runs[next.saturating_sub(count)..self.runs.len().min(next + count)]
    }

    fn nearest(&self, time: Time) -> Option<TraceId> {
        let distance = |run: &&Run| run.times.start.since(time).max(time.since(run.times.end));
        self.around(time, 1).iter().min_by_key(distance).map(|run| run.trace)
    }

    /// One of those near `time`, as likely as it is long. The kernel samples one switch in so many, whatever the
    /// length of its wait, while most of a sum's time is in its longer waits.
    fn drawn_by_length(&self, time: Time) -> Option<TraceId> {
        const NEIGHBOURS: usize = 16;
        let near = self.around(time, NEIGHBOURS);
        let mut ticket = draw(time, near.iter().map(|run| run.weight).fold(0, u64::saturating_add));
        for run in near {
            if ticket < run.weight {
                return Some(run.trace);
            }
            ticket -= run.weight;
        }
        None
    }
}

/// A number below `bound` that looks random, and is the same whenever a profile is read.
fn draw(time: Time, bound: u64) -> u64 {
    FxBuildHasher.hash_one(time) % bound.max(1)
}

pub(super) struct Lenders<'a> {
    tables: &'a Tables,
    /// Each stack less the kernel's frames.
    pub user_parts: Table<StackId, StackId>,
    by_key: FxHashMap<Key, Runs>,
}

impl<'a> Lenders<'a> {
    /// Notes the waits that have their own stacks and overlap `window`.
    pub fn learn(profile: &'a Profile, window: &Range<Time>) -> io::Result<Self> {
        let tables = &profile.tables;
        let mut lenders = Self { tables, user_parts: user_parts(tables), by_key: FxHashMap::default() };
        profile.log.replay_since(window.start, |entry| {
            let trace = &tables.traces[entry.trace];
            let has_own_stack = trace.wait.source == StackSource::Own && trace.stack != StackId::EMPTY;
            if !trace.state.is_on_cpu() && has_own_stack && !trace.wait.is_uncertain && entry.time < window.end {
                lenders.add(trace, entry);
            }
            Ok(())
        })?;
        for list in lenders.by_key.values_mut() {
            list.runs.sort_by_key(|run| run.times.start);
        }
        Ok(lenders)
    }

    fn add(&mut self, trace: &Trace, entry: Entry) {
        let place = self.place_of(trace);
        let length = Likeness::Length(length_class(entry.weight));
        let brief = (entry.weight < SUM_LENGTH).then_some(Likeness::Brief);
        for likeness in [place, Some(length), brief].into_iter().flatten() {
            self.by_key.entry(self.key(trace, likeness)).or_default().add(entry);
        }
    }

    /// The trace that is to lend its user frames to `entry`, whose own trace is `trace`.
    pub fn find(&self, trace: &Trace, entry: Entry) -> Option<TraceId> {
        let runs = |likeness| self.by_key.get(&self.key(trace, likeness));
        if let Some(place) = self.place_of(trace) {
            // Any other place is known to have another stack.
            let runs = runs(place)?;
            return if trace.wait.is_sum { runs.drawn_by_length(entry.time) } else { runs.nearest(entry.time) };
        }
        if trace.wait.is_sum
            && let Some(runs) = runs(Likeness::Brief)
        {
            return runs.nearest(entry.time);
        }
        similar_classes(entry.weight).find_map(|class| runs(Likeness::Length(class))?.nearest(entry.time))
    }

    fn key(&self, trace: &Trace, likeness: Likeness) -> Key {
        Key { tid: self.tables.threads[trace.thread].tid, state: trace.state, span: trace.span, likeness }
    }

    fn place_of(&self, trace: &Trace) -> Option<Likeness> {
        let stack_pointer = trace.wait.stack_pointer?;
        let leaf = self.tables.locations_of(self.user_parts[trace.stack]).next()?;
        Some(Likeness::Place { leaf, stack_pointer })
    }
}

/// The classes that a wait of this length may borrow from, nearest first.
fn similar_classes(nanoseconds: u64) -> impl Iterator<Item = u32> {
    /// Within a factor of about two.
    const LONG_REACH: u32 = 2;
    let own = length_class(nanoseconds);
    let first_long = length_class(LONG_WAIT);
    let allowed =
        if own < first_long { 0..first_long } else { (own - LONG_REACH).max(first_long)..own + LONG_REACH + 1 };
    let by_distance = (0..first_long).flat_map(move |distance| [own.checked_sub(distance), Some(own + distance + 1)]);
    by_distance.flatten().filter(move |class| allowed.contains(class))
}

/// The kernel's frames are a stack's innermost.
fn user_parts(tables: &Tables) -> Table<StackId, StackId> {
    let mut parts = Table::from(vec![StackId::EMPTY]);
    for (id, node) in tables.stacks.iter().skip(1) {
        parts.push(if tables.is_in_kernel(node.location) { parts[node.caller] } else { id });
    }
    parts
}
