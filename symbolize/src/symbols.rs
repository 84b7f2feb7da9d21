//! Joins one binary's symbol tables, PLT, DWARF and Go table into frames.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use crate::address::ElfAddress;
use crate::bytes::Bytes;
use crate::demangle::{Name, bounded, is_mangled};
use crate::dwarf::Dwarf;
use crate::elf::{Access, Elf, Function, Plt, Symbol, SymbolTable, Target, decompress_xz};
use crate::error::{Result, Warnings};
use crate::frame::Frame;
use crate::go::{GoFunction, GoTable};
use crate::locate::{Found, Locator, Search};
use crate::shared::{Alias, Evidence, shared_name};
use crate::sync::lock;

/// The names in one binary. Each source of names is read when it is first needed, behind a lock of its own.
pub struct Symbols {
    locator: Locator,
    binary: Object,
    /// A separate debug file on this machine.
    local: OnceLock<Option<Object>>,
    /// A debug file that `Search::fetch` gave. Only `lookup` waits for it.
    fetched: OnceLock<Option<Object>>,
    /// The symbols in MiniDebugInfo.
    mini: OnceLock<SymbolTable>,
    dynamic: OnceLock<SymbolTable>,
    plt_extents: OnceLock<Vec<Range<u64>>>,
    plt: OnceLock<Plt>,
    dwarf: OnceLock<Option<Mutex<Dwarf>>>,
    /// By the start of code that has several symbols.
    shared_names: Mutex<FxHashMap<u64, Option<Name>>>,
    go: OnceLock<Option<GoTable>>,
}

/// A file and its `.symtab`.
struct Object {
    file: Found,
    table: OnceLock<SymbolTable>,
}

impl Object {
    fn new(file: Found) -> Object {
        Object { file, table: OnceLock::new() }
    }

    fn has_dwarf(&self) -> bool {
        self.file.elf.has_section(".debug_info")
    }
}

impl Symbols {
    /// Reads nothing yet. `access` applies to the debug files that are found.
    pub fn new(elf: Arc<Elf>, search: Search, access: Access) -> Symbols {
        let binary = Found { elf, path: search.path.clone() };
        Symbols::of(binary, Locator { search, access, warnings: Warnings::default() })
    }

    /// The names of a binary that is gone or stripped, from a debug file with its build id.
    pub fn by_build_id(build_id: &[u8], search: Search, access: Access) -> Option<Symbols> {
        let locator = Locator { search, access, warnings: Warnings::default() };
        let file = locator.by_build_id(build_id).or_else(|| locator.fetch(build_id))?;
        Some(Symbols::of(file, locator))
    }

    fn of(binary: Found, locator: Locator) -> Symbols {
        if let Some(damage) = binary.elf.damage() {
            locator.warnings.add(&binary.path, damage);
        }
        Symbols {
            locator,
            binary: Object::new(binary),
            local: OnceLock::new(),
            fetched: OnceLock::new(),
            mini: OnceLock::new(),
            dynamic: OnceLock::new(),
            plt_extents: OnceLock::new(),
            plt: OnceLock::new(),
            dwarf: OnceLock::new(),
            shared_names: Mutex::default(),
            go: OnceLock::new(),
        }
    }

    /// Appends the physical function at `address`, then what was inlined into it, outermost first, and returns the
    /// function's start. Appends nothing when no name covers the address.
    ///
    /// `unwind_start` is the start of the unwind entry that covers the address. It decides whether a symbol
    /// without a size applies.
    pub fn lookup(
        &self,
        address: ElfAddress,
        unwind_start: Option<ElfAddress>,
        frames: &mut Vec<Frame>,
    ) -> Option<ElfAddress> {
        let before = frames.len();
        let start = self.lookup_unchecked(address, unwind_start, frames);
        if !self.check_unchanged() {
            frames.truncate(before);
            return None;
        }
        start
    }

    /// As [`Symbols::lookup`], but the result may be used only if [`Symbols::check_unchanged`] holds afterwards. That
    /// takes a system call for each file, and one check can stand for many lookups.
    pub fn lookup_unchecked(
        &self,
        address: ElfAddress,
        unwind_start: Option<ElfAddress>,
        frames: &mut Vec<Frame>,
    ) -> Option<ElfAddress> {
        self.fetch();
        self.find_frames(address.0, unwind_start.map(|start| start.0), frames).map(ElfAddress)
    }

    /// Whether the binary and its debug files are as they were, with a warning if not. Anything that was read from a
    /// file that has changed may be another build's.
    pub fn check_unchanged(&self) -> bool {
        let Some(changed) = self.objects().find(|object| !object.file.elf.is_unchanged()) else { return true };
        self.locator.warnings.add(&changed.file.path, "it was overwritten in place; some of its names are missing");
        false
    }

    /// The extent of the function at `address`, from symbol tables alone. Never waits for DWARF or a download.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.search_tables(|table, _| table.covering(address).map(|symbol| symbol.range))
    }

    /// What Go's table says of the code at `address`. Never waits for DWARF or a download.
    pub fn go_function_at(&self, address: u64) -> Option<GoFunction> {
        self.check(&self.binary.file, self.go()?.function_at(address))?
    }

    /// Whether the binary has a table that gives its Go code names, lines and inlined frames.
    pub fn has_go_table(&self) -> bool {
        self.go().is_some()
    }

    /// Whether the binary has Go functions that C can call.
    pub fn exports_go_functions(&self) -> bool {
        self.go().is_some_and(GoTable::has_exports)
    }

    /// `.debug_frame`, from the file or its debug file. Never waits for DWARF or a download.
    pub fn debug_frame(&self) -> Option<Bytes> {
        let read = |Object { file, .. }: &Object| self.check(file, file.elf.section_data(".debug_frame")).flatten();
        read(&self.binary).or_else(|| self.objects().find_map(read))
    }

    /// Whether there is DWARF for this binary, on this machine or already fetched.
    pub fn has_debug_info(&self) -> bool {
        self.objects().any(Object::has_dwarf)
    }

    /// The warnings since the last call: at most one for each damaged or mismatched file, ever.
    pub fn take_warnings(&self) -> Vec<String> {
        self.locator.warnings.take()
    }

    /// Takes the mapped pages of the binary and its debug files out of resident memory.
    pub fn release_pages(&self) {
        self.binary.file.elf.release_pages();
        for debug_file in [&self.local, &self.fetched] {
            if let Some(Some(object)) = debug_file.get() {
                object.file.elf.release_pages();
            }
        }
    }

    fn find_frames(&self, address: u64, unwind_start: Option<u64>, frames: &mut Vec<Frame>) -> Option<u64> {
        if let Some((start, name)) = self.plt_stub(address) {
            frames.push(Frame::named(name));
            return Some(start);
        }
        // Go's table comes before DWARF, so that a program has the same names whether or not it is stripped.
        if let Some(table) = self.go()
            && let Some(Some((start, found))) = self.check(&self.binary.file, table.frames_at(address))
        {
            frames.extend(found);
            return Some(start);
        }
        let symbol = self
            .symbol(|table| table.covering(address))
            .or_else(|| self.symbol(|table| table.label_before(address, unwind_start)));
        if let Some(Function { range, aliases: Some(aliases), .. }) = &symbol
            && let Some(name) = self.name_if_shared(range.start, aliases)
        {
            // DWARF has the lines and inlined calls of only one of the functions, which may not be the one that ran.
            frames.push(Frame::named(name));
            return Some(range.start);
        }
        if let Some(dwarf) = self.dwarf()
            && let Some(start) = lock(dwarf).lookup(address, symbol.as_ref(), &self.locator, frames)
        {
            return Some(start);
        }
        let symbol = symbol?;
        frames.push(Frame::named(symbol.name));
        Some(symbol.range.start)
    }

    /// The name of the code at `start`, if its symbols are those of several functions.
    fn name_if_shared(&self, start: u64, aliases: &[Alias]) -> Option<Name> {
        let decide = || {
            let is_all_c = aliases.iter().all(|alias| !is_mangled(alias.symbol.as_bytes()));
            if is_all_c && !self.binary.file.elf.may_have_folded_functions() {
                return None;
            }
            if is_all_c
                && let Some(dwarf) = self.dwarf()
                && let Some(defined) = lock(dwarf).defined_functions(&self.locator)
            {
                let is_defined = |symbol: &str| defined.contains(symbol.as_bytes());
                // Otherwise the code is from a library that has no debug info.
                if aliases.iter().any(|alias| is_defined(&alias.symbol)) {
                    return shared_name(aliases, Evidence::Source(&is_defined));
                }
            }
            shared_name(aliases, Evidence::Symbols)
        };
        lock(&self.shared_names).entry(start).or_insert_with(decide).clone()
    }

    fn go(&self) -> Option<&GoTable> {
        let file = &self.binary.file;
        self.go.get_or_init(|| self.check(file, GoTable::open(&file.elf))?).as_ref()
    }

    fn dwarf(&self) -> Option<&Mutex<Dwarf>> {
        let open = || {
            let file = &self.objects().find(|object| object.has_dwarf())?.file;
            self.check(file, Dwarf::open(file, &self.locator)).map(Mutex::new)
        };
        self.dwarf.get_or_init(open).as_ref()
    }

    /// The first symbol that `find` gives.
    fn symbol(&self, find: impl Fn(&SymbolTable) -> Option<Symbol<'_>>) -> Option<Function> {
        self.search_tables(|table, file| self.check(file, find(table)?.named()))
    }

    /// The start and name of the PLT stub at `address`.
    fn plt_stub(&self, address: u64) -> Option<(u64, Name)> {
        let file = &self.binary.file;
        let extents = self.plt_extents.get_or_init(|| Plt::extents(&file.elf));
        if !extents.iter().any(|extent| extent.contains(&address)) {
            return None;
        }
        let plt = self.plt.get_or_init(|| self.check(file, Plt::read(&file.elf)).unwrap_or_default());
        let (start, target) = plt.find(address)?;
        let name = match target {
            Target::Symbol(symbol) => Name::of(&symbol),
            Target::Resolver(resolver) => self.symbol(|table| table.covering(resolver))?.name,
        };
        let of_stub = |name: Arc<str>| bounded(format!("{name}@plt").as_bytes());
        Some((start, Name::new(of_stub(name.plain), name.signature.map(of_stub))))
    }

    /// The first answer that `find` gives for a symbol table and its file. The fullest tables come first, and each
    /// is read only if the search reaches it.
    fn search_tables<T>(&self, find: impl Fn(&SymbolTable, &Found) -> Option<T>) -> Option<T> {
        let search = |table: &OnceLock<SymbolTable>, file: &Found, read: fn(&Elf) -> Result<SymbolTable>| {
            find(table.get_or_init(|| self.check(file, read(&file.elf)).unwrap_or_default()), file)
        };
        for object in self.objects() {
            if let Some(answer) = search(&object.table, &object.file, SymbolTable::full) {
                return Some(answer);
            }
        }
        let binary = &self.binary.file;
        search(&self.dynamic, binary, SymbolTable::dynamic).or_else(|| search(&self.mini, binary, mini_debug_info))
    }

    /// The debug files that are at hand, then the binary.
    fn objects(&self) -> impl Iterator<Item = &Object> {
        let fetched = self.fetched.get().and_then(Option::as_ref);
        let local = self.local.get_or_init(|| {
            if self.binary.has_dwarf() { None } else { self.locator.debug_file(&self.binary.file).map(Object::new) }
        });
        [fetched, local.as_ref(), Some(&self.binary)].into_iter().flatten()
    }

    /// Asks `Search::fetch` for a debug file, once, if this machine has none.
    fn fetch(&self) {
        self.fetched.get_or_init(|| {
            let id = self.binary.file.elf.build_id()?;
            if self.has_debug_info() { None } else { self.locator.fetch(id).map(Object::new) }
        });
    }

    fn check<T>(&self, file: &Found, result: Result<T>) -> Option<T> {
        self.locator.warnings.check(&file.path, result)
    }
}

/// MiniDebugInfo is a compressed ELF file with the symbols that `.dynsym` lacks.
fn mini_debug_info(elf: &Elf) -> Result<SymbolTable> {
    match elf.section_data(".gnu_debugdata")? {
        Some(packed) => SymbolTable::full(&Elf::from_bytes(decompress_xz(&packed)?)?),
        None => Ok(SymbolTable::default()),
    }
}
