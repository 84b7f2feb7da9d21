//! Finds the functions in a unit, and the calls that were inlined into each.

use std::num::NonZeroU64;
use std::ops::Range;

use gimli::{Abbreviation, AttributeValue};

use super::file::{EntryId, Files};
use super::scan::Scanner;
use super::unit::{Extent, Unit};
use crate::error::Result;
use crate::ranges::RangeMap;

/// The functions that have code within `code`. Linkers leave those that they discard at or near address 0.
pub(super) fn index(unit: &Unit, code: &Range<u64>) -> Result<RangeMap<EntryId>> {
    let mut functions = Vec::new();
    let has_code = |abbreviation: &Abbreviation| {
        let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
        abbreviation.tag() == gimli::DW_TAG_subprogram
            && names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
    };
    Scanner::new(has_code).scan(unit, unit.first_entry(), |visit| {
        let mut extent = Extent::default();
        visit.attributes(|name, value| extent.note(name, value))?;
        unit.ranges(&extent, |range| functions.extend(code.contains(&range.start).then_some((range, visit.entry))))
    })?;
    Ok(RangeMap::new(functions))
}

/// The calls that were inlined directly into one function or inlined call. Deeper ones are read when they are hit.
#[derive(Default)]
pub(super) struct Inlines {
    calls: Box<[Call]>,
    /// Sorted by start.
    pieces: Box<[Piece]>,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    /// The entry that leads to the name of what was called.
    pub callee: EntryId,
    /// The offset of the call's own entry, if more was inlined into it.
    pub inner: Option<NonZeroU64>,
    pub file: u32,
    pub line: u32,
}

/// A stretch of one call's code.
struct Piece {
    start: u64,
    len: u32,
    call: u32,
}

impl Inlines {
    /// A scanner for [`Inlines::read`]. It stops at nested functions too, whose calls are their own.
    pub fn scanner() -> Scanner {
        Scanner::new(|entry| matches!(entry.tag(), gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_subprogram))
    }

    pub fn read(files: &Files, unit: &Unit, scanner: &mut Scanner, caller: EntryId) -> Result<Inlines> {
        let (mut calls, mut pieces): (Vec<Call>, Vec<Piece>) = Default::default();
        let mut current = None;
        scanner.scan(unit, caller, |visit| {
            if visit.nesting > 0 {
                if let Some((offset, call)) = current.take().zip(calls.last_mut()) {
                    call.inner = NonZeroU64::new(offset);
                }
                return Ok(());
            }
            current = (visit.tag == gimli::DW_TAG_inlined_subroutine).then_some(visit.entry.offset);
            if current.is_none() {
                return Ok(());
            }
            let mut call = Call { callee: visit.entry, inner: None, file: u32::MAX, line: 0 };
            let mut extent = Extent::default();
            visit.attributes(|name, value| match (name, value) {
                (gimli::DW_AT_abstract_origin, origin) => {
                    call.callee = files.reference(unit, &origin).unwrap_or(call.callee)
                }
                (gimli::DW_AT_call_file, AttributeValue::FileIndex(file)) => call.file = file as u32,
                (gimli::DW_AT_call_line, AttributeValue::Udata(line)) => call.line = line as u32,
                (name, value) => extent.note(name, value),
            })?;
            unit.ranges(&extent, |Range { start, end }| {
                pieces.push(Piece { start, len: (end - start) as u32, call: calls.len() as u32 });
            })?;
            calls.push(call);
            Ok(())
        })?;
        pieces.sort_unstable_by_key(|piece| piece.start);
        Ok(Inlines { calls: calls.into(), pieces: pieces.into() })
    }

    /// The call that is under way at `address`.
    pub fn at(&self, address: u64) -> Option<Call> {
        let before = &self.pieces[..self.pieces.partition_point(|piece| piece.start <= address)];
        // Calls should not overlap, but in gcc's output neighbours sometimes do.
        let piece = before.iter().rev().take(8).find(|piece| address - piece.start < piece.len.into())?;
        Some(self.calls[piece.call as usize])
    }
}
