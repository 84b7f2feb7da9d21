//! The profile itself.

use std::fmt;
use std::ops::Range;

use super::kinds::{State, Unit};
use super::log::{Entry, Log};
use super::marks::Marks;
use super::meta::Meta;
use super::quality::{Quality, overlap};
use super::series::{Series, Total};
use super::table::{SharedTable, TraceId};
use super::tables::Tables;
use super::trace::Trace;
use crate::base::Time;

/// The samples of one recording, with every name that they need. A clone shares nearly all its memory.
///
/// If several events were recorded, its methods are about the first. [`Profile::each_series`] gives the others.
#[derive(Clone)]
pub struct Profile {
    pub(crate) meta: Meta,
    pub(crate) quality: Quality,
    pub(crate) tables: Tables,
    /// One row for each trace. Some may be empty.
    pub(crate) totals: SharedTable<TraceId, Total>,
    pub(crate) log: Log,
    /// The series of the other events. All the fields above, but for the tables, are about the one that is shown.
    pub(crate) others: Vec<Series>,
    pub(crate) marks: Marks,
}

impl Profile {
    /// The traces that have entries, with their totals.
    pub(crate) fn traces(&self) -> impl Iterator<Item = (TraceId, &Trace, Total)> {
        let rows = self.tables.traces.iter().map(|(id, trace)| (id, trace, self.totals[id]));
        rows.filter(|(_, _, total)| total.entries > 0)
    }

    /// How many samples a trace's total stands for. A folded line is one entry, whatever count it gives.
    pub(crate) fn samples_of(&self, trace: &Trace, total: Total) -> u64 {
        match (trace.state, self.meta.unit) {
            (State::Running, Unit::Samples) => total.weight,
            (State::Running, _) => total.entries,
            _ => 0,
        }
    }

    /// What is left of one of its entries inside `window`. A sample is a point in time, and any other entry lasts as
    /// long as it weighs.
    pub(crate) fn clip(&self, entry: Entry, window: &Range<Time>) -> Option<Entry> {
        if self.meta.unit == Unit::Nanoseconds && self.tables.traces[entry.trace].state != State::Running {
            overlap(&entry.stretch(), window).map(|part| entry.during(part))
        } else {
            window.contains(&entry.time).then_some(entry)
        }
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("meta", &self.meta).field("quality", &self.quality).finish_non_exhaustive()
    }
}
