//! The kernel's records. The first byte picks the layout.

#![no_main]

use nperf_sampler::{Body, Layout};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let layout = Layout { has_period: choice & 1 == 1, register_mask: u64::from(choice >> 1) };
    for record in layout.records(bytes) {
        if let Body::Sample(sample) = record.body {
            assert!(sample.kernel_chain().chain(sample.user_chain()).count() <= bytes.len() / 8);
        }
    }
});
