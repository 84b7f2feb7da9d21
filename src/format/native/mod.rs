//! nperf's own format, which `docs/format.md` describes: a header, then chunks that add to or replace what came before.

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{Writer, write};

use crate::profile::tables::ModuleKind;
use crate::{State, Unit};

/// The last three bytes show up a transfer that changed line ends.
pub(crate) const MAGIC: &[u8; 8] = b"NPERF\0\r\n";
const VERSION: u32 = 1;

/// A reader may skip a kind that it does not know only if it begins with a small letter.
type Kind = [u8; 4];
const INFO: Kind = *b"INFO";
const PROGRESS: Kind = *b"PROG";
const WARNINGS: Kind = *b"WARN";
const COUNTS: Kind = *b"tals";
const MODULES: Kind = *b"MODS";
const FUNCTIONS: Kind = *b"FUNC";
const FILES: Kind = *b"FILE";
const LOCATIONS: Kind = *b"LOCS";
const NAMES: Kind = *b"NAME";
const STACKS: Kind = *b"STAK";
const THREADS: Kind = *b"THRD";
const SPANS: Kind = *b"SPAN";
const TRACES: Kind = *b"TRAC";
const SAMPLES: Kind = *b"SAMP";
/// The tables start afresh.
const PART: Kind = *b"PART";
const END: Kind = *b"DONE";

/// The most bytes in a chunk, packed or unpacked.
const MAX_CHUNK: usize = 64 << 20;
/// A table's chunk unpacks to at most this many times its size, which keeps a reader's memory in proportion to the file.
const MAX_EXPANSION: usize = 64;
/// The most rows in a chunk.
const MAX_ROWS: usize = 65_536;
/// The most locations in a stack: twice what the recorder keeps.
pub(crate) const MAX_DEPTH: usize = 32_768;
/// The most frames at one location, and the most spans inside one another.
pub(crate) const MAX_NESTING: usize = 4096;

// A value is stored as its place in one of these lists, so they can only grow at the end.
const UNITS: [Unit; 3] = [Unit::Nanoseconds, Unit::Events, Unit::Samples];
const STATES: [State; 5] = [State::Running, State::Blocked, State::Preempted, State::Kernel, State::Unsampled];
const MODULE_KINDS: [ModuleKind; 4] = [ModuleKind::Unknown, ModuleKind::Elf, ModuleKind::Kernel, ModuleKind::Jit];

// What a warning is about.
const ABOUT_RECORDING: u64 = 0;
const ABOUT_PROCESS: u64 = 1;
const ABOUT_MODULE: u64 = 2;
const ABOUT_STRETCH: u64 = 3;
