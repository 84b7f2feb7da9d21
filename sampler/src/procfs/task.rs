//! Which processes and threads there are, whose they are, and what they run.

use std::fs;
use std::time::Duration;

use super::read::{numbered_entries, read_small};
use crate::ids::{Pid, Task, Tid};
use crate::sys;

/// Every process.
pub fn processes() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

/// The threads of a process.
pub fn threads(pid: Pid) -> Vec<Task> {
    numbered_entries(&format!("/proc/{pid}/task")).map(|tid| Task { pid, tid: Tid(tid) }).collect()
}

/// The children that a thread has started and that have not been reaped. A kernel may be built not to tell.
pub fn children(Task { pid, tid }: Task) -> Vec<Pid> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    text.split_whitespace().filter_map(|child| child.parse().ok()).map(Pid).collect()
}

/// A thread's cgroup in the hierarchy that perf events use, as a path from its root.
pub(crate) fn perf_cgroup(Task { pid, tid }: Task) -> Option<std::path::PathBuf> {
    let text = std::fs::read(format!("/proc/{pid}/task/{tid}/cgroup")).ok()?;
    let mut version_2 = None;
    for line in String::from_utf8_lossy(&text).lines() {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        if controllers.split(',').any(|controller| controller == "perf_event") {
            return Some(path.into());
        }
        if controllers.is_empty() {
            version_2 = Some(path.into());
        }
    }
    version_2
}

/// How many descriptors this process has open.
pub fn open_descriptors() -> u64 {
    numbered_entries("/proc/thread-self/fd").count() as u64
}

/// How much of a process's memory is in RAM.
pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let mut buffer = [0; 160];
    let text = read_small(format!("/proc/{pid}/statm"), &mut buffer).ok()?;
    let pages: u64 = str::from_utf8(text).ok()?.split(' ').nth(1)?.parse().ok()?;
    pages.checked_mul(sys::page_size() as u64)
}

/// A thread's CPU time to the nanosecond, if the kernel keeps scheduler statistics.
pub fn run_time(Task { pid, tid }: Task) -> Option<Duration> {
    let mut buffer = [0; 96];
    let text = read_small(format!("/proc/{pid}/task/{tid}/schedstat"), &mut buffer).ok()?;
    match str::from_utf8(text).ok()?.trim() {
        "0 0 0" => None,
        numbers => numbers.split(' ').next()?.parse().ok().map(Duration::from_nanos),
    }
}

/// A thread's `status` file.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// Its process.
    pub pid: Pid,
    /// That process's id in its own PID namespace.
    pub inner_pid: Pid,
    /// Its own id there.
    pub inner_tid: Tid,
    /// The user that it creates files as.
    pub uid: u32,
}

/// Reads the `status` file of any thread, whatever its process.
pub fn status(tid: Tid) -> Option<Status> {
    parse_status(&fs::read(format!("/proc/{tid}/status")).ok()?)
}

/// Parses a `status` file.
pub fn parse_status(text: &[u8]) -> Option<Status> {
    let text = String::from_utf8_lossy(text);
    let last_number_of = |key| {
        let numbers = text.lines().find_map(|line| line.strip_prefix(key))?;
        numbers.split_whitespace().last()?.parse().ok()
    };
    let pid = Pid(last_number_of("Tgid:")?);
    let inner_tid = last_number_of("NSpid:").or_else(|| last_number_of("Pid:")).map_or(pid.main_thread(), Tid);
    Some(Status { pid, inner_pid: last_number_of("NStgid:").map_or(pid, Pid), inner_tid, uid: last_number_of("Uid:")? })
}

/// The start of a process's command line, word by word.
pub fn command_line(pid: Pid) -> Vec<String> {
    let mut buffer = [0; 4096];
    let text = read_small(format!("/proc/{pid}/cmdline"), &mut buffer).unwrap_or_default();
    String::from_utf8_lossy(text).split_terminator('\0').map(str::to_owned).collect()
}

/// A process's command line as one text, or the title that it has put there.
pub fn title(pid: Pid) -> Option<String> {
    let title = command_line(pid).join(" ").trim_end().to_owned();
    (!title.is_empty()).then_some(title)
}
