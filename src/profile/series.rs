//! A profile has a series of samples for each event. All share its tables, and one is shown.
//!
//! The profile's own totals, log and counts are those of the series that it shows, so a reader needs to know of no
//! other. Whatever makes one profile from another goes through `Profile::map_series`, and so keeps them all.

use std::sync::Arc;

use super::kinds::Unit;
use super::log::Log;
use super::meta::Meta;
use super::quality::Quality;
use super::table::{SharedTable, TotalId, TraceId};

/// The most events in one profile. A glob over the tracepoints of all system calls stays below it.
pub(crate) const MAX_SERIES: usize = 1024;

/// A series by its place in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SeriesId(pub u16);

impl SeriesId {
    pub const SHOWN: Self = Self(0);

    /// That of the series at an index of `Profile::others`.
    pub fn of_other(index: usize) -> Self {
        Self(index as u16 + 1)
    }

    /// Its index there, unless it is the one shown.
    pub fn other(self) -> Option<usize> {
        usize::from(self.0).checked_sub(1)
    }
}

/// What a series counts, and at what rate. The fields mean what those of [`Meta`] do.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Measure {
    pub event: Arc<str>,
    pub unit: Unit,
    pub period: u64,
    pub frequency: u64,
    pub off_cpu: bool,
    pub stack_bytes: u64,
}

impl Meta {
    pub fn measure(&self) -> Measure {
        let &Self { unit, period, frequency, off_cpu, stack_bytes, .. } = self;
        Measure { event: self.event.as_str().into(), unit, period, frequency, off_cpu, stack_bytes }
    }

    /// That of another series of the same recording.
    pub fn with_measure(&self, measure: &Measure) -> Self {
        let &Measure { unit, period, frequency, off_cpu, stack_bytes, .. } = measure;
        let event = measure.event.to_string();
        Self { event, unit, period, frequency, off_cpu, stack_bytes, has_raw_waits: false, ..self.clone() }
    }
}

/// The sum of one trace's entries in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Total {
    pub weight: u64,
    /// Only entries in `State::Running` are samples; the others are measured stretches of time.
    pub entries: u64,
}

/// A series that is not shown.
#[derive(Clone, Default)]
pub(crate) struct Series {
    pub measure: Measure,
    /// Its counts. The warnings of all series are the profile's.
    pub quality: Quality,
    /// Only for the traces that it has entries of, which may be few of the profile's.
    pub totals: SharedTable<TotalId, (TraceId, Total)>,
    pub log: Log,
}

/// An event's name less perf's letters for where it is counted, such as `:u`. A tracepoint has a colon of its own.
pub(crate) fn without_modifiers(event: &str) -> &str {
    match event.rsplit_once(':') {
        Some((name, letters)) if letters.chars().all(|letter| "ukhIGHpPSDWe".contains(letter)) => name,
        _ => event,
    }
}
