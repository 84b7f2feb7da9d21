//! Steps out of a Go frame by what is on the stack.
//!
//! On x86-64 a frame ends in the caller's frame pointer and the return address. On arm64 it begins with the return
//! address, and the caller's frame pointer lies in the word below the frame.

use super::rule::{GoRule, Kind, Purpose};
use super::switch::CallToC;
use crate::arch::{ARM, FP, LR, SP};
use crate::counts::StepKind;
use crate::decode::Call;
use crate::frame::{Cursor, Reason, ReturnAddress, Stop};
use crate::memory::Memory;
use crate::module::Site;
use crate::registers::{RegisterSet, Registers};
use crate::space::{AddressSpace, Code, call_site, resolve_return};

pub(super) const WORD: u64 = crate::arch::WORD as u64;
const NO_INFO: Stop = Stop::Cut(Reason::NoUnwindInfo);
/// The largest frame that calls a function which switches stacks.
const CALLER_REACH: u64 = 2048;
/// The room that an injected call takes on arm64, where it keeps the link register of the interrupted function.
const INJECTED_ROOM: u64 = 2 * WORD;
const R12: u8 = 12;

/// Where the parts of a frame are.
#[derive(Clone, Copy)]
pub(super) struct GoFrame {
    pub sp: u64,
    pub size: u64,
}

impl GoFrame {
    /// The frame whose record `fp` points at.
    pub fn around(fp: u64, size: u64) -> Self {
        let return_slot = fp.wrapping_add(WORD);
        Self { sp: if ARM { return_slot } else { return_slot.wrapping_sub(size) }, size }
    }

    pub fn return_slot(self) -> u64 {
        if ARM { self.sp } else { self.sp.wrapping_add(self.size) }
    }

    pub fn record(self) -> u64 {
        self.return_slot().wrapping_sub(WORD)
    }

    pub fn caller_sp(self) -> u64 {
        self.sp.wrapping_add(self.size).wrapping_add(if ARM { 0 } else { WORD })
    }

    /// Whether an interrupted function has made its record, and has not yet given it up.
    fn has_record(self, fp: Option<u64>) -> bool {
        // Around a call to Duff's device, the frame pointer is up to three words below the frame.
        let own = self.sp.wrapping_sub(3 * WORD)..=self.record();
        self.size != 0 && fp.is_some_and(|fp| own.contains(&fp))
    }
}

/// Turns the cursor's registers into the caller's, but for the program counter. A failure changes nothing.
pub fn step(
    rule: GoRule,
    space: &impl AddressSpace,
    site: Site,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(ReturnAddress, StepKind), Stop> {
    let mut caller = cursor.registers;
    let frame = GoFrame { sp: caller.sp(), size: rule.frame_size };
    let mut kind = StepKind::GoTable;
    let return_address = match rule.kind {
        Kind::Root => return Err(Stop::Root),
        _ if caller.get(SP).is_none() => return Err(NO_INFO),
        Kind::Ordinary | Kind::Placeholder | Kind::Callback => leave(frame, site.interrupted, &mut caller, memory)?,
        Kind::Injected => {
            kind = StepKind::Signal;
            let interrupted_at = leave(frame, site.interrupted, &mut caller, memory)?;
            if ARM {
                caller.set(LR, Some(memory.read(caller.sp()).ok_or(Stop::OutOfStack)?));
                caller.set(SP, Some(caller.sp().wrapping_add(INJECTED_ROOM)));
            }
            interrupted_at
        }
        Kind::Vfork => ReturnAddress::in_register(caller.get(R12).ok_or(Reason::MissingRegister)?),
        Kind::LeavesStack => leave_unswitched(rule, space, site, &mut caller, memory).ok_or(Stop::Root)?,
        Kind::Switches(purpose) => match leave_unswitched(rule, space, site, &mut caller, memory) {
            Some(return_address) => return_address,
            None => switch_back(rule, purpose, space, site, &mut caller, memory)?,
        },
    };
    cursor.registers = caller;
    Ok((return_address, kind))
}

/// Go preserves no register across a call but the frame pointer.
fn leave(
    frame: GoFrame,
    interrupted: bool,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<ReturnAddress, Stop> {
    let return_address = if ARM && frame.size == 0 {
        ReturnAddress::in_register(registers.get(LR).ok_or(Reason::MissingRegister)?)
    } else {
        ReturnAddress::read(frame.return_slot(), memory)?
    };
    let mut fp = registers.get(FP);
    if frame.has_record(fp) || (frame.size != 0 && !interrupted) {
        // On arm64 the leaf's record is below the copy, and few steps need it.
        fp = memory.read(frame.record());
    }
    registers.keep_only(RegisterSet::EMPTY);
    registers.set(SP, Some(frame.caller_sp()));
    registers.set(FP, fp);
    Ok(return_address)
}

/// Leaves a function that switches stacks, if it was interrupted before it did so or after it came back. A failure
/// changes nothing.
fn leave_unswitched(
    rule: GoRule,
    space: &impl AddressSpace,
    site: Site,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Option<ReturnAddress> {
    // A link register would be the same on either stack.
    if !site.interrupted || (ARM && rule.frame_size == 0) {
        return None;
    }
    let mut caller = *registers;
    let return_address = leave(GoFrame { sp: caller.sp(), size: rule.frame_size }, true, &mut caller, memory).ok()?;
    if !calls(space, return_address.raw, site, rule) {
        return None;
    }
    *registers = caller;
    Some(return_address)
}

/// Leaves a function that has switched stacks, by its frame on the stack that it came from.
fn switch_back(
    rule: GoRule,
    purpose: Purpose,
    space: &impl AddressSpace,
    site: Site,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<ReturnAddress, Stop> {
    let size = rule.frame_size;
    let frame = if let Some(call) = CallToC::read(purpose, registers, memory) {
        GoFrame { sp: call.sp(memory).ok_or(Stop::OutOfStack)?, size }
    } else {
        // The kernel's chain has what a missing frame pointer would lead to.
        let fp = registers.get(FP).ok_or(Stop::OutOfStack)?;
        if size == 0 { find_bare_frame(rule, space, site, fp, memory)? } else { GoFrame::around(fp, size) }
    };
    let return_address = leave(frame, false, registers, memory)?;
    let is_by_pointer = matches!(call_site(space, return_address.raw), Some((_, Call::Indirect)));
    if !is_by_pointer && !calls(space, return_address.raw, site, rule) {
        return Err(NO_INFO);
    }
    Ok(return_address)
}

/// Before Go 1.21, the functions that switch stacks on x86-64 make no record. The frame pointer is then their caller's,
/// and their own frame is only a return address, somewhere below it.
fn find_bare_frame(
    rule: GoRule,
    space: &impl AddressSpace,
    site: Site,
    fp: u64,
    memory: &mut impl Memory,
) -> Result<GoFrame, Stop> {
    for caller_size in (WORD..CALLER_REACH).step_by(WORD as usize) {
        let slot = GoFrame::around(fp, caller_size).sp.wrapping_sub(WORD);
        let raw = memory.read(slot).ok_or(Stop::OutOfStack)?;
        // An earlier call may have left that word, so the frame that it returns to must have the right size.
        if calls(space, raw, site, rule)
            && let Some((_, Code::Module { module, address })) = resolve_return(space, raw)
            && module.go_function(address).is_some_and(|caller| u64::try_from(caller.frame_size) == Ok(caller_size))
        {
            return Ok(GoFrame { sp: slot, size: 0 });
        }
    }
    Err(NO_INFO)
}

/// Whether `raw` returns from a direct call to the function that has this site and rule.
pub(super) fn calls(space: &impl AddressSpace, raw: u64, site: Site, rule: GoRule) -> bool {
    call_site(space, raw).is_some_and(|(module, call)| module.id == site.module.id && call == Call::Direct(rule.start))
}
