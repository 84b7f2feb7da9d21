//! Steps through the frame that the kernel builds for a signal handler.

use crate::arch::{PC, SIGNAL_OFFSET, SIGNAL_ORDER, SP, WORD};
use crate::frame::{Cursor, Reason, ReturnAddress, Stop};
use crate::memory::Memory;

/// Restores the interrupted registers, but for the program counter. A failure changes nothing.
pub fn step(cursor: &mut Cursor, memory: &mut impl Memory) -> Result<ReturnAddress, Stop> {
    let mut registers = cursor.registers;
    let mut slot = registers.get(SP).ok_or(Reason::MissingRegister)?.wrapping_add(SIGNAL_OFFSET);
    let mut interrupted_at = ReturnAddress { slot: 0, raw: 0 };
    for &register in SIGNAL_ORDER {
        let raw = memory.read(slot).ok_or(Stop::OutOfStack)?;
        if register == PC {
            interrupted_at = ReturnAddress { slot, raw };
        } else {
            registers.set(register, Some(raw));
        }
        slot = slot.wrapping_add(WORD.into());
    }
    cursor.registers = registers;
    Ok(interrupted_at)
}
