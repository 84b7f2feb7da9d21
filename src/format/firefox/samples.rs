//! Lays a thread's entries out as the viewer's samples, so that its graph and its selections come out right.
//!
//! The viewer knows only samples at points in time. A selection adds up those inside it, and the graph shows each
//! one's CPU time divided by the time since the one before, up to 100%.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Tid, Time, nanoseconds};
use crate::format::frames::{NANOSECONDS_IN_A_SECOND, Scale};
use crate::format::timeline::Track;
use crate::profile::log::Entry;
use crate::profile::tables::TraceId;
use crate::profile::{Profile, State, Unit};

/// The time between samples, where the profile does not tell it.
pub(super) const DEFAULT_INTERVAL_NS: u64 = 1_000_000;
/// Cutting stretches into pieces adds at most this many samples to a file, which is about 5 MB.
const MAX_PIECES: u64 = 250_000;

/// One of the viewer's samples.
pub(super) struct Sample {
    pub time: Time,
    pub trace: TraceId,
    /// How many samples it counts as.
    pub count: u64,
    /// The nanoseconds that the thread ran, and that it waited, up to this time.
    pub cpu_time: u64,
    waited: u64,
}

pub(super) struct Layout<'a> {
    profile: &'a Profile,
    scale: Scale,
    /// The weight that one of the viewer's samples stands for.
    step: u64,
    /// A stretch is cut into pieces of about this many nanoseconds.
    piece_length: u64,
    /// The nanoseconds between two samples of a thread that runs all the time.
    pub interval: Option<u64>,
}

impl<'a> Layout<'a> {
    pub fn new(profile: &'a Profile, scale: Scale, step: u64) -> Self {
        let mut all_stretches = 0u64;
        for (_, trace, total) in profile.traces() {
            if trace.state != State::Running {
                all_stretches = all_stretches.saturating_add(total.weight);
            }
        }
        let piece_length = all_stretches.div_ceil(MAX_PIECES).max(1);
        Self { profile, scale, step, piece_length, interval: None }
    }

    /// A track's samples, in time order. The busiest track must come first.
    pub fn samples(&mut self, track: &Track) -> Vec<Sample> {
        if self.interval.is_none() {
            self.interval = self.find_interval(&track.entries);
        }
        let meta = &self.profile.meta;
        let mut samples = Vec::with_capacity(track.entries.len());
        // What rounding leaves over stays with its trace, so that many short waits add up on the right stack.
        let mut remainders = FxHashMap::default();
        for (number, entry) in (0..).zip(&track.entries) {
            // To start with half a step rounds to the nearest sample.
            let remainder = remainders.entry(entry.trace).or_insert(self.step / 2);
            let weight = self.scale.weigh_entry(self.profile, entry).saturating_add(*remainder);
            let count = weight / self.step;
            *remainder = weight % self.step;

            let is_timed = meta.unit == Unit::Nanoseconds;
            if !meta.has_times() {
                let time = Time::ZERO + Duration::from_nanos(number * DEFAULT_INTERVAL_NS);
                samples.push(self.sample(time, entry.trace, count, DEFAULT_INTERVAL_NS));
            } else if is_timed && self.profile.tables.traces[entry.trace].state != State::Running {
                self.add_stretch(entry, count, &mut samples);
            } else {
                let length = if is_timed { entry.weight } else { self.interval.unwrap_or(DEFAULT_INTERVAL_NS) };
                samples.push(self.sample(entry.time, entry.trace, count, length));
            }
        }
        samples.sort_by_key(|sample| sample.time);
        // A track without an id stands for many threads, which can well use more than one CPU.
        if track.thread.tid != Tid::NONE {
            spread_cpu_time(&mut samples);
        }
        samples
    }

    fn find_interval(&self, entries: &[Entry]) -> Option<u64> {
        let meta = &self.profile.meta;
        if meta.unit == Unit::Nanoseconds {
            return self.profile.meta.usual_period();
        }
        // The kernel keeps up a frequency by changing the period, but cannot go below one event.
        let keeps_frequency = median(entries.iter().map(|entry| entry.weight)) > Some(1);
        if keeps_frequency && meta.frequency > 0 {
            return Some(NANOSECONDS_IN_A_SECOND.div_ceil(meta.frequency));
        }
        // Nothing tells how long the threads ran, so the busiest one's usual pace is taken for a whole CPU.
        let gaps = entries.windows(2).map(|pair| nanoseconds(pair[1].time.since(pair[0].time)));
        median(gaps.filter(|&gap| gap > 0))
    }

    /// A sample for the `length` nanoseconds up to `time`.
    fn sample(&self, time: Time, trace: TraceId, count: u64, length: u64) -> Sample {
        if self.profile.tables.traces[trace].state.is_on_cpu() {
            Sample { time, trace, count, cpu_time: length, waited: 0 }
        } else {
            Sample { time, trace, count, cpu_time: 0, waited: length }
        }
    }

    /// Adds a sample at the end of each piece of a stretch, so that a selection inside it gets its share.
    fn add_stretch(&self, entry: &Entry, count: u64, samples: &mut Vec<Sample>) {
        if count > 1 {
            // The viewer draws a stack only around its samples.
            samples.push(self.sample(entry.time, entry.trace, 0, 0));
        }
        let pieces = (entry.weight / self.piece_length).min(count).max(1);
        let up_to = |piece: u64, whole: u64| (u128::from(whole) * u128::from(piece) / u128::from(pieces)) as u64;
        for piece in 0..pieces {
            let start = up_to(piece, entry.weight);
            let end = up_to(piece + 1, entry.weight);
            let last_moment = entry.time + Duration::from_nanos(end.saturating_sub(1));
            let share = up_to(piece + 1, count) - up_to(piece, count);
            samples.push(self.sample(last_moment, entry.trace, share, end - start));
        }
    }
}

/// Time that was counted and not sampled is logged at the end of when it was used, on top of the samples and waits
/// there. The viewer would cut off whatever exceeds 100%, so that moves back to where the thread had time for it.
fn spread_cpu_time(samples: &mut [Sample]) {
    let mut cpu_time = 0u64;
    let mut waited = 0u64;
    for at in (1..samples.len()).rev() {
        cpu_time = cpu_time.saturating_add(samples[at].cpu_time);
        waited = waited.saturating_add(samples[at].waited);
        let elapsed = nanoseconds(samples[at].time.since(samples[at - 1].time));
        let waited_here = waited.min(elapsed);
        let ran_here = cpu_time.min(elapsed - waited_here);
        waited -= waited_here;
        cpu_time -= ran_here;
        samples[at].cpu_time = ran_here;
    }
    if let Some(first) = samples.first_mut() {
        first.cpu_time = first.cpu_time.saturating_add(cpu_time);
    }
}

fn median(numbers: impl Iterator<Item = u64>) -> Option<u64> {
    let mut numbers: Vec<u64> = numbers.collect();
    numbers.sort_unstable();
    numbers.get(numbers.len() / 2).copied()
}
