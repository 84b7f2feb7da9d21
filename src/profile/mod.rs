//! What a recording holds: tables of stacks and names, a total for each trace, and the log of samples.

mod builder;
mod combine;
mod copy;
mod cut;
mod data;
mod gap;
mod heap;
#[cfg(feature = "cli")]
mod interleave;
mod kinds;
pub(crate) mod log;
pub(crate) mod marks;
mod meta;
pub(crate) mod quality;
mod series;
mod showing;
#[cfg(test)]
pub(crate) mod sketch;
mod table;
pub(crate) mod tables;
mod trace;
pub(crate) mod varint;
mod view;

pub(crate) use builder::{Packing, ProfileBuilder};
pub(crate) use copy::{Copier, FrameChoice};
pub(crate) use cut::Cut;
pub use data::Profile;
pub(crate) use gap::Gap;
#[cfg(any(feature = "html", feature = "pprof"))]
pub(crate) use heap::ALLOC_COUNT;
#[cfg(feature = "cli")]
pub(crate) use heap::HEAP_SERIES;
pub(crate) use heap::{ALLOC_BYTES, LIVE_BYTES, Ledger, heap_measures, is_heap_series, is_hidden_series};
pub(crate) use kinds::{BORROWED, NO_STACK, STATES, TRUNCATED, UNCERTAIN};
pub use kinds::{State, Unit};
pub(crate) use meta::Meta;
pub(crate) use quality::{Quality, Subject, Tally};
pub(crate) use series::{MAX_SERIES, Measure, Series, SeriesId, Total, without_modifiers};
pub(crate) use trace::{Completion, Ending, StackSource, Trace, WaitFacts};
pub use view::{Frame, Sample, Stack};
