//! The kernel's records. The first byte picks one of nperf's own layouts, and the last eight any other.

#![no_main]

use nperf_sampler::{Body, Layout};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let own = Layout::of_own_events(u64::from(choice >> 1));
    check(if choice & 1 == 1 { own.with_period() } else { own }, bytes);

    if let Some(&last) = bytes.last_chunk() {
        let bits = u64::from_le_bytes(last);
        let foreign = Layout {
            sample_type: bits & 0xff_ffff,
            read_format: bits >> 24 & 0x1f,
            branch_type: bits >> 32,
            has_trailer: choice & 1 == 1,
            ..own
        };
        check(foreign, bytes);
    }
});

fn check(layout: Layout, bytes: &[u8]) {
    for record in layout.records(bytes) {
        if let Body::Sample(sample) = record.body {
            assert!(sample.kernel_chain().count() + sample.user_chain().count() <= bytes.len() / 8);
        }
    }
}
