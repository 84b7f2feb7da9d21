//! aarch64 instructions. The few encodings that build frames are told apart; of the rest, only what they overwrite.

use super::Effect::{Add, AddRegister, Clobber, Load, Set, Store};
use super::{Call, Effect, Flow, Instruction, InstructionSet, SCRATCH, Transfer, ends_near, starts_near};

pub const SET: InstructionSet = InstructionSet {
    decode,
    call_before,
    call_slot: |_, _| None,
    transfer: indirect_jump,
    is_in_systemstack: |_| false,
    is_sigreturn,
    is_stack_base,
    is_after_clone,
    is_resolver_jump,
};

const LR: u8 = 30;
const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

/// `mov x8, #number`, which names a system call.
const fn system_call(number: u32) -> [u8; 4] {
    (0xd280_0008 | number << 5).to_le_bytes()
}

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, low: u32, width: u32) -> u32 {
        self.0 >> low & ((1 << width) - 1)
    }

    fn signed(self, low: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - low - width)).cast_signed() >> (32 - width))
    }

    /// A register field in which 31 means the stack pointer.
    fn base(self, low: u32) -> u8 {
        self.field(low, 5) as u8
    }

    /// A register field in which 31 means zero.
    fn data(self, low: u32) -> u8 {
        if self.base(low) == 31 { SCRATCH } else { self.base(low) }
    }

    fn is_call(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000) || self.is(0xfeff_0000, 0xd63f_0000)
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    let target = |low, width| address.wrapping_add_signed(word.signed(low, width) * 4);
    let flow = match word.0 {
        _ if word.is_call() => Flow::Call,
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if word.is(0xff00_0000, 0x5400_0000) || word.is(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19)),
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if word.is(0xffff_fc1f, 0xd65f_0000) => Flow::Leave(word.data(5)),
        // retaa and retab; then `br x16` and `br x17`, with which veneers and PLT stubs end.
        0xd65f_0bff | 0xd65f_0fff | 0xd61f_0200 | 0xd61f_0220 => Flow::Leave(LR),
        // Other branches to a register, brk, and udf.
        _ if word.is(0xfe00_0000, 0xd600_0000) || word.is(0xffe0_001f, 0xd420_0000) || word.0 >> 16 == 0 => Flow::Stop,
        // nop, and the `bti c` and paciasp that open a function.
        0xd503_201f | 0xd503_245f | 0xd503_233f => Flow::Padding,
        // The head of a lazy PLT pushes two words, which the resolver drops.
        0xa9bf_7bf0 => Flow::Leave(LR),
        _ if word.is(0x0a00_0000, 0x0800_0000) => return Some(transfer(word)),
        _ => return Some(Instruction::new(4, compute(word).as_slice(), Flow::Next)),
    };
    Some(Instruction::new(4, &[], flow))
}

/// Data processing.
fn indirect_jump(after: &[u8], address: u64) -> Option<Transfer> {
    let word = |at: usize| Some(Word(u32::from_le_bytes(*after.get(at..)?.first_chunk()?)));
    let first = word(0)?;
    // A PLT stub is `adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17`.
    if first.is(0x9f00_001f, 0x9000_0010)
        && let Some(load) = word(4).filter(|load| load.is(0xffc0_03ff, 0xf940_0211))
    {
        let pages = first.signed(5, 19) << 2 | i64::from(first.field(29, 2));
        let page = (address & !0xfff).wrapping_add_signed(pages << 12);
        return Some(Transfer::Slot(page.wrapping_add(8 * u64::from(load.field(10, 12)))));
    }
    // br, with or without authentication.
    first.is(0xfeff_0000, 0xd61f_0000).then_some(Transfer::Computed)
}

fn compute(word: Word) -> Option<Effect> {
    if word.is(0xbf80_0000, 0x9100_0000) {
        let amount = i64::from(word.field(10, 12) << (12 * word.field(22, 1)));
        let offset = if word.field(30, 1) == 1 { -amount } else { amount };
        Some(Add { to: word.base(0), from: word.base(5), offset })
    } else if word.is(0xffe0_ffe0, 0xaa00_03e0) {
        Some(Add { to: word.data(0), from: word.data(16), offset: 0 })
    } else if word.is(0xffe0_0000, 0xd280_0000) {
        Some(Set { to: word.data(0), value: word.field(5, 16).into() })
    } else if word.is(0xbfe0_fc00, 0x8b20_6000) {
        // The size of a frame over 4 KiB goes through a register.
        let factor = if word.field(30, 1) == 1 { -1 } else { 1 };
        Some(AddRegister { to: word.base(0), from: word.base(5), other: word.data(16), factor })
    } else if word.is(0xbfe0_0000, 0x8b20_0000) || word.is(0xff80_0000, 0x9200_0000) {
        // Adding a register and masking are the other ways to write the stack pointer.
        Some(Clobber(word.base(0)))
    } else if word.is(0x1fe0_0000, 0x1a40_0000) {
        // A conditional compare has flags where others have their destination.
        None
    } else {
        (word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000)).then(|| Clobber(word.data(0)))
    }
}

/// Loads and stores.
fn transfer(word: Word) -> Instruction {
    let (vector, size, base) = (word.field(26, 1) == 1, word.field(30, 2), word.base(5));
    let pair = word.is(0x3800_0000, 0x2800_0000);
    // `mode` is 1 to move the base after the access, and 3 to move it before.
    let (amount, mode, whole) = if pair {
        let scale = if vector { 4 << size } else { 4 << (size >> 1) };
        (word.signed(15, 7) * scale, word.field(23, 2), size == 2)
    } else if word.is(0x3b20_0000, 0x3800_0000) {
        (word.signed(12, 9), word.field(10, 2), size == 3 && word.field(23, 1) == 0)
    } else if word.is(0x3b00_0000, 0x3900_0000) {
        (i64::from(word.field(10, 12)) * 8, 0, size == 3 && word.field(23, 1) == 0)
    } else {
        (0, 0, false)
    };
    let loads = word.field(22, 1) == 1;
    let access = |register, offset| match (whole, loads) {
        _ if vector => None,
        (true, true) => Some(Load { to: register, base, offset }),
        (true, false) => Some(Store { from: register, base, offset }),
        (false, true) => Some(Clobber(register)),
        (false, false) => None,
    };
    let offset = if mode == 1 { 0 } else { amount };
    let mut effects = [
        access(word.data(0), offset),
        access(word.data(10), offset + 8).filter(|_| pair),
        (mode & 1 == 1).then_some(Add { to: base, from: base, offset: amount }),
    ];
    if word.data(0) == base {
        effects.swap(0, 1);
    }
    Instruction { length: 4, effects, flow: Flow::Next }
}

fn call_before(before: &[u8], address: u64) -> Option<Call> {
    let word =
        Some(Word(u32::from_le_bytes(*before.last_chunk()?))).filter(|word| word.is_call() && address & 3 == 0)?;
    let direct = word.is(0xfc00_0000, 0x9400_0000);
    Some(if direct { Call::Direct(address.wrapping_add_signed(word.signed(0, 26) * 4 - 4)) } else { Call::Indirect })
}

fn is_sigreturn(before: &[u8], after: &[u8]) -> bool {
    let load = system_call(139);
    after.strip_prefix(&load).or(before.ends_with(&load).then_some(after)).is_some_and(|rest| rest.starts_with(&SVC))
}

fn is_stack_base(before: &[u8], after: &[u8]) -> bool {
    // Go's runtime.goexit is `mov x0, x0; bl`, and goroutines return to the call.
    let goexit = before.ends_with(&0xaa00_03e0_u32.to_le_bytes()) && after.get(3).is_some_and(|top| top & 0xfc == 0x94);
    // glibc's __startcontext hands the next context over in `mov x0, x19`, and is not called.
    let context = starts_near(after, 8, &0xaa13_03e0_u32.to_le_bytes()) && call_before(before, 0).is_none();
    // The child of a clone calls its function, and then exits.
    goexit || context || starts_near(after, 12, &system_call(93)) && asks_for_clone(before, 256)
}

fn is_after_clone(before: &[u8]) -> bool {
    ends_near(before, 8, &SVC) && asks_for_clone(before, 24)
}

fn is_resolver_jump(before: &[u8], after: &[u8]) -> bool {
    // stp x16, x30, [sp, #-16]!, and later br x17.
    ends_near(before, 16, &0xa9bf_7bf0_u32.to_le_bytes()) && starts_near(after, 16, &0xd61f_0220_u32.to_le_bytes())
}

/// Whether the number of clone or clone3 is loaded within reach.
fn asks_for_clone(before: &[u8], reach: usize) -> bool {
    ends_near(before, reach, &system_call(220)) || ends_near(before, reach, &system_call(435))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effects(word: u32) -> Vec<Effect> {
        decode(&word.to_le_bytes(), 0).unwrap().effects.into_iter().flatten().collect()
    }

    #[test]
    fn frame_building_instructions_have_their_effects() {
        let moved = |offset| Add { to: 31, from: 31, offset };
        let store = |from, offset| Store { from, base: 31, offset };
        let load = |to, offset| Load { to, base: 31, offset };
        assert_eq!(effects(0xa9be_7bfd), [store(29, -32), store(30, -24), moved(-32)], "stp x29, x30, [sp, #-32]!");
        assert_eq!(effects(0xa8c2_7bfd), [load(29, 0), load(30, 8), moved(32)], "ldp x29, x30, [sp], #32");
        assert_eq!(effects(0xf900_0bf3), [store(19, 16)], "str x19, [sp, #16]");
        assert_eq!(effects(0xf841_07fe), [load(30, 0), moved(16)], "ldr x30, [sp], #16");
        assert_eq!(effects(0x6dbc_27e8), [moved(-64)], "stp d8, d9, [sp, #-64]!");
        assert_eq!(effects(0x9100_03fd), [Add { to: 29, from: 31, offset: 0 }], "mov x29, sp");
        assert_eq!(effects(0xd140_07ff), [moved(-4096)], "sub sp, sp, #4096");
        assert_eq!(effects(0xcb20_63ff), [AddRegister { to: 31, from: 31, other: 0, factor: -1 }], "sub sp, sp, x0");
        assert_eq!(effects(0xd282_720c), [Set { to: 12, value: 5008 }], "mov x12, #5008");
        assert_eq!(effects(0xf100_001f), [Clobber(SCRATCH)], "cmp x0, #0");
    }

    #[test]
    fn branches_and_calls_have_their_targets() {
        let flow = |word: u32| decode(&word.to_le_bytes(), 0x100).unwrap().flow;
        assert_eq!(flow(0x17ff_fffe), Flow::Jump(0xf8));
        assert_eq!(flow(0x5400_0041), Flow::Branch(0x108));
        assert_eq!(flow(0xd65f_03c0), Flow::Leave(LR));
        assert_eq!(call_before(&0x9400_0004_u32.to_le_bytes(), 0x104), Some(Call::Direct(0x110)));
        assert_eq!(call_before(&0xd63f_0020_u32.to_le_bytes(), 0x104), Some(Call::Indirect));
        assert!(is_sigreturn(&[], &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4]));
    }
}
