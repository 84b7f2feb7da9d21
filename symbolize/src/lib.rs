//! An address in, frames out: names for ELF files, the kernel and JIT code.
//!
//! Everything is lazy, and every input is untrusted: a damaged file costs its own names and one warning.

mod bytes;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod error;
mod guard;
mod jit;
mod kallsyms;
mod kallsyms_cache;
mod locate;
mod open;
mod ranges;
mod symbols;

use std::sync::Arc;

pub use bytes::Bytes;
#[cfg(feature = "debuginfod")]
pub use debuginfod::Debuginfod;
pub use demangle::{MAX_NAME_LEN, demangle};
pub use elf::{Access, Elf, Section};
pub use error::Error;
pub use guard::{guard_mappings, mappings_are_guarded};
pub use jit::{JitCode, JitLoad};
pub use kallsyms::{KernelSymbol, KernelSymbols};
pub use locate::{Fetch, Search};
pub use open::open_regular;
pub use symbols::Symbols;

/// A position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the ELF file states it, before the loader moved it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// One function at an address, physical or inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The demangled name.
    pub function: Arc<str>,
    /// The source file in which execution stands.
    pub file: Option<Arc<str>>,
    /// The line in `file`, or 0 when unknown.
    pub line: u32,
}

/// Locks a cache. A panic elsewhere leaves it incomplete at worst, so poisoning is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
