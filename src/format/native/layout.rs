//! The constants of the format: the kinds of chunk, the limits, and the numbers that stand for values.

use std::io;

use crate::profile::marks::Wakers;
use crate::profile::tables::ModuleKind;
use crate::profile::{StackSource, State, Unit};

/// The last three bytes show up a transfer that changed line ends.
pub(crate) const MAGIC: &[u8; 8] = b"NPERF\0\r\n";
pub(super) const VERSION: u32 = 1;

/// A reader may skip a kind that it does not know only if it begins with a small letter.
pub(super) type Kind = [u8; 4];
pub(super) const INFO: Kind = *b"INFO";
pub(super) const PROGRESS: Kind = *b"PROG";
pub(super) const WARNINGS: Kind = *b"WARN";
pub(super) const COUNTS: Kind = *b"tals";
pub(super) const OPEN_WAITS: Kind = *b"open";
pub(super) const MODULES: Kind = *b"MODS";
pub(super) const FUNCTIONS: Kind = *b"FUNC";
pub(super) const SIGNATURES: Kind = *b"sigs";
pub(super) const FILES: Kind = *b"FILE";
pub(super) const LOCATIONS: Kind = *b"LOCS";
pub(super) const NAMES: Kind = *b"NAME";
pub(super) const STACKS: Kind = *b"STAK";
pub(super) const THREADS: Kind = *b"THRD";
pub(super) const SPANS: Kind = *b"SPAN";
pub(super) const TRACES: Kind = *b"TRAC";
/// New stacks for traces that have been written.
pub(super) const REVISIONS: Kind = *b"revs";
pub(super) const SAMPLES: Kind = *b"SAMP";
/// The events after the first, and the samples of one of those.
pub(super) const SERIES: Kind = *b"seri";
pub(super) const MORE_SAMPLES: Kind = *b"more";
/// Wakes, and the instances of spans.
pub(super) const MARKS: Kind = *b"mrks";
/// The tables start afresh.
pub(super) const PART: Kind = *b"PART";
pub(super) const END: Kind = *b"DONE";

/// The most bytes in a chunk, packed or unpacked.
pub(super) const MAX_CHUNK: usize = 64 << 20;
/// A table's chunk unpacks to at most this many times its size, which keeps a reader's memory in proportion to the file.
pub(super) const MAX_EXPANSION: usize = 64;
/// The most rows in a chunk.
pub(super) const MAX_ROWS: usize = 65_536;
/// The most locations in a stack: twice what the recorder keeps.
pub(crate) const MAX_DEPTH: usize = 32_768;
/// The most frames at one location, and the most spans inside one another.
pub(crate) const MAX_NESTING: usize = 4096;

// A value is stored as its place in one of these lists, so they can only grow at the end.
pub(super) const UNITS: [Unit; 4] = [Unit::Nanoseconds, Unit::Events, Unit::Samples, Unit::Bytes];
pub(super) const STATES: [State; 5] =
    [State::Running, State::Blocked, State::Preempted, State::Kernel, State::Unsampled];
pub(super) const STACK_SOURCES: [StackSource; 3] = [StackSource::Own, StackSource::Missing, StackSource::Borrowed];
pub(super) const WAKERS: [Wakers; 3] = [Wakers::NotRecorded, Wakers::Inferred, Wakers::Seen];
pub(super) const MODULE_KINDS: [ModuleKind; 4] =
    [ModuleKind::Unknown, ModuleKind::Elf, ModuleKind::Kernel, ModuleKind::Jit];

// What a warning is about.
pub(super) const ABOUT_RECORDING: u64 = 0;
pub(super) const ABOUT_PROCESS: u64 = 1;
pub(super) const ABOUT_MODULE: u64 = 2;
pub(super) const ABOUT_STRETCH: u64 = 3;

// The flags of a trace.
pub(super) const STITCHED: u64 = 1 << 0;
pub(super) const SUM_OF_WAITS: u64 = 1 << 1;
pub(super) const UNCERTAIN_WAIT: u64 = 1 << 2;
pub(super) const HAS_STACK_POINTER: u64 = 1 << 3;
pub(super) const LEARNED: u64 = 1 << 4;

/// The number that a value of one of the lists is stored as.
pub(super) fn number_of<T: PartialEq>(list: &[T], value: T) -> u64 {
    list.iter().position(|listed| *listed == value).expect("the lists hold every variant") as u64
}

/// The value that a stored number stands for, if this release knows it.
pub(super) fn value_of<T: Copy>(list: &[T], number: u64) -> Option<T> {
    list.get(usize::try_from(number).ok()?).copied()
}

/// The error for what only a later release can read.
pub(super) fn too_new(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it has {what}, which this nperf does not know"))
}
