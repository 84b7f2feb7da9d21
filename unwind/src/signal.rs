//! Steps through the frame that the kernel builds for a signal handler.

use crate::Memory;
use crate::Reason;
use crate::arch::{PC, SIGNAL_OFFSET, SIGNAL_ORDER, SP};
use crate::frame::{Cursor, Link, Stop};

/// Restores the interrupted registers, but for the program counter. A failure changes nothing.
pub fn step(cursor: &mut Cursor, memory: &mut impl Memory) -> Result<Link, Stop> {
    let mut registers = cursor.registers;
    let mut slot = registers.get(SP).ok_or(Reason::MissingRegister)?.wrapping_add(SIGNAL_OFFSET);
    let mut link = Link { slot: 0, raw: 0 };
    for &register in SIGNAL_ORDER {
        let raw = memory.read(slot).ok_or(Stop::OutOfStack)?;
        if register == PC {
            link = Link { slot, raw }
        } else {
            registers.set(register, Some(raw))
        }
        slot = slot.wrapping_add(8);
    }
    cursor.registers = registers;
    Ok(link)
}
