//! The memory through which a process shares its spans.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    #[cfg(fuzzing)]
    nperf::read_scribbles(bytes);
    std::hint::black_box(bytes);
});
