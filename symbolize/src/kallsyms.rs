//! Names for kernel addresses, from `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::bytes::{Bytes, parse_hex, trim_line, u64_at};
use crate::demangle::undecorated;
use crate::error::{Error, damaged};
use crate::kallsyms_cache::Cache;

/// The list gives no sizes. An address further than this from the last symbol before it is in something else.
const MAX_FUNCTION_SIZE: u64 = 256 << 10;
/// After this many functions at address 0 and none elsewhere, all are taken to be hidden. The kernel is slow to print
/// the rest.
const ENOUGH_HIDDEN: usize = 64;
const READ_BUFFER_LEN: usize = 64 << 10;
/// The size of a packed [`Entry`].
const ENTRY_LEN: usize = 16;
/// A kept table starts with the offset of its names. Then come the entries, and then the names.
const KEPT_HEADER_LEN: u64 = size_of::<u64>() as u64;

/// The functions of the kernel and its modules.
pub struct KernelSymbols {
    /// Packed [`Entry`]s in address order.
    entries: Bytes,
    names: Bytes,
    modules: Vec<String>,
    /// The first address of the kernel, and then of each module.
    bases: Vec<u64>,
}

/// The symbols, while the list is being read.
#[derive(Default)]
struct Listing {
    entries: Vec<Entry>,
    names: String,
    modules: Vec<String>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    /// An offset in the names.
    name: u32,
    /// 0 for an entry that only marks where code ends.
    name_len: u16,
    /// 0 for the kernel itself, else one more than an index into `modules`.
    module: u16,
}

impl Entry {
    fn end_of_code(start: u64, module: u16) -> Entry {
        Entry { start, name: 0, name_len: 0, module }
    }

    fn is_function(&self) -> bool {
        self.name_len > 0
    }

    /// The fields in their order, each in little-endian bytes.
    fn pack(self) -> [u8; ENTRY_LEN] {
        let mut packed = [0; ENTRY_LEN];
        packed[..8].copy_from_slice(&self.start.to_le_bytes());
        packed[8..12].copy_from_slice(&self.name.to_le_bytes());
        packed[12..14].copy_from_slice(&self.name_len.to_le_bytes());
        packed[14..].copy_from_slice(&self.module.to_le_bytes());
        packed
    }

    fn unpack(packed: &[u8; ENTRY_LEN]) -> Entry {
        let [start @ .., name_0, name_1, name_2, name_3, len_0, len_1, module_0, module_1] = *packed;
        Entry {
            start: u64::from_le_bytes(start),
            name: u32::from_le_bytes([name_0, name_1, name_2, name_3]),
            name_len: u16::from_le_bytes([len_0, len_1]),
            module: u16::from_le_bytes([module_0, module_1]),
        }
    }
}

/// A line of the list: `ADDRESS KIND NAME`, and then a tab and `[MODULE]` for a symbol in a module.
struct Line<'a> {
    address: u64,
    /// A letter, as `nm` prints it.
    kind: u8,
    name: &'a str,
    /// Empty for the kernel itself.
    module: &'a str,
}

impl Line<'_> {
    fn parse(text: &str) -> Option<Line<'_>> {
        let (address, rest) = trim_line(text).split_once(' ')?;
        let [kind, b' ', ..] = *rest.as_bytes() else { return None };
        let symbol = rest.get(2..)?;
        let (name, module) = symbol.split_once('\t').unwrap_or((symbol, ""));
        Some(Line { address: parse_hex(address)?, kind, name, module: module.trim_matches(['[', ']']) })
    }

    fn is_function(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W') && !matches!(self.name, "_etext" | "_einittext")
    }
}

/// The kernel function at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// Its name, without compiler suffixes.
    pub name: &'a str,
    /// Its module, without brackets.
    pub module: Option<&'a str>,
    /// Its first address.
    pub start: u64,
    /// The first address of the kernel, or of its module.
    pub base: u64,
    /// Another symbol of the kernel or the same module marks its end. Otherwise the address may as well lie in code
    /// that was loaded behind it after the list was read.
    pub has_known_end: bool,
}

impl KernelSymbols {
    /// Reads the running kernel's symbols. Fails with [`Error::KernelAddressesHidden`] when they are all zero.
    pub fn load() -> Result<KernelSymbols, Error> {
        KernelSymbols::load_from(Path::new("/proc/kallsyms"))
    }

    /// Like [`KernelSymbols::load`], from a list at another path.
    pub fn load_from(path: &Path) -> Result<KernelSymbols, Error> {
        KernelSymbols::read(BufReader::with_capacity(READ_BUFFER_LEN, File::open(path)?))
    }

    /// Parses text in the format of `/proc/kallsyms`, skipping lines that are not.
    pub fn parse(text: &[u8]) -> Result<KernelSymbols, Error> {
        KernelSymbols::read(text)
    }

    /// What [`Self::keep_in`] left in that folder during this boot: the kernel's own functions, without modules.
    pub fn kept_in(folder: &Path) -> Option<KernelSymbols> {
        let table = Cache::in_folder(folder)?.read()?;
        let names_at = u64_at(&table, 0)?;
        let entries = table.slice(KEPT_HEADER_LEN, names_at.checked_sub(KEPT_HEADER_LEN)?)?;
        let names = table.slice(names_at, (table.len() as u64).checked_sub(names_at)?)?;
        let base = Entry::unpack(entries.first_chunk()?).start;
        Some(Self { entries, names, modules: Vec::new(), bases: vec![base] })
    }

    /// Saves the kernel's own functions for later runs, in a folder that only this user can open.
    pub fn keep_in(&self, folder: &Path) {
        let is_own = |packed: &[u8; ENTRY_LEN]| {
            let entry = Entry::unpack(packed);
            entry.is_function() && entry.module == 0
        };
        let entries = self.packed_entries();
        let Some(first) = entries.iter().position(is_own) else { return };
        let mut count = entries[first..].iter().take_while(|packed| is_own(packed)).count();
        // Without a mark of where it ends, the last would claim whatever is loaded behind it.
        if entries.get(first + count).is_none_or(|packed| Entry::unpack(packed).module != 0) {
            count -= 1;
        }
        let own = entries[first..first + count].as_flattened();
        let end = Entry::end_of_code(Entry::unpack(&entries[first + count]).start, 0).pack();
        let names_at = KEPT_HEADER_LEN + (own.len() + end.len()) as u64;
        if let Some(cache) = Cache::in_folder(folder) {
            cache.write(&[&names_at.to_le_bytes(), own, &end, &self.names]);
        }
    }

    /// The function that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let entries = self.packed_entries();
        let (before, after) =
            entries.split_at(entries.partition_point(|packed| Entry::unpack(packed).start <= address));
        let start = Entry::unpack(before.last()?).start;
        if address.wrapping_sub(start) >= MAX_FUNCTION_SIZE {
            return None;
        }
        let aliases = before.iter().rev().map(Entry::unpack).take_while(|entry| entry.start == start);
        let named = aliases.filter(Entry::is_function).filter_map(|entry| Some((self.name_of(entry)?, entry)));
        let (name, entry) = named.min_by_key(|(name, _)| alias_rank(name))?;
        let module = match usize::from(entry.module) {
            0 => None,
            number => self.modules.get(number - 1).map(String::as_str),
        };
        let base = self.bases.get(usize::from(entry.module)).map_or(start, |&base| base.min(start));
        // The kernel is in one piece, but a module's data may lie apart from its code.
        let marks_end = |next: Entry| next.module == entry.module && (module.is_none() || next.is_function());
        let has_known_end = after.first().map(Entry::unpack).is_some_and(marks_end);
        Some(KernelSymbol { name: undecorated(name), module, start, base, has_known_end })
    }

    fn packed_entries(&self) -> &[[u8; ENTRY_LEN]] {
        self.entries.as_chunks().0
    }

    fn name_of(&self, entry: Entry) -> Option<&str> {
        let start = entry.name as usize;
        str::from_utf8(self.names.get(start..start + usize::from(entry.name_len))?).ok()
    }

    fn read(mut input: impl BufRead) -> Result<KernelSymbols, Error> {
        let mut listing = Listing::default();
        let mut hidden = 0;
        let mut bytes = Vec::new();
        while input.read_until(b'\n', &mut bytes)? > 0 {
            if let Some(line) = Line::parse(&String::from_utf8_lossy(&bytes)) {
                if line.address != 0 {
                    listing.add(&line);
                } else if matches!(line.kind, b't' | b'T') {
                    hidden += 1;
                }
            }
            bytes.clear();
            if hidden > ENOUGH_HIDDEN && listing.entries.is_empty() {
                break;
            }
        }
        if listing.entries.is_empty() {
            return Err(if hidden > 0 { Error::KernelAddressesHidden } else { damaged("no kernel symbols listed") });
        }
        Ok(listing.finish())
    }
}

/// The alias with the lowest rank wins. Section markers such as `__sched_text_start` share an address with a real
/// function, and come last.
fn alias_rank(name: &str) -> (bool, usize) {
    let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
    (name.ends_with("text_start"), underscores)
}

impl Listing {
    fn add(&mut self, line: &Line) {
        // `__pfx_` names the padding in front of each function, and `$` starts Arm's mapping symbols.
        if line.name.starts_with("__pfx_") || line.name.starts_with('$') {
            return;
        }
        if let Some(entry) = self.function_entry(line) {
            self.names.push_str(line.name);
            self.entries.push(entry);
        } else if self.entries.last().is_some_and(Entry::is_function)
            && let Some(module) = self.module_number(line.module)
        {
            self.entries.push(Entry::end_of_code(line.address, module));
        }
    }

    /// The entry for a line that lists a function, if its fields fit.
    fn function_entry(&mut self, line: &Line) -> Option<Entry> {
        if !line.is_function() {
            return None;
        }
        Some(Entry {
            start: line.address,
            name: u32::try_from(self.names.len()).ok()?,
            name_len: u16::try_from(line.name.len()).ok()?,
            module: self.module_number(line.module)?,
        })
    }

    /// The symbols of one module are listed together.
    fn module_number(&mut self, module: &str) -> Option<u16> {
        if module.is_empty() {
            return Some(0);
        }
        if self.modules.last().is_none_or(|last| last != module) {
            self.modules.push(module.to_owned());
        }
        u16::try_from(self.modules.len()).ok()
    }

    fn finish(mut self) -> KernelSymbols {
        self.entries.sort_by_key(|entry| entry.start);
        let mut bases = vec![0; self.modules.len() + 1];
        for entry in self.entries.iter().rev().filter(|entry| entry.is_function()) {
            bases[usize::from(entry.module)] = entry.start;
        }
        let packed: Vec<_> = self.entries.into_iter().map(Entry::pack).collect();
        KernelSymbols {
            entries: packed.into_flattened().into(),
            names: self.names.into_bytes().into(),
            modules: self.modules,
            bases,
        }
    }
}
