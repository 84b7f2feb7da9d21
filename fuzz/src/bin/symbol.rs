//! Mangled symbols.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = nperf_symbolize::Name::of(bytes);
    assert!(name.plain.len() <= nperf_symbolize::MAX_NAME_LEN);
});
