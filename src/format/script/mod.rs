//! The text that `perf script` prints: for each sample a heading, a line for each frame, and a blank line.

mod dialect;
mod event_name;
mod frame_line;
mod heading;
mod names;
mod read;
mod series;
mod stack;
#[cfg(feature = "cli")]
mod write;

pub(crate) use dialect::Dialect;
pub(crate) use read::read;
#[cfg(feature = "cli")]
pub(crate) use {
    event_name::{OFF_CPU, SAMPLES},
    frame_line::UNKNOWN,
    names::KERNEL,
    write::{Field, Layout, write},
};
