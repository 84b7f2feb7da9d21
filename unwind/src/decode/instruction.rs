//! Machine instructions, reduced to what they do to the registers, the stack and the flow of control.

/// A register number that no architecture uses. It holds a value that is on its way somewhere, or is thrown away.
pub const SCRATCH: u8 = 32;

/// A change to a whole register or a word of memory. Registers go by their DWARF numbers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Effect {
    /// `to = from + offset`
    Add { to: u8, from: u8, offset: i64 },
    /// `to = memory[base + offset]`
    Load { to: u8, base: u8, offset: i64 },
    /// `memory[base + offset] = from`
    Store { from: u8, base: u8, offset: i64 },
    /// `to = value`
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "only aarch64 sizes frames in registers"))]
    Set { to: u8, value: i64 },
    /// `to = from + factor * other`, which is followed only if `other` holds a constant.
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "only aarch64 sizes frames in registers"))]
    AddRegister { to: u8, from: u8, other: u8, factor: i64 },
    /// The register gets a value that is not followed.
    Clobber(u8),
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Flow {
    Next,
    /// Does nothing, and is what fills the gaps between functions.
    Padding,
    Call,
    Jump(u64),
    /// Goes either to this address or to the next instruction.
    Branch(u64),
    /// Leaves the function for good, by a return or through a linker's table. The register has the return address.
    Leave(u8),
    /// Goes somewhere that cannot be told.
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
    /// The most that one instruction does is to move a pair of registers and update its base.
    effects: [Option<Effect>; 3],
}

impl Instruction {
    pub(super) fn new(length: u64, effects: &[Effect], flow: Flow) -> Self {
        let mut instruction = Self { length, flow, effects: [None; _] };
        for &effect in effects {
            instruction.push(effect);
        }
        instruction
    }

    pub(super) fn push(&mut self, effect: Effect) {
        if let Some(free) = self.effects.iter_mut().find(|place| place.is_none()) {
            *free = Some(effect);
        }
    }

    /// The effects, in the order in which they apply.
    pub fn effects(&self) -> impl Iterator<Item = Effect> + use<> {
        self.effects.into_iter().flatten()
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
pub enum IndirectJump {
    /// The target is the word at this address.
    Slot(u64),
    Computed,
}

/// What is particular to one instruction set. `before` and `after` are the code on either side of an address.
pub struct InstructionSet {
    pub decode: fn(after: &[u8], address: u64) -> Option<Instruction>,
    /// The call that ends at the address, if there is one.
    pub call_before: fn(before: &[u8], address: u64) -> Option<Call>,
    /// Where an indirect call took its target from, if that is a fixed address.
    pub call_slot: fn(before: &[u8], address: u64) -> Option<u64>,
    pub indirect_jump: fn(after: &[u8], address: u64) -> Option<IndirectJump>,
    /// Whether this is in the trampoline that a signal handler returns to.
    pub is_sigreturn: fn(before: &[u8], after: &[u8]) -> bool,
    /// Whether this is a return address that a runtime puts at the base of a new stack.
    pub is_stack_base: fn(before: &[u8], after: &[u8]) -> bool,
    /// Whether this is just past a `clone` system call, where parent and child still run the same code.
    pub is_after_clone: fn(before: &[u8]) -> bool,
    /// Whether this is in the head of a lazy PLT, once two words have been pushed for the resolver.
    pub is_resolver_jump: fn(before: &[u8], after: &[u8]) -> bool,
}
