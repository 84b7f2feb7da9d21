//! What the fuzz targets share: using all of whatever was parsed.

use std::hint::black_box;
use std::sync::LazyLock;

use nperf::{Filter, Format, Profile};
use nperf_symbolize::JitCode;
use tempfile::NamedTempFile;

fn open(bytes: &[u8]) -> nperf::Result<Profile> {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), bytes).unwrap();
    Profile::open(FILE.path())
}

/// Opens a profile, walks it, filters it, and checks that it can be saved and opened again.
pub fn use_profile(bytes: &[u8]) {
    let Ok(profile) = open(bytes) else { return };
    black_box((profile.duration(), profile.started_at()));
    for stack in profile.stacks() {
        black_box((stack.thread_name(), stack.spans().count()));
        stack.frames().for_each(|frame| _ = black_box((frame.function(), frame.file(), frame.line())));
    }
    let _ = profile.for_each_sample(|sample| _ = black_box((sample.time(), sample.cpu(), sample.stack().state())));
    profile.span_instances().for_each(|instance| _ = black_box((instance.name(), instance.duration())));
    let _ = profile.filter(&Filter::new().time(..std::time::Duration::from_millis(20)));
    let _ = profile.write(Format::Folded, std::io::sink());
    let mut saved = Vec::new();
    profile.write(Format::Native, &mut saved).unwrap();
    assert_eq!(open(&saved).unwrap().sample_count(), profile.sample_count());
}

/// Names each of the addresses, and the one after it, at the earliest and the latest time.
pub fn use_jit_code(mut code: JitCode, addresses: impl Iterator<Item = u64>) {
    for address in addresses.flat_map(|address| [address, address.wrapping_add(1)]) {
        for load in [0, u64::MAX].into_iter().filter_map(|time| code.lookup(address, time)) {
            load.frames(address, &mut Vec::new());
            black_box(load.unwind_info());
        }
    }
    code.forget_before(u64::MAX);
}

/// The hexadecimal numbers in a text.
pub fn hex_numbers(text: &[u8]) -> impl Iterator<Item = u64> {
    text.split(|byte| !byte.is_ascii_hexdigit())
        .filter_map(|word| u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok())
}
