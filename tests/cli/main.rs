//! The `nperf` command, run as a user runs it, on real kernel events and fixtures whose true profile is known.

#![cfg(feature = "cli")]

mod harness;
mod record;
mod serve;
mod top;
