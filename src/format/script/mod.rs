//! The text that `perf script` prints: for each sample a heading, a line for each frame, and a blank line.

mod dialect;
mod event_name;
mod frame_line;
mod heading;
mod read;
mod series;
mod stack;
#[cfg(feature = "cli")]
mod write;

pub(crate) use dialect::Dialect;
pub(crate) use read::read;
#[cfg(feature = "cli")]
pub(crate) use {
    event_name::OFF_CPU,
    frame_line::UNKNOWN,
    stack::KERNEL,
    write::{Field, Layout, write},
};
