//! The addresses that a profile stores, and how they follow from those of a process.

use std::fmt;

use nperf_sampler::ProcessAddress;
use nperf_symbolize::{ElfAddress, FileOffset};

/// An address within one module of a profile. The module's kind says what it is counted from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ModuleAddress(pub u64);

impl ModuleAddress {
    pub const UNKNOWN: Self = Self(0);
}

impl From<ElfAddress> for ModuleAddress {
    fn from(address: ElfAddress) -> Self {
        Self(address.0)
    }
}

impl From<FileOffset> for ModuleAddress {
    fn from(offset: FileOffset) -> Self {
        Self(offset.0)
    }
}

impl fmt::LowerHex for ModuleAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// How far the loader has moved an ELF file from the addresses that it states, modulo 2⁶⁴.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bias(u64);

impl Bias {
    /// That of a file which has `stated` at `loaded`.
    pub fn between(stated: ElfAddress, loaded: ProcessAddress) -> Self {
        Self(loaded.0.wrapping_sub(stated.0))
    }

    pub fn to_elf(self, address: ProcessAddress) -> ElfAddress {
        ElfAddress(address.0.wrapping_sub(self.0))
    }

    pub fn to_process(self, address: ElfAddress) -> ProcessAddress {
        ProcessAddress(address.0.wrapping_add(self.0))
    }
}
