//! An address in, frames out: names for ELF files, the kernel and JIT code.
//!
//! Everything is lazy, and every input is untrusted: a damaged file costs its own names and one warning.

mod address;
mod bytes;
mod code;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod frame;
mod go;
mod guard;
mod itanium;
mod jit;
mod kallsyms;
mod kallsyms_cache;
mod kept;
mod locate;
mod open;
mod ranges;
mod shared;
mod symbols;
mod sync;

pub use address::{ElfAddress, FileOffset};
pub use bytes::Bytes;
pub use code::{Architecture, MachineCode};
#[cfg(feature = "debuginfod")]
pub use debuginfod::Debuginfod;
pub use demangle::{MAX_NAME_LEN, Name, demangle};
pub use elf::{Access, Elf, Section};
pub use error::Error;
pub use frame::Frame;
pub use go::{GoFunction, is_go};
pub use guard::{guard_mappings, mappings_are_guarded};
pub use jit::{Fork, JitCode, JitLoad};
pub use kallsyms::{KernelSymbol, KernelSymbols};
pub use locate::{Fetch, Search, binary_by_build_id};
pub use open::open_regular;
pub use symbols::Symbols;
