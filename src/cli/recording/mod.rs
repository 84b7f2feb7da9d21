//! Runs a profiler for `record`, `top` and `serve`.

mod control;
mod worker;

pub(super) use control::{Outcome, Recording};
pub(super) use worker::Worker;
