//! The processes and threads that exist, kept up from records and from /proc.

mod process;
mod registry;
mod selection;
#[cfg(test)]
mod tests;

pub(crate) use process::Process;
pub(crate) use registry::{Row, Tasks, ThreadState};
pub(crate) use selection::Selection;
