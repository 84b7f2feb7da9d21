//! x86-64 instructions.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{self, InstDecoder, Opcode, Operand, RegSpec, register_class};

use super::Effect::{Add, Clobber, Load, Store};
use super::{Call, Effect, Flow, Instruction, InstructionSet, SCRATCH, Transfer, ends_near, starts_near};

pub const SET: InstructionSet = InstructionSet {
    decode,
    call_before,
    call_slot,
    transfer,
    is_in_systemstack,
    is_sigreturn,
    is_stack_base,
    is_after_clone,
    is_resolver_jump,
};

const RBX: u8 = 3;
const RBP: u8 = 6;
const RSP: u8 = 7;
const SYSCALL: &[u8] = &[0x0f, 0x05];

/// Takes the return address off the stack.
const RETURN: &[Effect] = &[Load { to: SCRATCH, base: RSP, offset: 0 }, grow(-8)];

const fn grow(bytes: i64) -> Effect {
    Add { to: RSP, from: RSP, offset: -bytes }
}

/// The DWARF number of the general register that `register` is, or is a part of.
fn number(register: RegSpec) -> Option<u8> {
    const DWARF: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let index = match register.class() {
        register_class::Q | register_class::D | register_class::W | register_class::RB => register.num(),
        register_class::B => register.num() & 3,
        _ => return None,
    };
    DWARF.get(usize::from(index)).copied()
}

/// An operand, as far as it matters here.
#[derive(Clone, Copy)]
enum Argument {
    Whole(u8),
    Part(u8),
    Memory(u8, i64),
    /// Memory at a fixed distance from the instruction.
    Global,
    Constant(i64),
    Other,
}

fn argument(instruction: &long_mode::Instruction, index: u8) -> Argument {
    let memory = |base: RegSpec, offset: i32| match number(base) {
        Some(number) if base.class() == register_class::Q => Argument::Memory(number, offset.into()),
        _ if base == RegSpec::rip() => Argument::Global,
        _ => Argument::Other,
    };
    if index >= instruction.operand_count() {
        return Argument::Other;
    }
    match instruction.operand(index) {
        Operand::Register { reg } if reg.class() == register_class::Q => {
            number(reg).map_or(Argument::Other, Argument::Whole)
        }
        Operand::Register { reg } => number(reg).map_or(Argument::Other, Argument::Part),
        Operand::MemDeref { base } => memory(base, 0),
        Operand::Disp { base, disp } => memory(base, disp),
        Operand::ImmediateI8 { imm } => Argument::Constant(imm.into()),
        Operand::ImmediateI32 { imm } => Argument::Constant(imm.into()),
        Operand::ImmediateI64 { imm } => Argument::Constant(i64::from(imm as i32)),
        _ => Argument::Other,
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    use Argument::{Constant, Global, Memory, Part, Whole};

    let Ok(instruction) = InstDecoder::default().decode_slice(bytes) else { return mask_instruction(bytes) };
    let length = instruction.len().to_const();
    let target = |offset| address.wrapping_add(length).wrapping_add_signed(offset);
    let flow = |flow| Instruction::new(length, &[], flow);
    let does = |effects: &[Effect]| Instruction::new(length, effects, Flow::Next);
    let (opcode, first, second) = (instruction.opcode(), argument(&instruction, 0), argument(&instruction, 1));
    let is_branch = opcode.is_jcc()
        || matches!(opcode, Opcode::LOOP | Opcode::LOOPZ | Opcode::LOOPNZ | Opcode::JRCXZ | Opcode::JECXZ);
    Some(match (opcode, first, second) {
        (_, Constant(offset), _) if is_branch => flow(Flow::Branch(target(offset))),
        (Opcode::JMP, Constant(offset), _) => flow(Flow::Jump(target(offset))),
        (Opcode::RETURN, ..) | (Opcode::JMP, Global, _) => Instruction::new(length, RETURN, Flow::Leave(SCRATCH)),
        (Opcode::CALL, ..) => flow(Flow::Call),
        (Opcode::NOP | Opcode::ENDBR64, ..) => flow(Flow::Padding),
        (Opcode::JMP | Opcode::JMPF | Opcode::RETF | Opcode::HLT | Opcode::INT, ..) => flow(Flow::Stop),
        (Opcode::UD0 | Opcode::UD1 | Opcode::UD2 | Opcode::ENTER, ..) => flow(Flow::Stop),
        // The head of a lazy PLT pushes a second word for the resolver, which drops both.
        (Opcode::PUSH, Global, _)
            if bytes.split_at_checked(6).is_some_and(|(push, rest)| is_resolver_jump(push, rest)) =>
        {
            does(&[grow(-8)])
        }
        (Opcode::PUSH, Whole(from), _) => does(&[Store { from, base: RSP, offset: -8 }, grow(8)]),
        (Opcode::PUSH | Opcode::PUSHF, ..) => does(&[grow(8)]),
        (Opcode::POP, Whole(RSP), _) => does(&[Clobber(RSP)]),
        (Opcode::POP, Whole(to), _) => does(&[Load { to, base: RSP, offset: 0 }, grow(-8)]),
        (Opcode::POP | Opcode::POPF, ..) => does(&[grow(-8)]),
        (Opcode::LEAVE, ..) => does(&[Add { to: RSP, from: RBP, offset: 8 }, Load { to: RBP, base: RBP, offset: 0 }]),
        (Opcode::MOV, Whole(to), Whole(from)) => does(&[Add { to, from, offset: 0 }]),
        (Opcode::MOV, Whole(to), Memory(base, offset)) => does(&[Load { to, base, offset }]),
        (Opcode::MOV, Memory(base, offset), Whole(from)) => does(&[Store { from, base, offset }]),
        (Opcode::LEA, Whole(to), Memory(from, offset)) => does(&[Add { to, from, offset }]),
        (Opcode::ADD, Whole(to), Constant(offset)) => does(&[Add { to, from: to, offset }]),
        (Opcode::SUB, Whole(to), Constant(offset)) => does(&[Add { to, from: to, offset: -offset }]),
        // A loop that probes a large frame page by page ends when the stack pointer has reached r11.
        (Opcode::CMP, Whole(RSP), Whole(11)) => does(&[Add { to: RSP, from: 11, offset: 0 }]),
        (Opcode::CMP | Opcode::TEST | Opcode::BT, ..) => does(&[]),
        (Opcode::MUL | Opcode::DIV | Opcode::IDIV, ..) => does(&[Clobber(0), Clobber(1)]),
        (Opcode::CPUID, ..) => does(&[Clobber(RBX)]),
        (Opcode::XCHG | Opcode::XADD | Opcode::MULX, Whole(a) | Part(a), Whole(b) | Part(b)) => {
            does(&[Clobber(a), Clobber(b)])
        }
        (Opcode::XCHG | Opcode::XADD, _, Whole(to) | Part(to)) | (_, Whole(to) | Part(to), _) => does(&[Clobber(to)]),
        _ => does(&[]),
    })
}

/// The VEX instructions on AVX-512's mask registers, which yaxpeax does not know.
fn mask_instruction(bytes: &[u8]) -> Option<Instruction> {
    let (prefix, flags) = match *bytes {
        [0xc5, flags, ..] => (2, flags),
        [0xc4, flags, ..] if flags & 0x1f == 1 => (3, flags),
        _ => return None,
    };
    let (&opcode, operands) = bytes.get(prefix..)?.split_first()?;
    let length = (prefix + 1 + operand_length(operands)?) as u64;
    match opcode {
        0x41..=0x4b | 0x90..=0x92 | 0x98 | 0x99 => Some(Instruction::new(length, &[], Flow::Next)),
        0x93 => {
            let to = number(RegSpec::q(operands[0] >> 3 & 7 | !flags >> 4 & 8))?;
            Some(Instruction::new(length, &[Clobber(to)], Flow::Next))
        }
        _ => None,
    }
}

/// The length of a ModRM byte with its SIB byte and displacement.
fn operand_length(bytes: &[u8]) -> Option<usize> {
    let modrm = *bytes.first()?;
    let (mode, has_sib) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
    let displacement = match (mode, bytes.get(usize::from(has_sib))? & 7) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

fn call_before(before: &[u8], address: u64) -> Option<Call> {
    if let Some(&[0xe8, a, b, c, d]) = before.last_chunk() {
        return Some(Call::Direct(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())));
    }
    let is_call = |bytes: &[u8]| match bytes {
        [0xff, operands @ ..] => operand_length(operands) == Some(operands.len()) && operands[0] >> 3 & 7 == 2,
        _ => false,
    };
    (2..=before.len().min(7)).any(|length| is_call(&before[before.len() - length..])).then_some(Call::Indirect)
}

fn call_slot(before: &[u8], address: u64) -> Option<u64> {
    let &[0xff, 0x15, a, b, c, d] = before.last_chunk()? else { return None };
    Some(address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

fn transfer(after: &[u8], address: u64) -> Option<Transfer> {
    // bnd, notrack and REX.
    let prefixes = after.iter().take(3).take_while(|byte| matches!(byte, 0xf2 | 0x3e | 0x40..=0x4f)).count();
    match after[prefixes..] {
        [0xff, 0x25, a, b, c, d, ..] => {
            let next = address.wrapping_add(prefixes as u64 + 6);
            Some(Transfer::Slot(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
        }
        [0xff, modrm, ..] if modrm >> 3 & 7 == 4 => Some(Transfer::Computed),
        _ => None,
    }
}

fn is_in_systemstack(before: &[u8]) -> bool {
    // mov %rdi, %rdx; mov (%rdi), %rdi; call *%rdi
    before.ends_with(&[0x48, 0x89, 0xfa, 0x48, 0x8b, 0x3f, 0xff, 0xd7])
}

fn is_sigreturn(before: &[u8], after: &[u8]) -> bool {
    // The number of rt_sigreturn goes to rax or to eax.
    [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0][..], &[0xb8, 15, 0, 0, 0]].iter().any(|load| {
        after
            .strip_prefix(*load)
            .or(before.ends_with(load).then_some(after))
            .is_some_and(|rest| rest.starts_with(SYSCALL))
    })
}

fn is_stack_base(before: &[u8], after: &[u8]) -> bool {
    // Go's runtime.goexit is `nop; call; nop`, and goroutines return to the call.
    let goexit = before.ends_with(&[0xcc, 0x90]) && matches!(after, [0xe8, _, _, _, _, 0x90, ..]);
    // glibc's __start_context begins with `mov %rbx, %rsp`, and is not called.
    let context = after.starts_with(&[0x48, 0x89, 0xdc]) && call_before(before, 0).is_none();
    // The child of a clone calls its function, and then exits.
    let exits =
        starts_near(after, 16, &[0xb0, 60, 0x0f, 0x05]) || starts_near(after, 16, &[0xb8, 60, 0, 0, 0, 0x0f, 0x05]);
    // Go's mcall and morestack leave the goroutine for good: they load `g0.sched.sp`, and make a call that never returns.
    let mcall =
        ends_near(before, 24, &[0x49, 0x8b, 0x66, 0x38]) && before.ends_with(&[0x4c, 0x8b, 0x22, 0x41, 0xff, 0xd4]);
    let morestack = ends_near(before, 20, &[0x48, 0x8b, 0x63, 0x38]) && after.starts_with(&[0xe8]);
    goexit || mcall || morestack || context || exits && asks_for_clone(before, 256)
}

fn is_after_clone(before: &[u8]) -> bool {
    ends_near(before, 12, SYSCALL) && asks_for_clone(before, 56)
}

fn is_resolver_jump(before: &[u8], after: &[u8]) -> bool {
    matches!(before, [.., 0xff, 0x35, _, _, _, _]) && matches!(after, [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..])
}

/// Whether the number of clone or clone3 is loaded within reach.
fn asks_for_clone(before: &[u8], reach: usize) -> bool {
    [&[0xb8, 56, 0, 0, 0][..], &[0x31, 0xc0, 0xb0, 56], &[0xb8, 0xb3, 1, 0, 0]]
        .iter()
        .any(|load| ends_near(before, reach, load))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mask_instructions_are_stepped_over() {
        assert_eq!(
            decode(&[0xc5, 0x7b, 0x93, 0xe1], 0),
            Some(Instruction::new(4, &[Clobber(12)], Flow::Next)),
            "kmovd %k1, %r12d"
        );
        assert_eq!(
            decode(&[0xc4, 0xe1, 0xf9, 0x98, 0xe2], 0),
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
        for other in [&[0xff, 0xe0][..], &[0xff, 0x50], &[0xff, 0xd0, 0x90], &[]] {
            assert_eq!(call_before(other, 0), None, "{other:x?}");
        }
    }
}
