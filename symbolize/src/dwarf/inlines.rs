//! Has addr2line find the calls that were inlined at an address in one function.
//!
//! addr2line is given a small unit that holds a copy of that function alone. The copy bounds the depth of the calls:
//! addr2line recurses once for each, and a stack overflow would abort the program.

use std::sync::Arc;

use addr2line::Context;
use gimli::{Reader as _, SectionId, UnitOffset};

use super::abbreviations::ROOT_CODE;
use super::file::with_length;
use super::limits::Limits;
use super::reader::Reader;
use super::unit::Unit;
use crate::error::Result;

/// Inlined calls that are nested deeper than this are not shown.
pub(super) const MAX_INLINE_DEPTH: usize = 256;
/// About what a context takes when it is empty, and for each call.
const CONTEXT_SIZE: usize = 8 << 10;
const CALL_SIZE: usize = 112;

/// An inlined call that is under way at an address.
pub(super) struct Call {
    pub entry: UnitOffset,
    /// The line that it was made from, or 0 when that is not known.
    pub line: u32,
}

/// The calls that were inlined into one function.
pub(super) struct Inlines {
    /// `None` if there are no calls.
    context: Option<Context<Reader>>,
    /// In the order of their offsets.
    calls: Vec<CopiedCall>,
}

struct CopiedCall {
    copy: UnitOffset,
    original: UnitOffset,
}

impl Inlines {
    pub fn read(unit: &Unit, function: UnitOffset, limits: &Arc<Limits>) -> Result<Inlines> {
        let mut body = unit.file.unit_header_bytes(&unit.parsed.header)?;
        write_root(unit, &mut body);
        let calls = copy_function(unit, function, &mut body, limits)?;
        if calls.is_empty() {
            return Ok(Inlines { context: None, calls });
        }
        limits.count_allocation(CONTEXT_SIZE + 2 * body.len())?;
        let copy = Reader::excerpt(SectionId::DebugInfo, 0, with_length(unit.parsed.format(), &body), limits);
        let view = unit.file.view(copy, &unit.parsed.header, unit.call_abbreviations.clone());
        Ok(Inlines { context: Some(Context::from_dwarf(view)?), calls })
    }

    /// The calls at `address`, outermost first. There may be one past [`MAX_INLINE_DEPTH`], for its call site.
    pub fn calls_at(&self, address: u64) -> Result<Vec<Call>> {
        let mut calls: Vec<Call> = Vec::new();
        let Some(context) = &self.context else { return Ok(calls) };
        // The copy of a split unit is whole, so there is nothing to load.
        let mut frames = context.find_frames(address).skip_all_loads()?;
        while let Some(frame) = frames.next()? {
            // The frames come innermost first, so each one's line is where the one before it was called.
            if let Some(callee) = calls.last_mut() {
                callee.line = frame.location.and_then(|location| location.line).unwrap_or(0);
            }
            if let Some(copy) = frame.dw_die_offset
                && let Ok(index) = self.calls.binary_search_by_key(&copy, |call| call.copy)
            {
                calls.push(Call { entry: self.calls[index].original, line: 0 });
            }
        }
        calls.reverse();
        Ok(calls)
    }
}

/// Writes a first entry that covers every address, with the bases that the function's attributes count from.
/// Its attributes are those of [`ROOT_CODE`].
fn write_root(unit: &Unit, body: &mut Vec<u8>) {
    let parsed = &unit.parsed;
    let address_size = usize::from(parsed.address_size());
    let offset_size = usize::from(parsed.format().word_size());
    body.extend_from_slice(gimli::leb128::write::Leb128::unsigned(ROOT_CODE).bytes());
    body.extend_from_slice(&parsed.low_pc.to_le_bytes()[..address_size]);
    body.extend_from_slice(&u64::MAX.to_le_bytes()[..address_size]);
    body.extend_from_slice(&(parsed.addr_base.0 as u64).to_le_bytes()[..offset_size]);
    body.extend_from_slice(&(parsed.rnglists_base.0 as u64).to_le_bytes()[..offset_size]);
}

/// Appends a function's entry and those of its inlined calls to `body`, and returns the calls.
fn copy_function(unit: &Unit, function: UnitOffset, body: &mut Vec<u8>, limits: &Limits) -> Result<Vec<CopiedCall>> {
    const END_OF_CHILDREN: u8 = 0;
    let length_size = usize::from(unit.parsed.format().initial_length_size());
    // This follows the walk, to copy what that has stepped over.
    let mut source = unit.parsed.range_from(function..)?;
    let mut source_offset = function.0;
    let mut calls = Vec::new();
    // The depths of the copied entries whose children are being read.
    let mut open: Vec<usize> = Vec::new();
    // The depth of an entry that is left out with all that is below it.
    let mut skipped_depth = None;
    let mut walk = unit.walk(function)?;
    while let Some(entry) = walk.next()? {
        if skipped_depth.is_some_and(|depth| entry.depth > depth) {
            continue;
        }
        skipped_depth = None;
        while open.pop_if(|depth| *depth >= entry.depth).is_some() {
            body.push(END_OF_CHILDREN);
        }
        match entry.abbreviation.tag() {
            gimli::DW_TAG_subprogram if entry.depth == 0 => {}
            gimli::DW_TAG_inlined_subroutine if open.len() <= MAX_INLINE_DEPTH + 1 => {
                limits.count_allocation(CALL_SIZE)?;
                calls.push(CopiedCall { copy: UnitOffset(length_size + body.len()), original: entry.offset });
            }
            // This is a nested function, whose calls are its own, or a call that is too deep.
            gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine => {
                skipped_depth = Some(entry.depth);
                continue;
            }
            // The calls in a lexical block count as calls in what is around it.
            _ => continue,
        }
        source.skip(entry.offset.0 - source_offset)?;
        source.read_to(body, entry.len)?;
        source_offset = entry.offset.0 + entry.len;
        if entry.abbreviation.has_children() {
            open.push(entry.depth);
        }
    }
    body.extend(open.iter().map(|_| END_OF_CHILDREN));
    Ok(calls)
}
