//! Decides which file on this machine, if any, is the one that a recorded process had mapped.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nperf_sampler::{FileIdentity, Mmap, procfs};
use nperf_symbolize::{Access, Elf, open_regular};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dates::{Date, Dates, date_of};
use super::header::Header;
use crate::base::{Notice, Pid, Time};
use crate::machine::RecordedFiles;

/// Matches no file, so the frames in that mapping get a warning and no names.
pub(super) const CHANGED: FileIdentity<'_> = FileIdentity::Inode(u64::MAX);

pub(super) fn path_of<'a>(map: &Mmap<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(map.path))
}

pub(super) struct Binaries {
    dates: Dates,
    is_same_host: bool,
    /// The build id of this machine's vdso, if the recording had the same.
    vdso: Option<Box<[u8]>>,
}

impl Binaries {
    pub fn new(header: &Header, dates: Dates) -> Self {
        let vdso = if header.is_same_system() { own_vdso_build_id() } else { None };
        Self { dates, is_same_host: header.is_same_host(), vdso }
    }

    /// What the file must match that was mapped at `time`.
    pub fn identify<'a>(&'a self, header: &'a Header, map: &Mmap<'a>, time: Time) -> FileIdentity<'a> {
        let FileIdentity::Inode(inode) = map.identity else { return map.identity };
        let path = path_of(map);
        let listed = header.build_ids.get(map.path).map(|id| FileIdentity::BuildId(id));
        if map.path == b"[vdso]" {
            return listed.or(self.vdso.as_deref().map(FileIdentity::BuildId)).unwrap_or(map.identity);
        }
        let Ok(file) = open_regular(path, None) else { return listed.unwrap_or(CHANGED) };
        let Ok(facts) = file.metadata() else { return listed.unwrap_or(CHANGED) };

        // `perf inject --jit` writes these after the recording.
        let is_injected = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"jitted-"));
        let mapped = if is_injected { self.dates.written } else { self.dates.at_latest(time) };
        let modified = modified_at(&facts);
        if let Some(listed) = listed {
            // If it was replaced while perf ran, then perf has listed the id of the new file.
            let was_replaced = self.is_same_host && mapped < modified && modified <= self.dates.written;
            return if was_replaced { CHANGED } else { listed };
        }

        // With no build id, it has to be the very file that was mapped, and untouched since.
        if modified.max(changed_at(&facts)) > mapped {
            return CHANGED;
        }
        let is_same_file = if inode == facts.ino() {
            let has_generation = map.generation != 0 && !is_injected;
            !has_generation || generation_of(&file).is_none_or(|now| now == map.generation as u32)
        } else {
            // Some records have no inode.
            inode == 0 && self.is_same_host
        };
        if is_same_file { FileIdentity::Inode(facts.ino()) } else { CHANGED }
    }

    /// The perf map of a process that began at `born`, if that is known, unless the file is another process's.
    pub fn perf_map(&self, pid: Pid, born: Option<Time>) -> Result<Option<File>, Notice> {
        /// Java writes its map when asked to, which scripts do after they have recorded.
        const GRACE: Duration = Duration::from_secs(600);
        /// The date of a process's start is only an estimate.
        const MARGIN: Duration = Duration::from_secs(10);
        let path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
        let Ok(facts) = path.symlink_metadata() else { return Ok(None) };
        let refuse = |why: &str| Notice::PerfMapRefused { pid, why: why.into() };
        let is_older = born.is_some_and(|born| modified_at(&facts).saturating_add(MARGIN) < self.dates.at_latest(born));
        let is_newer = facts.created().is_ok_and(|created| date_of(created) > self.dates.written.saturating_add(GRACE));
        if !self.is_same_host || is_older || is_newer {
            return Err(refuse("nothing shows that it is from the recorded process"));
        }
        open_regular(&path, Some(facts.uid())).map(Some).map_err(|cause| refuse(&cause.to_string()))
    }
}

fn own_vdso_build_id() -> Option<Box<[u8]>> {
    let vdso = Elf::from_bytes(procfs::vdso()?.into()).ok()?;
    vdso.build_id().map(Box::from)
}

fn modified_at(facts: &Metadata) -> Date {
    facts.modified().map_or(Date::ZERO, date_of)
}

/// When its inode last changed, which `cp -p` cannot set back. That says nothing of a file with several links, since
/// perf links each binary into its cache.
fn changed_at(facts: &Metadata) -> Date {
    if facts.nlink() > 1 {
        return Date::ZERO;
    }
    Date::new(facts.ctime().max(0) as u64, facts.ctime_nsec() as u32)
}

/// Tells a file from an earlier one with its inode number, on the file systems that keep count.
fn generation_of(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the request writes at most a `long`, to a live one.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) };
    (result == 0).then_some(generation as u32)
}

/// Finds binaries by build id, in perf's cache and in the user's folders.
pub(super) struct Copies {
    folders: Vec<PathBuf>,
    /// The binaries in `folders`. It is made when first needed.
    index: Option<FxHashMap<Box<[u8]>, PathBuf>>,
    /// The build ids that have been looked for.
    sought: FxHashSet<Box<[u8]>>,
}

impl Copies {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.to_vec(), index: None, sought: FxHashSet::default() }
    }

    /// Tells `files` of a binary with that build id, if there is one. It looks only once for each id.
    pub fn offer(&mut self, id: &[u8], files: &RecordedFiles) {
        if self.sought.insert(id.into())
            && let Some(copy) = self.find(id)
        {
            files.offer_copy(id, copy);
        }
    }

    fn find(&mut self, id: &[u8]) -> Option<PathBuf> {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (first_byte, other_bytes) = hex.split_at_checked(2)?;
        for cache in self.caches() {
            // An entry is a folder with the binary in it or, in older caches, the binary itself.
            let entry = cache.join(".build-id").join(first_byte).join(other_bytes);
            for path in [entry.join("elf"), entry] {
                if build_id_of_binary(&path).as_deref() == Some(id) {
                    return Some(path);
                }
            }
        }
        let index = self.index.get_or_insert_with(|| index_binaries(&self.folders));
        index.get(id).cloned()
    }

    /// The folders that may be laid out as perf's cache is.
    fn caches(&self) -> Vec<PathBuf> {
        let mut caches = self.folders.clone();
        if let Some(folder) = std::env::var_os("PERF_BUILDID_DIR") {
            caches.push(folder.into());
        }
        if let Some(home) = std::env::home_dir() {
            caches.push(home.join(".debug"));
        }
        caches
    }
}

/// A separate debug file has the same id, but no code to unwind.
fn build_id_of_binary(path: &Path) -> Option<Box<[u8]>> {
    let file = open_regular(path, None).ok()?;
    let elf = Elf::open(file, Access::Read).ok()?;
    let has_code = elf.code_ranges().any(|code| !code.is_empty());
    let has_unwind_info = elf.eh_frame_hdr().is_some() || elf.eh_frame().is_some();
    if has_code && has_unwind_info { elf.build_id().map(Box::from) } else { None }
}

/// Searches breadth first, and gives up after so many entries that a mistaken `/` does no harm.
fn index_binaries(folders: &[PathBuf]) -> FxHashMap<Box<[u8]>, PathBuf> {
    const MAX_ENTRIES: usize = 20_000;
    let mut found = FxHashMap::default();
    let mut queue = VecDeque::from(folders.to_vec());
    for _ in 0..MAX_ENTRIES {
        let Some(path) = queue.pop_front() else { break };
        if let Ok(entries) = fs::read_dir(&path) {
            let room = MAX_ENTRIES.saturating_sub(queue.len());
            for entry in entries.flatten().take(room) {
                queue.push_back(entry.path());
            }
        } else if let Some(id) = build_id_of_binary(&path) {
            found.entry(id).or_insert(path);
        }
    }
    found
}
