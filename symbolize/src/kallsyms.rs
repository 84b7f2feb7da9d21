//! Names for kernel addresses, from `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use crate::Bytes;
use crate::bytes::{parse_hex, u64_at};
use crate::error::{Error, damaged};
use crate::kallsyms_cache::Cache;

/// The list gives no sizes. An address further than this from the last symbol before it is in something else.
const MAX_FUNCTION_SIZE: u64 = 256 << 10;

/// The functions of the kernel and its modules.
pub struct KernelSymbols {
    /// Packed [`Entry`]s in address order.
    entries: Bytes,
    names: Bytes,
    modules: Vec<String>,
    /// The first address of the kernel, and then of each module.
    bases: Vec<u64>,
}

#[derive(Default)]
struct Listing {
    entries: Vec<Entry>,
    names: String,
    modules: Vec<String>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    name: u32,
    /// 0 for an entry that only marks where code ends.
    name_len: u16,
    /// 0 for the kernel itself, else one more than an index into `modules`.
    module: u16,
}

impl Entry {
    fn pack(self) -> [u8; 16] {
        let rest = u64::from(self.name) | u64::from(self.name_len) << 32 | u64::from(self.module) << 48;
        (u128::from(self.start) | u128::from(rest) << 64).to_le_bytes()
    }

    fn unpack(packed: &[u8; 16]) -> Self {
        let bits = u128::from_le_bytes(*packed);
        Self {
            start: bits as u64,
            name: (bits >> 64) as u32,
            name_len: (bits >> 96) as u16,
            module: (bits >> 112) as u16,
        }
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
}

impl KernelSymbols {
    /// Reads the running kernel's symbols. Fails with [`Error::KernelAddressesHidden`] when they are all zero.
    pub fn load() -> Result<KernelSymbols, Error> {
        KernelSymbols::read(BufReader::with_capacity(64 << 10, File::open("/proc/kallsyms")?))
    }

    /// Parses text in the format of `/proc/kallsyms`, skipping lines that are not.
    pub fn parse(text: &[u8]) -> Result<KernelSymbols, Error> {
        KernelSymbols::read(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text))
    }

    /// What [`Self::keep_in`] left in that folder during this boot: the kernel's own functions, without modules.
    pub fn kept_in(folder: &Path) -> Option<KernelSymbols> {
        let table = Cache::in_folder(folder)?.read()?;
        let names_at = u64_at(&table, 0)?;
        Some(Self {
            entries: table.slice(8, names_at.checked_sub(8)?)?,
            names: table.slice(names_at, (table.len() as u64).checked_sub(names_at)?)?,
            modules: Vec::new(),
            bases: vec![u64_at(&table, 8)?],
        })
    }

    /// Saves the kernel's own functions for later runs, in a folder that only this user can open.
    pub fn keep_in(&self, folder: &Path) {
        let (entries, is_own) = (self.entries.as_chunks().0, |entry: Entry| entry.name_len > 0 && entry.module == 0);
        let Some(first) = entries.iter().map(Entry::unpack).position(is_own) else { return };
        let count = entries[first..].iter().take_while(|packed| is_own(Entry::unpack(packed))).count();
        // Without the mark of where they end, the last would claim what follows it.
        let Some(next) = entries.get(first + count).map(Entry::unpack) else { return };
        let end = Entry { name: 0, name_len: 0, module: 0, ..next }.pack();
        let names_at = (8 + 16 * (count as u64 + 1)).to_le_bytes();
        if let Some(cache) = Cache::in_folder(folder) {
            cache.write(&[&names_at, entries[first..][..count].as_flattened(), &end, &self.names]);
        }
    }

    /// The function that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let entries = self.entries.as_chunks().0;
        let before = &entries[..entries.partition_point(|packed| Entry::unpack(packed).start <= address)];
        let start = Entry::unpack(before.last()?).start;
        let name_of =
            |entry: Entry| str::from_utf8(self.names.get(entry.name as usize..)?.get(..entry.name_len.into())?).ok();
        let (name, entry) = (before.iter().rev().map(Entry::unpack).take_while(|entry| entry.start == start))
            .filter(|entry| entry.name_len > 0 && address.wrapping_sub(start) < MAX_FUNCTION_SIZE)
            .filter_map(|entry| Some((name_of(entry)?, entry)))
            // Section markers such as `__sched_text_start` share an address with a real function.
            .min_by_key(|(name, _)| (name.ends_with("text_start"), name.bytes().take_while(|&b| b == b'_').count()))?;
        let module =
            entry.module.checked_sub(1).and_then(|index| self.modules.get(usize::from(index))).map(String::as_str);
        let base = self.bases.get(usize::from(entry.module)).map_or(start, |&base| base.min(start));
        Some(KernelSymbol { name: crate::demangle::undecorated(name), module, start, base })
    }

    fn read(mut input: impl BufRead) -> Result<KernelSymbols, Error> {
        let mut symbols = Listing::default();
        let mut line = Vec::new();
        let mut hidden = 0;
        while input.read_until(b'\n', &mut line)? > 0 {
            match split_line(&line) {
                Some((0, b't' | b'T', _)) => hidden += 1,
                Some((start, kind, rest)) if start != 0 => symbols.add(start, kind, rest),
                _ => {}
            }
            line.clear();
            // Hidden addresses are all hidden, and the kernel takes long to print the rest.
            if hidden > 64 && symbols.entries.is_empty() {
                break;
            }
        }
        if symbols.entries.is_empty() {
            return Err(if hidden > 0 { Error::KernelAddressesHidden } else { damaged("no kernel symbols listed") });
        }
        symbols.entries.sort_by_key(|entry| entry.start);
        let mut bases = vec![0; symbols.modules.len() + 1];
        for entry in symbols.entries.iter().rev().filter(|entry| entry.name_len > 0) {
            bases[usize::from(entry.module)] = entry.start;
        }
        let entries: Vec<_> = symbols.entries.into_iter().map(Entry::pack).collect();
        Ok(Self {
            entries: entries.into_flattened().into(),
            names: symbols.names.into_bytes().into(),
            modules: symbols.modules,
            bases,
        })
    }
}

impl Listing {
    fn add(&mut self, start: u64, kind: u8, rest: &str) {
        let (name, module) = rest.split_once('\t').unwrap_or((rest, ""));
        // `__pfx_` names the padding in front of each function.
        if name.starts_with("__pfx_") || name.starts_with('$') {
            return;
        }
        let is_code = matches!(kind, b't' | b'T' | b'w' | b'W') && !matches!(name, "_etext" | "_einittext");
        match (u32::try_from(self.names.len()), u16::try_from(name.len()), self.module_number(module)) {
            (Ok(offset), Ok(name_len), Some(module)) if is_code => {
                self.names.push_str(name);
                self.entries.push(Entry { start, name: offset, name_len, module });
            }
            _ if self.entries.last().is_some_and(|entry| entry.name_len > 0) => {
                self.entries.push(Entry { start, name: 0, name_len: 0, module: 0 });
            }
            _ => {}
        }
    }

    /// The symbols of one module are listed together.
    fn module_number(&mut self, module: &str) -> Option<u16> {
        let module = module.trim_matches(['[', ']']);
        if module.is_empty() {
            return Some(0);
        }
        if self.modules.last().is_none_or(|last| last != module) {
            self.modules.push(module.to_owned());
        }
        u16::try_from(self.modules.len()).ok()
    }
}

/// Splits `ADDRESS KIND NAME[\t[MODULE]]`.
fn split_line(line: &[u8]) -> Option<(u64, u8, &str)> {
    let (address, rest) = line.trim_ascii_end().split_at_checked(line.iter().position(|&byte| byte == b' ')?)?;
    let [b' ', kind, b' ', rest @ ..] = rest else { return None };
    Some((parse_hex(address)?, *kind, str::from_utf8(rest).ok()?))
}
