//! Opens single units, to read the entries that addr2line points to and those that they refer to.

use std::sync::Arc;

use gimli::{Abbreviations, AttributeValue, DwAt, DwLang, DwTag, UnitHeader, UnitOffset};

use super::abbreviations::{self, Tables};
use super::cache::Cache;
use super::file::{DwarfFile, FileId, Place};
use super::reader::Reader;
use super::walk::{Layouts, Walk};
use crate::error::Result;

/// What gimli would follow when it opens a unit, and we have no use for.
const UNUSED_ROOT_ATTRIBUTES: &[DwAt] = &[gimli::DW_AT_stmt_list, gimli::DW_AT_name, gimli::DW_AT_comp_dir];
const UNIT_CACHE_SIZE: usize = 8 << 20;
const TABLE_CACHE_SIZE: usize = 2 << 20;
/// About what an open unit takes without its abbreviations, which is mostly the page that it starts in.
const UNIT_SIZE: usize = 5 << 10;

pub(super) type Value = AttributeValue<Reader>;

/// A unit, without its line program.
pub(super) struct Unit {
    pub file: Arc<DwarfFile>,
    pub parsed: gimli::Unit<Reader>,
    /// The abbreviations for a copy of one of its functions.
    pub call_abbreviations: Arc<Abbreviations>,
    pub language: Option<DwLang>,
    /// Where its line program is in `.debug_line`.
    pub line_program: Option<usize>,
    layouts: Layouts,
    /// About how much memory it takes, with a split file that only it keeps open.
    size: usize,
}

/// An entry in a unit.
#[derive(Clone)]
pub(super) struct Entry {
    pub unit: Arc<Unit>,
    pub offset: UnitOffset,
}

impl Entry {
    /// Where it is in its file's `.debug_info`.
    pub fn place(&self) -> Place {
        let start = self.unit.start();
        Place { file: start.file, offset: start.offset.saturating_add(self.offset.0) }
    }

    /// Calls `each` with the entry's attributes, and returns its tag.
    pub fn read(&self, mut each: impl FnMut(&gimli::Attribute<Reader>)) -> Result<DwTag> {
        let mut entries = self.unit.parsed.entries_raw(Some(self.offset))?;
        let no_entry = gimli::Error::NoEntryAtGivenOffset(self.offset.0 as u64);
        let abbreviation = entries.read_abbreviation()?.ok_or(no_entry)?;
        for &specification in abbreviation.attributes() {
            each(&entries.read_attribute(specification)?);
        }
        Ok(abbreviation.tag())
    }
}

impl Unit {
    /// A walk over the entry at `top` and all that is below it.
    pub fn walk(&self, top: UnitOffset) -> Result<Walk<'_>> {
        Walk::new(&self.parsed, &self.layouts, top)
    }

    pub fn start(&self) -> Place {
        Place { file: self.file.id, offset: self.parsed.header.offset().0 }
    }
}

/// The unit at `start`, of which only the first entry can be read.
pub(super) fn open_root(file: &DwarfFile, start: usize) -> Result<gimli::Unit<Reader>> {
    let header = file.unit_header(start)?;
    let root = file.root_abbreviation(&header, UNUSED_ROOT_ATTRIBUTES)?;
    Ok(gimli::Unit::new_with_abbreviations(&file.sections, header, root)?)
}

/// The units that were opened lately.
pub(super) struct Units {
    /// The file that dwz moved shared entries and strings to.
    supplementary: Option<Arc<DwarfFile>>,
    open: Cache<Place, Arc<Unit>>,
    /// By their place in `.debug_abbrev`. After link-time optimization or dwz, many units share one.
    tables: Cache<Place, Tables>,
}

impl Units {
    pub fn new(supplementary: Option<Arc<DwarfFile>>) -> Units {
        Units { supplementary, open: Cache::new(UNIT_CACHE_SIZE), tables: Cache::new(TABLE_CACHE_SIZE) }
    }

    /// The unit that starts at `start`.
    pub fn open(&mut self, file: &Arc<DwarfFile>, start: usize) -> Result<Arc<Unit>> {
        if let Some(unit) = self.get(Place { file: file.id, offset: start }) {
            return Ok(unit);
        }
        let unit = self.complete(file, open_root(file, start)?)?;
        Ok(self.keep(unit))
    }

    /// The unit that starts at `start`, if it is still open.
    pub fn get(&mut self, start: Place) -> Option<Arc<Unit>> {
        self.open.get(start).cloned()
    }

    /// Keeps a unit open for a while.
    pub fn keep(&mut self, unit: Unit) -> Arc<Unit> {
        let unit = Arc::new(unit);
        self.open.insert(unit.start(), unit.clone(), unit.size);
        unit
    }

    /// Makes every entry of a unit from [`open_root`] readable.
    pub fn complete(&mut self, file: &Arc<DwarfFile>, mut parsed: gimli::Unit<Reader>) -> Result<Unit> {
        let tables = self.tables(file, &parsed.header)?;
        parsed.abbreviations = tables.all;
        let root = parsed.entry(parsed.header.root_offset())?;
        let language = match root.attr_value(gimli::DW_AT_language) {
            Some(AttributeValue::Language(language)) => Some(language),
            _ => None,
        };
        let line_program = match root.attr_value(gimli::DW_AT_stmt_list) {
            Some(AttributeValue::DebugLineRef(offset)) => Some(offset.0),
            _ => None,
        };
        let layouts = Layouts::of(&parsed.header, &parsed.abbreviations);
        let mut size = UNIT_SIZE + tables.size;
        if let FileId::Split(_) = file.id {
            // A `.dwo` file is held in memory, and its strings are about twice the size of its entries.
            size += 3 * file.info_len();
        }
        Ok(Unit {
            file: file.clone(),
            parsed,
            call_abbreviations: tables.for_calls,
            language,
            line_program,
            layouts,
            size,
        })
    }

    /// The entry that an attribute in `unit` refers to, if its file is at hand.
    pub fn follow(&mut self, unit: &Arc<Unit>, reference: &Value) -> Result<Option<Entry>> {
        let (file, offset) = match (reference, &self.supplementary) {
            (&AttributeValue::UnitRef(offset), _) => return Ok(Some(Entry { unit: unit.clone(), offset })),
            (AttributeValue::DebugInfoRef(offset), _) => (unit.file.clone(), offset.0),
            (AttributeValue::DebugInfoRefSup(offset), Some(supplementary)) => (supplementary.clone(), offset.0),
            _ => return Ok(None),
        };
        let start = file.unit_start(offset)?;
        Ok(Some(Entry { unit: self.open(&file, start)?, offset: UnitOffset(offset - start) }))
    }

    fn tables(&mut self, file: &DwarfFile, header: &UnitHeader<Reader>) -> Result<Tables> {
        let place = Place { file: file.id, offset: header.debug_abbrev_offset().0 };
        if let Some(tables) = self.tables.get(place) {
            return Ok(tables.clone());
        }
        let tables = abbreviations::read_all(&file.sections.debug_abbrev, header)?;
        self.tables.insert(place, tables.clone(), tables.size);
        Ok(tables)
    }
}
