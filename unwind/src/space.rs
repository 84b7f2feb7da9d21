//! What a walk needs to know of the process: its code and its stack.

use crate::Module;

/// What is mapped at an executable address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// A file, or one load of JIT code.
    Module {
        /// Its unwind information.
        module: &'a Module,
        /// The ELF address.
        address: u64,
    },
    /// Executable memory of which nothing is known, as a JIT makes.
    Anonymous,
    /// A file that could not be opened.
    Unreadable,
}

/// The executable mappings of a process.
pub trait AddressSpace {
    /// The code at a process address, or `None` if it is not executable.
    fn code_at(&self, address: u64) -> Option<Code<'_>>;

    /// Reads [`Code::Anonymous`] code, or a pointer to code, and returns how many bytes it got. A walk calls it at most
    /// once for an interrupted frame.
    fn read_code(&self, address: u64, into: &mut [u8]) -> usize;
}

/// The stack of a thread.
pub trait Memory {
    /// The word at `address`, or `None` if it is out of reach.
    fn read(&mut self, address: u64) -> Option<u64>;
}

/// The bytes that the kernel copied, from the stack pointer up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    sp: u64,
    bytes: &'a [u8],
}

impl<'a> StackCopy<'a> {
    /// `bytes` stood at `sp`.
    pub fn new(sp: u64, bytes: &'a [u8]) -> Self {
        Self { sp, bytes }
    }
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.sp)?).ok()?;
        self.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}
