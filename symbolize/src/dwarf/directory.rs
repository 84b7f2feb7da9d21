//! Finds the units that may hold an address, without opening the others.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::file::{EntryId, Files, reader, record_len};
use crate::Elf;
use crate::error::Result;
use crate::ranges::RangeMap;

/// Of the units that claim one address, this many are tried.
const MAX_CLAIMS: usize = 8;

#[derive(Default)]
pub(super) struct Directory {
    /// From `.debug_aranges`.
    listed: RangeMap<u64>,
    listed_units: FxHashSet<u64>,
    /// From the units themselves, at the first address that needs it. clang lists nothing unless asked.
    unlisted: Option<RangeMap<u64>>,
}

impl Directory {
    /// Ranges that start outside `code` belong to discarded functions.
    pub fn read(elf: &Elf, code: &Range<u64>) -> Result<Directory> {
        let section = elf.section_data(".debug_aranges")?.unwrap_or_default();
        let mut ranges = Vec::new();
        let mut listed_units = FxHashSet::default();
        let mut headers = gimli::DebugAranges::from(reader(section)).headers();
        while let Some(header) = headers.next()? {
            let unit = header.debug_info_offset().0 as u64;
            let mut entries = header.entries();
            while let Some(entry) = entries.next_raw()? {
                if code.contains(&entry.address()) {
                    ranges.push((entry.address()..entry.address().saturating_add(entry.length()), unit));
                }
            }
            listed_units.insert(unit);
        }
        Ok(Directory { listed: RangeMap::new(ranges), listed_units, unlisted: None })
    }

    /// The units that `.debug_aranges` gives for `address`.
    pub fn listed(&self, address: u64) -> Vec<EntryId> {
        claims(&self.listed, address)
    }

    /// The other units that hold `address`. An error comes once; the units that could be read are used after it.
    pub fn unlisted(&mut self, address: u64, files: &Files, code: &Range<u64>) -> Result<Vec<EntryId>> {
        if self.unlisted.is_none() {
            let mut ranges = Vec::new();
            let outcome = self.read_unlisted(files, |range, unit| {
                ranges.extend(code.contains(&range.start).then_some((range, unit)));
            });
            self.unlisted = Some(RangeMap::new(ranges));
            outcome?;
        }
        Ok(self.unlisted.as_ref().map(|ranges| claims(ranges, address)).unwrap_or_default())
    }

    fn read_unlisted(&self, files: &Files, mut each: impl FnMut(Range<u64>, u64)) -> Result<()> {
        let sections = files.sections(Files::MAIN);
        let mut outcome = Ok(());
        let mut offset = 0;
        while offset < sections.info.len() {
            let len = record_len(&sections.info, offset)?;
            if !self.listed_units.contains(&offset) {
                let start = EntryId { file: Files::MAIN, offset };
                outcome = outcome.and(files.unit_ranges(start, |range| each(range, offset)));
            }
            offset += len;
        }
        outcome
    }
}

fn claims(ranges: &RangeMap<u64>, address: u64) -> Vec<EntryId> {
    ranges.covering(address).take(MAX_CLAIMS).map(|(_, &offset)| EntryId { file: Files::MAIN, offset }).collect()
}
