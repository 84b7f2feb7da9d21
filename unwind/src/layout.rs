//! Describes a frame whose parts all lie at fixed distances from one register, and steps through it.
//!
//! This step restores every preserved register. It serves the frames that framehop cannot step, the layouts that
//! come from reading instructions, and the walks that need all registers.

use crate::arch::{ARM, FP, LR, PRESERVED, RECORD_SIZE, SP, WORD};
use crate::frame::{Cursor, Reason, ReturnAddress, Stop};
use crate::memory::Memory;
use crate::registers::RegisterSet;

/// How far below the stack pointer a slot that an epilogue has popped may lie.
const POPPED_REACH: u64 = 512;

/// Where a caller's register is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Place {
    Lost,
    Register(u8),
    /// At this offset from the canonical frame address.
    Stack(i32),
}

impl Place {
    /// The highest word of a frame, where an x86-64 call puts its return address.
    pub const TOP_OF_FRAME: Self = Self::Stack(-(WORD as i32));
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Layout {
    /// The canonical frame address (CFA), which is the caller's stack pointer, is this register plus `offset`.
    pub base: u8,
    pub offset: i32,
    pub return_address: Place,
    /// In the order of [`PRESERVED`].
    pub saved: [Place; PRESERVED.len()],
}

impl Layout {
    /// A frame that is known only by the frame record that the frame pointer points at.
    pub const RECORD: Self = {
        let saved = [Place::Lost; PRESERVED.len()];
        let mut layout = Self { base: FP, offset: RECORD_SIZE as i32, return_address: Place::TOP_OF_FRAME, saved };
        layout.set_frame_pointer(Place::Stack(-(RECORD_SIZE as i32)));
        layout
    };

    /// A function at its first instruction.
    pub fn at_entry() -> Self {
        let saved = std::array::from_fn(|index| Place::Register(PRESERVED[index]));
        if ARM {
            Self { base: SP, offset: 0, return_address: Place::Register(LR), saved }
        } else {
            Self { base: SP, offset: WORD.into(), return_address: Place::TOP_OF_FRAME, saved }
        }
    }

    /// Where the caller's frame pointer is kept.
    #[inline]
    pub fn frame_pointer(&self) -> Place {
        self.saved[0]
    }

    pub const fn set_frame_pointer(&mut self, place: Place) {
        self.saved[0] = place;
    }

    /// The preserved registers that still hold the caller's values.
    pub fn untouched_registers(&self) -> RegisterSet {
        let mut untouched = RegisterSet::EMPTY;
        for (&place, &register) in self.saved.iter().zip(PRESERVED) {
            if place == Place::Register(register) {
                untouched = untouched.with(register);
            }
        }
        untouched
    }

    /// The offset of the frame record from the CFA, if the frame has one.
    pub fn record_offset(&self) -> Option<i32> {
        let Place::Stack(record) = self.frame_pointer() else { return None };
        let above = Place::Stack(record.checked_add(WORD.into())?);
        (self.return_address == above).then_some(record)
    }

    #[inline]
    pub fn cfa(&self, cursor: &Cursor) -> Option<u64> {
        match cursor.registers.get(self.base) {
            Some(base) => Some(base.wrapping_add_signed(self.offset.into())),
            // An aarch64 frame record may be anywhere in its frame, so a step by one loses the stack pointer. This
            // frame's own record gives it back.
            None if self.base == SP => {
                let record = cursor.registers.get(FP)?;
                Some(record.wrapping_add_signed(-i64::from(self.record_offset()?)))
            }
            None => None,
        }
    }

    /// Turns the cursor's registers into the caller's, but for the program counter. A failure changes nothing.
    #[inline]
    pub fn step(&self, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<ReturnAddress, Stop> {
        let cfa = self.cfa(cursor).ok_or(Reason::MissingRegister)?;
        let registers = &mut cursor.registers;
        let return_address = match self.return_address {
            Place::Stack(offset) => ReturnAddress::read(cfa.wrapping_add_signed(offset.into()), memory)?,
            Place::Register(register) => {
                ReturnAddress::in_register(registers.get(register).ok_or(Reason::MissingRegister)?)
            }
            Place::Lost => return Err(Reason::BadUnwindInfo.into()),
        };
        let mut values = [0; PRESERVED.len()];
        let mut known = RegisterSet::EMPTY;
        for (index, &register) in PRESERVED.iter().enumerate() {
            let value = match self.saved[index] {
                Place::Lost => None,
                Place::Register(other) => registers.get(other),
                Place::Stack(offset) => {
                    let slot = cfa.wrapping_add_signed(offset.into());
                    // Compilers do not note each pop of an epilogue; the register holds the caller's value again.
                    if cursor.interrupted && (1..=POPPED_REACH).contains(&registers.sp().wrapping_sub(slot)) {
                        registers.get(register)
                    } else {
                        Some(memory.read(slot).ok_or(Stop::OutOfStack)?)
                    }
                }
            };
            if let Some(value) = value {
                values[index] = value;
                known = known.with(register);
            }
        }
        for (&register, value) in PRESERVED.iter().zip(values) {
            registers.set(register, Some(value));
        }
        registers.keep_only(known);
        registers.set(SP, Some(cfa));
        Ok(return_address)
    }
}
