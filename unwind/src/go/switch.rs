//! Describes the place where Go has left a goroutine's stack, for a caller that can read the live process.

use super::rule::{GoRule, Kind, Purpose};
use crate::arch::{ARM, FP};
use crate::frame::{Cursor, Frame};
use crate::memory::Memory;
use crate::registers::Registers;

const WORD: u64 = crate::arch::WORD as u64;
/// Where a goroutine's `g` has the upper end of its stack.
const STACK_END_IN_G: u64 = WORD;
/// Where it has `syscallsp`, which is set only during a call to C or to the kernel. Newer releases have it at the first
/// of these, and neither word can hold that value for another reason.
const CALLER_SP_IN_G: [u64; 2] = [13 * WORD, 14 * WORD];

/// Why Go has left a goroutine's stack.
#[derive(Clone, Copy, Debug)]
pub enum StackSwitch {
    /// To call C.
    ToC(CallToC),
    /// To run a part of its runtime, such as the garbage collector.
    ToRuntime,
    /// For a call that is over at once, or one whose goroutine cannot be told.
    Other,
}

/// What `asmcgocall` keeps on the thread's stack while C runs.
#[derive(Clone, Copy, Debug)]
pub struct CallToC {
    /// The address of the goroutine's `g`, or 0 if the call was made on the thread's stack.
    pub goroutine: u64,
    /// How far below the end of the goroutine's stack the call was made. Without a goroutine, it is the stack pointer.
    pub depth: u64,
    goroutine_slot: u64,
    depth_slot: u64,
    frame_pointer: Option<u64>,
}

/// Gives `None` unless the cursor's frame is that of a function that switches stacks.
pub fn stack_switch(rule: GoRule, cursor: &Cursor, memory: &mut impl Memory) -> Option<StackSwitch> {
    let Kind::Switches(purpose) = rule.kind else { return None };
    Some(match CallToC::read(purpose, &cursor.registers, memory) {
        Some(call) if call.goroutine != 0 => StackSwitch::ToC(call),
        _ if purpose == Purpose::Runtime && !cursor.interrupted => StackSwitch::ToRuntime,
        _ => StackSwitch::Other,
    })
}

impl CallToC {
    pub(super) fn read(purpose: Purpose, registers: &Registers, memory: &mut impl Memory) -> Option<Self> {
        let Purpose::C { goroutine_offset: Some(offset) } = purpose else { return None };
        let goroutine_slot = registers.sp().wrapping_add(offset.into());
        let depth_slot = if ARM { goroutine_slot.wrapping_add(WORD) } else { goroutine_slot.wrapping_sub(WORD) };
        Some(Self {
            goroutine: memory.read(goroutine_slot)?,
            depth: memory.read(depth_slot)?,
            goroutine_slot,
            depth_slot,
            frame_pointer: registers.get(FP),
        })
    }

    /// The stack pointer that `asmcgocall` will go back to.
    pub(super) fn sp(&self, memory: &mut impl Memory) -> Option<u64> {
        if self.goroutine == 0 {
            return Some(self.depth);
        }
        Some(memory.read(self.goroutine.wrapping_add(STACK_END_IN_G))?.wrapping_sub(self.depth))
    }

    /// Whether the goroutine's stack is no longer where the frame pointer says that it was when the call began.
    pub fn has_moved(&self, live: &mut impl Memory) -> Option<bool> {
        let frame_pointer = self.frame_pointer?;
        // On arm64 a frame's record is in the word below it.
        let lowest = self.sp(live)?.wrapping_sub(WORD);
        Some(frame_pointer.wrapping_sub(lowest) > self.depth)
    }

    /// Whether the goroutine is calling C from this frame, and has not returned.
    pub fn is_under_way(&self, caller: &Frame, live: &mut impl Memory) -> bool {
        CALLER_SP_IN_G.iter().any(|&at| live.read(self.goroutine.wrapping_add(at)) == Some(caller.sp))
    }

    /// The C function of a call that is under way from this frame.
    pub fn function(caller: &Frame, live: &mut impl Memory) -> Option<u64> {
        // It is the first argument, which on arm64 lies above the frame's return address.
        live.read(caller.sp.wrapping_add(if ARM { WORD } else { 0 }))
    }

    /// The live process, but with this call on the thread's stack. A walk through it comes to this goroutine, whichever
    /// one the thread runs by now.
    pub fn over(&self, live: &mut impl Memory) -> impl Memory {
        |address| match address {
            _ if address == self.goroutine_slot => Some(self.goroutine),
            _ if address == self.depth_slot => Some(self.depth),
            _ => live.read(address),
        }
    }
}
