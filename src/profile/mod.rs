//! A finished profile: totals by stack, the tables that they refer to, and the log of samples.

mod builder;
mod copy;
pub(crate) mod filter;
mod kinds;
pub(crate) mod log;
pub(crate) mod merge;
pub(crate) mod pattern;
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
pub use filter::Filter;
pub(crate) use filter::clip;
pub(crate) use kinds::{Cut, TRUNCATED};
pub use kinds::{State, Unit};
use log::Log;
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
    /// In nanoseconds. 0 means that samples have no times, as in folded text.
    pub duration: u64,
}

/// What a profile lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quality {
    /// Samples for which a ring had no room.
    pub lost_samples: u64,
    /// Samples that the kernel did not take although there was room, as when its timer's interrupts overran.
    pub skipped_samples: u64,
    /// How often the kernel paused sampling because it took too much time.
    pub throttled: u64,
    pub warnings: Vec<String>,
}

impl Quality {
    /// More than a person would read; the last says that others were dropped.
    const MAX_WARNINGS: usize = 100;

    /// Adds a warning unless it is there already.
    pub fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if self.warnings.len() < Self::MAX_WARNINGS && !self.warnings.contains(&warning) {
            let is_last = self.warnings.len() + 1 == Self::MAX_WARNINGS;
            self.warnings.push(if is_last { "further warnings were left out".into() } else { warning });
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
