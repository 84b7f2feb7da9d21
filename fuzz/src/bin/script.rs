//! The text of `perf script`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| nperf_fuzz::use_profile(bytes));
