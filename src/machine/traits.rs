//! The three things that can be asked: /proc, a target's memory, and its files.
//!
//! Each method's default is the answer of a machine that knows nothing, as for a stored recording.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nperf_sampler::Mmap;
use nperf_sampler::procfs::{BlockedAt, Stat, Status};

use crate::base::{Pid, ProcessAddress, Task, Tid, Time};

#[derive(Clone)]
pub(crate) struct Machine {
    pub proc: Arc<dyn Proc>,
    pub memory: Arc<dyn Memory>,
    pub files: Arc<dyn Files>,
}

/// What the kernel says of tasks now. Most methods are those of [`nperf_sampler::procfs`].
pub(crate) trait Proc: Send + Sync {
    /// The present, which is later than the records.
    fn now(&self) -> Time {
        Time::ZERO
    }

    fn threads(&self, _: Pid) -> Vec<Task> {
        Vec::new()
    }

    fn stat(&self, _: Task) -> Option<Stat> {
        None
    }

    fn process_stat(&self, _: Pid) -> Option<Stat> {
        None
    }

    fn status(&self, _: Tid) -> Option<Status> {
        None
    }

    fn title(&self, _: Pid) -> Option<String> {
        None
    }

    fn maps(&self, _: Tid) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn entry_point(&self, _: Tid) -> Option<ProcessAddress> {
        None
    }

    fn blocked_at(&self, _: Task) -> io::Result<Option<BlockedAt>> {
        Ok(None)
    }

    fn run_time(&self, _: Task) -> Option<Duration> {
        None
    }

    fn watches_only_sockets(&self, _: Task, _set: u32) -> bool {
        false
    }

    /// By how much the kernel's figure for a thread that is running may be behind.
    fn staleness(&self) -> Duration {
        Duration::ZERO
    }

    fn process_cpu_time(&self, _: Pid) -> Option<Duration> {
        None
    }

    fn resident_bytes(&self, _: Pid) -> Option<u64> {
        None
    }

    /// A date that is no later than the start of a process.
    fn started_before(&self, _: Pid) -> Option<SystemTime> {
        None
    }
}

pub(crate) trait Memory: Send + Sync {
    /// Reads a thread's memory as far as it is mapped, without stopping the thread. Returns the length read.
    fn read(&self, _: Tid, _: ProcessAddress, _into: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MappedFile {
    pub path: PathBuf,
    /// That of the file at this path. `None` if the mapped one was deleted, or the path cannot be reached.
    pub inode: Option<u64>,
}

pub(crate) trait Files: Send + Sync {
    /// The paths that may lead to a file which `task` has mapped, best first. The caller checks what it finds there.
    fn paths_to(&self, map: &Mmap<'_>, _task: Task) -> Box<dyn Iterator<Item = PathBuf>> {
        Box::new([mapped_path(map).to_owned()].into_iter())
    }

    /// The file that is mapped at exactly these addresses now. This takes the same time however many mappings there are.
    fn mapped_at(&self, _: Tid, _: &Range<ProcessAddress>) -> Option<MappedFile> {
        None
    }

    /// A thread through which to look at the files of `task`'s process. That one may have ended.
    fn live_thread(&self, task: Task) -> Task {
        task
    }

    /// A symbolic link to the thread's main program.
    fn link_to_program(&self, _: Tid) -> Option<PathBuf> {
        None
    }

    /// The thread's root folder.
    fn root(&self, _: Tid) -> Option<Arc<File>> {
        None
    }

    /// The thread's `/tmp`.
    fn tmp(&self, _: Tid) -> Option<File> {
        None
    }

    /// Opens one of a thread's descriptors for reading and writing, provided that it is a memfd.
    fn shared_memory(&self, _: Task, _descriptor: u32) -> io::Result<File> {
        Err(io::ErrorKind::NotFound.into())
    }

    /// Whether a file has been written since `time`.
    fn was_written_since(&self, _: &Metadata, _time: Time) -> bool {
        false
    }

    /// Whether the process has its files in this process's memory.
    fn is_own_process(&self, _: Pid) -> bool {
        false
    }

    /// Whether the targets have the running kernel's vdso and symbols.
    fn is_running_kernel(&self) -> bool {
        false
    }
}

/// The path in a mapping, less the kernel's note that the file was deleted.
pub(crate) fn mapped_path<'a>(map: &Mmap<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(map.path.strip_suffix(b" (deleted)").unwrap_or(map.path)))
}
