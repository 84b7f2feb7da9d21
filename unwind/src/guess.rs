//! Steps out of code that has no usable unwind entry, and checks every caller that is found that way.

use crate::arch::{ARM, FP, SP, SYSCALL_RESULT, WORD};
use crate::counts::StepKind;
use crate::decode::Call;
use crate::frame::{Cursor, Reason, ReturnAddress, Stop};
use crate::layout::{Layout, Place};
use crate::memory::Memory;
use crate::module::Site;
use crate::row::GeneralRow;
use crate::rule::Inferred;
use crate::section::Text;
use crate::space::{AddressSpace, call_site, could_be_return_address};
use crate::trace::Tracer;

/// Linux maps nothing below this address by default.
const LOWEST_ADDRESS: u64 = 1 << 16;
/// A frame record further above the stack pointer than this is not on the same stack.
const MAX_FRAME_SIZE: u64 = 8 << 20;
/// How much JIT code is read to see whether it is entering or leaving its function.
const CODE_WINDOW: usize = 192;
/// How far up a frame its saved stack pointer is looked for.
const SAVED_POINTER_REACH: u64 = 4096;
const NO_INFO: Stop = Stop::Cut(Reason::NoUnwindInfo);

/// Steps by a layout, unless it leads to nothing like a caller. A failure changes nothing.
fn checked_step(
    layout: &Layout,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<ReturnAddress, Stop> {
    let cfa = layout.cfa(cursor).ok_or(NO_INFO)?;
    // Only on aarch64 can a frame be empty, since a call there pushes nothing.
    let goes_up = if ARM { cfa >= cursor.sp() } else { cfa > cursor.sp() };
    if cfa < LOWEST_ADDRESS || layout.base == SP && !goes_up {
        return Err(NO_INFO);
    }
    let mut caller = *cursor;
    let return_address = match layout.step(&mut caller, memory) {
        Ok(found) if could_be_return_address(space, found.raw) => found,
        Err(Stop::OutOfStack) => return Err(Stop::OutOfStack),
        _ => return Err(NO_INFO),
    };
    caller.fp_from_record = match layout.record_offset() {
        Some(offset) => cursor.registers.get(FP) == Some(cfa.wrapping_add_signed(offset.into())),
        None => false,
    };
    *cursor = caller;
    Ok(return_address)
}

/// Steps by the frame record that the frame pointer points at.
pub fn by_record(
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<ReturnAddress, Stop> {
    let fp = cursor.registers.get(FP).ok_or(NO_INFO)?;
    if fp == 0 && cursor.fp_from_record {
        return Err(Stop::Root);
    }
    let is_on_stack = fp.checked_sub(cursor.sp()).is_some_and(|distance| distance <= MAX_FRAME_SIZE);
    if !is_on_stack || !fp.is_multiple_of(WORD.into()) {
        return Err(NO_INFO);
    }
    let return_address = checked_step(&Layout::RECORD, space, cursor, memory)?;
    if ARM {
        // The record may be anywhere in its frame, so it does not tell where the frame ends.
        cursor.registers.set(SP, None);
    }
    Ok(return_address)
}

/// Steps by the first layout that holds up. `Ok(None)` leaves the frame to its frame record.
pub fn by_layouts(
    inferred: &Inferred,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Option<ReturnAddress>, Stop> {
    let is_new_thread = inferred.is_after_clone && cursor.registers.get(SYSCALL_RESULT) == Some(0);
    if is_new_thread {
        return Err(Stop::Root);
    }
    for layout in inferred.layouts.iter().flatten() {
        if !inferred.is_certain && contradicts_frame_pointer(layout, cursor) {
            continue;
        }
        match checked_step(layout, space, cursor, memory) {
            Err(NO_INFO) if !inferred.is_certain => {}
            result => return result.map(Some),
        }
    }
    if inferred.is_certain { Err(NO_INFO) } else { Ok(None) }
}

/// A frame pointer that the function is said not to touch cannot point into its frame. V8 gets there by having one
/// function build the frame of another.
fn contradicts_frame_pointer(layout: &Layout, cursor: &Cursor) -> bool {
    if layout.frame_pointer() == Place::Register(FP)
        && let Some(fp) = cursor.registers.get(FP)
        && let Some(cfa) = layout.cfa(cursor)
    {
        return (cursor.sp()..cfa).contains(&fp);
    }
    false
}

/// Steps out of JIT code of which nothing is known but what can be read at the program counter.
pub fn out_of_anonymous(
    tracer: &mut Tracer,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(ReturnAddress, StepKind), Stop> {
    if cursor.interrupted {
        let pc = cursor.registers.pc();
        let mut window = [0; CODE_WINDOW];
        let length = space.read_code(pc, &mut window).min(CODE_WINDOW);
        if let Some(layout) = tracer.layout_outside_body(Text { start: pc, bytes: &window[..length] }, pc) {
            let return_address = checked_step(&layout, space, cursor, memory)?;
            if ARM && layout.return_address != Layout::at_entry().return_address {
                // The layout rests on a frame record, which does not tell where the frame ends.
                cursor.registers.set(SP, None);
            }
            return Ok((return_address, StepKind::Instructions));
        }
        if length == 0 && may_be_frameless(space, cursor, memory) {
            return Err(NO_INFO);
        }
    }
    Ok((by_record(space, cursor, memory)?, StepKind::FramePointer))
}

/// A return address on top of the stack suggests that the frame pointer is still the caller's.
pub fn may_be_frameless(space: &impl AddressSpace, cursor: &Cursor, memory: &mut impl Memory) -> bool {
    !ARM && cursor.interrupted && memory.read(cursor.sp()).is_some_and(|top| call_site(space, top).is_some())
}

/// Whether a caller that a frame record gave for `site` made its call to some other function, one that has an unwind
/// entry. That happens in code that keeps no frame pointer, and so leaves that of an outer frame in place.
pub fn called_another_function(space: &impl AddressSpace, site: Site, caller: ReturnAddress) -> bool {
    if let Some((module, Call::Direct(target))) = call_site(space, caller.raw)
        && module.id == site.module.id
        && let Some(callee) = module.entry_range(target)
    {
        return !callee.contains(&site.address);
    }
    false
}

/// Steps by a row that reads the function's first stack pointer from below the current one, where no copy reaches.
/// OpenSSL's AVX2 hashes do that, and keep the same value further up in the frame.
pub fn by_saved_stack_pointer(
    row: &GeneralRow,
    section: &[u8],
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<ReturnAddress, Stop> {
    let end = cursor.sp().saturating_add(SAVED_POINTER_REACH);
    for slot in (cursor.sp()..end).step_by(WORD.into()) {
        let word = memory.read(slot).ok_or(Stop::OutOfStack)?;
        let mut caller = *cursor;
        if (slot..end).contains(&word)
            && let Ok(return_address) = row.step(section, &mut caller, memory, Some(word))
            && call_site(space, return_address.raw).is_some()
        {
            *cursor = caller;
            return Ok(return_address);
        }
    }
    Err(Reason::MissingRegister.into())
}
