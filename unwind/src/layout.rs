//! The layout of a frame whose parts all lie at fixed distances from one register, and the step through it.

use crate::arch::{ARM, FP, LR, PRESERVED, PRESERVED_SET, SP};
use crate::frame::{Cursor, Link, Stop};
use crate::{Memory, Reason};

/// How far below the stack pointer a slot that an epilogue has popped may lie.
const POPPED: u64 = 512;

/// Where a caller's register is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Place {
    Lost,
    Register(u8),
    /// At this offset from the canonical frame address.
    Stack(i32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Layout {
    /// The canonical frame address, which is the caller's stack pointer, is this register plus `offset`.
    pub base: u8,
    pub offset: i32,
    pub return_address: Place,
    /// In the order of [`PRESERVED`].
    pub saved: [Place; PRESERVED.len()],
}

impl Layout {
    /// A frame that is known only by its frame record: the caller's frame pointer, then the return address.
    pub const RECORD: Self = {
        let mut saved = [Place::Lost; PRESERVED.len()];
        saved[0] = Place::Stack(-16);
        Self { base: FP, offset: 16, return_address: Place::Stack(-8), saved }
    };

    /// A function at its first instruction.
    pub fn at_entry() -> Self {
        let (offset, return_address) = if ARM { (0, Place::Register(LR)) } else { (8, Place::Stack(-8)) };
        Self { base: SP, offset, return_address, saved: std::array::from_fn(|i| Place::Register(PRESERVED[i])) }
    }

    /// The offset of the frame record from the canonical frame address, if the frame has one.
    pub fn record(&self) -> Option<i32> {
        match (self.saved[0], self.return_address) {
            (Place::Stack(fp), Place::Stack(address)) if fp.checked_add(8) == Some(address) => Some(fp),
            _ => None,
        }
    }

    #[inline]
    pub fn frame_address(&self, cursor: &Cursor) -> Option<u64> {
        match cursor.registers.get(self.base) {
            Some(base) => Some(base.wrapping_add_signed(self.offset.into())),
            // An aarch64 frame record may be anywhere in its frame, so a step by one loses the stack pointer.
            None if self.base == SP => Some(cursor.registers.get(FP)?.wrapping_add_signed(-i64::from(self.record()?))),
            None => None,
        }
    }

    /// Turns the cursor's registers into the caller's, but for the program counter. A failure changes nothing.
    #[inline]
    pub fn step(&self, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<Link, Stop> {
        let cfa = self.frame_address(cursor).ok_or(Reason::MissingRegister)?;
        let registers = &mut cursor.registers;
        let link = match self.return_address {
            Place::Stack(offset) => {
                let slot = cfa.wrapping_add_signed(offset.into());
                Link { slot, raw: memory.read(slot).ok_or(Stop::OutOfStack)? }
            }
            Place::Register(register) => Link { slot: 0, raw: registers.get(register).ok_or(Reason::MissingRegister)? },
            Place::Lost => return Err(Reason::BadUnwindInfo.into()),
        };
        let mut values = [None; PRESERVED.len()];
        for ((value, place), &register) in values.iter_mut().zip(&self.saved).zip(PRESERVED) {
            *value = match *place {
                Place::Lost => None,
                Place::Register(other) => registers.get(other),
                Place::Stack(offset) => {
                    let slot = cfa.wrapping_add_signed(offset.into());
                    // Compilers do not note each pop of an epilogue; the register holds the caller's value again.
                    if cursor.interrupted && (1..=POPPED).contains(&registers.sp().wrapping_sub(slot)) {
                        registers.get(register)
                    } else {
                        Some(memory.read(slot).ok_or(Stop::OutOfStack)?)
                    }
                }
            };
        }
        registers.keep(PRESERVED_SET);
        for (value, &register) in values.into_iter().zip(PRESERVED) {
            registers.set(register, value);
        }
        registers.set(SP, Some(cfa));
        Ok(link)
    }
}
