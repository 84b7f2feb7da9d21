//! Finds the units that may hold an address, without opening the others.

use std::ops::Range;
use std::sync::Arc;

use gimli::SectionId;
use rustc_hash::FxHashSet;

use super::file::DwarfFile;
use super::limits::Limits;
use super::reader::Reader;
use super::unit::open_root;
use crate::elf::Elf;
use crate::error::Result;
use crate::ranges::RangeMap;

/// Of the units that claim one address, this many are tried.
const MAX_CLAIMS: usize = 8;

/// Units are known by their offsets in `.debug_info`.
#[derive(Default)]
pub(super) struct Directory {
    /// From `.debug_aranges`.
    listed: RangeMap<usize>,
    listed_units: FxHashSet<usize>,
    /// From the units themselves, at the first address that needs it. clang lists nothing unless asked.
    unlisted: Option<RangeMap<usize>>,
}

impl Directory {
    /// Reads `.debug_aranges`, and leaves out the ranges of discarded functions.
    pub fn read(elf: &Elf, limits: &Arc<Limits>) -> Result<Directory> {
        let contents = elf.contents(SectionId::DebugAranges.name())?.unwrap_or_default();
        let section = gimli::DebugAranges::from(Reader::new(SectionId::DebugAranges, contents, limits));
        let mut ranges = Vec::new();
        let mut listed_units = FxHashSet::default();
        let mut headers = section.headers();
        while let Some(header) = headers.next()? {
            let unit = header.debug_info_offset().0;
            let mut entries = header.entries();
            while let Some(entry) = entries.next_raw()? {
                let start = entry.address();
                if limits.is_code(start) {
                    ranges.push((start..start.saturating_add(entry.length()), unit));
                }
            }
            listed_units.insert(unit);
        }
        Ok(Directory { listed: RangeMap::new(ranges), listed_units, unlisted: None })
    }

    /// The units that may hold `address`. An error comes once, and the units that could be read are used after it.
    pub fn units_at(&mut self, address: u64, file: &DwarfFile, limits: &Limits) -> Result<Vec<usize>> {
        let listed = claims(&self.listed, address);
        if !listed.is_empty() {
            return Ok(listed);
        }
        if let Some(unlisted) = &self.unlisted {
            return Ok(claims(unlisted, address));
        }
        let mut ranges = Vec::new();
        let outcome = self.read_unlisted(file, limits, &mut ranges);
        let unlisted = self.unlisted.insert(RangeMap::new(ranges));
        outcome?;
        Ok(claims(unlisted, address))
    }

    /// Goes on past a damaged unit, and returns the first error.
    fn read_unlisted(&self, file: &DwarfFile, limits: &Limits, ranges: &mut Vec<(Range<u64>, usize)>) -> Result<()> {
        let mut outcome = Ok(());
        let mut start = 0;
        while start < file.info_len() {
            let end = file.unit_end(start)?;
            if !self.listed_units.contains(&start) {
                outcome = outcome.and(add_unit_ranges(file, start, limits, ranges));
            }
            start = end;
        }
        outcome
    }
}

fn add_unit_ranges(
    file: &DwarfFile,
    start: usize,
    limits: &Limits,
    ranges: &mut Vec<(Range<u64>, usize)>,
) -> Result<()> {
    let mut list = file.sections.unit_ranges(&open_root(file, start)?)?;
    while let Some(range) = list.next()? {
        if limits.is_code(range.begin) {
            ranges.push((range.begin..range.end, start));
        }
    }
    Ok(())
}

fn claims(ranges: &RangeMap<usize>, address: u64) -> Vec<usize> {
    ranges.covering(address).take(MAX_CLAIMS).map(|(_, &unit)| unit).collect()
}
