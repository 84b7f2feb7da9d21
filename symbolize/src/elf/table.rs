//! The functions in an ELF symbol table, by address.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use object::read::elf::Sym;
use object::{LittleEndian as Le, elf};
use rustc_hash::FxHashMap;

use super::contents::Contents;
use super::dynamic;
use super::file::{Elf, SymbolSections};
use super::headers::records;
use crate::demangle::{Name, undecorated};
use crate::error::{Result, damaged};
use crate::ranges::RangeMap;
use crate::shared::Alias;
use crate::sync::lock;

/// Of the symbols at one address, this many compete for its name.
const MAX_ALIASES: usize = 32;
/// Symbols are read this many bytes at a time. It is a multiple of both sizes of symbol.
const STEP: usize = 48 << 10;

/// Which functions a table lists.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Coverage {
    /// Local ones too, so that the next symbol shows where one without a size ends.
    All,
    #[default]
    Exported,
}

#[derive(Default)]
pub(crate) struct SymbolTable {
    /// A symbol without a size has an empty range.
    entries: RangeMap<Entry>,
    strings: Contents,
    coverage: Coverage,
    code_sections: RangeMap<()>,
    names: Mutex<FxHashMap<Range<u64>, Function>>,
}

struct Entry {
    /// An offset in the strings.
    name: u32,
    is_local: bool,
    is_weak: bool,
    is_function: bool,
}

/// A function that a table knows.
pub(crate) struct Symbol<'a> {
    table: &'a SymbolTable,
    /// Empty when the symbol has no size.
    pub range: Range<u64>,
}

/// A function with its name.
#[derive(Clone)]
pub(crate) struct Function {
    /// Empty when the symbol has no size.
    pub range: Range<u64>,
    /// That of its best symbol.
    pub name: Name,
    /// All its symbols, if it has several.
    pub aliases: Option<Arc<[Alias]>>,
}

impl SymbolTable {
    /// `.symtab`, or an empty table.
    pub fn full(elf: &Elf) -> Result<SymbolTable> {
        SymbolTable::new(elf, elf.symbol_sections(elf::SHT_SYMTAB)?, Coverage::All)
    }

    /// `.dynsym`, or an empty table.
    pub fn dynamic(elf: &Elf) -> Result<SymbolTable> {
        let sections = elf.symbol_sections(elf::SHT_DYNSYM)?.or_else(|| dynamic::symbols(elf));
        SymbolTable::new(elf, sections, Coverage::Exported)
    }

    fn new(elf: &Elf, sections: Option<SymbolSections>, coverage: Coverage) -> Result<SymbolTable> {
        let Some(SymbolSections { symbols, strings }) = sections else { return Ok(SymbolTable::default()) };
        let mut entries = Vec::new();
        for offset in (0..symbols.len()).step_by(STEP) {
            let data = symbols.peek(offset, STEP)?;
            if elf.headers.is_64 {
                entries.extend(records::<elf::Sym64<Le>>(&data).iter().filter_map(|symbol| entry(elf, symbol)));
            } else {
                entries.extend(records::<elf::Sym32<Le>>(&data).iter().filter_map(|symbol| entry(elf, symbol)));
            }
        }
        let code = elf.headers.sections.iter().filter(|section| section.executable);
        let code_sections = RangeMap::new(code.map(|section| (section.addresses(), ())).collect());
        Ok(SymbolTable { entries: RangeMap::new(entries), strings, coverage, code_sections, names: Mutex::default() })
    }

    /// The innermost symbol whose size covers `address`.
    pub fn covering(&self, address: u64) -> Option<Symbol<'_>> {
        let mut covering = self.entries.covering(address).map(|(range, _)| range).peekable();
        let start = covering.peek()?.start;
        let range = covering.take_while(|range| range.start == start).max_by_key(|range| range.end)?;
        Some(Symbol { table: self, range: range.clone() })
    }

    /// A symbol without a size, when `address` can be shown to belong to it.
    pub fn label_before(&self, address: u64, unwind_start: Option<u64>) -> Option<Symbol<'_>> {
        let mut nearest = self.entries.preceding(address).take(MAX_ALIASES);
        let (range, _) = nearest.find(|(_, entry)| self.may_name_a_function(entry))?;
        let applies = match unwind_start {
            Some(start) => range.start >= start,
            None if range.start == address => true,
            None => self.coverage == Coverage::All && self.in_one_section(range.start, address),
        };
        if !applies || self.aliases(range.start).any(|(alias, _)| !alias.is_empty()) {
            return None;
        }
        Some(Symbol { table: self, range: range.clone() })
    }

    fn may_name_a_function(&self, entry: &Entry) -> bool {
        entry.is_function || self.raw_name(entry).is_ok_and(|name| !is_marker(&name))
    }

    fn in_one_section(&self, first: u64, second: u64) -> bool {
        self.code_sections.covering(second).any(|(section, _)| section.contains(&first))
    }

    /// The symbols that start at `start`.
    fn aliases(&self, start: u64) -> impl Iterator<Item = (&Range<u64>, &Entry)> {
        self.entries.preceding(start).take_while(move |(range, _)| range.start == start)
    }

    fn raw_name(&self, entry: &Entry) -> Result<String> {
        let name = self.strings.string(entry.name.into())?;
        Ok(String::from_utf8_lossy(&name).into_owned())
    }
}

impl Symbol<'_> {
    /// The function, with the best name among its aliases.
    pub fn named(&self) -> Result<Function> {
        if let Some(known) = lock(&self.table.names).get(&self.range) {
            return Ok(known.clone());
        }
        let mut aliases = Vec::new();
        let same_extent = self.table.aliases(self.range.start).filter(|(range, _)| **range == self.range);
        for (_, entry) in same_extent.take(MAX_ALIASES) {
            aliases.push((entry, self.table.raw_name(entry)?));
        }
        let candidates = aliases.iter().filter(|(_, name)| !is_marker(name));
        let best = candidates.min_by_key(|(entry, name)| alias_rank(entry, undecorated(name)));
        let (_, best) = best.ok_or_else(|| damaged("a symbol has no name"))?;
        let mut function = Function { range: self.range.clone(), name: Name::of(best.as_bytes()), aliases: None };
        if aliases.len() > 1 {
            let functions = aliases.iter().filter(|(entry, _)| entry.is_function);
            let alias =
                |(entry, name): &(&Entry, String)| Alias { symbol: undecorated(name).into(), is_weak: entry.is_weak };
            function.aliases = Some(functions.map(alias).collect());
        }
        lock(&self.table.names).insert(self.range.clone(), function.clone());
        Ok(function)
    }
}

/// The alias with the lowest rank wins. An exported one comes first, so that stripping a file does not change the
/// choice; then the one with the fewest leading underscores, then the shortest.
fn alias_rank<'a>(entry: &Entry, name: &'a str) -> impl Ord + use<'a> {
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    (!entry.is_function, entry.is_local, underscores, name.len(), name)
}

/// Arm's mapping symbols and the assembler's own labels name no function.
fn is_marker(name: &str) -> bool {
    name.is_empty() || matches!(name.split('.').next(), Some("$x" | "$d" | "$a" | "$t")) || name.starts_with(".L")
}

/// The extent and entry of a symbol, if it stands for code in this file.
fn entry<S: Sym<Endian = Le>>(elf: &Elf, symbol: &S) -> Option<(Range<u64>, Entry)> {
    let section = symbol.st_shndx(Le);
    let start: u64 = symbol.st_value(Le).into();
    let name = symbol.st_name(Le);
    if section == elf::SHN_UNDEF || start == 0 || name == 0 {
        return None;
    }
    let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
    if !is_function {
        // Hand-written assembly often gives its functions no type.
        let section = elf.headers.sections.get(usize::from(section.0))?;
        if symbol.st_type() != elf::STT_NOTYPE || !section.executable || !section.addresses().contains(&start) {
            return None;
        }
    }
    let end = start.checked_add(symbol.st_size(Le).into())?;
    let is_local = symbol.st_bind() == elf::STB_LOCAL;
    let is_weak = symbol.st_bind() == elf::STB_WEAK;
    Some((start..end, Entry { name, is_local, is_weak, is_function }))
}
