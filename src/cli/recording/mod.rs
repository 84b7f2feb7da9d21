//! Runs a profiler for `record`, `top` and `serve`, and looks after a launched command.

pub(super) mod child;
mod control;
mod worker;

pub(super) use control::{Outcome, Recording};
pub(super) use worker::Worker;
