//! Jitdumps.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut code = nperf_symbolize::JitCode::default();
    code.parse_jitdump(bytes);
    nperf_fuzz::use_jit_code(code, bytes.array_windows().map(|&word| u64::from_ne_bytes(word)));
});
