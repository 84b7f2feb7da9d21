//! Inlined frames and lines from DWARF, read by addr2line.
//!
//! addr2line keeps all that it parses, and parses all of a unit at once. So it is given small pieces: one function,
//! or a part of a line program. What is here finds those pieces and their files, keeps the ones that were used
//! lately, and names the entries that addr2line finds.

mod abbreviations;
mod cache;
mod definitions;
mod directory;
mod file;
mod functions;
mod inlines;
mod limits;
mod lines;
mod names;
mod parameters;
mod reader;
mod rows;
mod split;
mod supplementary;
mod unit;
mod unpacked;
mod walk;

use std::path::Path;
use std::sync::Arc;

use gimli::AttributeValue;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::demangle::{Name, bounded};
use crate::elf::Function;
use crate::error::Result;
use crate::frame::Frame;
use crate::locate::{Found, Locator};
use cache::Cache;
use directory::Directory;
use file::{DwarfFile, FileId, Place, open_sections};
use functions::Functions;
use inlines::{Call, Inlines, MAX_INLINE_DEPTH};
use limits::Limits;
use lines::{LineProgram, Part};
use names::Names;
use rows::Rows;
use split::SplitFiles;
use unit::{Entry, Unit, Units};

// About how much memory each cache may take. What is dropped is read again when it is needed. That costs a pass over
// a whole unit for an index, and little for the others.
const INDEX_CACHE_SIZE: usize = 20 << 20;
const INLINES_CACHE_SIZE: usize = 12 << 20;
const LINES_CACHE_SIZE: usize = 8 << 20;

/// The offset of a unit in the main file's `.debug_info`.
type UnitId = usize;

/// The DWARF of one binary. What is damaged stays in its cache, as `None` or empty.
pub(crate) struct Dwarf {
    main: Arc<DwarfFile>,
    limits: Arc<Limits>,
    directory: Directory,
    units: Units,
    split: SplitFiles,
    indexes: Cache<UnitId, Option<Arc<UnitIndex>>>,
    /// By the function's entry.
    inlines: Cache<Place, Option<Inlines>>,
    lines: Cache<(UnitId, Part), Rows>,
    names: Names,
    /// Read when it is first needed.
    defined_functions: Option<Option<FxHashSet<Vec<u8>>>>,
    /// The paths of source files, by their numbers in a unit.
    call_files: FxHashMap<(UnitId, u64), Option<Arc<str>>>,
    /// One copy of each path that was given out.
    paths: FxHashSet<Arc<str>>,
}

/// Where the functions and lines of a unit are.
struct UnitIndex {
    id: UnitId,
    /// Where the unit with the functions' entries starts, if that is a split one.
    split: Option<Place>,
    functions: Functions,
    lines: Option<LineProgram>,
}

#[derive(Default)]
struct SourceLine {
    file: Option<Arc<str>>,
    /// 0 when it is not known.
    line: u32,
}

impl SourceLine {
    fn in_function(self, function: Name) -> Frame {
        Frame { file: self.file, line: self.line, ..Frame::named(function) }
    }
}

impl Dwarf {
    /// Opens the DWARF in `main`. This reads only the list of the units' addresses.
    pub fn open(main: &Found, locator: &Locator) -> Result<Dwarf> {
        let limits = Arc::new(Limits::new(main.elf.code_span()));
        let warn = Warn { locator, limits: &limits };
        let runtime_folder = locator.search.runtime_folder.as_deref();
        let mut sections = open_sections(main, &limits, runtime_folder)?;
        let directory = warn.check(&main.path, Directory::read(&main.elf, &limits)).unwrap_or_default();
        let mut shared = None;
        if let Some(Some(found)) = warn.check(&main.path, supplementary::find(main, locator))
            && let Some(shared_sections) = warn.check(&found.path, open_sections(&found, &limits, runtime_folder))
        {
            let file = DwarfFile::new(FileId::Supplementary, found.path, shared_sections);
            sections.sup = Some(file.sections.clone());
            shared = Some(Arc::new(file));
        }
        Ok(Dwarf {
            main: Arc::new(DwarfFile::new(FileId::Main, main.path.clone(), sections)),
            directory,
            units: Units::new(shared),
            split: SplitFiles::new(limits.clone()),
            indexes: Cache::new(INDEX_CACHE_SIZE),
            inlines: Cache::new(INLINES_CACHE_SIZE),
            lines: Cache::new(LINES_CACHE_SIZE),
            names: Names::new(),
            defined_functions: None,
            call_files: FxHashMap::default(),
            paths: FxHashSet::default(),
            limits,
        })
    }

    /// Appends the frames at `address` and returns the function's start, or does nothing if DWARF has nothing to say.
    pub fn lookup(
        &mut self,
        address: u64,
        symbol: Option<&Function>,
        locator: &Locator,
        frames: &mut Vec<Frame>,
    ) -> Option<u64> {
        let limits = self.limits.clone();
        let warn = Warn { locator, limits: &limits };
        limits.start_lookup();
        let units = warn.check(&self.main.path, self.directory.units_at(address, &self.main, &limits))?;
        for &unit in &units {
            let Some(index) = self.index(unit, warn) else { continue };
            let Some((start, offset)) = index.functions.at(address, symbol.map(|symbol| &symbol.range)) else {
                continue;
            };
            let function = Entry { unit: self.unit_with_entries(&index, warn)?, offset };
            let name = match symbol {
                Some(symbol) => symbol.name.clone(),
                None => self.name(&function, warn)?,
            };
            self.push_frames(&index, &function, name, address, warn, frames);
            return Some(symbol.map_or(start, |symbol| symbol.range.start));
        }
        // Assembly has lines, but often no entries for its functions.
        let symbol = symbol?;
        let index = self.index(*units.first()?, warn)?;
        frames.push(self.line_at(&index, address, warn).in_function(symbol.name.clone()));
        Some(symbol.range.start)
    }

    /// The names of the C functions that the source defines, if they can be listed.
    pub fn defined_functions(&mut self, locator: &Locator) -> Option<&FxHashSet<Vec<u8>>> {
        let read = || {
            self.limits.start_lookup();
            let names = definitions::defined_functions(&self.main, &mut self.units, &self.limits);
            Warn { locator, limits: &self.limits }.check(&self.main.path, names).flatten()
        };
        self.defined_functions.get_or_insert_with(read).as_ref()
    }

    /// Appends the frame of a function, and those of the calls that were inlined into it at `address`.
    fn push_frames(
        &mut self,
        index: &UnitIndex,
        function: &Entry,
        mut name: Name,
        address: u64,
        warn: Warn,
        frames: &mut Vec<Frame>,
    ) {
        for (depth, call) in self.calls_at(function, address, warn).into_iter().enumerate() {
            let entry = Entry { unit: function.unit.clone(), offset: call.entry };
            let call_site = SourceLine { file: self.call_file(index, &entry, warn), line: call.line };
            frames.push(call_site.in_function(name));
            if depth == MAX_INLINE_DEPTH {
                return;
            }
            let Some(callee) = self.name(&entry, warn) else { return };
            name = callee;
        }
        frames.push(self.line_at(index, address, warn).in_function(name));
    }

    fn name(&mut self, entry: &Entry, warn: Warn) -> Option<Name> {
        warn.check(&self.main.path, self.names.of(entry, &mut self.units))?
    }

    fn calls_at(&mut self, function: &Entry, address: u64, warn: Warn) -> Vec<Call> {
        let path = &function.unit.file.path;
        let place = function.place();
        if !self.inlines.contains(place) {
            let (inlines, size) = self.limits.measure(|| Inlines::read(&function.unit, function.offset, &self.limits));
            self.inlines.insert(place, warn.check(path, inlines), size);
        }
        let Some(Some(inlines)) = self.inlines.get(place) else { return Vec::new() };
        // addr2line reads the calls' ranges at the first lookup.
        let (calls, growth) = self.limits.measure(|| inlines.calls_at(address));
        self.inlines.grow(place, growth);
        warn.check(path, calls).unwrap_or_default()
    }

    /// The source file that an inlined call was made from.
    fn call_file(&mut self, index: &UnitIndex, call: &Entry, warn: Warn) -> Option<Arc<str>> {
        let mut number = None;
        let read = call.read(|attribute| {
            if attribute.name() == gimli::DW_AT_call_file
                && let AttributeValue::FileIndex(file) = attribute.value()
            {
                number = Some(file);
            }
        });
        warn.check(&call.unit.file.path, read)?;
        let number = number?;
        if let Some(known) = self.call_files.get(&(index.id, number)) {
            return known.clone();
        }
        let path = self.line_in_part(index, Part::SourceFiles, number, warn).and_then(|row| row.file);
        self.call_files.insert((index.id, number), path.clone());
        path
    }

    fn line_at(&mut self, index: &UnitIndex, address: u64, warn: Warn) -> SourceLine {
        let Some(program) = &index.lines else { return SourceLine::default() };
        for part in program.parts_at(address) {
            if let Some(line) = self.line_in_part(index, part, address, warn) {
                return line;
            }
        }
        SourceLine::default()
    }

    fn line_in_part(&mut self, index: &UnitIndex, part: Part, address: u64, warn: Warn) -> Option<SourceLine> {
        let path = &self.main.path;
        let program = index.lines.as_ref()?;
        let key = (index.id, part);
        if !self.lines.contains(key) {
            let unit = warn.check(path, self.units.open(&self.main, index.id))?;
            let rows = warn.check(path, program.read_part(&unit, part, &self.limits)).unwrap_or_default();
            let size = rows.size();
            self.lines.insert(key, rows, size);
        }
        let (file, line) = self.lines.get(key)?.at(address)?;
        Some(SourceLine { file: file.map(|file| shared_path(&mut self.paths, file)), line })
    }

    fn index(&mut self, id: UnitId, warn: Warn) -> Option<Arc<UnitIndex>> {
        if let Some(known) = self.indexes.get(id) {
            return known.clone();
        }
        let index = self.read_index(id, warn).map(Arc::new);
        self.indexes.insert(id, index.clone(), index.as_deref().map_or(0, UnitIndex::size));
        index
    }

    fn read_index(&mut self, id: UnitId, warn: Warn) -> Option<UnitIndex> {
        let unit = warn.check(&self.main.path, self.units.open(&self.main, id))?;
        let lines = warn.check(&self.main.path, LineProgram::read(&unit, &self.limits)).flatten();
        let split = self.open_split(&unit, warn);
        let with_entries = split.as_ref().unwrap_or(&unit);
        let functions = warn.check(&with_entries.file.path, Functions::read(with_entries, &self.limits));
        Some(UnitIndex { id, split: split.map(|split| split.start()), functions: functions.unwrap_or_default(), lines })
    }

    /// The unit that has the entries of the index's functions.
    fn unit_with_entries(&mut self, index: &UnitIndex, warn: Warn) -> Option<Arc<Unit>> {
        if let Some(split) = index.split
            && let Some(unit) = self.units.get(split)
        {
            return Some(unit);
        }
        let unit = warn.check(&self.main.path, self.units.open(&self.main, index.id))?;
        if index.split.is_some() { self.open_split(&unit, warn) } else { Some(unit) }
    }

    fn open_split(&mut self, skeleton: &Unit, warn: Warn) -> Option<Arc<Unit>> {
        let unit = warn.check(&self.main.path, self.split.unit(skeleton, &mut self.units, warn.locator))??;
        Some(self.units.keep(unit))
    }
}

impl UnitIndex {
    fn size(&self) -> usize {
        self.functions.size() + self.lines.as_ref().map_or(0, LineProgram::size)
    }
}

fn shared_path(paths: &mut FxHashSet<Arc<str>>, path: &str) -> Arc<str> {
    if let Some(known) = paths.get(path) {
        return known.clone();
    }
    let path = bounded(path.as_bytes());
    paths.insert(path.clone());
    path
}

/// Turns errors into warnings.
#[derive(Clone, Copy)]
struct Warn<'a> {
    locator: &'a Locator,
    limits: &'a Limits,
}

impl Warn<'_> {
    /// The value, or a warning that `path` is damaged.
    fn check<T>(self, path: &Path, result: Result<T>) -> Option<T> {
        self.locator.warnings.check(path, result.map_err(|error| self.limits.explain(error)))
    }
}
