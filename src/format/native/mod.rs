//! nperf's own format, which `docs/format.md` describes: a header, then chunks that add to or replace what came before.

mod columns;
mod facts;
mod framing;
mod layout;
mod read;
mod read_tables;
mod write;
mod write_tables;

pub(crate) use layout::{MAGIC, MAX_DEPTH, MAX_NESTING};
pub(crate) use read::read;
#[cfg(any(test, feature = "cli"))]
pub(crate) use write::Writer;
pub(crate) use write::write;
#[cfg(feature = "cli")]
pub(crate) use {framing::has_end, read::HAS_NO_END};
