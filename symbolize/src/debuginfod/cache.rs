//! The folder of downloads that all debuginfod clients share, kept by the settings that elfutils stores in it.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use tempfile::NamedTempFile;

use crate::bytes::to_hex;
use crate::elf::{Access, Elf};
use crate::error::Error;
use crate::open::open_regular;

/// A file in the cache that holds a number of seconds.
struct Setting {
    file_name: &'static str,
    default_secs: u64,
}

/// After no server had a build, none is asked for it again for this long.
const MISS_LIFETIME: Setting = Setting { file_name: "cache_miss_s", default_secs: 600 };
const MAX_UNUSED_AGE: Setting = Setting { file_name: "max_unused_age_s", default_secs: 7 * 86_400 };
/// The date of this file is that of the last cleaning.
const CLEAN_INTERVAL: Setting = Setting { file_name: "cache_clean_interval_s", default_secs: 86_400 };
const MAX_SETTING_LEN: u64 = 256;

const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
const UNCHANGED: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };

pub(super) struct Cache {
    folder: PathBuf,
    /// Misses are noted apart from the shared cache, where older clients take an empty file for debug info.
    misses: Option<PathBuf>,
}

impl Cache {
    pub fn new(folder: PathBuf, misses: Option<PathBuf>) -> Cache {
        Cache { folder, misses }
    }

    fn path_of(&self, build_id: &[u8]) -> PathBuf {
        self.folder.join(to_hex(build_id)).join("debuginfo")
    }

    pub fn find(&self, build_id: &[u8]) -> Option<PathBuf> {
        let path = self.path_of(build_id);
        if !has_build_id(&open_regular(&path, None).ok()?, build_id) {
            return None;
        }
        // Cleaning goes by the time of access, which most mounts do not keep up. The cache may be read-only.
        let _ = set_times(&path, NOW, UNCHANGED);
        Some(path)
    }

    /// A file to download into, which vanishes unless it is added.
    pub fn new_draft(&self) -> Result<NamedTempFile, Error> {
        fs::create_dir_all(&self.folder).map_err(|cause| self.cannot_write(cause))?;
        NamedTempFile::new_in(&self.folder).map_err(|cause| self.cannot_write(cause))
    }

    pub fn add(&self, build_id: &[u8], draft: NamedTempFile) -> Result<PathBuf, Error> {
        let path = self.path_of(build_id);
        fs::create_dir_all(self.folder.join(to_hex(build_id))).map_err(|cause| self.cannot_write(cause))?;
        draft.persist(&path).map_err(|failure| self.cannot_write(failure.error))?;
        // A cache that no other client has used needs this file, or it would never be due for cleaning.
        if let Ok(mut file) = File::create_new(self.folder.join(CLEAN_INTERVAL.file_name)) {
            let _ = write!(file, "{}", CLEAN_INTERVAL.default_secs);
        }
        Ok(path)
    }

    fn cannot_write(&self, cause: io::Error) -> Error {
        let folder = self.folder.display();
        Error::Download(format!("cannot write to {folder}: {cause}; set DEBUGINFOD_CACHE_PATH to another folder"))
    }

    /// Whether nperf has noted a miss lately, or elfutils has, which leaves an empty file in place of the debug info.
    pub fn has_recent_miss(&self, build_id: &[u8]) -> bool {
        let lifetime = self.setting(MISS_LIFETIME);
        let is_recent_note = |path: PathBuf| {
            let Ok(status) = path.metadata() else { return false };
            status.len() == 0 && age(status.modified()).is_some_and(|age| age < lifetime)
        };
        is_recent_note(self.path_of(build_id))
            || self.misses.as_ref().is_some_and(|misses| is_recent_note(misses.join(to_hex(build_id))))
    }

    pub fn note_miss(&self, build_id: &[u8]) -> io::Result<()> {
        if let Some(misses) = &self.misses {
            fs::create_dir_all(misses)?;
            NamedTempFile::new_in(misses)?.persist(misses.join(to_hex(build_id)))?;
        }
        Ok(())
    }

    /// Removes what no client has used for long. What cannot be removed stays for the next round.
    pub fn clean_if_due(&self) {
        let clock = self.folder.join(CLEAN_INTERVAL.file_name);
        let Ok(status) = clock.metadata() else { return };
        // The date is set first, so that other clients do not clean at the same time.
        if !is_older(status.modified(), self.setting(CLEAN_INTERVAL)) || set_times(&clock, NOW, NOW).is_err() {
            return;
        }
        let max_age = self.setting(MAX_UNUSED_AGE);
        for (build, status) in entries(&self.folder) {
            if status.is_dir() && is_named_by_build_id(&build) {
                remove_unused_files(&build.path(), max_age);
                // This fails unless it is empty. A new one may be about to get another client's download.
                if is_older(status.modified(), max_age) {
                    let _ = fs::remove_dir(build.path());
                }
            }
        }
        let miss_lifetime = self.setting(MISS_LIFETIME);
        for (note, status) in self.misses.iter().flat_map(|misses| entries(misses)) {
            if is_named_by_build_id(&note) && is_older(status.modified(), miss_lifetime) {
                let _ = fs::remove_file(note.path());
            }
        }
    }

    fn setting(&self, setting: Setting) -> Duration {
        Duration::from_secs(read_number(&self.folder.join(setting.file_name)).unwrap_or(setting.default_secs))
    }
}

pub(super) fn has_build_id(file: &File, build_id: &[u8]) -> bool {
    let Ok(file) = file.try_clone() else { return false };
    Elf::open(file, Access::Read).is_ok_and(|elf| elf.build_id() == Some(build_id) && elf.damage().is_none())
}

/// The number that a file begins with.
fn read_number(path: &Path) -> Option<u64> {
    let text = io::read_to_string(open_regular(path, None).ok()?.take(MAX_SETTING_LEN)).ok()?;
    text.trim_start_matches('\u{feff}').split_whitespace().next()?.parse().ok()
}

/// Only the kinds of file that clients download are removed, in case the folder has some other use too.
fn remove_unused_files(build: &Path, max_age: Duration) {
    for (file, status) in entries(build) {
        let name = file.file_name();
        let is_download = name == "debuginfo" || name == "executable" || name.as_bytes().starts_with(b"source");
        if is_download && status.is_file() && is_older(status.accessed(), max_age) {
            let _ = fs::remove_file(file.path());
        }
    }
}

/// Symbolic links are not followed.
fn entries(folder: &Path) -> impl Iterator<Item = (DirEntry, Metadata)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.metadata().ok().map(|status| (entry, status)))
}

fn is_named_by_build_id(entry: &DirEntry) -> bool {
    entry.file_name().as_bytes().iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn age(date: io::Result<SystemTime>) -> Option<Duration> {
    date.ok()?.elapsed().ok()
}

fn is_older(date: io::Result<SystemTime>, limit: Duration) -> bool {
    age(date).is_some_and(|age| age >= limit)
}

fn set_times(path: &Path, last_access: Timespec, last_modification: Timespec) -> rustix::io::Result<()> {
    rustix::fs::utimensat(CWD, path, &Timestamps { last_access, last_modification }, AtFlags::empty())
}
