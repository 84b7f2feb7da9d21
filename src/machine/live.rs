//! The machine that nperf runs on, as it is now.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use nperf_sampler::procfs::{self, BlockedAt, Stat, Status};
use nperf_sampler::{Mmap, sys};
use rustix::fs::{Mode, OFlags};

use super::roots::{Roots, open_folder};
use super::traits::{Files, Machine, MappedFile, Memory, Proc, mapped_path};
use crate::base::{Pid, ProcessAddress, Task, Tid, Time, lock};

struct Live {
    is_tickless: bool,
    roots: Mutex<Roots>,
}

impl Machine {
    pub fn live() -> Self {
        let live = Arc::new(Live { is_tickless: !procfs::tickless_cpus().is_empty(), roots: Mutex::default() });
        Self { proc: live.clone(), memory: live.clone(), files: live }
    }
}

impl Proc for Live {
    fn now(&self) -> Time {
        sys::now()
    }

    fn threads(&self, pid: Pid) -> Vec<Task> {
        procfs::threads(pid)
    }

    fn stat(&self, task: Task) -> Option<Stat> {
        procfs::stat(task)
    }

    fn process_stat(&self, pid: Pid) -> Option<Stat> {
        procfs::process_stat(pid)
    }

    fn status(&self, tid: Tid) -> Option<Status> {
        procfs::status(tid)
    }

    fn resident_bytes(&self, pid: Pid) -> Option<u64> {
        procfs::resident_bytes(pid)
    }

    fn title(&self, pid: Pid) -> Option<String> {
        procfs::title(pid)
    }

    fn maps(&self, tid: Tid) -> io::Result<Vec<u8>> {
        procfs::maps(tid)
    }

    fn entry_point(&self, tid: Tid) -> Option<ProcessAddress> {
        procfs::entry_point(tid)
    }

    fn blocked_at(&self, task: Task) -> io::Result<Option<BlockedAt>> {
        procfs::blocked_at(task)
    }

    fn run_time(&self, task: Task) -> Option<Duration> {
        procfs::run_time(task)
    }

    fn watches_only_sockets(&self, task: Task, set: u32) -> bool {
        procfs::watches_only_sockets(task, set)
    }

    /// The figure is as old as the last tick. A CPU without one is brought up to date once a second.
    fn staleness(&self) -> Duration {
        Duration::from_millis(if self.is_tickless { 1000 } else { 4 })
    }

    fn process_cpu_time(&self, pid: Pid) -> Option<Duration> {
        sys::process_cpu_time(pid)
    }

    fn started_before(&self, pid: Pid) -> Option<SystemTime> {
        /// Allows for the coarse clocks of /proc and of files.
        const MARGIN: Duration = Duration::from_secs(1);
        let age = procfs::uptime()?.saturating_sub(procfs::stat(Task::main(pid))?.start);
        SystemTime::now().checked_sub(age + MARGIN)
    }
}

impl Memory for Live {
    fn read(&self, tid: Tid, address: ProcessAddress, into: &mut [u8]) -> io::Result<usize> {
        sys::read_memory(tid, address, into)
    }
}

impl Files for Live {
    /// Each path has its way to fail: `map_files` is root's alone, `root` is wrong after `pivot_root`, and the plain
    /// path is wrong in a container.
    fn paths_to(&self, map: &Mmap<'_>, task: Task) -> Box<dyn Iterator<Item = PathBuf>> {
        let path = mapped_path(map).to_owned();
        let folder = PathBuf::from(format!("/proc/{}", task.tid));
        let paths = [
            folder.join(format!("map_files/{:x}-{:x}", map.start.0, map.end().0)),
            folder.join("root").join(path.strip_prefix("/").unwrap_or(&path)),
            path.clone(),
            folder.join("exe"),
        ];
        // The descriptors are listed only if none of those will do.
        let descriptors = std::iter::once_with(move || descriptors_of_deleted(path, folder)).flatten();
        Box::new(paths.into_iter().chain(descriptors))
    }

    fn mapped_at(&self, tid: Tid, range: &Range<ProcessAddress>) -> Option<MappedFile> {
        // Any user who may read the mappings may read these links, though only root may follow them.
        let link = fs::read_link(format!("/proc/{tid}/map_files/{:x}-{:x}", range.start.0, range.end.0)).ok()?;
        if let Some(path) = link.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            return Some(MappedFile { path: OsStr::from_bytes(path).into(), inode: None });
        }
        let in_its_root = PathBuf::from(format!("/proc/{tid}/root")).join(link.strip_prefix("/").unwrap_or(&link));
        Some(MappedFile { inode: fs::metadata(in_its_root).ok().map(|facts| facts.ino()), path: link })
    }

    /// The process may have put anything there, and to open a device can have effects. So it is looked at first.
    fn shared_memory(&self, Task { pid, tid }: Task, descriptor: u32) -> io::Result<File> {
        let path = format!("/proc/{pid}/task/{tid}/fd/{descriptor}");
        let held = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let own_path = format!("/proc/thread-self/fd/{}", held.as_raw_fd());
        if !fs::read_link(&own_path)?.as_os_str().as_bytes().starts_with(b"/memfd:")
            || !fs::metadata(&own_path)?.is_file()
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // A lease on it would hold up an open that may block.
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(own_path)
    }

    /// /proc says little of a process whose main thread has exited, and a thread may end before its record is read.
    fn live_thread(&self, task: Task) -> Task {
        const MOST_TRIED: usize = 8;
        let is_alive = |&Task { pid, tid }: &Task| fs::metadata(format!("/proc/{pid}/task/{tid}/root")).is_ok();
        if is_alive(&task) {
            return task;
        }
        procfs::threads(task.pid).into_iter().take(MOST_TRIED).find(is_alive).unwrap_or(task)
    }

    fn link_to_program(&self, tid: Tid) -> Option<PathBuf> {
        Some(format!("/proc/{tid}/exe").into())
    }

    fn root(&self, tid: Tid) -> Option<Arc<File>> {
        lock(&self.roots).of(tid)
    }

    fn tmp(&self, tid: Tid) -> Option<File> {
        open_folder(&format!("/proc/{tid}/root/tmp"))
    }

    /// A date in the future, as a file server's clock can give, does not count.
    fn was_written_since(&self, facts: &Metadata, time: Time) -> bool {
        // In this order, a stall between the two clocks only makes the file look older.
        let passed = sys::now().since(time);
        facts.modified().is_ok_and(|written| written.elapsed().is_ok_and(|age| age < passed))
    }

    fn is_own_process(&self, pid: Pid) -> bool {
        pid == Pid::own()
    }

    fn is_running_kernel(&self) -> bool {
        true
    }
}

/// A memfd or a deleted file may still be open in the process, whose folder in /proc is `folder`.
fn descriptors_of_deleted(path: PathBuf, folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    const MOST_TRIED: usize = 4096;
    let mut wanted = path.into_os_string();
    wanted.push(" (deleted)");
    let entries = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten();
    let links = entries.take(MOST_TRIED).map(|entry| entry.path());
    links.filter(move |link| fs::read_link(link).is_ok_and(|target| target == wanted))
}
