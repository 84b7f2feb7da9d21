//! ELF files with their symbols and DWARF.

#![no_main]

use std::hint::black_box;

use nperf_symbolize::{Access, Elf, ElfAddress, FileOffset, Search, Symbols};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(elf) = Elf::from_bytes(bytes.to_vec().into()) else { return };
    black_box((elf.eh_frame(), elf.eh_frame_hdr(), elf.code(), elf.mapping_address(FileOffset(4096), 4096)));
    let addresses: Vec<_> = elf.code_ranges().flat_map(|range| range.step_by(7)).take(256).collect();
    let symbols = Symbols::new(elf.into(), Search::default(), Access::Read);
    black_box(symbols.debug_frame());
    for address in addresses {
        symbols.lookup(ElfAddress(address), None, &mut Vec::new());
    }
});
