//! Finds Go's table in a file, and checks that it belongs to that file's code.
//!
//! The table's header says where its parts begin. The runtime's `moduledata`, which begins with a pointer to the
//! header, says the same again, and also where the code is. Neither need have a section or a symbol.

use std::ops::{ControlFlow, Range};

use crate::elf::{Contents, Elf};
use crate::error::{Error, Result, damaged};

/// The table has the first name unless the program is position-independent. An external linker then leaves it no
/// section of its own, before Go 1.26.
const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MARK_SECTION: &str = ".go.buildinfo";
/// How many places are tried for the header, and for `moduledata` with each. A program may embed other Go programs.
const MAX_CANDIDATES: usize = 8;

/// Places in `moduledata`, in words. A slice is an address, a length and a capacity.
mod word {
    pub const NAMES: usize = 1;
    pub const UNIT_FILES: usize = 4;
    pub const PATHS: usize = 7;
    pub const VALUES: usize = 10;
    pub const FUNCTIONS: usize = 13;
    pub const INDEX: usize = 16;
    pub const MIN_PC: usize = 20;
    pub const MAX_PC: usize = 21;
    pub const TEXT: usize = 22;
    /// `gofunc` is among these. Releases move it without a change to the table's version.
    pub const AROUND_GOFUNC: std::ops::Range<usize> = 38..48;
}

/// The same before Go 1.16, when the table was all one part.
mod old_word {
    pub const TABLE: usize = 0;
    pub const INDEX: usize = 3;
    pub const FILES: usize = 6;
    pub const MIN_PC: usize = 10;
    pub const MAX_PC: usize = 11;
    pub const TEXT: usize = 12;
}

/// The first release with each form of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    Go12,
    Go116,
    Go118,
    Go120,
}

impl Version {
    const ALL: [Version; 4] = [Version::Go12, Version::Go116, Version::Go118, Version::Go120];

    /// From Go 1.18 on, the index has offsets of 32 bits in place of whole addresses.
    pub fn index_row_size(self) -> usize {
        if self >= Version::Go118 { 2 * size_of::<u32>() } else { 2 * size_of::<u64>() }
    }

    /// The magic number, two zeros, the unit of code addresses, and the size of a pointer.
    fn first_word(self, pc_unit: u8) -> u64 {
        let magic = match self {
            Version::Go12 => 0xfb,
            Version::Go116 => 0xfa,
            Version::Go118 => 0xf0,
            Version::Go120 => 0xf1,
        };
        u64::from_le_bytes([magic, 0xff, 0xff, 0xff, 0, 0, pc_unit, 8])
    }
}

/// The units of code addresses on x86-64 and on arm64.
const PC_UNITS: [u8; 2] = [1, 4];

/// The parts of a table.
pub(super) struct Parts {
    pub version: Version,
    pub pc_unit: u8,
    pub function_count: u64,
    /// The address that functions' offsets count from.
    pub text: u64,
    /// From the first function to the end of the last.
    pub code: Range<u64>,
    /// `funcnametab`: the names of functions.
    pub names: Contents,
    /// `cutab`: for each unit's file numbers, offsets in `paths`.
    pub unit_files: Contents,
    /// `filetab`: the paths of source files.
    pub paths: Contents,
    /// `pctab`: values that vary with the program counter.
    pub values: Contents,
    /// `ftab`: for each function, its address and the offset of its record.
    pub index: Contents,
    /// `pclntable`: the functions' records.
    pub functions: Contents,
    /// One of these is the address that the offsets of inline trees count from.
    pub possible_tree_bases: Vec<u64>,
}

/// Whether the file's sections mark it as a Go program or library. This reads nothing but headers.
pub fn is_go(elf: &Elf) -> bool {
    elf.has_section(MARK_SECTION) || TABLE_SECTIONS.iter().any(|name| elf.has_section(name))
}

/// Gives `None` if the file is not Go's, or has 32-bit code.
pub(super) fn find(elf: &Elf) -> Result<Option<Parts>> {
    if !elf.is_64() {
        return Ok(None);
    }
    if let Some(header) = TABLE_SECTIONS.iter().find_map(|name| elf.section_address(name)) {
        return with_header(elf, header).map(Some);
    }
    let is_marked = is_go(elf);
    if !is_marked && elf.has_section_headers() {
        return Ok(None);
    }
    let first_words: Vec<u64> =
        Version::ALL.iter().flat_map(|version| PC_UNITS.map(|unit| version.first_word(unit))).collect();
    match elf.find_word(&first_words, first_that_works(|header| with_header(elf, header).ok())).flatten() {
        None if is_marked => Err(damaged("its Go table is missing or damaged")),
        parts => Ok(parts),
    }
}

/// Makes a search end at the first address for which `attempt` has a result, or else after a few attempts.
fn first_that_works<T>(attempt: impl Fn(u64) -> Option<T>) -> impl FnMut(u64) -> ControlFlow<Option<T>> {
    let mut attempts = 0;
    move |address| {
        attempts += 1;
        match attempt(address) {
            None if attempts < MAX_CANDIDATES => ControlFlow::Continue(()),
            result => ControlFlow::Break(result),
        }
    }
}

pub(super) fn foreign() -> Error {
    damaged("its Go table is damaged, or is another program's")
}

struct Header {
    version: Version,
    pc_unit: u8,
    function_count: u64,
    /// The addresses of the five parts, in the order of `moduledata`. They mean nothing before Go 1.16.
    starts: [u64; 5],
}

impl Header {
    fn read(elf: &Elf, address: u64) -> Result<Header> {
        let mut words = [[0; size_of::<u64>()]; 9];
        elf.contents_at(address, u64::MAX)?.fill(0, words.as_flattened_mut())?;
        let words = words.map(u64::from_le_bytes);
        let mut forms = Version::ALL.into_iter().flat_map(|version| PC_UNITS.map(|unit| (version, unit)));
        let (version, pc_unit) = forms
            .find(|&(version, unit)| version.first_word(unit) == words[0])
            .ok_or_else(|| damaged("its Go table is damaged, or of an unknown version"))?;
        // Before the offsets come the numbers of functions and of files, and from Go 1.18 on a place for `text`.
        let first_offset = if version == Version::Go116 { 3 } else { 4 };
        let starts = std::array::from_fn(|part| address.wrapping_add(words[first_offset + part]));
        Ok(Header { version, pc_unit, function_count: words[1], starts })
    }
}

fn with_header(elf: &Elf, address: u64) -> Result<Parts> {
    let header = Header::read(elf, address)?;
    let with_module = if header.version == Version::Go12 { with_old_module } else { with_module };
    let parts = elf.find_pointer(address, first_that_works(|module| with_module(elf, &header, module)));
    parts.flatten().ok_or_else(foreign)
}

/// Gives `None` unless there is a `moduledata` at this address that agrees with the header.
fn with_module(elf: &Elf, header: &Header, address: u64) -> Option<Parts> {
    let module = elf.relocated_words(address, word::AROUND_GOFUNC.end).ok()?;
    let possible_tree_bases = module.get(word::AROUND_GOFUNC)?.to_vec();
    let starts = [word::NAMES, word::UNIT_FILES, word::PATHS, word::VALUES, word::FUNCTIONS].map(|slice| module[slice]);
    // The index has one more row, for the end of the last function.
    if starts != header.starts || header.function_count.checked_add(1)? != module[word::INDEX + 1] {
        return None;
    }
    let part = |slice, item_size| slice_in(elf, &module[slice..], item_size);
    Some(Parts {
        version: header.version,
        pc_unit: header.pc_unit,
        function_count: header.function_count,
        text: module[word::TEXT],
        code: module[word::MIN_PC]..module[word::MAX_PC],
        names: part(word::NAMES, 1)?,
        unit_files: part(word::UNIT_FILES, size_of::<u32>())?,
        paths: part(word::PATHS, 1)?,
        values: part(word::VALUES, 1)?,
        index: part(word::INDEX, header.version.index_row_size())?,
        functions: part(word::FUNCTIONS, 1)?,
        possible_tree_bases,
    })
}

fn with_old_module(elf: &Elf, header: &Header, address: u64) -> Option<Parts> {
    let module = elf.relocated_words(address, old_word::TEXT + 1).ok()?;
    let text = *module.get(old_word::TEXT)?;
    if header.function_count.checked_add(1)? != module[old_word::INDEX + 1] {
        return None;
    }
    let part = |slice, item_size| slice_in(elf, &module[slice..], item_size);
    Some(Parts {
        version: header.version,
        pc_unit: header.pc_unit,
        function_count: header.function_count,
        text,
        code: module[old_word::MIN_PC]..module[old_word::MAX_PC],
        names: part(old_word::TABLE, 1)?,
        unit_files: part(old_word::FILES, size_of::<u32>())?,
        paths: part(old_word::TABLE, 1)?,
        values: part(old_word::TABLE, 1)?,
        index: part(old_word::INDEX, header.version.index_row_size())?,
        functions: part(old_word::TABLE, 1)?,
        possible_tree_bases: Vec::new(),
    })
}

/// The items of the Go slice that these words begin with.
fn slice_in(elf: &Elf, words: &[u64], item_size: usize) -> Option<Contents> {
    let &[address, count] = words.first_chunk()?;
    elf.contents_at(address, count.checked_mul(item_size as u64)?).ok()
}
