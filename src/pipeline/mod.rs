//! Records in time order in, a profile out. Live sampling, `perf.data` and replays all pass through here.
//!
//! The pipeline only hands each record to the stages that it concerns, and has them do their periodic work.

mod allocations;
mod dispatch;
#[cfg(test)]
mod replay;
mod stages;
#[cfg(test)]
mod tests;
mod upkeep;

pub(crate) use dispatch::Input;
pub(crate) use stages::{Events, Pipeline, Settings};
pub(crate) use upkeep::FlushTicket;
