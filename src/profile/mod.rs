//! A finished profile: totals by stack, the tables that they refer to, and the log of samples.

mod builder;
mod copy;
mod cut;
pub(crate) mod filter;
mod gap;
mod kinds;
#[cfg(feature = "html")]
pub(crate) mod lacks;
pub(crate) mod log;
pub(crate) mod merge;
mod overlap;
pub(crate) mod pattern;
pub(crate) mod quality;
#[cfg(test)]
mod reading_tests;
#[cfg(feature = "cli")]
mod rename;
#[cfg(test)]
pub(crate) mod sketch;
pub(crate) mod stats;
pub(crate) mod tables;
pub(crate) mod varint;
mod view;

use std::fmt;

pub(crate) use builder::ProfileBuilder;
pub(crate) use copy::Copier;
pub(crate) use cut::Cut;
pub use filter::Filter;
pub(crate) use filter::clip;
pub(crate) use gap::Gap;
pub(crate) use kinds::TRUNCATED;
pub use kinds::{State, Unit};
use log::Log;
pub(crate) use quality::{Quality, Subject, Tally};
use tables::{Table, Tables, Trace, TraceId};
pub use view::{Frame, Sample, Stack};

/// The samples of one recording, with every name that they need.
#[derive(Clone)]
pub struct Profile {
    pub(crate) meta: Meta,
    pub(crate) quality: Quality,
    pub(crate) tables: Tables,
    /// One row for each trace. Some may be empty.
    pub(crate) totals: Table<TraceId, Total>,
    pub(crate) log: Log,
}

/// What was recorded, and when.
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
    /// When sampling began, on the samples' clock.
    pub start: u64,
    /// The same moment in nanoseconds since 1970; 0 when not known.
    pub start_unix: u64,
    /// How much stack the kernel copied into a sample; 0 when not known.
    pub stack_bytes: u64,
    /// The recorder is known to have been root.
    pub as_root: bool,
    /// It is a stretch of something that went on, and not a whole run, so its length says nothing of the work.
    pub is_stretch: bool,
    /// In nanoseconds. 0 means that samples have no times, as in folded text.
    pub duration: u64,
}

impl Meta {
    /// That of the part from `time` on.
    pub fn since(&self, time: u64) -> Self {
        let skipped = time.saturating_sub(self.start);
        if skipped == 0 {
            return self.clone();
        }
        Self {
            start: time,
            start_unix: if self.start_unix == 0 { 0 } else { self.start_unix.saturating_add(skipped) },
            duration: self.duration.saturating_sub(skipped).max(1),
            ..self.clone()
        }
    }
}

/// The sum of one trace's entries in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Total {
    pub weight: u64,
    /// Only entries in [`State::Running`] are samples; the others are measured stretches of time.
    pub entries: u64,
}

impl Profile {
    /// The traces that have entries, with their totals.
    pub(crate) fn traces(&self) -> impl Iterator<Item = (TraceId, &Trace, Total)> {
        self.tables.traces.iter().map(|(id, trace)| (id, trace, self.totals[id])).filter(|row| row.2.entries > 0)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("meta", &self.meta).field("quality", &self.quality).finish_non_exhaustive()
    }
}
