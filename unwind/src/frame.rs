//! Defines what a walk gives: its frames, and how it ended.

use crate::memory::Memory;
use crate::registers::Registers;

/// The most frames in one stack, over a walk and all its resumptions.
pub const MAX_FRAMES: usize = 16384;

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The process address to look up: the program counter of a leaf, an interrupted frame or a trampoline, else the
    /// return address less one.
    pub address: u64,
    /// The stack pointer in this frame.
    pub sp: u64,
    /// Where on the stack the address of this frame was found; 0 if it came from a register.
    pub slot: u64,
    /// The word that stood at `slot`.
    pub raw: u64,
}

/// All that is needed to go on from the last frame of a walk.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub(crate) registers: Registers,
    /// The program counter is that of the next instruction to run, and not a return address.
    pub(crate) interrupted: bool,
    /// The frame pointer came from a frame record, in code with no unwind entry.
    pub(crate) fp_from_record: bool,
    /// How many frames the stack has so far.
    pub(crate) depth: u32,
    /// How often the stack pointer has failed to grow.
    pub(crate) stack_switches: u8,
}

impl Cursor {
    pub(crate) fn new(registers: &Registers) -> Self {
        Self { registers: *registers, interrupted: true, fp_from_record: false, depth: 1, stack_switches: 0 }
    }

    /// The stack pointer of the last frame.
    pub fn sp(&self) -> u64 {
        self.registers.sp()
    }

    /// An address inside the frame's current instruction.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        let pc = self.registers.pc();
        if self.interrupted { pc } else { pc.wrapping_sub(1) }
    }
}

/// How a walk ended.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a walk does not allocate")]
pub enum End {
    /// The last frame is the thread's outermost.
    Root,
    /// The next frame lies in memory that could not be read.
    OutOfStack(Cursor),
    /// The outer frames cannot be known.
    Cut(Reason),
}

/// Why a stack was cut.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Reason {
    /// The code has no unwind entry, and neither its instructions nor a frame pointer led to a caller.
    NoUnwindInfo,
    /// The unwind entry is damaged, or leads nowhere.
    BadUnwindInfo,
    /// An address lies outside the executable mappings.
    UnknownCode,
    /// The code is in a file that could not be opened.
    UnreadableFile,
    /// The frame is found through a register whose value is not known.
    MissingRegister,
    /// The stack has more than [`MAX_FRAMES`] frames.
    TooDeep,
}

/// Why one step gave no caller.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Stop {
    Root,
    OutOfStack,
    Cut(Reason),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Cut(reason)
    }
}

/// A caller's address as one step found it. On aarch64 it may still be signed.
#[derive(Clone, Copy)]
pub(crate) struct ReturnAddress {
    /// Where on the stack it was, or 0 if it was in a register.
    pub slot: u64,
    pub raw: u64,
}

impl ReturnAddress {
    #[inline]
    pub fn read(slot: u64, memory: &mut impl Memory) -> Result<Self, Stop> {
        Ok(Self { slot, raw: memory.read(slot).ok_or(Stop::OutOfStack)? })
    }

    #[inline]
    pub fn in_register(raw: u64) -> Self {
        Self { slot: 0, raw }
    }
}
