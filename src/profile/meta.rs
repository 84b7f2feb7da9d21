//! What was recorded, how, and when.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::kinds::Unit;
use super::marks::Wakers;
use crate::base::{Time, nanoseconds};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Meta {
    /// The command line or a description of the targets.
    pub target: String,
    pub host: String,
    /// perf's name for the event, with `:u` when the kernel was excluded.
    pub event: String,
    pub unit: Unit,
    /// The usual weight of one sample; 0 when it varies or is not known.
    pub period: u64,
    /// Samples a second; 0 when sampling was by period.
    pub frequency: u64,
    pub off_cpu: bool,
    pub wakers: Wakers,
    /// It has single threads of some process, so a wake by one of their siblings leaves no trace.
    pub has_single_threads: bool,
    /// The waits are as they were recorded, so some lack their stacks. Readers estimate those before they show any.
    pub has_raw_waits: bool,
    /// When sampling began, on the samples' clock.
    pub start: Time,
    /// The same moment on the wall clock, if that is known.
    pub started_at: Option<SystemTime>,
    /// Zero means that samples have no times, as in folded text.
    pub duration: Duration,
    /// How much stack the kernel copied into a sample; 0 when not known.
    pub stack_bytes: u64,
    /// The recorder is known to have been root.
    pub as_root: bool,
    /// It is a stretch of something that went on, and not a whole run, so its length says nothing of the work.
    pub is_stretch: bool,
    /// How many of the other series the user named before this one. It is 0 in a profile that has been read.
    pub place_among_series: usize,
}

impl Meta {
    /// The duration of a profile that has times, but covers none.
    const SHORTEST: Duration = Duration::from_nanos(1);

    pub fn has_times(&self) -> bool {
        !self.duration.is_zero()
    }

    /// The usual weight of a sample, if there is one. For time, it also follows from a frequency.
    pub fn usual_period(&self) -> Option<u64> {
        if self.period > 0 {
            return Some(self.period);
        }
        let by_frequency = nanoseconds(Duration::from_secs(1)).checked_div(self.frequency)?;
        (self.unit == Unit::Nanoseconds && by_frequency > 0).then_some(by_frequency)
    }

    pub fn end(&self) -> Time {
        self.start + self.duration
    }

    pub fn set_end(&mut self, end: Time) {
        self.duration = end.since(self.start).max(Self::SHORTEST);
    }

    /// Widens it to take in the stretch of another, on the same clock.
    pub fn extend_over(&mut self, other: &Self) {
        if self.has_times() && other.has_times() {
            let end = self.end().max(other.end());
            if other.start < self.start {
                self.start = other.start;
                self.started_at = other.started_at;
            }
            self.set_end(end);
        }
    }

    /// That of the part which lies in `window`.
    pub fn within(&self, window: &Range<Time>) -> Self {
        let mut part = self.clone();
        if self.has_times() {
            part.start = window.start.clamp(self.start, self.end());
            part.started_at = self.started_at.and_then(|date| date.checked_add(part.start.since(self.start)));
            part.set_end(window.end.min(self.end()));
        }
        part
    }

    /// The start in nanoseconds since 1970, as files state it: 0 if it is not known.
    pub fn unix_start(&self) -> u64 {
        let since_1970 = self.started_at.and_then(|date| date.duration_since(SystemTime::UNIX_EPOCH).ok());
        since_1970.map_or(0, nanoseconds)
    }

    /// Undoes [`Meta::unix_start`].
    pub fn set_unix_start(&mut self, nanoseconds: u64) {
        self.started_at = (nanoseconds != 0).then(|| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds));
    }
}
