//! The commands, one file or folder each.

mod agent;
mod annotate;
mod completions;
mod diff;
mod dispatch;
mod doctor;
#[cfg(test)]
mod flag_snapshot;
mod index;
mod inject;
mod list;
mod record;
mod report;
mod script;
mod serve;
mod stat;
mod top;
mod why;

pub use dispatch::main;
