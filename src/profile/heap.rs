//! The series of a heap profile.
//!
//! A recorder logs what was allocated and freed, and what was already there when its tables began, which is *carried*.
//! What lives at the end follows from those, and is worked out whenever a profile is read, cut or merged.

use super::data::Profile;
use super::kinds::Unit;
use super::meta::Meta;
use super::series::{Measure, SeriesId};

pub(crate) const ALLOC_BYTES: &str = "alloc-bytes";
pub(crate) const ALLOC_COUNT: &str = "alloc-count";
pub(crate) const LIVE_BYTES: &str = "live-bytes";
/// These come after the series of all events.
pub(crate) const HEAP_SERIES: [&str; 3] = [ALLOC_BYTES, ALLOC_COUNT, LIVE_BYTES];
/// These come last of all, and users do not see them.
const HIDDEN: [&str; 5] = ["live-count", "carried-bytes", "carried-count", "freed-bytes", "freed-count"];

/// The series that account for the heap in one unit.
#[derive(Clone, Copy)]
pub(crate) struct Ledger {
    pub allocated: SeriesId,
    pub carried: SeriesId,
    pub freed: SeriesId,
    pub live: SeriesId,
}

/// What each series measures, in their order, with a sample for every `interval` bytes.
pub(crate) fn heap_measures(interval: u64) -> impl Iterator<Item = Measure> {
    HEAP_SERIES.into_iter().chain(HIDDEN).map(move |event| {
        let (unit, period) = if event.ends_with("bytes") { (Unit::Bytes, interval) } else { (Unit::Events, 0) };
        Measure { event: event.into(), unit, period, ..Measure::default() }
    })
}

pub(crate) fn is_hidden_series(event: &str) -> bool {
    HIDDEN.contains(&event)
}

pub(crate) fn is_heap_series(event: &str) -> bool {
    HEAP_SERIES.contains(&event) || is_hidden_series(event)
}

impl Meta {
    /// Whether the weights are what was there at the end, with one entry for each trace, and not what came about.
    pub fn is_level(&self) -> bool {
        self.event == LIVE_BYTES
    }
}

impl Profile {
    /// That of bytes and that of blocks, if the heap was sampled.
    pub(crate) fn ledgers(&self) -> Option<[Ledger; 2]> {
        let ledger = |unit| {
            let series =
                |kind| self.all_series_ids().filter(|&id| self.event_of(id) == format!("{kind}-{unit}")).last();
            Some(Ledger {
                allocated: series("alloc")?,
                carried: series("carried")?,
                freed: series("freed")?,
                live: series("live")?,
            })
        };
        self.others.last().filter(|last| is_hidden_series(&last.measure.event))?;
        Some([ledger("bytes")?, ledger("count")?])
    }
}
