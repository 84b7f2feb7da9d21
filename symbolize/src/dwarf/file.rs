//! One file's DWARF sections, and its units, which are opened one at a time.
//!
//! The large sections are never taken whole: gimli is handed one unit or one line program, and strings are copied out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gimli::{AttributeValue, DebugInfoOffset, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use super::unit::Unit;
use super::{Reader, Value};
use crate::Bytes;
use crate::bytes::{u32_at, u64_at};
use crate::demangle::MAX_SYMBOL_LEN;
use crate::elf::Contents;
use crate::error::{Result, damaged};

pub(super) struct Sections {
    pub path: PathBuf,
    pub info: Contents,
    pub line: Contents,
    pub strings: Arc<Contents>,
    pub line_strings: Contents,
    /// Abbreviations, addresses, ranges and string offsets.
    pub tables: gimli::Dwarf<Reader>,
    /// Units may share a line program and entries a range list, so a small file could ask for endless work.
    /// This many more rows and ranges may be decoded.
    budget: AtomicU64,
}

impl Sections {
    /// `load` gives each section, empty if there is none. `parent` is the skeleton's file, for split DWARF.
    pub fn new(
        path: PathBuf,
        strings: Arc<Contents>,
        parent: Option<&Sections>,
        load: impl Fn(SectionId) -> Result<Contents>,
    ) -> Result<Sections> {
        use SectionId::{DebugAbbrev, DebugAddr, DebugRanges, DebugRngLists, DebugStrOffsets};
        let mut size = 0;
        let mut load = |id| load(id).inspect(|contents| size += contents.len());
        let mut tables = gimli::Dwarf::load(|id| match id {
            DebugAbbrev | DebugAddr | DebugRanges | DebugRngLists | DebugStrOffsets => {
                load(id)?.into_bytes().map(reader)
            }
            _ => Ok(reader(Bytes::default())),
        })?;
        if let Some(parent) = parent {
            tables.make_dwo(&parent.tables);
        }
        let (info, line) = (load(SectionId::DebugInfo)?, load(SectionId::DebugLine)?);
        let line_strings = load(SectionId::DebugLineStr)?;
        let budget = AtomicU64::new(size.saturating_mul(4).max(1 << 20));
        Ok(Sections { path, info, line, strings, line_strings, tables, budget })
    }

    pub fn spend(&self, work: u64) -> Result<()> {
        let left = self.budget.load(Ordering::Relaxed).checked_sub(work);
        self.budget.store(left.unwrap_or(0), Ordering::Relaxed);
        left.map(drop).ok_or_else(|| damaged("its DWARF repeats itself far more than any compiler's"))
    }
}

pub(super) fn reader(bytes: Bytes) -> Reader {
    Reader::new(bytes, LittleEndian)
}

/// The whole size of the unit or line program at `offset`, from the length that it starts with.
pub(super) fn record_len(section: &Contents, offset: u64) -> Result<u64> {
    let start = section.peek(offset, 12)?;
    let len = match u32_at(&start, 0) {
        Some(u32::MAX) => u64_at(&start, 4).and_then(|len| len.checked_add(12)),
        len => len.filter(|&len| len > 0).map(|len| u64::from(len) + 4),
    };
    len.filter(|&len| len <= section.len() - offset).ok_or_else(|| damaged("bad DWARF: a unit has a wrong length"))
}

/// An index into [`Files`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId(usize);

/// A debugging entry, by its offset in a file's `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EntryId {
    pub file: FileId,
    pub offset: u64,
}

/// The main file, and the supplementary and split files that it led to.
pub(super) struct Files {
    files: Vec<File>,
    /// The file that dwz moved shared entries and strings to.
    pub supplementary: Option<FileId>,
}

struct File {
    sections: Arc<Sections>,
    /// The units whose start is known.
    units: BTreeMap<u64, Slot>,
    abbreviations: FxHashMap<usize, Arc<gimli::Abbreviations>>,
}

enum Slot {
    Unread,
    Open(Arc<Unit>),
    Damaged,
}

impl Files {
    pub const MAIN: FileId = FileId(0);

    pub fn new(main: Sections) -> Files {
        let mut files = Files { files: Vec::new(), supplementary: None };
        files.add(main);
        files
    }

    pub fn add(&mut self, sections: Sections) -> FileId {
        let units = BTreeMap::new();
        self.files.push(File { sections: Arc::new(sections), units, abbreviations: FxHashMap::default() });
        FileId(self.files.len() - 1)
    }

    pub fn sections(&self, file: FileId) -> &Arc<Sections> {
        &self.files[file.0].sections
    }

    /// The unit that starts at `start`.
    pub fn unit(&mut self, start: EntryId) -> Result<Arc<Unit>> {
        match self.files[start.file.0].units.get(&start.offset) {
            Some(Slot::Open(unit)) => return Ok(unit.clone()),
            Some(Slot::Damaged) => return Err(damaged("bad DWARF: a unit cannot be read")),
            Some(Slot::Unread) | None => {}
        }
        let unit = self.read_unit(start).map(Arc::new);
        let slot = unit.as_ref().map_or(Slot::Damaged, |unit| Slot::Open(unit.clone()));
        self.files[start.file.0].units.insert(start.offset, slot);
        unit
    }

    /// The unit that holds `entry`, found by hopping from the nearest known unit before it.
    pub fn unit_of(&mut self, entry: EntryId) -> Result<Arc<Unit>> {
        let File { sections, units, .. } = &mut self.files[entry.file.0];
        let mut offset = match units.range(..=entry.offset).next_back() {
            Some((_, Slot::Open(unit))) if entry.offset < unit.end() => return Ok(unit.clone()),
            nearest => nearest.map_or(0, |(&start, _)| start),
        };
        loop {
            let next = offset + record_len(&sections.info, offset)?;
            if entry.offset < next {
                return self.unit(EntryId { offset, ..entry });
            }
            units.insert(next, Slot::Unread);
            offset = next;
        }
    }

    /// A unit of the caller's own, which is not remembered.
    pub fn read_unit(&mut self, start: EntryId) -> Result<Unit> {
        let File { sections, abbreviations, .. } = &mut self.files[start.file.0];
        let header = parse_header(sections.info.read(start.offset, record_len(&sections.info, start.offset)?)?)?;
        let shared = match abbreviations.get(&header.debug_abbrev_offset().0) {
            Some(shared) => shared.clone(),
            None => sections.tables.abbreviations(&header)?,
        };
        abbreviations.insert(header.debug_abbrev_offset().0, shared.clone());
        Unit::new(start, sections.clone(), header, shared)
    }

    /// The addresses of a unit's code, from its first entry alone.
    pub fn unit_ranges(&mut self, start: EntryId, len: u64, each: impl FnMut(Range<u64>)) -> Result<()> {
        const PREFIX: u32 = 4096;
        let sections = self.sections(start.file);
        let mut prefix = sections.info.peek(start.offset, len.min(PREFIX.into()) as usize)?;
        // Saying that the unit ends with the prefix saves reading the rest.
        if len > PREFIX.into() && u32_at(&prefix, 0) != Some(u32::MAX) {
            prefix[..4].copy_from_slice(&(PREFIX - 4).to_le_bytes());
        }
        let short = parse_header(prefix.into()).and_then(|header| {
            let abbreviations = sections.tables.abbreviations(&header)?;
            Unit::new(start, sections.clone(), header, abbreviations)
        });
        let unit = short.or_else(|_| self.read_unit(start))?;
        unit.ranges(&unit.root.extent, each)
    }

    /// The entry that an attribute refers to, if its file is at hand.
    pub fn reference(&self, unit: &Unit, value: &Value) -> Option<EntryId> {
        let (file, offset) = match *value {
            AttributeValue::UnitRef(offset) => (unit.start.file, unit.start.offset.checked_add(offset.0 as u64)?),
            AttributeValue::DebugInfoRef(offset) => (unit.start.file, offset.0 as u64),
            AttributeValue::DebugInfoRefSup(offset) => (self.supplementary?, offset.0 as u64),
            _ => return None,
        };
        Some(EntryId { file, offset })
    }

    /// Where in a `.debug_str` the string of an attribute is, if it is in one.
    pub fn string_place(&self, unit: &Unit, value: &Value) -> Option<(FileId, u64)> {
        let (file, offset) = match *value {
            AttributeValue::DebugStrRef(offset) => (unit.start.file, offset),
            AttributeValue::DebugStrRefSup(offset) => (self.supplementary?, offset),
            AttributeValue::DebugStrOffsetsIndex(index) => {
                (unit.start.file, unit.sections.tables.string_offset(&unit.parsed, index).ok()?)
            }
            _ => return None,
        };
        Some((file, offset.0 as u64))
    }

    pub fn string(&self, unit: &Unit, value: &Value) -> Result<Vec<u8>> {
        match (self.string_place(unit, value), value) {
            (Some((file, offset)), _) => self.sections(file).strings.string(offset),
            (_, AttributeValue::DebugLineStrRef(offset)) => unit.sections.line_strings.string(offset.0 as u64),
            (_, AttributeValue::String(text)) => Ok(text.bytes()[..text.len().min(MAX_SYMBOL_LEN)].to_vec()),
            _ => Err(damaged("bad DWARF: a string cannot be found")),
        }
    }
}

fn parse_header(unit: Bytes) -> Result<gimli::UnitHeader<Reader>> {
    Ok(gimli::DebugInfo::from(reader(unit)).header_from_offset(DebugInfoOffset(0))?)
}
