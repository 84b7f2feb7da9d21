//! The kernel's list of symbols.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(symbols) = nperf_symbolize::KernelSymbols::parse(bytes) else { return };
    for address in nperf_fuzz::hex_numbers(bytes).chain([0, u64::MAX]) {
        std::hint::black_box(symbols.lookup(address));
        std::hint::black_box(symbols.lookup(address.wrapping_sub(1)));
    }
});
