//! Perf maps.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut code = nperf_symbolize::JitCode::default();
    code.parse_perf_map(bytes);
    nperf_fuzz::use_jit_code(code, nperf_fuzz::hex_numbers(bytes));
});
