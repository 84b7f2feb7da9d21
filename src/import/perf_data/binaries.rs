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
use rustc_hash::FxHashMap;

use super::dates::{Date, Dates, date_of};
use super::header::Header;
use crate::base::{Notice, Pid, Time};

/// Matches no file, so the frames in that mapping get a warning and no names.
const CHANGED: FileIdentity<'_> = FileIdentity::Inode(u64::MAX);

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
        let vdso = || Some(Elf::from_bytes(procfs::vdso()?.into()).ok()?.build_id()?.into());
        Self { dates, is_same_host: header.is_same_host(), vdso: header.is_same_system().then(vdso).flatten() }
    }

    /// What the file must match that was mapped at `time`.
    pub fn identify<'a>(&'a self, header: &'a Header, map: &Mmap<'a>, time: Time) -> FileIdentity<'a> {
        let FileIdentity::Inode(inode) = map.identity else { return map.identity };
        let path = path_of(map);
        let listed = header.build_ids.get(map.path).map(|id| FileIdentity::BuildId(id));
        if map.path == b"[vdso]" {
            return listed.or(self.vdso.as_deref().map(FileIdentity::BuildId)).unwrap_or(map.identity);
        }
        let Some((facts, file)) = open_regular(path, None).and_then(|file| Ok((file.metadata()?, file))).ok() else {
            return listed.unwrap_or(CHANGED);
        };
        // `perf inject --jit` writes these after the recording.
        let is_injected = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"jitted-"));
        let mapped = if is_injected { self.dates.written } else { self.dates.at_latest(time) };
        let modified = facts.modified().map_or(Date::ZERO, date_of);
        let is_same_inode = inode == facts.ino()
            && (map.generation == 0
                || is_injected
                || generation_of(&file).is_none_or(|now| now == map.generation as u32));
        match listed {
            // It was replaced while perf ran, so perf took the id of the new file.
            Some(_) if self.is_same_host && mapped < modified && modified <= self.dates.written => CHANGED,
            Some(id) => id,
            None if modified.max(changed_at(&facts)) > mapped => CHANGED,
            None if is_same_inode || (inode == 0 && self.is_same_host) => FileIdentity::Inode(facts.ino()),
            None => CHANGED,
        }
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
        let is_older = born.is_some_and(|born| {
            facts.modified().map_or(Date::ZERO, date_of).saturating_add(MARGIN) < self.dates.at_latest(born)
        });
        let is_newer = facts.created().is_ok_and(|created| date_of(created) > self.dates.written.saturating_add(GRACE));
        if !self.is_same_host || is_older || is_newer {
            return Err(refuse("nothing shows that it is from the recorded process"));
        }
        open_regular(&path, Some(facts.uid())).map(Some).map_err(|cause| refuse(&cause.to_string()))
    }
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
    /// Made when first needed.
    index: Option<FxHashMap<Box<[u8]>, PathBuf>>,
}

impl Copies {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.to_vec(), index: None }
    }

    pub fn find(&mut self, id: &[u8]) -> Option<PathBuf> {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (head, tail) = hex.split_at_checked(2)?;
        let home = std::env::home_dir().map(|home| home.join(".debug"));
        let caches = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).into_iter().chain(home);
        let entries = self.folders.iter().cloned().chain(caches).map(|top| top.join(".build-id").join(head).join(tail));
        let mut cached = entries.flat_map(|entry| [entry.join("elf"), entry]);
        let found = cached.find(|path| build_id_of_binary(path).as_deref() == Some(id));
        found.or_else(|| self.index.get_or_insert_with(|| index(&self.folders)).get(id).cloned())
    }
}

/// A separate debug file has the same id, but no code to unwind.
fn build_id_of_binary(path: &Path) -> Option<Box<[u8]>> {
    let elf = Elf::open(open_regular(path, None).ok()?, Access::Read).ok()?;
    let has_code = elf.code_ranges().any(|code| !code.is_empty()) && elf.eh_frame_hdr().or(elf.eh_frame()).is_some();
    if has_code { elf.build_id().map(Box::from) } else { None }
}

fn index(folders: &[PathBuf]) -> FxHashMap<Box<[u8]>, PathBuf> {
    const MAX_ENTRIES: usize = 20_000;
    let mut found = FxHashMap::default();
    let mut queue = VecDeque::from(folders.to_vec());
    for _ in 0..MAX_ENTRIES {
        let Some(path) = queue.pop_front() else { break };
        if let Ok(entries) = fs::read_dir(&path) {
            queue.extend(entries.flatten().map(|entry| entry.path()).take(MAX_ENTRIES.saturating_sub(queue.len())));
        } else if let Some(id) = build_id_of_binary(&path) {
            found.entry(id).or_insert(path);
        }
    }
    found
}
