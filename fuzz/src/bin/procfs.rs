//! The files of /proc and /sys.

#![no_main]

use std::hint::black_box;

use nperf_sampler::procfs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    black_box((procfs::parse_stat(bytes), procfs::parse_status(bytes), procfs::parse_syscall(bytes)));
    black_box(procfs::parse_watched(bytes));
    assert!(procfs::parse_maps(bytes).all(|map| map.start.0.checked_add(map.len).is_some()));
    assert!(procfs::parse_cpu_list(&String::from_utf8_lossy(bytes)).is_none_or(|cpus| cpus.is_sorted()));
});
