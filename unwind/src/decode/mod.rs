//! Machine instructions, reduced to what they do to the registers, the stack and the flow of control.

mod aarch64;
mod x86_64;

use crate::arch::ARM;

/// A register number that no architecture uses, for values on their way somewhere.
pub const SCRATCH: u8 = 32;

/// A change to a whole register or a word of memory. Registers go by their DWARF numbers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Effect {
    Add {
        to: u8,
        from: u8,
        offset: i64,
    },
    Load {
        to: u8,
        base: u8,
        offset: i64,
    },
    Store {
        from: u8,
        base: u8,
        offset: i64,
    },
    Set {
        to: u8,
        value: i64,
    },
    /// `to = from + factor * other`, which is followed only if `other` holds a constant.
    AddRegister {
        to: u8,
        from: u8,
        other: u8,
        factor: i64,
    },
    Clobber(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Flow {
    Next,
    /// Does nothing, and is what fills the gaps between functions.
    Padding,
    Call,
    Jump(u64),
    Branch(u64),
    /// Leaves the function for good, by a return or through a linker's table; the register has the return address.
    Leave(u8),
    /// Goes somewhere that cannot be told.
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Instruction {
    pub length: u64,
    pub effects: [Option<Effect>; 3],
    pub flow: Flow,
}

impl Instruction {
    fn new(length: u64, effects: &[Effect], flow: Flow) -> Self {
        Self { length, effects: std::array::from_fn(|i| effects.get(i).copied()), flow }
    }
}

/// The instruction that a return address follows.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Call {
    Direct(u64),
    Indirect,
}

/// A jump whose target is not in the instruction.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Transfer {
    /// The target is the word at this address.
    Slot(u64),
    Computed,
}

/// What is particular to one instruction set. `before` and `after` are the code on either side of an address.
pub struct InstructionSet {
    pub decode: fn(after: &[u8], address: u64) -> Option<Instruction>,
    pub call_before: fn(before: &[u8], address: u64) -> Option<Call>,
    /// Where an indirect call took its target from, if that is a fixed address.
    pub call_slot: fn(before: &[u8], address: u64) -> Option<u64>,
    pub transfer: fn(after: &[u8], address: u64) -> Option<Transfer>,
    /// Where Go's `systemstack` gets control back from the function that it ran on the thread's own stack.
    pub is_in_systemstack: fn(before: &[u8]) -> bool,
    /// In the trampoline that a signal handler returns to.
    pub is_sigreturn: fn(before: &[u8], after: &[u8]) -> bool,
    /// A return address that a runtime plants at the base of a new stack.
    pub is_stack_base: fn(before: &[u8], after: &[u8]) -> bool,
    /// Just past a `clone` system call, where parent and child have not yet parted.
    pub is_after_clone: fn(before: &[u8]) -> bool,
    /// In the head of a lazy PLT, once two words have been pushed for the resolver.
    pub is_resolver_jump: fn(before: &[u8], after: &[u8]) -> bool,
}

pub const NATIVE: InstructionSet = if ARM { aarch64::SET } else { x86_64::SET };

/// Whether `pattern` lies within the last `reach` bytes.
fn ends_near(bytes: &[u8], reach: usize, pattern: &[u8]) -> bool {
    bytes[bytes.len().saturating_sub(reach)..].windows(pattern.len()).any(|window| window == pattern)
}

/// Whether `pattern` lies within the first `reach` bytes.
fn starts_near(bytes: &[u8], reach: usize, pattern: &[u8]) -> bool {
    ends_near(&bytes[..bytes.len().min(reach)], reach, pattern)
}
