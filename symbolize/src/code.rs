//! Machine code, for a caller that wants to show it.

use object::elf;

use crate::bytes::Bytes;

/// The instruction set of some code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// arm64.
    Aarch64,
}

impl Architecture {
    /// ELF files and jitdumps number them alike.
    pub(crate) fn of_machine(machine: u32) -> Option<Self> {
        let known = [(elf::EM_X86_64, Self::X86_64), (elf::EM_AARCH64, Self::Aarch64)];
        known.into_iter().find(|&(number, _)| u32::from(number.0) == machine).map(|(_, architecture)| architecture)
    }
}

/// The instructions of a function.
#[derive(Clone, Debug)]
pub struct MachineCode {
    /// What runs them.
    pub architecture: Architecture,
    /// From the first on.
    pub bytes: Bytes,
}
