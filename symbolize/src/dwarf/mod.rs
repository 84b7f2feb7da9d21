//! Inlined frames and lines from DWARF. Only the units and functions that are asked for are parsed.

mod directory;
mod file;
mod functions;
mod leb;
mod lines;
mod names;
mod program;
mod scan;
mod split;
mod unit;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::elf::Physical;
use crate::error::Result;
use crate::locate::{Found, Locator};
use crate::ranges::RangeMap;
use crate::{Bytes, Frame};
use directory::Directory;
use file::{EntryId, Files};
use functions::Inlines;
use lines::Lines;
use names::Names;
use scan::Scanner;
use split::SplitFiles;
use unit::Unit;

type Reader = gimli::EndianReader<gimli::LittleEndian, Bytes>;
type Value = gimli::AttributeValue<Reader>;

/// Inlined calls that are nested deeper than this are left out.
const MAX_INLINE_DEPTH: usize = 256;
/// Mapped line programs and range lists leave resident memory after this many lookups.
const LOOKUPS_BETWEEN_RELEASES: u32 = 512;

pub(crate) struct Dwarf {
    main: Found,
    /// The addresses at which the binary has code.
    code: Range<u64>,
    files: Files,
    directory: Directory,
    split: SplitFiles,
    names: Names,
    /// The units that were hit, by their start. `None` for a damaged one.
    hit: FxHashMap<EntryId, Option<CodeUnit>>,
    lookups_since_release: u32,
}

/// What is known of a unit that was hit.
struct CodeUnit {
    /// The unit with the functions: the split one, if there is one.
    unit: Arc<Unit>,
    functions: RangeMap<EntryId>,
    /// By the offset of the function or call.
    inlines: FxHashMap<u64, Inlines>,
    scanner: Scanner,
    lines: Option<Lines>,
}

impl Dwarf {
    pub fn open(main: &Found, locator: &Locator) -> Result<Dwarf> {
        let warnings = &locator.warnings;
        let code = main.elf.code_span();
        let directory = warnings.check(&main.path, Directory::read(&main.elf, &code)).unwrap_or_default();
        let mut files = Files::new(split::sections_of(main)?);
        if let Some(found) = warnings.check(&main.path, split::supplementary(main, locator)).flatten() {
            files.supplementary = warnings.check(&found.path, split::sections_of(&found)).map(|s| files.add(s));
        }
        let (split, names, hit) = Default::default();
        Ok(Dwarf { main: main.clone(), code, files, directory, split, names, hit, lookups_since_release: 0 })
    }

    /// Takes the mapped debug sections out of resident memory, and leaves those that the unwinder reads.
    pub fn release_pages(&mut self) {
        self.lookups_since_release = 0;
        self.files.release_pages();
        self.split.release_pages();
    }

    /// Appends the frames at `address` and returns the function's start, or does nothing if DWARF has nothing to say.
    pub fn lookup(
        &mut self,
        address: u64,
        symbol: Option<&Physical>,
        locator: &Locator,
        frames: &mut Vec<Frame>,
    ) -> Option<u64> {
        self.lookups_since_release += 1;
        if self.lookups_since_release == LOOKUPS_BETWEEN_RELEASES {
            self.release_pages();
        }
        let mut units = self.directory.listed(address);
        if units.is_empty() {
            let unlisted = self.directory.unlisted(address, &self.files, &self.code);
            units = locator.warnings.check(&self.main.path, unlisted)?;
        }
        let with_function = units
            .iter()
            .find_map(|&start| Some((start, Some(self.code_unit(start, locator)?.function(address, symbol)?))));
        // Assembly has lines, but often no entries for its functions.
        let (start, function) = with_function.or_else(|| Some((*units.first()?, None)))?;
        let Dwarf { files, names, hit, main, .. } = self;
        let CodeUnit { unit, inlines, scanner, lines, .. } = hit.get_mut(&start)?.as_mut()?;
        let mut name_of = |files: &mut Files, entry| locator.warnings.check(&main.path, names.of(files, entry))?;
        let (function_start, name) = match (symbol, function) {
            (Some(symbol), Some((_, entry))) if symbol.is_merged => {
                (symbol.range.start, name_of(files, entry).unwrap_or_else(|| symbol.name.clone()))
            }
            (Some(symbol), _) => (symbol.range.start, symbol.name.clone()),
            (None, Some((start, entry))) => (start, name_of(files, entry)?),
            (None, None) => return None,
        };
        let mut frame = Frame { function: name, file: None, line: 0 };
        let mut caller = function.map(|(_, entry)| entry.offset);
        for _ in 0..MAX_INLINE_DEPTH {
            let Some(offset) = caller else { break };
            let inlines = inlines.entry(offset).or_insert_with(|| {
                let read = Inlines::read(files, unit, scanner, EntryId { offset, ..unit.start });
                locator.warnings.check(&unit.sections.path, read).unwrap_or_default()
            });
            let Some(call) = inlines.at(address) else { break };
            (frame.file, frame.line) = (lines.as_mut().and_then(|lines| lines.path(files, call.file)), call.line);
            let Some(function) = name_of(files, call.callee) else {
                frames.push(frame);
                return Some(function_start);
            };
            frames.push(std::mem::replace(&mut frame, Frame { function, file: None, line: 0 }));
            caller = call.inner.map(u64::from);
        }
        if let Some(lines) = lines
            && let Some(row) = lines.row(address)
        {
            (frame.file, frame.line) = (lines.path(files, row.file), row.line);
        }
        frames.push(frame);
        Some(function_start)
    }

    fn code_unit(&mut self, start: EntryId, locator: &Locator) -> Option<&CodeUnit> {
        if !self.hit.contains_key(&start) {
            let unit = self.read_code_unit(start, locator);
            self.hit.insert(start, unit);
        }
        self.hit[&start].as_ref()
    }

    fn read_code_unit(&mut self, start: EntryId, locator: &Locator) -> Option<CodeUnit> {
        let (warnings, path) = (&locator.warnings, &self.main.path);
        let skeleton = warnings.check(path, self.files.unit(start))?;
        let lines = warnings.check(path, Lines::read(&skeleton, &self.code)).flatten();
        let split = warnings.check(path, self.split.unit(&skeleton, &mut self.files, locator)).flatten();
        let unit = split.map_or(skeleton, Arc::new);
        let functions = warnings.check(&unit.sections.path, functions::index(&unit, &self.code)).unwrap_or_default();
        Some(CodeUnit { unit, functions, inlines: FxHashMap::default(), scanner: Inlines::scanner(), lines })
    }
}

impl CodeUnit {
    /// The start and entry of the function at `address`. One that disagrees with the symbol table is the remains of a
    /// discarded function, which gold leaves at its offset in the discarded section.
    fn function(&self, address: u64, symbol: Option<&Physical>) -> Option<(u64, EntryId)> {
        let candidates = || self.functions.covering(address).map(|(range, &entry)| (range, entry));
        let (range, entry) = match symbol.map(|symbol| &symbol.range).filter(|range| !range.is_empty()) {
            Some(symbol) => (candidates().filter(|(range, _)| range.start == symbol.start).last())
                .or_else(|| candidates().find(|(range, _)| range.end == symbol.end))?,
            None => candidates().next()?,
        };
        Some((range.start, entry))
    }
}
