//! The table of a Go program. An input is a list of changes to the program that `fuzz/seed` has built.

#![no_main]

use std::hint::black_box;
use std::sync::LazyLock;

use nperf_symbolize::{Access, Elf, ElfAddress, Search, Symbols};

/// A change is a part of the file, a place in that part, and a byte to put there.
const CHANGE_LEN: usize = 5;
const MAX_CHANGES: usize = 4096;
/// The sizes of the table's header, and of as much of the runtime's `moduledata` as is read.
const HEADER_LEN: usize = 72;
const MODULE_LEN: usize = 384;
/// Only the first functions are looked up, so that changes near the start of each part matter.
const ADDRESS_STEP: usize = 61;
/// The segment of code begins with a page of headers.
const PAGE: u64 = 4096;
const MAX_ADDRESSES: usize = 256;
const PART_LEN: usize = 4096;

struct Program {
    bytes: Vec<u8>,
    /// The offset and length of each part that is changed.
    parts: Vec<(usize, usize)>,
}

static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
    let bytes = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/go-program")).expect("fuzz/seed has run");
    let words: Vec<usize> = bytes.as_chunks().0.iter().map(|&word| usize::from_le_bytes(word)).collect();
    let is_header = |word: &usize| matches!(word.to_le_bytes(), [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
    let header = words.iter().position(is_header).expect("it has a table");
    let offsets = &words[header + 4..][..5];
    // `moduledata` points at the header, and then at the first part.
    let is_module =
        |module: &[usize]| module[1].wrapping_sub(module[0]) == offsets[0] && module[17] == words[header + 1] + 1;
    let module = words.windows(18).position(is_module).expect("it has a moduledata");

    let mut parts = vec![(8 * header, HEADER_LEN), (8 * module, MODULE_LEN), (0, bytes.len())];
    parts.extend(offsets.iter().map(|offset| (8 * header + offset, PART_LEN)));
    // The functions' records follow their index.
    parts.push((8 * header + offsets[4] + 8 * words[header + 1], PART_LEN));
    Program { bytes, parts }
});

libfuzzer_sys::fuzz_target!(|changes: &[u8]| {
    let mut bytes = PROGRAM.bytes.clone();
    for &[part, low, middle, high, byte] in changes.as_chunks::<CHANGE_LEN>().0.iter().take(MAX_CHANGES) {
        let (start, len) = PROGRAM.parts[usize::from(part) % PROGRAM.parts.len()];
        bytes[start + u32::from_le_bytes([low, middle, high, 0]) as usize % len] = byte;
    }
    let Ok(elf) = Elf::from_bytes(bytes.into()) else { return };
    let addresses =
        elf.code_ranges().flat_map(|range| (range.start.saturating_add(PAGE)..range.end).step_by(ADDRESS_STEP));
    let addresses: Vec<_> = addresses.take(MAX_ADDRESSES).collect();
    let symbols = Symbols::new(elf.into(), Search::default(), Access::Read);
    for address in addresses {
        black_box(symbols.go_function_at(address));
        symbols.lookup(ElfAddress(address), None, &mut Vec::new());
    }
});
