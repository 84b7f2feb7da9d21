//! The functions in an ELF symbol table, by address.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use object::read::elf::Sym;
use object::{LittleEndian as Le, elf};
use rustc_hash::FxHashMap;

use super::headers::records;
use super::{Contents, Elf, dynamic};
use crate::demangle::{demangle, is_mangled, undecorated};
use crate::error::{Result, damaged};
use crate::lock;
use crate::ranges::RangeMap;

/// Of the symbols at one address, this many compete for its name.
const MAX_ALIASES: usize = 32;

#[derive(Default)]
pub(crate) struct SymbolTable {
    /// A symbol without a size has an empty range.
    entries: RangeMap<Entry>,
    strings: Contents,
    /// Whether local functions are listed too, so that the next symbol shows where one without a size ends.
    complete: bool,
    code_sections: RangeMap<()>,
    names: Mutex<FxHashMap<Range<u64>, Physical>>,
}

struct Entry {
    name: u32,
    is_local: bool,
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
pub(crate) struct Physical {
    /// Empty when the symbol has no size.
    pub range: Range<u64>,
    pub name: Arc<str>,
    /// Whether several Rust or C++ functions share this code. DWARF knows whose lines it has.
    pub is_merged: bool,
}

impl SymbolTable {
    /// `.symtab`, or an empty table.
    pub fn full(elf: &Elf) -> Result<SymbolTable> {
        SymbolTable::new(elf, linked_sections(elf, elf::SHT_SYMTAB)?, true)
    }

    /// `.dynsym`, or an empty table.
    pub fn dynamic(elf: &Elf) -> Result<SymbolTable> {
        SymbolTable::new(elf, linked_sections(elf, elf::SHT_DYNSYM)?.or_else(|| dynamic::symbols(elf)), false)
    }

    fn new(elf: &Elf, sections: Option<(Contents, Contents)>, complete: bool) -> Result<SymbolTable> {
        let Some((symbols, strings)) = sections else { return Ok(SymbolTable::default()) };
        // A multiple of both sizes of symbol.
        const STEP: usize = 48 << 10;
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
        Ok(SymbolTable { entries: RangeMap::new(entries), strings, complete, code_sections, names: Mutex::default() })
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
        let is_real = |entry: &Entry| entry.is_function || self.raw_name(entry).is_ok_and(|name| !is_marker(&name));
        let (range, _) = self.entries.preceding(address).take(MAX_ALIASES).find(|(_, entry)| is_real(entry))?;
        let same_section = || self.code_sections.covering(address).any(|(section, _)| section.contains(&range.start));
        let applies = match unwind_start {
            Some(start) => range.start >= start,
            None => range.start == address || (self.complete && same_section()),
        };
        let has_size = || self.aliases(range.start).any(|(alias, _)| !alias.is_empty());
        (applies && !has_size()).then(|| Symbol { table: self, range: range.clone() })
    }

    fn aliases(&self, start: u64) -> impl Iterator<Item = (&Range<u64>, &Entry)> {
        self.entries.preceding(start).take_while(move |(range, _)| range.start == start)
    }

    fn raw_name(&self, entry: &Entry) -> Result<String> {
        let name = self.strings.string(entry.name.into())?;
        Ok(String::from_utf8_lossy(&name).into_owned())
    }
}

impl Symbol<'_> {
    /// Picks the name. Among aliases an exported one wins, so that stripping a file does not change the choice;
    /// then the one with the fewest leading underscores, then the shortest.
    pub fn named(&self) -> Result<Physical> {
        if let Some(known) = lock(&self.table.names).get(&self.range) {
            return Ok(known.clone());
        }
        let mut aliases = Vec::new();
        let same_extent = self.table.aliases(self.range.start).filter(|(range, _)| **range == self.range);
        for (_, entry) in same_extent.take(MAX_ALIASES) {
            aliases.push((entry, self.table.raw_name(entry)?));
        }
        let best = (aliases.iter().filter(|(_, name)| !is_marker(name)))
            .map(|(entry, name)| (entry, undecorated(name)))
            .min_by_key(|&(entry, name)| {
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                (!entry.is_function, entry.is_local, underscores, name.len(), name)
            });
        let (_, best) = best.ok_or_else(|| damaged("a symbol has no name"))?;
        let is_merged = aliases.len() > 1 && is_mangled(best.as_bytes());
        let named = Physical { range: self.range.clone(), name: demangle(best.as_bytes()), is_merged };
        lock(&self.table.names).insert(self.range.clone(), named.clone());
        Ok(named)
    }
}

/// Arm's mapping symbols and the assembler's own labels name no function.
fn is_marker(name: &str) -> bool {
    name.is_empty() || matches!(name.split('.').next(), Some("$x" | "$d" | "$a" | "$t")) || name.starts_with(".L")
}

fn entry<S: Sym<Endian = Le>>(elf: &Elf, symbol: &S) -> Option<(Range<u64>, Entry)> {
    let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
    let section = symbol.st_shndx(Le);
    let start: u64 = symbol.st_value(Le).into();
    // Hand-written assembly often gives its functions no type.
    let is_code_label = || {
        let section = elf.headers.sections.get(usize::from(section.0));
        symbol.st_type() == elf::STT_NOTYPE && section.is_some_and(|s| s.executable && s.addresses().contains(&start))
    };
    if section == elf::SHN_UNDEF || start == 0 || symbol.st_name(Le) == 0 || !(is_function || is_code_label()) {
        return None;
    }
    let entry = Entry { name: symbol.st_name(Le), is_local: symbol.st_bind() == elf::STB_LOCAL, is_function };
    Some((start..start.checked_add(symbol.st_size(Le).into())?, entry))
}

/// The symbol table of this kind, and its strings.
pub(super) fn linked_sections(elf: &Elf, kind: elf::SectionType) -> Result<Option<(Contents, Contents)>> {
    let Some(symbols) = elf.headers.sections.iter().find(|section| section.kind == kind) else { return Ok(None) };
    let strings = elf.headers.sections.get(symbols.link as usize).ok_or_else(|| damaged("symbol names are missing"))?;
    Ok(Some((Contents::of(elf, symbols)?, Contents::of(elf, strings)?)))
}
