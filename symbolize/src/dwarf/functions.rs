//! Finds the functions in a unit, and the calls that were inlined into each.

use std::ops::Range;

use gimli::AttributeValue;

use super::file::{EntryId, Files};
use super::unit::{Extent, Unit, read_attributes};
use crate::error::Result;
use crate::ranges::RangeMap;

/// Inlined calls that are nested deeper than this are left out.
const MAX_INLINE_DEPTH: usize = 256;

/// The functions that have code within `code`. Linkers leave those that they discard at or near address 0.
pub(super) fn index(unit: &Unit, code: &Range<u64>) -> Result<RangeMap<EntryId>> {
    let mut functions = Vec::new();
    let mut entries = unit.entries(None)?;
    while !entries.is_empty() {
        let entry = unit.next_entry(&entries);
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        let places_code = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
        if abbreviation.tag() != gimli::DW_TAG_subprogram
            || !abbreviation.attributes().iter().any(|attribute| places_code(attribute.name()))
        {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        let mut extent = Extent::default();
        read_attributes(&mut entries, abbreviation, |name, value| extent.note(name, value))?;
        unit.ranges(&extent, |range| functions.extend(code.contains(&range.start).then_some((range, entry))))?;
    }
    Ok(RangeMap::new(functions))
}

/// The calls that were inlined into one function.
#[derive(Default)]
pub(super) struct Inlines {
    calls: Vec<Call>,
    /// Sorted by parent, then by start.
    pieces: Vec<Piece>,
}

pub(super) struct Call {
    /// The entry that leads to the name of what was called.
    pub callee: EntryId,
    pub file: Option<u32>,
    pub line: u32,
}

/// A stretch of one call's code.
struct Piece {
    /// One more than the index of the enclosing call, or 0 for the function itself.
    parent: u32,
    call: u32,
    range: Range<u64>,
}

impl Inlines {
    pub fn read(files: &Files, unit: &Unit, function: EntryId) -> Result<Inlines> {
        let mut inlines = Inlines::default();
        let mut entries = unit.entries(Some(function))?;
        // The enclosing calls, each with its depth in the tree.
        let mut open: Vec<(isize, u32)> = Vec::new();
        // The depth of a nested function, or of a call past the limit, whose entries are being passed over.
        let mut ignored = isize::MAX;
        loop {
            let (entry, depth) = (unit.next_entry(&entries), entries.next_depth());
            if entries.is_empty() || (depth <= 0 && entry != function) {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            if depth <= ignored {
                while open.pop_if(|(outer, _)| *outer >= depth).is_some() {}
                let is_nested = abbreviation.tag() == gimli::DW_TAG_subprogram && entry != function;
                ignored = if is_nested || open.len() == MAX_INLINE_DEPTH { depth } else { isize::MAX };
            }
            if depth >= ignored || abbreviation.tag() != gimli::DW_TAG_inlined_subroutine {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut call = Call { callee: entry, file: None, line: 0 };
            let mut extent = Extent::default();
            read_attributes(&mut entries, abbreviation, |name, value| match (name, value) {
                (gimli::DW_AT_abstract_origin, value) => call.callee = files.reference(unit, &value).unwrap_or(entry),
                (gimli::DW_AT_call_file, AttributeValue::FileIndex(file)) => call.file = file.try_into().ok(),
                (gimli::DW_AT_call_line, AttributeValue::Udata(line)) => call.line = line.try_into().unwrap_or(0),
                (name, value) => extent.note(name, value),
            })?;
            let (parent, index) = (open.last().map_or(0, |(_, call)| call + 1), inlines.calls.len() as u32);
            unit.ranges(&extent, |range| inlines.pieces.push(Piece { parent, call: index, range }))?;
            inlines.calls.push(call);
            open.push((depth, index));
        }
        inlines.pieces.sort_unstable_by_key(|piece| (piece.parent, piece.range.start));
        inlines.pieces.shrink_to_fit();
        inlines.calls.shrink_to_fit();
        Ok(inlines)
    }

    /// The calls that are under way at `address`, outermost first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &Call> {
        let mut parent = 0;
        std::iter::from_fn(move || {
            let count = self.pieces.partition_point(|piece| (piece.parent, piece.range.start) <= (parent, address));
            // Siblings should not overlap, but in gcc's output neighbours sometimes do.
            let mut siblings = self.pieces[..count].iter().rev().take(8).take_while(|piece| piece.parent == parent);
            let piece = siblings.find(|piece| piece.range.contains(&address))?;
            parent = piece.call + 1;
            Some(&self.calls[piece.call as usize])
        })
    }
}
