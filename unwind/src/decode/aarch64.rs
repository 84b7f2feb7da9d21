//! Reduces aarch64 instructions, as yaxpeax-arm decodes them, to their effects on a frame.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, DecodeError, InstDecoder, Opcode, Operand, ShiftStyle, SizeCode};

use super::instruction::Effect::{Add, AddRegister, Clobber, Load, Set, Store};
use super::instruction::{Call, Effect, Flow, IndirectJump, Instruction, InstructionSet, SCRATCH};
use super::pattern::{ends_near, is_at_pair, starts_near};

pub const SET: InstructionSet = InstructionSet {
    decode,
    call_before,
    // No call reads its target from memory.
    call_slot: |_, _| None,
    indirect_jump,
    is_sigreturn,
    is_stack_base,
    is_after_clone,
    is_resolver_jump,
};

/// The length of every instruction.
const LENGTH: usize = 4;
/// `adrp` counts from the start of its own page, of this size.
const PAGE_SIZE: u64 = 4096;

/// The two registers that linkers use in veneers and PLT stubs.
const IP0: u16 = 16;
const IP1: u16 = 17;
const LR: u8 = 30;
/// Stands for zero in some operands, and for the stack pointer in others.
const ZERO_OR_SP: u16 = 31;

type Word = [u8; LENGTH];

const SVC_0: Word = 0xd400_0001_u32.to_le_bytes();
const NOP: Word = 0xd503_201f_u32.to_le_bytes();
const BTI_C: Word = 0xd503_245f_u32.to_le_bytes();
const PACIASP: Word = 0xd503_233f_u32.to_le_bytes();
const BR_X17: Word = 0xd61f_0220_u32.to_le_bytes();
const MOV_X0_X0: Word = 0xaa00_03e0_u32.to_le_bytes();
const MOV_X0_X19: Word = 0xaa13_03e0_u32.to_le_bytes();
/// `stp x16, x30, [sp, #-16]!`, with which the head of a lazy PLT passes two words to the resolver.
const PUSH_FOR_RESOLVER: Word = 0xa9bf_7bf0_u32.to_le_bytes();

const SELECT_EXIT: Word = select_system_call(93);
const SELECT_RT_SIGRETURN: Word = select_system_call(139);
const SELECT_CLONE: Word = select_system_call(220);
const SELECT_CLONE3: Word = select_system_call(435);

/// `mov x8, #number`
const fn select_system_call(number: u32) -> Word {
    (0xd280_0008 | number << 5).to_le_bytes()
}

fn disassemble(bytes: &[u8]) -> Result<a64::Instruction, DecodeError> {
    InstDecoder::default().decode(&mut U8Reader::new(bytes))
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = *bytes.first_chunk()?;
    let with_flow = |flow| Instruction::new(LENGTH as u64, &[], flow);
    match word {
        // The last two open a function, so after a call they show that the call does not return.
        NOP | BTI_C | PACIASP => return Some(with_flow(Flow::Padding)),
        // The resolver drops both words and goes on to the function, so this counts as a tail call.
        PUSH_FOR_RESOLVER => return Some(with_flow(Flow::Leave(LR))),
        _ => {}
    }
    let decoded = match disassemble(&word) {
        Ok(decoded) => decoded,
        Err(DecodeError::IncompleteDecoder) => return Some(scalable_vector_instruction(word)),
        Err(_) => return None,
    };
    let mut instruction = with_flow(flow(&decoded, address));
    if instruction.flow != Flow::Next {
        return Some(instruction);
    }
    if let Some(access) = decoded.operands.iter().find_map(Access::new) {
        add_memory_effects(&decoded, &access, &mut instruction);
    } else if let Some(effect) = register_effect(&decoded) {
        instruction.push(effect);
    }
    Some(instruction)
}

/// yaxpeax-arm does not decode SVE or SME. None of their instructions branches, and only `addvl` and its like can
/// move the stack pointer, by an amount that depends on the CPU.
fn scalable_vector_instruction(word: Word) -> Instruction {
    const ADD_LENGTH_MASK: u32 = 0xffa0_f000;
    const ADD_LENGTH: u32 = 0x0420_5000;
    const DESTINATION_MASK: u32 = 0x1f;

    let word = u32::from_le_bytes(word);
    let mut instruction = Instruction::new(LENGTH as u64, &[], Flow::Next);
    if word & ADD_LENGTH_MASK == ADD_LENGTH {
        instruction.push(Clobber((word & DESTINATION_MASK) as u8));
    }
    instruction
}

fn flow(decoded: &a64::Instruction, address: u64) -> Flow {
    use Opcode::*;

    match (decoded.opcode, decoded.operands[0]) {
        (BL | BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, _) => Flow::Call,
        (B, _) => branch_target(decoded, address).map_or(Flow::Stop, Flow::Jump),
        (Bcc(_) | BCcc(_) | CBZ | CBNZ | TBZ | TBNZ, _) => {
            branch_target(decoded, address).map_or(Flow::Stop, Flow::Branch)
        }
        (RET, Operand::Register(_, number)) => Flow::Leave(data_register(number)),
        (RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Leave(LR),
        // Veneers and PLT stubs end like this.
        (BR, Operand::Register(_, IP0 | IP1)) => Flow::Leave(LR),
        (BR | BRAA | BRAAZ | BRAB | BRABZ | RET | ERET | ERETAA | ERETAB | DRPS | BRK | HLT | UDF, _) => Flow::Stop,
        _ => Flow::Next,
    }
}

fn branch_target(decoded: &a64::Instruction, address: u64) -> Option<u64> {
    decoded.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(offset) => Some(address.wrapping_add_signed(offset)),
        _ => None,
    })
}

/// The DWARF number for a register operand that cannot be the stack pointer.
fn data_register(number: u16) -> u8 {
    if number == ZERO_OR_SP { SCRATCH } else { number as u8 }
}

/// The general register that an operand names, in whole or in part.
fn any_register(operand: Operand) -> Option<u8> {
    match operand {
        Operand::Register(_, number) => Some(data_register(number)),
        Operand::RegisterOrSP(_, number) => Some(number as u8),
        _ => None,
    }
}

/// The general register that an operand names, if it stands for all 64 bits as they are.
fn whole_register(operand: Operand) -> Option<u8> {
    match operand {
        Operand::Register(SizeCode::X, number)
        | Operand::RegShift(ShiftStyle::LSL | ShiftStyle::UXTX, 0, SizeCode::X, number) => Some(data_register(number)),
        Operand::RegisterOrSP(SizeCode::X, number) => Some(number as u8),
        _ => None,
    }
}

fn constant(operand: Operand) -> Option<i64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => i64::from(value).checked_shl(shift.into()),
        _ => None,
    }
}

/// The effect of an instruction that does not touch memory through a register.
fn register_effect(decoded: &a64::Instruction) -> Option<Effect> {
    use Opcode::*;

    let only_reads = matches!(decoded.opcode, CCMN | CCMP | RMIF | SETF8 | SETF16 | SYS(_) | AUTIASPPCR | AUTIBSPPCR);
    if only_reads {
        return None;
    }
    let destination = any_register(decoded.operands[0])?;
    Some(arithmetic_effect(decoded).unwrap_or(Clobber(destination)))
}

/// The moves and additions with which functions build their frames.
fn arithmetic_effect(decoded: &a64::Instruction) -> Option<Effect> {
    let [first, second, third, _] = decoded.operands;
    let to = whole_register(first)?;
    let sign = if decoded.opcode == Opcode::SUB { -1 } else { 1 };
    match (decoded.opcode, second) {
        (Opcode::MOVZ, _) => Some(Set { to, value: constant(second)? }),
        // This is `mov`.
        (Opcode::ORR, Operand::Register(_, ZERO_OR_SP)) => Some(Add { to, from: whole_register(third)?, offset: 0 }),
        (Opcode::ADD | Opcode::SUB, Operand::RegisterOrSP(_, from)) => {
            let from = from as u8;
            match constant(third) {
                Some(amount) => Some(Add { to, from, offset: sign * amount }),
                // The size of a frame over 4 KiB goes through a register.
                None => Some(AddRegister { to, from, other: whole_register(third)?, factor: sign }),
            }
        }
        _ => None,
    }
}

/// The memory operand of a load or a store.
struct Access {
    base: u8,
    /// How far from the base the access is, unless a register says that.
    offset: Option<i64>,
    /// What happens to the base afterwards.
    update: Option<Effect>,
}

impl Access {
    fn new(operand: &Operand) -> Option<Self> {
        let move_base = |base: u16, amount: i32| Add { to: base as u8, from: base as u8, offset: amount.into() };
        Some(match *operand {
            Operand::RegPreIndex(base, offset, writes_back) => {
                let update = writes_back.then(|| move_base(base, offset));
                Self { base: base as u8, offset: Some(offset.into()), update }
            }
            Operand::RegPostIndex(base, amount) => {
                Self { base: base as u8, offset: Some(0), update: Some(move_base(base, amount)) }
            }
            Operand::RegPostIndexReg(base, _) => {
                Self { base: base as u8, offset: Some(0), update: Some(Clobber(base as u8)) }
            }
            Operand::RegRegOffset(base, ..) => Self { base: base as u8, offset: None, update: None },
            _ => return None,
        })
    }
}

fn add_memory_effects(decoded: &a64::Instruction, access: &Access, instruction: &mut Instruction) {
    // A load into the base register comes last, so that the other load of a pair still sees the old base.
    let order = if any_register(decoded.operands[0]) == Some(access.base) { [1, 0] } else { [0, 1] };
    for position in order {
        match decoded.operands[usize::from(position)] {
            // `casp` writes the old contents of memory to its first pair.
            Operand::RegisterPair(_, number) if position == 0 => {
                instruction.push(Clobber(data_register(number)));
                instruction.push(Clobber(data_register(number + 1)));
            }
            _ => {
                if let Some(effect) = data_effect(decoded, position, access) {
                    instruction.push(effect);
                }
            }
        }
    }
    if let Some(update) = access.update {
        instruction.push(update);
    }
}

/// What a load or a store does with its first or second operand.
fn data_effect(decoded: &a64::Instruction, position: u8, access: &Access) -> Option<Effect> {
    use Opcode::*;

    let operand = decoded.operands[usize::from(position)];
    if let Some(register) = whole_register(operand)
        && let Some(start) = access.offset
    {
        let offset = start + i64::from(position) * size_of::<u64>() as i64;
        match decoded.opcode {
            LDR | LDUR | LDP | LDNP => return Some(Load { to: register, base: access.base, offset }),
            STR | STUR | STP | STNP => return Some(Store { from: register, base: access.base, offset }),
            _ => {}
        }
    }
    match decoded.opcode {
        STR | STRB | STRH | STRW | STUR | STURB | STURH | STP | STNP | STTR | STTRB | STTRH => None,
        STLR | STLRB | STLRH | STLLR | STLLRB | STLLRH | STLUR | STLURB | STLURH => None,
        STG | STZG | ST2G | STZ2G | STGM | STZGM => None,
        // Exclusive and atomic accesses write only one of their two registers, but it is safe to forget both.
        _ => any_register(operand).map(Clobber),
    }
}

fn indirect_jump(after: &[u8], address: u64) -> Option<IndirectJump> {
    let first = disassemble(after).ok()?;
    match (first.opcode, first.operands) {
        (Opcode::BR | Opcode::BRAA | Opcode::BRAAZ | Opcode::BRAB | Opcode::BRABZ, _) => Some(IndirectJump::Computed),
        // A PLT stub is `adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17`.
        (Opcode::ADRP, [Operand::Register(_, IP0), Operand::PCOffset(distance), ..]) => {
            let second = disassemble(after.get(LENGTH..)?).ok()?;
            if second.opcode == Opcode::LDR
                && let [Operand::Register(SizeCode::X, IP1), Operand::RegPreIndex(IP0, offset, false), ..] =
                    second.operands
            {
                let page = (address - address % PAGE_SIZE).wrapping_add_signed(distance);
                return Some(IndirectJump::Slot(page.wrapping_add_signed(offset.into())));
            }
            None
        }
        _ => None,
    }
}

fn call_before(before: &[u8], address: u64) -> Option<Call> {
    if !address.is_multiple_of(LENGTH as u64) {
        return None;
    }
    let decoded = disassemble(before.last_chunk::<LENGTH>()?).ok()?;
    let start = address.wrapping_sub(LENGTH as u64);
    if flow(&decoded, start) != Flow::Call {
        return None;
    }
    Some(branch_target(&decoded, start).map_or(Call::Indirect, Call::Direct))
}

fn is_sigreturn(before: &[u8], after: &[u8]) -> bool {
    is_at_pair(before, after, &SELECT_RT_SIGRETURN, &SVC_0)
}

fn is_stack_base(before: &[u8], after: &[u8]) -> bool {
    /// How far `clone` has run, at most, between its system call and the call to the thread's function.
    const CLONE_LENGTH: usize = 64 * LENGTH;

    // Go's runtime.goexit is `mov x0, x0; bl`, and goroutines return to the call.
    let is_goexit = before.ends_with(&MOV_X0_X0) && disassemble(after).is_ok_and(|next| next.opcode == Opcode::BL);
    // glibc's __startcontext hands the next context over in one of its first two instructions, and is not called.
    let is_start_context = starts_near(after, 2 * LENGTH, &MOV_X0_X19) && call_before(before, 0).is_none();
    // The child of a clone calls its function, and then exits within three instructions.
    let is_clone = starts_near(after, 3 * LENGTH, &SELECT_EXIT) && selects_clone(before, CLONE_LENGTH);
    is_goexit || is_start_context || is_clone
}

fn is_after_clone(before: &[u8]) -> bool {
    /// The system call, and the test of its result.
    const SINCE_SYSTEM_CALL: usize = 2 * LENGTH;
    /// Those, and the arguments that are set after the number.
    const SINCE_NUMBER: usize = 6 * LENGTH;

    ends_near(before, SINCE_SYSTEM_CALL, &SVC_0) && selects_clone(before, SINCE_NUMBER)
}

fn is_resolver_jump(before: &[u8], after: &[u8]) -> bool {
    /// The push is followed by `adrp; ldr; add; br`.
    const REACH: usize = 4 * LENGTH;

    ends_near(before, REACH, &PUSH_FOR_RESOLVER) && starts_near(after, REACH, &BR_X17)
}

/// Whether the number of `clone` or `clone3` is loaded within the last `reach` bytes.
fn selects_clone(before: &[u8], reach: usize) -> bool {
    ends_near(before, reach, &SELECT_CLONE) || ends_near(before, reach, &SELECT_CLONE3)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u8 = 31;

    fn effects(word: u32) -> Vec<Effect> {
        decode(&word.to_le_bytes(), 0).unwrap().effects().collect()
    }

    fn code(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn frame_building_instructions_have_their_effects() {
        let moved = |offset| Add { to: SP, from: SP, offset };
        let store = |from, offset| Store { from, base: SP, offset };
        let load = |to, offset| Load { to, base: SP, offset };
        assert_eq!(effects(0xa9be_7bfd), [store(29, -32), store(30, -24), moved(-32)], "stp x29, x30, [sp, #-32]!");
        assert_eq!(effects(0xa8c2_7bfd), [load(29, 0), load(30, 8), moved(32)], "ldp x29, x30, [sp], #32");
        assert_eq!(effects(0xf900_0bf3), [store(19, 16)], "str x19, [sp, #16]");
        assert_eq!(effects(0xf841_07fe), [load(30, 0), moved(16)], "ldr x30, [sp], #16");
        assert_eq!(effects(0x6dbc_27e8), [moved(-64)], "stp d8, d9, [sp, #-64]!");
        assert_eq!(effects(0x9100_03fd), [Add { to: 29, from: SP, offset: 0 }], "mov x29, sp");
        assert_eq!(effects(0xaa1e_03ef), [Add { to: 15, from: 30, offset: 0 }], "mov x15, x30");
        assert_eq!(effects(0xd140_07ff), [moved(-4096)], "sub sp, sp, #4096");
        assert_eq!(effects(0xcb20_63ff), [AddRegister { to: SP, from: SP, other: 0, factor: -1 }], "sub sp, sp, x0");
        assert_eq!(effects(0xd282_720c), [Set { to: 12, value: 5008 }], "mov x12, #5008");
    }

    #[test]
    fn other_instructions_clobber_what_they_write() {
        assert_eq!(effects(0xf100_001f), [Clobber(SCRATCH)], "cmp x0, #0");
        assert_eq!(effects(0xfa40_0ba0), [], "ccmp x29, #0, #0, eq");
        assert_eq!(effects(0x927a_e41f), [Clobber(SP)], "and sp, x0, #-64");
        assert_eq!(effects(0xb940_03fd), [Clobber(29)], "ldr w29, [sp]");
        assert_eq!(effects(0xb900_03fd), [], "str w29, [sp]");
        assert_eq!(effects(0xb980_001d), [Clobber(29)], "ldrsw x29, [x0]");
        assert_eq!(effects(0x9e66_001d), [Clobber(29)], "fmov x29, d0");
        assert_eq!(effects(0xd53b_d05d), [Clobber(29)], "mrs x29, tpidr_el0");
        assert_eq!(effects(0x043f_57ff), [Clobber(SP)], "addvl sp, sp, #-1");
        assert_eq!(effects(0x2518_e3e0), [], "ptrue p0.b");
    }

    #[test]
    fn a_pair_that_overwrites_its_base_loads_the_other_register_first() {
        let expected = [Load { to: 30, base: 29, offset: 8 }, Load { to: 29, base: 29, offset: 0 }];
        assert_eq!(effects(0xa940_7bbd), expected, "ldp x29, x30, [x29]");
    }

    #[test]
    fn branches_and_calls_have_their_targets() {
        let flow = |word: u32| decode(&word.to_le_bytes(), 0x100).unwrap().flow;
        assert_eq!(flow(0x17ff_fffe), Flow::Jump(0xf8), "b");
        assert_eq!(flow(0x5400_0041), Flow::Branch(0x108), "b.ne");
        assert_eq!(flow(0xb4ff_ffe0), Flow::Branch(0xfc), "cbz");
        assert_eq!(flow(0x3607_ffe0), Flow::Branch(0xfc), "tbz");
        assert_eq!(flow(0xd65f_03c0), Flow::Leave(LR), "ret");
        assert_eq!(flow(0xd65f_0bff), Flow::Leave(LR), "retaa");
        assert_eq!(flow(0xd61f_0000), Flow::Stop, "br x0");
        assert_eq!(call_before(&code(&[0x9400_0004]), 0x104), Some(Call::Direct(0x110)), "bl");
        assert_eq!(call_before(&code(&[0xd63f_0020]), 0x104), Some(Call::Indirect), "blr x1");
        assert_eq!(call_before(&code(&[0x9400_0004]), 0x105), None, "a misaligned address");
    }

    #[test]
    fn a_plt_stub_tells_its_slot() {
        // adrp x16, +0x1000; ldr x17, [x16, #24]
        let stub = code(&[0xb000_0010, 0xf940_0e11]);
        assert_eq!(indirect_jump(&stub, 0x5678), Some(IndirectJump::Slot(0x6018)));
        assert_eq!(indirect_jump(&BR_X17, 0), Some(IndirectJump::Computed));
    }

    #[test]
    fn the_signal_trampoline_is_known_at_both_of_its_instructions() {
        assert!(is_sigreturn(&[], &code(&[0xd280_1168, 0xd400_0001])));
        assert!(is_sigreturn(&SELECT_RT_SIGRETURN, &SVC_0));
        assert!(!is_sigreturn(&SELECT_EXIT, &SVC_0));
    }

    #[test]
    fn no_word_makes_the_decoder_panic() {
        const WORDS: usize = 4_000_000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoded = 0;
        for _ in 0..WORDS {
            // Many encodings want a run of zeros or ones, which a plain random word seldom has.
            let run = 0xff_u32.rotate_left(random.u32(..32));
            let word = random.u32(..);
            let word = random.choice([word, word | run, word & !run]).unwrap().to_le_bytes();
            let address = random.u64(..);
            (SET.call_before)(&word, address);
            (SET.indirect_jump)(&word, address);
            let Some(instruction) = (SET.decode)(&word, address) else { continue };
            decoded += 1;
            for effect in instruction.effects() {
                let registers = match effect {
                    Add { to, from, .. } => [to, from, 0],
                    Load { to: data, base, .. } | Store { from: data, base, .. } => [data, base, 0],
                    AddRegister { to, from, other, .. } => [to, from, other],
                    Set { to, .. } | Clobber(to) => [to, 0, 0],
                };
                assert!(registers.iter().all(|&register| register <= SCRATCH), "{word:x?}: {effect:?}");
            }
        }
        assert!(decoded > WORDS / 4, "only {decoded} words were instructions");
    }
}
