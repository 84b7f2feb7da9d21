//! One file's DWARF sections, and views of them that hold a single unit.
//!
//! An addr2line `Context` opens every unit that it is given. That would inflate all of a compressed file, and take
//! memory in step with a large one. So each `Context` gets a view with one unit in it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gimli::{Abbreviations, DebugInfoOffset, DwAt, DwoId, Format, Reader as _, Section as _, SectionId, UnitHeader};

use super::abbreviations;
use super::cache::Cache;
use super::limits::Limits;
use super::reader::Reader;
use super::unpacked;
use crate::elf::Contents;
use crate::error::{Result, damaged};
use crate::locate::Found;
use crate::sync::lock;

/// The sections that names, lines and inlined calls need. The others are never opened.
pub(super) const NEEDED_SECTIONS: [SectionId; 9] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

const ROOT_CACHE_SIZE: usize = 64 << 10;

/// Which of a binary's files something is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum FileId {
    Main,
    /// The file that dwz moved shared entries and strings to.
    Supplementary,
    /// A `.dwo` file, or a unit's share of a `.dwp` file.
    Split(DwoId),
}

/// A place in one of a file's sections.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub file: FileId,
    pub offset: usize,
}

pub(super) struct DwarfFile {
    pub id: FileId,
    pub path: PathBuf,
    pub sections: Arc<gimli::Dwarf<Reader>>,
    /// Where the first units end, as far as they have been needed.
    unit_ends: Mutex<Vec<usize>>,
    /// Neighbouring units often share a table of abbreviations.
    root_abbreviations: Mutex<Cache<RootKey, Arc<Abbreviations>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RootKey {
    table: usize,
    code: u64,
    hidden: &'static [DwAt],
}

impl DwarfFile {
    pub fn new(id: FileId, path: PathBuf, sections: gimli::Dwarf<Reader>) -> DwarfFile {
        let root_abbreviations = Mutex::new(Cache::new(ROOT_CACHE_SIZE));
        DwarfFile { id, path, sections: Arc::new(sections), unit_ends: Mutex::default(), root_abbreviations }
    }

    /// A table with only the abbreviation of a unit's first entry, in which these attributes are hidden.
    pub fn root_abbreviation(&self, unit: &UnitHeader<Reader>, hidden: &'static [DwAt]) -> Result<Arc<Abbreviations>> {
        let table = unit.debug_abbrev_offset();
        let code = unit.range_from(unit.root_offset()..)?.read_uleb128()?;
        let key = RootKey { table: table.0, code, hidden };
        let mut cache = lock(&self.root_abbreviations);
        if let Some(known) = cache.get(key) {
            return Ok(known.clone());
        }
        let root = abbreviations::read_one(&self.sections.debug_abbrev, table, code, hidden)?;
        cache.insert(key, root.clone(), size_of::<Abbreviations>());
        Ok(root)
    }

    /// The size of `.debug_info`.
    pub fn info_len(&self) -> usize {
        self.sections.debug_info.reader().len()
    }

    /// The header of the unit that starts at `start`.
    pub fn unit_header(&self, start: usize) -> Result<UnitHeader<Reader>> {
        Ok(self.sections.debug_info.header_from_offset(DebugInfoOffset(start))?)
    }

    /// The offset just past the unit that starts at `start`.
    pub fn unit_end(&self, start: usize) -> Result<usize> {
        let mut input = self.sections.debug_info.reader().starting_at(start)?;
        let (len, _) = input.read_initial_length()?;
        if len == 0 || len > input.len() {
            return Err(damaged("bad DWARF: a unit has a wrong length"));
        }
        Ok(self.info_len() - input.len() + len)
    }

    /// The start of the unit that holds the entry at `offset`.
    pub fn unit_start(&self, offset: usize) -> Result<usize> {
        let mut ends = lock(&self.unit_ends);
        let mut reached = ends.last().copied().unwrap_or(0);
        while reached <= offset {
            reached = self.unit_end(reached)?;
            ends.push(reached);
        }
        let units_before = ends.partition_point(|&end| end <= offset);
        Ok(ends[..units_before].last().copied().unwrap_or(0))
    }

    /// The bytes of a unit.
    pub fn unit_bytes(&self, unit: &UnitHeader<Reader>) -> Result<Reader> {
        Ok(self.sections.debug_info.reader().range(unit.offset().0, unit.length_including_self())?)
    }

    /// A copy of a unit's header, after the length that it starts with.
    pub fn unit_header_bytes(&self, unit: &UnitHeader<Reader>) -> Result<Vec<u8>> {
        let length_size = usize::from(unit.format().initial_length_size());
        let mut header = Vec::new();
        self.unit_bytes(unit)?.starting_at(length_size)?.read_to(&mut header, unit.header_size() - length_size)?;
        Ok(header)
    }

    /// The file's sections, but with `info` for `.debug_info`. That is one unit with this header and abbreviations.
    pub fn view(&self, info: Reader, header: &UnitHeader<Reader>, table: Arc<Abbreviations>) -> gimli::Dwarf<Reader> {
        let all = &*self.sections;
        let mut abbreviations_cache = gimli::AbbreviationsCache::new();
        abbreviations_cache.set::<Reader>(header.debug_abbrev_offset(), table);
        gimli::Dwarf {
            debug_info: info.into(),
            abbreviations_cache,
            // Only its strings are needed, and addr2line would open all of its units.
            sup: all.sup.as_deref().map(|supplementary| Arc::new(without_units(supplementary))),
            ..without_units(all)
        }
    }
}

/// A unit or a line program: its length, and then `body`.
pub(super) fn with_length(format: Format, body: &[u8]) -> Vec<u8> {
    const DWARF64_MARK: [u8; 4] = [0xff; 4];
    match format {
        Format::Dwarf32 => [&(body.len() as u32).to_le_bytes(), body].concat(),
        Format::Dwarf64 => [&DWARF64_MARK[..], &(body.len() as u64).to_le_bytes(), body].concat(),
    }
}

fn without_units(all: &gimli::Dwarf<Reader>) -> gimli::Dwarf<Reader> {
    let mut no_units = all.debug_info.reader().clone();
    no_units.empty();
    gimli::Dwarf {
        debug_abbrev: all.debug_abbrev.clone(),
        debug_addr: all.debug_addr.clone(),
        debug_aranges: all.debug_aranges.clone(),
        debug_info: no_units.into(),
        debug_line: all.debug_line.clone(),
        debug_line_str: all.debug_line_str.clone(),
        debug_macinfo: all.debug_macinfo.clone(),
        debug_macro: all.debug_macro.clone(),
        debug_names: all.debug_names.clone(),
        debug_str: all.debug_str.clone(),
        debug_str_offsets: all.debug_str_offsets.clone(),
        debug_types: all.debug_types.clone(),
        locations: all.locations.clone(),
        ranges: all.ranges.clone(),
        file_type: all.file_type,
        sup: None,
        abbreviations_cache: gimli::AbbreviationsCache::new(),
    }
}

/// The sections of an ordinary debug file. Nothing is read from them yet.
pub(super) fn open_sections(
    file: &Found,
    limits: &Arc<Limits>,
    runtime_folder: Option<&Path>,
) -> Result<gimli::Dwarf<Reader>> {
    gimli::Dwarf::load(|id| {
        let mut contents = Contents::default();
        if NEEDED_SECTIONS.contains(&id) {
            contents = unpacked::section(file, id.name(), runtime_folder)?;
        }
        Ok(Reader::new(id, contents, limits))
    })
}
