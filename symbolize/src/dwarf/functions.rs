//! Lists where a unit's functions are, and picks the one at an address.
//!
//! addr2line has such a list too, but it takes four times the memory, and where a function that the linker discarded
//! overlaps a real one, addr2line picks at will.

use std::ops::Range;

use gimli::{Abbreviation, UnitOffset};

use super::limits::Limits;
use super::unit::Unit;
use super::walk::Visit;
use crate::error::Result;
use crate::ranges::RangeMap;

/// About what one range takes while the list is made.
const RANGE_SIZE: usize = 64;

/// The entries of the functions that have code, by their addresses.
#[derive(Default)]
pub(super) struct Functions(RangeMap<UnitOffset>);

impl Functions {
    /// Nothing in DWARF lists a unit's functions, so this passes over all of its entries.
    pub fn read(unit: &Unit, limits: &Limits) -> Result<Functions> {
        let mut functions = Vec::new();
        let mut walk = unit.walk(unit.parsed.root_offset())?;
        while let Some(Visit { offset, abbreviation, .. }) = walk.next()? {
            if !is_function_with_code(abbreviation) {
                continue;
            }
            let mut ranges = unit.file.sections.die_ranges(&unit.parsed, &unit.parsed.entry(offset)?)?;
            while let Some(range) = ranges.next()? {
                if limits.is_code(range.begin) && range.begin < range.end {
                    limits.count_allocation(RANGE_SIZE)?;
                    functions.push((range.begin..range.end, offset));
                }
            }
        }
        Ok(Functions(RangeMap::new(functions)))
    }

    /// How much memory this takes.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The start and the entry of the function at `address`. `symbol` is its extent in the symbol table.
    ///
    /// A function that disagrees with the symbol is the remains of a discarded one, which gold leaves at its offset
    /// in the discarded section.
    pub fn at(&self, address: u64, symbol: Option<&Range<u64>>) -> Option<(u64, UnitOffset)> {
        let candidates = || self.0.covering(address);
        let (range, &entry) = match symbol {
            Some(symbol) if !symbol.is_empty() => {
                // Of identical functions that were merged, the first in the unit has the lines.
                let same_start = candidates().filter(|(range, _)| range.start == symbol.start).last();
                same_start.or_else(|| candidates().find(|(range, _)| range.end == symbol.end))?
            }
            _ => candidates().next()?,
        };
        Some((range.start, entry))
    }
}

fn is_function_with_code(abbreviation: &Abbreviation) -> bool {
    let gives_address = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
    abbreviation.tag() == gimli::DW_TAG_subprogram
        && abbreviation.attributes().iter().any(|attribute| gives_address(attribute.name()))
}
