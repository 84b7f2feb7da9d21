//! Reduces x86-64 instructions, as yaxpeax-x86 decodes them, to their effects on a frame.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{self, InstDecoder, Opcode, Operand, RegSpec, register_class};

use super::instruction::Effect::{Add, Clobber, Load, Store};
use super::instruction::{Call, Effect, Flow, IndirectJump, Instruction, InstructionSet, SCRATCH};
use super::pattern::{ends_near, is_at_pair, starts_near};

pub const SET: InstructionSet = InstructionSet {
    decode,
    call_before,
    call_slot,
    indirect_jump,
    is_sigreturn,
    is_stack_base,
    is_after_clone,
    is_resolver_jump,
};

const RAX: u8 = 0;
const RDX: u8 = 1;
const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;
const R11: u8 = 11;

const CALL_RELATIVE: u8 = 0xe8;
/// The opcode that indirect calls, indirect jumps and pushes from memory share. Their ModRM byte tells them apart.
const GROUP_5: u8 = 0xff;
/// The `reg` field of that byte for a call and for a jump.
const GROUP_5_CALL: u8 = 2;
const GROUP_5_JUMP: u8 = 4;
/// The whole byte for a call, a jump and a push through a slot at a 32-bit distance from the next instruction.
const CALL_SLOT: u8 = 0x15;
const JUMP_SLOT: u8 = 0x25;
const PUSH_SLOT: u8 = 0x35;
/// The length of those three instructions.
const SLOT_INSTRUCTION_LENGTH: usize = 6;
const BND_PREFIX: u8 = 0xf2;
const NOTRACK_PREFIX: u8 = 0x3e;
const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;
const SYSCALL: &[u8] = &[0x0f, 0x05];

const PUSH_WORD: Effect = Add { to: RSP, from: RSP, offset: -8 };
const POP_WORD: Effect = Add { to: RSP, from: RSP, offset: 8 };
const POP_RETURN_ADDRESS: &[Effect] = &[Load { to: SCRATCH, base: RSP, offset: 0 }, POP_WORD];

/// The DWARF number of the general register that `register` is, or is a part of.
fn dwarf_number(register: RegSpec) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let encoding = match register.class() {
        register_class::Q | register_class::D | register_class::W | register_class::RB => register.num(),
        // ah, ch, dh and bh are numbered after al, cl, dl and bl, and are parts of the same four registers.
        register_class::B => register.num() % 4,
        _ => return None,
    };
    BY_ENCODING.get(usize::from(encoding)).copied()
}

/// An operand, as far as it matters here.
#[derive(Clone, Copy)]
enum Argument {
    /// All 64 bits of a general register.
    Whole(u8),
    Part(u8),
    /// Memory at an offset from a general register.
    Memory(u8, i64),
    /// Memory at a fixed distance from the instruction.
    Global,
    Constant(i64),
    Other,
}

fn argument(instruction: &long_mode::Instruction, index: u8) -> Argument {
    let memory = |base: RegSpec, offset: i32| match dwarf_number(base) {
        Some(number) if base.class() == register_class::Q => Argument::Memory(number, offset.into()),
        _ if base == RegSpec::rip() => Argument::Global,
        _ => Argument::Other,
    };
    if index >= instruction.operand_count() {
        return Argument::Other;
    }
    match instruction.operand(index) {
        Operand::Register { reg } => match dwarf_number(reg) {
            Some(number) if reg.class() == register_class::Q => Argument::Whole(number),
            Some(number) => Argument::Part(number),
            None => Argument::Other,
        },
        Operand::MemDeref { base } => memory(base, 0),
        Operand::Disp { base, disp } => memory(base, disp),
        Operand::ImmediateI8 { imm } => Argument::Constant(imm.into()),
        Operand::ImmediateI32 { imm } => Argument::Constant(imm.into()),
        // The additions and jumps that are followed encode at most 32 bits, with a sign.
        Operand::ImmediateI64 { imm } => Argument::Constant(i64::from(imm as i32)),
        _ => Argument::Other,
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    use Argument::{Constant, Global, Memory, Part, Whole};

    let Ok(instruction) = InstDecoder::default().decode_slice(bytes) else { return mask_instruction(bytes) };
    let length = instruction.len().to_const();
    let opcode = instruction.opcode();
    let target = |offset| address.wrapping_add(length).wrapping_add_signed(offset);
    let flow = |flow| Instruction::new(length, &[], flow);
    let does = |effects: &[Effect]| Instruction::new(length, effects, Flow::Next);
    let is_branch = opcode.is_jcc()
        || matches!(opcode, Opcode::LOOP | Opcode::LOOPZ | Opcode::LOOPNZ | Opcode::JRCXZ | Opcode::JECXZ);
    Some(match (opcode, argument(&instruction, 0), argument(&instruction, 1)) {
        (_, Constant(offset), _) if is_branch => flow(Flow::Branch(target(offset))),
        (Opcode::JMP, Constant(offset), _) => flow(Flow::Jump(target(offset))),
        (Opcode::RETURN, ..) | (Opcode::JMP, Global, _) => {
            Instruction::new(length, POP_RETURN_ADDRESS, Flow::Leave(SCRATCH))
        }
        (Opcode::CALL, ..) => flow(Flow::Call),
        (Opcode::NOP | Opcode::ENDBR64, ..) => flow(Flow::Padding),
        (Opcode::JMP | Opcode::JMPF | Opcode::RETF | Opcode::HLT | Opcode::INT, ..) => flow(Flow::Stop),
        (Opcode::UD0 | Opcode::UD1 | Opcode::UD2 | Opcode::ENTER, ..) => flow(Flow::Stop),
        // The head of a lazy PLT pushes a second word for the resolver, which drops both. On balance, that is a pop.
        (Opcode::PUSH, Global, _) if is_lazy_plt_head(bytes) => does(&[POP_WORD]),
        (Opcode::PUSH, Whole(from), _) => does(&[Store { from, base: RSP, offset: -8 }, PUSH_WORD]),
        (Opcode::PUSH | Opcode::PUSHF, ..) => does(&[PUSH_WORD]),
        (Opcode::POP, Whole(RSP), _) => does(&[Clobber(RSP)]),
        (Opcode::POP, Whole(to), _) => does(&[Load { to, base: RSP, offset: 0 }, POP_WORD]),
        (Opcode::POP | Opcode::POPF, ..) => does(&[POP_WORD]),
        (Opcode::LEAVE, ..) => does(&[Add { to: RSP, from: RBP, offset: 8 }, Load { to: RBP, base: RBP, offset: 0 }]),
        (Opcode::MOV, Whole(to), Whole(from)) => does(&[Add { to, from, offset: 0 }]),
        (Opcode::MOV, Whole(to), Memory(base, offset)) => does(&[Load { to, base, offset }]),
        (Opcode::MOV, Memory(base, offset), Whole(from)) => does(&[Store { from, base, offset }]),
        (Opcode::LEA, Whole(to), Memory(from, offset)) => does(&[Add { to, from, offset }]),
        (Opcode::ADD, Whole(to), Constant(offset)) => does(&[Add { to, from: to, offset }]),
        (Opcode::SUB, Whole(to), Constant(offset)) => does(&[Add { to, from: to, offset: -offset }]),
        // A loop that probes a large frame page by page ends when the stack pointer has reached r11.
        (Opcode::CMP, Whole(RSP), Whole(R11)) => does(&[Add { to: RSP, from: R11, offset: 0 }]),
        (Opcode::CMP | Opcode::TEST | Opcode::BT, ..) => does(&[]),
        (Opcode::MUL | Opcode::DIV | Opcode::IDIV, ..) => does(&[Clobber(RAX), Clobber(RDX)]),
        (Opcode::CPUID, ..) => does(&[Clobber(RBX)]),
        (Opcode::XCHG | Opcode::XADD | Opcode::MULX, Whole(first) | Part(first), Whole(second) | Part(second)) => {
            does(&[Clobber(first), Clobber(second)])
        }
        (Opcode::XCHG | Opcode::XADD, _, Whole(to) | Part(to)) | (_, Whole(to) | Part(to), _) => does(&[Clobber(to)]),
        _ => does(&[]),
    })
}

/// The fields of the ModRM byte, which names an instruction's operands.
struct ModRm {
    mode: u8,
    reg: u8,
    rm: u8,
}

impl ModRm {
    fn new(byte: u8) -> Self {
        Self { mode: byte >> 6, reg: byte >> 3 & 0b111, rm: byte & 0b111 }
    }
}

/// The length of a ModRM byte with its SIB byte and displacement.
fn operand_length(bytes: &[u8]) -> Option<usize> {
    const NO_DISPLACEMENT: u8 = 0;
    const SHORT_DISPLACEMENT: u8 = 1;
    const LONG_DISPLACEMENT: u8 = 2;
    const REGISTER: u8 = 3;
    const RM_HAS_SIB: u8 = 4;
    /// In the mode with no displacement, this base stands for a long displacement instead.
    const NO_BASE: u8 = 5;

    let modrm = ModRm::new(*bytes.first()?);
    let has_sib = modrm.mode != REGISTER && modrm.rm == RM_HAS_SIB;
    let base = if has_sib { bytes.get(1)? & 0b111 } else { modrm.rm };
    let displacement = match modrm.mode {
        NO_DISPLACEMENT if base == NO_BASE => size_of::<i32>(),
        LONG_DISPLACEMENT => size_of::<i32>(),
        SHORT_DISPLACEMENT => size_of::<i8>(),
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

/// Decodes the VEX instructions on AVX-512's mask registers, which yaxpeax does not know.
fn mask_instruction(bytes: &[u8]) -> Option<Instruction> {
    const SHORT_VEX: u8 = 0xc5;
    const LONG_VEX: u8 = 0xc4;
    /// A long prefix names one of several opcode maps. A short one implies the first.
    const MAP_MASK: u8 = 0x1f;
    /// If this bit of the prefix is clear, the `reg` field names one of r8 to r15.
    const LOW_REGISTERS: u8 = 0x80;
    const KMOV_TO_REGISTER: u8 = 0x93;

    let (flags, opcode, operands) = match bytes {
        [SHORT_VEX, flags, opcode, operands @ ..] => (flags, opcode, operands),
        [LONG_VEX, flags, _, opcode, operands @ ..] if flags & MAP_MASK == 1 => (flags, opcode, operands),
        _ => return None,
    };
    let length = (bytes.len() - operands.len() + operand_length(operands)?) as u64;
    match *opcode {
        // The logic and arithmetic on masks, the other kinds of kmov, kortest and ktest.
        0x41..=0x4b | 0x90..=0x92 | 0x98 | 0x99 => Some(Instruction::new(length, &[], Flow::Next)),
        KMOV_TO_REGISTER => {
            let first_register = if flags & LOW_REGISTERS == 0 { 8 } else { 0 };
            let to = dwarf_number(RegSpec::q(first_register + ModRm::new(operands[0]).reg))?;
            Some(Instruction::new(length, &[Clobber(to)], Flow::Next))
        }
        _ => None,
    }
}

/// The address at a distance from the end of the instruction that encodes it.
fn relative_to(end: u64, distance: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(distance).into())
}

fn call_before(before: &[u8], address: u64) -> Option<Call> {
    /// The opcode and ModRM bytes, and at most a SIB byte and a long displacement more.
    const INDIRECT_LENGTHS: std::ops::RangeInclusive<usize> = 2..=7;

    if let Some(&[CALL_RELATIVE, distance @ ..]) = before.last_chunk::<5>() {
        return Some(Call::Direct(relative_to(address, distance)));
    }
    for length in INDIRECT_LENGTHS {
        let start = before.len().checked_sub(length)?;
        if let [GROUP_5, operands @ ..] = &before[start..]
            && ModRm::new(operands[0]).reg == GROUP_5_CALL
            && operand_length(operands) == Some(operands.len())
        {
            return Some(Call::Indirect);
        }
    }
    None
}

fn call_slot(before: &[u8], address: u64) -> Option<u64> {
    let &[GROUP_5, CALL_SLOT, distance @ ..] = before.last_chunk::<SLOT_INSTRUCTION_LENGTH>()? else { return None };
    Some(relative_to(address, distance))
}

fn indirect_jump(after: &[u8], address: u64) -> Option<IndirectJump> {
    /// One each of bnd, notrack and REX.
    const MAX_PREFIXES: usize = 3;

    let is_prefix = |byte: &&u8| matches!(**byte, BND_PREFIX | NOTRACK_PREFIX | 0x40..=0x4f);
    let prefixes = after.iter().take(MAX_PREFIXES).take_while(is_prefix).count();
    let jump = &after[prefixes..];
    if let Some(&[GROUP_5, JUMP_SLOT, distance @ ..]) = jump.first_chunk::<SLOT_INSTRUCTION_LENGTH>() {
        let end = address.wrapping_add((prefixes + SLOT_INSTRUCTION_LENGTH) as u64);
        return Some(IndirectJump::Slot(relative_to(end, distance)));
    }
    match *jump {
        [GROUP_5, modrm, ..] if ModRm::new(modrm).reg == GROUP_5_JUMP => Some(IndirectJump::Computed),
        _ => None,
    }
}

fn is_sigreturn(before: &[u8], after: &[u8]) -> bool {
    const RT_SIGRETURN_TO_RAX: &[u8] = &[0x48, 0xc7, 0xc0, 15, 0, 0, 0];
    const RT_SIGRETURN_TO_EAX: &[u8] = &[0xb8, 15, 0, 0, 0];

    is_at_pair(before, after, RT_SIGRETURN_TO_RAX, SYSCALL) || is_at_pair(before, after, RT_SIGRETURN_TO_EAX, SYSCALL)
}

fn is_stack_base(before: &[u8], after: &[u8]) -> bool {
    is_goexit(before, after) || is_start_context(before, after) || is_clone_exit(before, after)
}

/// Go's `runtime.goexit` is `nop; call; nop`, and goroutines return to the call.
fn is_goexit(before: &[u8], after: &[u8]) -> bool {
    before.ends_with(&[INT3, NOP]) && matches!(after, [CALL_RELATIVE, _, _, _, _, NOP, ..])
}

/// glibc's `__start_context` begins with `mov %rbx, %rsp`, and is not called.
fn is_start_context(before: &[u8], after: &[u8]) -> bool {
    after.starts_with(&[0x48, 0x89, 0xdc]) && call_before(before, 0).is_none()
}

/// The child of a `clone` calls its function, and then exits.
fn is_clone_exit(before: &[u8], after: &[u8]) -> bool {
    /// `mov $60, %al; syscall` and `mov $60, %eax; syscall`. Only the exit code is set before them.
    const EXITS: [&[u8]; 2] = [&[0xb0, 60, 0x0f, 0x05], &[0xb8, 60, 0, 0, 0, 0x0f, 0x05]];
    const EXIT_REACH: usize = 16;
    /// How far `clone` has run, at most, between its system call and the call to the thread's function.
    const CLONE_LENGTH: usize = 256;

    EXITS.iter().any(|exit| starts_near(after, EXIT_REACH, exit)) && selects_clone(before, CLONE_LENGTH)
}

fn is_after_clone(before: &[u8]) -> bool {
    /// The system call, and the tests of its result.
    const SINCE_SYSTEM_CALL: usize = 12;
    /// Those, and the arguments that are set after the number.
    const SINCE_NUMBER: usize = 56;

    ends_near(before, SINCE_SYSTEM_CALL, SYSCALL) && selects_clone(before, SINCE_NUMBER)
}

fn is_lazy_plt_head(bytes: &[u8]) -> bool {
    bytes.split_at_checked(SLOT_INSTRUCTION_LENGTH).is_some_and(|(push, rest)| is_resolver_jump(push, rest))
}

fn is_resolver_jump(before: &[u8], after: &[u8]) -> bool {
    matches!(before, [.., GROUP_5, PUSH_SLOT, _, _, _, _])
        && matches!(after, [GROUP_5, JUMP_SLOT, ..] | [BND_PREFIX, GROUP_5, JUMP_SLOT, ..])
}

/// Whether the number of `clone` or `clone3` is loaded within the last `reach` bytes.
fn selects_clone(before: &[u8], reach: usize) -> bool {
    const CLONE_TO_EAX: &[u8] = &[0xb8, 56, 0, 0, 0];
    /// `xor %eax, %eax; mov $56, %al`
    const CLONE_TO_AL: &[u8] = &[0x31, 0xc0, 0xb0, 56];
    const CLONE3_TO_EAX: &[u8] = &[0xb8, 0xb3, 1, 0, 0];

    [CLONE_TO_EAX, CLONE_TO_AL, CLONE3_TO_EAX].iter().any(|load| ends_near(before, reach, load))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mask_instructions_are_stepped_over() {
        assert_eq!(
            (SET.decode)(&[0xc5, 0x7b, 0x93, 0xe1], 0),
            Some(Instruction::new(4, &[Clobber(12)], Flow::Next)),
            "kmovd %k1, %r12d"
        );
        assert_eq!(
            (SET.decode)(&[0xc4, 0xe1, 0xf9, 0x98, 0xe2], 0),
            Some(Instruction::new(5, &[], Flow::Next)),
            "kortestd %k2, %k4"
        );
    }

    #[test]
    fn calls_are_recognised_from_behind() {
        assert_eq!(call_before(&[0xe8, 0xf0, 0xff, 0xff, 0xff], 0x100), Some(Call::Direct(0xf0)));
        let indirect: [&[u8]; 5] = [
            &[0x41, 0xff, 0xd4],
            &[0xff, 0x50, 8],
            &[0xff, 0x54, 0x24, 8],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
        ];
        for call in indirect {
            assert_eq!(call_before(call, 0), Some(Call::Indirect), "{call:x?}");
        }
        let others: [&[u8]; 4] = [&[0xff, 0xe0], &[0xff, 0x50], &[0xff, 0xd0, 0x90], &[]];
        for other in others {
            assert_eq!(call_before(other, 0), None, "{other:x?}");
        }
    }

    #[test]
    fn calls_and_jumps_through_a_table_tell_their_slot() {
        assert_eq!(call_slot(&[0xff, 0x15, 0x10, 0, 0, 0], 0x100), Some(0x110));
        assert_eq!(indirect_jump(&[0xf2, 0xff, 0x25, 0x10, 0, 0, 0], 0x100), Some(IndirectJump::Slot(0x117)));
        assert_eq!(indirect_jump(&[0x3e, 0xff, 0xe0], 0x100), Some(IndirectJump::Computed));
    }
}
