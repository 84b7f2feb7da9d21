//! What each nanosecond of each thread was spent on: samples, waits, time without a sample, and what was lost.

mod cpu_time;
mod draft;
mod event_loops;
mod heap;
mod journal;
mod losses;
mod open_waits;
mod outer_tids;
mod spans;
mod waits;
mod wakes;

pub(crate) use cpu_time::{Basis, CpuTime, Depth, Terms};
pub(crate) use draft::Draft;
pub(crate) use event_loops::EventLoops;
pub(crate) use heap::{Heap, HeapSettings, obstacle_of};
pub(crate) use journal::{Journal, JournalTicket};
pub(crate) use losses::{Losses, Rings};
pub(crate) use open_waits::OpenWaits;
pub(crate) use spans::{Exposure, Spans};
pub(crate) use waits::{EpollEnd, PROBE_AFTER, ProbeRequest, Waits};
pub(crate) use wakes::Wakes;
