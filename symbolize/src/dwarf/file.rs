//! One file's DWARF sections, and its units, which are opened one at a time.
//!
//! `.debug_info` and `.debug_str` are copied out in small pieces even when the file is mapped: they are read all
//! over, and one page fault can make megabytes of them resident.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gimli::{AttributeValue, LittleEndian, Section as _, SectionId};
use rustc_hash::FxHashMap;

use super::unit::Unit;
use super::{Reader, Value, leb};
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
    table_bytes: Vec<Bytes>,
    /// Units may share a line program and entries a range list, so a small file could ask for endless work.
    /// This many more bytes and ranges may be decoded.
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
        let mut table_bytes = Vec::new();
        let mut load = |id| load(id).inspect(|contents| size += contents.len());
        let mut tables = gimli::Dwarf::load(|id| match id {
            DebugAbbrev | DebugAddr | DebugRanges | DebugRngLists | DebugStrOffsets => {
                load(id)?.into_bytes().inspect(|bytes| table_bytes.push(bytes.clone())).map(reader)
            }
            _ => Ok(reader(Bytes::default())),
        })?;
        if let Some(parent) = parent {
            tables.make_dwo(&parent.tables);
        }
        let (info, line) = (load(SectionId::DebugInfo)?, load(SectionId::DebugLine)?);
        let line_strings = load(SectionId::DebugLineStr)?;
        let budget = AtomicU64::new(size.saturating_mul(4).max(16 << 20));
        Ok(Sections { path, info, line, strings, line_strings, tables, table_bytes, budget })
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

    pub fn release_pages(&self) {
        let linked = [Some(Files::MAIN), self.supplementary].into_iter().flatten();
        for sections in linked.map(|file| self.sections(file)) {
            sections.line.release_pages();
            sections.table_bytes.iter().for_each(Bytes::release_pages);
        }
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
        Unit::new(start, sections, |header| match abbreviations.entry(header.debug_abbrev_offset().0) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(slot) => Ok(slot.insert(sections.tables.abbreviations(header)?).clone()),
        })
    }

    /// The addresses of a unit's code, from its first entry and that entry's abbreviation alone.
    pub fn unit_ranges(&self, start: EntryId, each: impl FnMut(Range<u64>)) -> Result<()> {
        let sections = self.sections(start.file);
        let unit = Unit::new(start, sections, |header| {
            let alone =
                first_abbreviation(sections, header).ok_or_else(|| damaged("bad DWARF: unknown abbreviation"))?;
            Ok(Arc::new(gimli::DebugAbbrev::from(alone).abbreviations(gimli::DebugAbbrevOffset(0))?))
        })?;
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

/// A table that holds only the abbreviation of a unit's first entry.
fn first_abbreviation(sections: &Sections, header: &gimli::UnitHeader<Reader>) -> Option<Reader> {
    let wanted = leb::unsigned(&mut header.range_from(header.root_offset()..).ok()?.bytes())?;
    let mut rest = sections.tables.debug_abbrev.reader().bytes().get(header.debug_abbrev_offset().0..)?;
    loop {
        let start = rest;
        let code = leb::unsigned(&mut rest).filter(|&code| code != 0)?;
        let _tag_and_children = (leb::unsigned(&mut rest)?, rest.split_off_first()?);
        loop {
            match (leb::unsigned(&mut rest)?, leb::unsigned(&mut rest)?) {
                (0, 0) => break,
                (_, form) if form == u64::from(gimli::DW_FORM_implicit_const.0) => drop(leb::signed(&mut rest)?),
                _ => {}
            }
        }
        let declaration = &start[..start.len() - rest.len()];
        sections.spend(declaration.len() as u64).ok()?;
        if code == wanted {
            return Some(reader([declaration, &[0]].concat().into()));
        }
    }
}
