//! One DWARF unit: its first entry, and the attributes of the others.

use std::ops::Range;
use std::sync::Arc;

use gimli::{Abbreviation, Abbreviations, AttributeValue, DwAt, UnitHeader, UnitOffset, UnitType};

use super::file::{EntryId, Sections};
use super::{Reader, Value};
use crate::error::{Result, damaged};

pub(super) type Entries<'a> = gimli::EntriesRaw<'a, Reader>;

pub(super) struct Unit {
    pub start: EntryId,
    pub sections: Arc<Sections>,
    pub parsed: gimli::Unit<Reader>,
    pub root: Root,
}

/// What the first entry says of the whole unit.
#[derive(Default)]
pub(super) struct Root {
    pub extent: Extent,
    pub line_program: Option<u64>,
    pub directory: Option<Value>,
    pub dwo_name: Option<Value>,
    pub language: Option<gimli::DwLang>,
}

/// The attributes that say where an entry's code is.
#[derive(Default)]
pub(super) struct Extent {
    low: Option<Value>,
    high: Option<Value>,
    ranges: Option<Value>,
}

impl Extent {
    pub fn note(&mut self, name: DwAt, value: Value) {
        match name {
            gimli::DW_AT_low_pc => self.low = Some(value),
            gimli::DW_AT_high_pc => self.high = Some(value),
            gimli::DW_AT_ranges => self.ranges = Some(value),
            _ => {}
        }
    }
}

impl Unit {
    /// Unlike `gimli::Unit::new`, this leaves the line program and all strings unread.
    pub fn new(
        start: EntryId,
        sections: Arc<Sections>,
        header: UnitHeader<Reader>,
        abbreviations: Arc<Abbreviations>,
    ) -> Result<Unit> {
        let (encoding, kind) = (header.encoding(), sections.tables.file_type);
        let mut parsed = gimli::Unit {
            abbreviations: abbreviations.clone(),
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(encoding, kind),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, kind),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header: header.clone(),
        };
        let mut root = Root::default();
        read_entry(&mut header.entries_raw(&abbreviations, None)?, |name, value| match (name, value) {
            (gimli::DW_AT_comp_dir, value) => root.directory = Some(value),
            (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, value) => root.dwo_name = Some(value),
            (_, AttributeValue::DebugLineRef(offset)) => root.line_program = Some(offset.0 as u64),
            (_, AttributeValue::Language(language)) => root.language = Some(language),
            (_, AttributeValue::DebugStrOffsetsBase(base)) => parsed.str_offsets_base = base,
            (_, AttributeValue::DebugAddrBase(base)) => parsed.addr_base = base,
            (_, AttributeValue::DebugRngListsBase(base)) => parsed.rnglists_base = base,
            (_, AttributeValue::DwoId(id)) => parsed.dwo_id = Some(id),
            (name, value) => root.extent.note(name, value),
        })?;
        let mut unit = Unit { start, sections, parsed, root };
        // A split unit's addresses are in its skeleton's file, at a base that is set later.
        if kind == gimli::DwarfFileType::Main {
            unit.parsed.low_pc = unit.address(unit.root.extent.low.as_ref())?.unwrap_or(0);
        }
        Ok(unit)
    }

    /// The offset just past the unit.
    pub fn end(&self) -> u64 {
        self.start.offset + self.parsed.header.length_including_self() as u64
    }

    /// The entries from `first` on, or all of them.
    pub fn entries(&self, first: Option<EntryId>) -> Result<Entries<'_>> {
        let offset = first.map(|entry| UnitOffset((entry.offset - self.start.offset) as usize));
        Ok(self.parsed.entries_raw(offset)?)
    }

    /// The entry that `entries` reads next.
    pub fn next_entry(&self, entries: &Entries) -> EntryId {
        EntryId { offset: self.start.offset + entries.next_offset().0 as u64, ..self.start }
    }

    /// Calls `each` with every range of `extent` that is not empty.
    pub fn ranges(&self, extent: &Extent, mut each: impl FnMut(Range<u64>)) -> Result<()> {
        if let Some(value) = &extent.ranges {
            let Some(mut list) = self.sections.tables.attr_ranges(&self.parsed, value.clone())? else { return Ok(()) };
            while let Some(raw) = list.next_raw()? {
                self.sections.spend(1)?;
                if let Some(range) = list.convert_raw(raw)? {
                    each(range.begin..range.end);
                }
            }
        } else if let Some(low) = self.address(extent.low.as_ref())? {
            let high = match &extent.high {
                Some(AttributeValue::Udata(size)) => low.checked_add(*size),
                high => self.address(high.as_ref())?,
            };
            if let Some(high) = high.filter(|&high| high > low) {
                each(low..high);
            }
        }
        Ok(())
    }

    fn address(&self, value: Option<&Value>) -> Result<Option<u64>> {
        let Some(value) = value else { return Ok(None) };
        Ok(self.sections.tables.attr_address(&self.parsed, value.clone())?)
    }
}

/// Reads the next entry, which must be there, and returns its tag.
pub(super) fn read_entry(entries: &mut Entries, each: impl FnMut(DwAt, Value)) -> Result<gimli::DwTag> {
    let abbreviation = entries.read_abbreviation()?.ok_or_else(|| damaged("bad DWARF: an entry is missing"))?;
    read_attributes(entries, abbreviation, each)?;
    Ok(abbreviation.tag())
}

#[inline]
pub(super) fn read_attributes(
    entries: &mut Entries,
    abbreviation: &Abbreviation,
    mut each: impl FnMut(DwAt, Value),
) -> Result<()> {
    for &specification in abbreviation.attributes() {
        let attribute = entries.read_attribute(specification)?;
        each(attribute.name(), attribute.value());
    }
    Ok(())
}
