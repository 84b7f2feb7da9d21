//! One DWARF unit: its first entry, and the attributes of the others.

use std::ops::Range;
use std::sync::Arc;

use gimli::{Abbreviations, AttributeValue, DwAt, DwTag, EntriesRaw, UnitHeader, UnitOffset, UnitType};

use super::file::{EntryId, Sections, reader, record_len};
use super::{Reader, Value};
use crate::bytes::u32_at;
use crate::error::{Result, damaged};

/// A single entry is read with the first of these sizes that holds it.
const ENTRY_WINDOWS: [usize; 3] = [128, 2 << 10, 128 << 10];

pub(super) struct Unit {
    pub start: EntryId,
    pub sections: Arc<Sections>,
    len: u64,
    /// Holds only the first bytes of the unit.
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
        sections: &Arc<Sections>,
        abbreviations: impl FnOnce(&UnitHeader<Reader>) -> Result<Arc<Abbreviations>>,
    ) -> Result<Unit> {
        let len = record_len(&sections.info, start.offset)?;
        let header = parse_header(sections.info.peek(start.offset, len.min(64) as usize)?)?;
        let (encoding, kind) = (header.encoding(), sections.tables.file_type);
        let parsed = gimli::Unit {
            abbreviations: abbreviations(&header)?,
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
            header,
        };
        let mut unit = Unit { start, sections: sections.clone(), len, parsed, root: Root::default() };
        let mut attributes = Vec::new();
        unit.read_entry(unit.first_entry(), |name, value| attributes.push((name, value)))?;
        let Unit { parsed, root, .. } = &mut unit;
        attributes.into_iter().for_each(|(name, value)| match (name, value) {
            (gimli::DW_AT_comp_dir, value) => root.directory = Some(value),
            (gimli::DW_AT_dwo_name | gimli::DW_AT_GNU_dwo_name, value) => root.dwo_name = Some(value),
            (_, AttributeValue::DebugLineRef(offset)) => root.line_program = Some(offset.0 as u64),
            (_, AttributeValue::Language(language)) => root.language = Some(language),
            (_, AttributeValue::DebugStrOffsetsBase(base)) => parsed.str_offsets_base = base,
            (_, AttributeValue::DebugAddrBase(base)) => parsed.addr_base = base,
            (_, AttributeValue::DebugRngListsBase(base)) => parsed.rnglists_base = base,
            (_, AttributeValue::DwoId(id)) => parsed.dwo_id = Some(id),
            (name, value) => root.extent.note(name, value),
        });
        // A split unit's addresses are in its skeleton's file, at a base that is set later.
        if kind == gimli::DwarfFileType::Main {
            unit.parsed.low_pc = unit.address(unit.root.extent.low.as_ref())?.unwrap_or(0);
        }
        Ok(unit)
    }

    /// The offset just past the unit.
    pub fn end(&self) -> u64 {
        self.start.offset + self.len
    }

    pub fn first_entry(&self) -> EntryId {
        EntryId { offset: self.start.offset + self.parsed.header.root_offset().0 as u64, ..self.start }
    }

    /// Up to `len` of the unit's bytes, from `offset` in the section.
    pub fn window(&self, offset: u64, len: usize) -> Result<Reader> {
        Ok(reader(self.sections.info.peek(offset, self.end().saturating_sub(offset).min(len as u64) as usize)?.into()))
    }

    /// Calls `each` with the attributes of `entry`, perhaps more than once, and returns its tag.
    pub fn read_entry(&self, entry: EntryId, mut each: impl FnMut(DwAt, Value)) -> Result<DwTag> {
        for len in ENTRY_WINDOWS {
            if let Ok((tag, _)) = self.parse_entry(self.window(entry.offset, len)?, &mut each) {
                return Ok(tag);
            }
        }
        Err(damaged("bad DWARF: an entry cannot be read"))
    }

    /// Calls `each` with the attributes of the entry that `bytes` starts with, and returns its tag and size.
    #[inline]
    pub fn parse_entry(&self, bytes: Reader, mut each: impl FnMut(DwAt, Value)) -> gimli::Result<(DwTag, usize)> {
        let mut entries = EntriesRaw::new(bytes, self.parsed.encoding(), &self.parsed.abbreviations, UnitOffset(0));
        let abbreviation = entries.read_abbreviation()?.ok_or(gimli::Error::MissingUnitDie)?;
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute_inline(specification)?;
            each(attribute.name(), attribute.value());
        }
        Ok((abbreviation.tag(), entries.next_offset().0))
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

/// gimli wants all of a unit to parse its header, so the length is rewritten to say that `prefix` is all there is.
fn parse_header(mut prefix: Vec<u8>) -> Result<UnitHeader<Reader>> {
    let field = if u32_at(&prefix, 0) == Some(u32::MAX) { 4..12 } else { 0..4 };
    let rest = (prefix.len() - field.end) as u64;
    prefix[field.clone()].copy_from_slice(&rest.to_le_bytes()[..field.len()]);
    Ok(gimli::DebugInfo::from(reader(prefix.into())).header_from_offset(gimli::DebugInfoOffset(0))?)
}
