//! Steps out of code that has no unwind entry, and checks every caller found that way.

use crate::arch::{ADDRESS_MASKS, ARM, FP, SP};
use crate::cfi::Tables;
use crate::decode::{Call, NATIVE};
use crate::frame::{Cursor, Link, Stop};
use crate::layout::{Layout, Place};
use crate::module::Text;
use crate::row::Row;
use crate::rule::{Inferred, Site};
use crate::trace::Tracer;
use crate::{AddressSpace, Code, Memory, Module, Reason};

/// A frame record further above the stack pointer than this is not on the same stack.
const MAX_FRAME_SIZE: u64 = 8 << 20;
/// How much JIT code is read to see whether it is entering or leaving its function.
const CODE_WINDOW: usize = 192;
/// How far up a frame its saved stack pointer is looked for.
const SAVED_POINTER_REACH: u64 = 4096;
/// The largest frame that calls Go's `systemstack`, and the size of that function up to its own call.
const GO_FRAME_REACH: u64 = 1024;
const SYSTEMSTACK_LENGTH: u64 = 160;
const NO_INFO: Stop = Stop::Cut(Reason::NoUnwindInfo);

/// Strips a return address of its signature, and finds the code that it returns to.
#[inline]
pub fn locate(space: &impl AddressSpace, raw: u64) -> Option<(u64, Code<'_>)> {
    ADDRESS_MASKS.iter().find_map(|mask| Some((raw & mask, space.code_at((raw & mask).checked_sub(1)?)?)))
}

/// The call that a word would return from, if it points just past one in a module.
pub fn call_site(space: &impl AddressSpace, raw: u64) -> Option<(&Module, Call)> {
    let (_, Code::Module { module, address }) = locate(space, raw)? else { return None };
    let pc = address.wrapping_add(1);
    Some((module, (NATIVE.call_before)(module.text(address).before(pc), pc)?))
}

/// Whether a word points past a call, at a trampoline, or into code that cannot be read.
pub fn could_be_return_address(space: &impl AddressSpace, raw: u64) -> bool {
    let Some((_, code)) = locate(space, raw) else { return false };
    let Code::Module { module, address } = code else { return true };
    let (text, pc) = (module.text(address), address.wrapping_add(1));
    let (before, after) = (text.before(pc), text.from(pc));
    before.is_empty()
        || (NATIVE.call_before)(before, pc).is_some()
        || (NATIVE.is_sigreturn)(before, after)
        || (NATIVE.is_stack_base)(before, after)
}

/// Steps by a layout, unless it leads to nothing like a caller.
fn attempt(
    layout: &Layout,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Link, Stop> {
    let is_address = |cfa: u64| cfa >= 1 << 16 && (layout.base != SP || cfa >= cursor.sp() + u64::from(!ARM));
    if cursor.sp() == u64::MAX || !layout.frame_address(cursor).is_some_and(is_address) {
        return Err(NO_INFO);
    }
    let mut caller = *cursor;
    match layout.step(&mut caller, memory) {
        Ok(link) if could_be_return_address(space, link.raw) => {
            let record = layout.record().map(|offset| caller.sp().wrapping_add_signed(offset.into()));
            caller.chained = record.is_some() && record == cursor.registers.get(FP);
            *cursor = caller;
            Ok(link)
        }
        Err(Stop::OutOfStack) => Err(Stop::OutOfStack),
        _ => Err(NO_INFO),
    }
}

/// Steps by the frame record that the frame pointer points at.
pub fn by_record(space: &impl AddressSpace, cursor: &mut Cursor, memory: &mut impl Memory) -> Result<Link, Stop> {
    let fp = cursor.registers.get(FP).ok_or(NO_INFO)?;
    if fp == 0 && cursor.chained {
        return Err(Stop::Root);
    }
    if fp % 8 != 0 || fp.checked_sub(cursor.sp()).is_none_or(|distance| distance > MAX_FRAME_SIZE) {
        return Err(NO_INFO);
    }
    let link = attempt(&Layout::RECORD, space, cursor, memory)?;
    if ARM {
        cursor.registers.set(SP, None);
    }
    Ok(link)
}

/// Steps by the first layout that holds up. `None` leaves the frame to its frame record.
pub fn by_layouts(
    inferred: &Inferred,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Option<Result<Link, Stop>> {
    if inferred.after_clone && cursor.registers.get(0) == Some(0) {
        return Some(Err(Stop::Root));
    }
    for layout in inferred.layouts.iter().flatten() {
        // A frame pointer that the function is said not to touch cannot point into its frame. V8 gets there by having
        // one function build the frame of another.
        let frame = cursor.sp()..layout.frame_address(cursor).unwrap_or(0);
        let holds_record = cursor.registers.get(FP).is_some_and(|fp| frame.contains(&fp));
        if inferred.sure || !holds_record || layout.saved[0] != Place::Register(FP) {
            match attempt(layout, space, cursor, memory) {
                Err(NO_INFO) if !inferred.sure => {}
                result => return Some(result),
            }
        }
    }
    inferred.sure.then_some(Err(NO_INFO))
}

/// Steps out of JIT code of which nothing is known but what can be read at the program counter.
pub fn out_of_anonymous(
    tracer: &mut Tracer,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Link, Stop> {
    if cursor.interrupted {
        let (pc, mut window) = (cursor.registers.pc(), [0; CODE_WINDOW]);
        let length = space.read_code(pc, &mut window).min(CODE_WINDOW);
        if let Some(layout) = tracer.edge(Text { start: pc, bytes: &window[..length] }, pc) {
            let link = attempt(&layout, space, cursor, memory)?;
            if ARM && layout.return_address != Layout::at_entry().return_address {
                cursor.registers.set(SP, None);
            }
            return Ok(link);
        }
        if length == 0 && may_be_frameless(space, cursor, memory) {
            return Err(NO_INFO);
        }
    }
    by_record(space, cursor, memory)
}

/// Steps from Go's `systemstack` to the goroutine that called it. The frame pointer still points into that stack: at
/// a record of `systemstack`'s own if it makes one, else at its caller's, with the return address somewhere below.
pub fn to_goroutine(
    tracer: &mut Tracer,
    space: &impl AddressSpace,
    site: Site,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Link, Stop> {
    let fp = cursor.registers.get(FP).filter(|fp| (1 << 16..1 << 63).contains(fp)).ok_or(NO_INFO)?;
    for slot in (0..GO_FRAME_REACH).step_by(8).map(|depth| fp + 8 - depth) {
        let raw = memory.read(slot).ok_or(Stop::OutOfStack)?;
        let Some((module, Call::Direct(target))) = call_site(space, raw) else { continue };
        if module.id != site.module.id || site.address.wrapping_sub(target) > SYSTEMSTACK_LENGTH {
            continue;
        }
        if slot > fp {
            return attempt(&Layout::RECORD, space, cursor, memory);
        }
        // An earlier call may have left that word, so the frame that it returns to must have the right size.
        let Some((_, Code::Module { address, .. })) = locate(space, raw) else { continue };
        let distance = record_distance(tracer, Site { module, address, interrupted: false });
        if distance.is_some_and(|distance| slot + 8 + u64::from(distance) == fp) {
            cursor.registers.keep(1 << FP);
            cursor.registers.set(SP, Some(slot + 8));
            return Ok(Link { slot, raw });
        }
    }
    Err(NO_INFO)
}

/// How far above the stack pointer a Go function has its frame record: by its prologue, else by its epilogue.
fn record_distance(tracer: &mut Tracer, site: Site) -> Option<u32> {
    match site.module.tables.find(site.address).map(|entry| entry.range()) {
        Some(function) => Some(tracer.body(site.module.text(site.address), &function)?.record_distance()?.0),
        None => u32::try_from(tracer.exit(site, None, false).filter(|layout| layout.base == SP)?.offset)
            .ok()?
            .checked_sub(16),
    }
}

/// A return address on top of the stack suggests that the frame pointer is still the caller's.
pub fn may_be_frameless(space: &impl AddressSpace, cursor: &Cursor, memory: &mut impl Memory) -> bool {
    !ARM && cursor.interrupted && memory.read(cursor.sp()).is_some_and(|top| call_site(space, top).is_some())
}

/// Steps by a row that reads the function's first stack pointer from below the current one, where no copy reaches.
/// OpenSSL's AVX2 hashes do that, and keep the same value further up in the frame.
pub fn by_saved_stack_pointer(
    row: &Row,
    tables: &Tables,
    space: &impl AddressSpace,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<Link, Stop> {
    let end = cursor.sp().saturating_add(SAVED_POINTER_REACH);
    for slot in (cursor.sp()..end).step_by(8) {
        let word = memory.read(slot).ok_or(Stop::OutOfStack)?;
        let mut caller = *cursor;
        if (slot..end).contains(&word)
            && let Ok(link) = row.step(tables, &mut caller, memory, Some(word))
            && call_site(space, link.raw).is_some()
        {
            *cursor = caller;
            return Ok(link);
        }
    }
    Err(Reason::MissingRegister.into())
}
