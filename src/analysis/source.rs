//! Reads the source files that a profile names, and tells when they may not be the ones that were built.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use crate::profile::Profile;
use crate::profile::tables::FunctionId;

const MAX_SOURCE_BYTES: u64 = 32 << 20;

pub(crate) fn read_source(path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    let file = nperf_symbolize::open_regular(Path::new(path), None).ok()?;
    file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Some(text.into_owned())
}

pub(super) fn modified(path: &str) -> Option<SystemTime> {
    std::fs::metadata(path).ok()?.modified().ok()
}

/// A warning for each source file of those functions that is newer than the code that was sampled.
pub(crate) fn stale_sources(profile: &Profile, functions: &[FunctionId]) -> BTreeSet<String> {
    let mut uses = BTreeSet::new();
    for location in profile.tables.locations.rows() {
        for frame in location.frames.iter().filter(|frame| functions.contains(&frame.function)) {
            uses.insert((frame.file, location.module));
        }
    }

    let mut warnings = BTreeSet::new();
    for (file, module) in uses {
        let source = &profile.tables.files[file];
        let binary = &profile.tables.modules[module].path;
        // The binary may have been built again since, but what was sampled is no newer than the recording.
        let built = [modified(binary), profile.started_at()].into_iter().flatten().min();
        if let Some(built) = built
            && modified(source).is_some_and(|edited| edited > built)
        {
            warnings.insert(format!(
                "{source} is newer than the {binary} that was sampled, so its lines may be the wrong ones\n  \
                 restore that version of the source, or build and record again"
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_no_part_of_the_first_line() {
        let source = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&source, "\u{feff}int x;").unwrap();
        assert_eq!(read_source(source.path().to_str().unwrap()).unwrap(), "int x;");
    }

    #[test]
    fn only_regular_files_are_read() {
        assert_eq!(read_source("/dev/zero"), None);
    }
}
