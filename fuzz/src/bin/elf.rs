//! ELF files with their symbols and DWARF.

#![no_main]

use std::hint::black_box;

use nperf_symbolize::{Access, Elf, ElfAddress, FileOffset, Search, Symbols};

const PAGE: u64 = 4096;
/// A few addresses in each small function, and few enough in all to keep a run short.
const ADDRESS_STEP: usize = 7;
const MAX_ADDRESSES: usize = 256;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(elf) = Elf::from_bytes(bytes.to_vec().into()) else { return };
    black_box(elf.eh_frame());
    black_box(elf.eh_frame_hdr());
    black_box(elf.code());
    black_box(elf.mapping_addresses(FileOffset(PAGE), PAGE));
    let addresses = elf.code_ranges().flat_map(|range| range.step_by(ADDRESS_STEP));
    let addresses: Vec<_> = addresses.take(MAX_ADDRESSES).collect();
    let symbols = Symbols::new(elf.into(), Search::default(), Access::Read);
    black_box(symbols.debug_frame());
    for address in addresses {
        symbols.lookup(ElfAddress(address), None, &mut Vec::new());
    }
});
