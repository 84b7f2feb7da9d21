//! Reads perf's own `perf.data` through the same pipeline as a live recording.
//!
//! The layout is in the kernel's `tools/perf/Documentation/perf.data-file-format.txt`. It is parsed here because the
//! linux-perf-data crate reads no unfinished file, needs C code for a compressed one, and allocates whatever a
//! damaged header asks for, which aborts the process.

mod binaries;
mod dates;
mod event;
mod header;
mod kernel;
mod namesakes;
mod order;
mod pass;
mod read;
mod records;
mod series;
mod stream;

pub(super) use read::{read_file, read_stream};
