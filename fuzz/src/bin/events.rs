//! A list of events on the first line. The next three are the files of a PMU, on which each event's terms are tried.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use nperf_sampler::{EventText, Pmus};
use tempfile::TempDir;

static DEVICES: LazyLock<TempDir> = LazyLock::new(|| {
    let devices = tempfile::tempdir().unwrap();
    for folder in ["cpu/format", "cpu/events"] {
        fs::create_dir_all(devices.path().join(folder)).unwrap();
    }
    fs::write(devices.path().join("cpu/type"), "4").unwrap();
    devices
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    let Ok(events) = EventText::parse_list(lines.next().unwrap_or_default()) else { return };
    assert!(!events.is_empty());
    for file in ["cpu/format/term", "cpu/events/named", "cpu/events/named.scale"] {
        fs::write(DEVICES.path().join(file), lines.next().unwrap_or_default()).unwrap();
    }
    let pmus = Pmus::read_from(DEVICES.path());
    for event in events {
        assert!(!event.name.is_empty() && text.contains(&event.spelling));
        assert!(pmus.all()[0].event(&event.terms).map_or(true, |event| event.scale.is_finite()));
    }
});
