//! The memory through which a process shares its heap's samples.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    #[cfg(fuzzing)]
    nperf::read_heap_scribbles(bytes);
    std::hint::black_box(bytes);
});
