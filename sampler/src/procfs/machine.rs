//! The machine's settings, CPUs, clocks and cgroups.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::stat::ticks;
use crate::ids::Tid;
use crate::sys::MAX_CPUS;

/// A number from `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The CPUs that are online, which may be more than this process may use.
pub fn online_cpus() -> io::Result<Vec<u32>> {
    match fs::read_to_string("/sys/devices/system/cpu/online") {
        Ok(list) => parse_cpu_list(&list).ok_or(io::ErrorKind::InvalidData.into()),
        // A chroot may have /proc without /sys.
        Err(_) => Ok(cpu_lines(&fs::read_to_string("/proc/stat")?).map(|(cpu, _)| cpu).collect()),
    }
}

/// Parses a list such as `0-3,8`, of CPUs below 8,192. The result is sorted.
pub fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut is_chosen = [false; MAX_CPUS];
    for part in list.trim().split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first: usize = first.trim().parse().ok()?;
        let last: usize = last.trim().parse().ok()?;
        if first > last {
            return None;
        }
        is_chosen.get_mut(first..=last)?.fill(true);
    }
    Some((0..).zip(is_chosen).filter_map(|(cpu, is_chosen)| is_chosen.then_some(cpu)).collect())
}

/// How many nanoseconds this process's time namespace adds to `CLOCK_MONOTONIC`.
pub(crate) fn monotonic_offset() -> Option<i64> {
    // The first line reads `monotonic SECONDS NANOSECONDS`.
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut words = offsets.lines().next()?.split_whitespace().skip(1);
    let seconds: i64 = words.next()?.parse().ok()?;
    let nanoseconds: i64 = words.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

/// The time since the boot, on the clock of [`Stat::start`](super::Stat::start).
pub fn uptime() -> Option<Duration> {
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// How some CPUs have spent their time since the boot, to the clock tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    /// Running threads. Most kernels only sample this, at their ticks.
    pub in_threads: Duration,
    /// Idle, in interrupts, or taken by the hypervisor. Tickless kernels measure the idle time exactly.
    pub elsewhere: Duration,
}

/// Adds up the lines of `/proc/stat` for those CPUs, which are sorted.
pub fn cpu_times(cpus: &[u32]) -> Option<CpuTimes> {
    let text = fs::read_to_string("/proc/stat").ok()?;
    let mut sum = CpuTimes::default();
    for (_, numbers) in cpu_lines(&text).filter(|(cpu, _)| cpus.binary_search(cpu).is_ok()) {
        let times: Vec<_> = numbers.split(' ').flat_map(str::parse).map(ticks).collect();
        let [user, nice, system, idle, iowait, irq, softirq, steal, ..] = times[..] else { return None };
        sum.in_threads += user + nice + system;
        sum.elsewhere += idle + iowait + irq + softirq + steal;
    }
    Some(sum)
}

/// Each CPU that `/proc/stat` has a line for, with the rest of that line.
fn cpu_lines(stat: &str) -> impl Iterator<Item = (u32, &str)> {
    stat.lines().filter_map(|line| {
        let (cpu, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
        Some((cpu.parse().ok()?, rest))
    })
}

/// Whether this process is in a PID namespace from which it cannot see all others.
pub fn is_in_pid_namespace() -> bool {
    /// The kernel's `PROC_PID_INIT_INO`.
    const FIRST_NAMESPACE: &str = "pid:[4026531836]";
    fs::read_link("/proc/self/ns/pid").is_ok_and(|namespace| namespace != Path::new(FIRST_NAMESPACE))
}

/// The CPU time of a version 2 cgroup and those below it.
pub fn cgroup_cpu_time(folder: &Path) -> Option<Duration> {
    let text = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let microseconds = text.lines().find_map(|line| line.strip_prefix("usage_usec "))?.parse().ok()?;
    Some(Duration::from_micros(microseconds))
}

/// The threads that are in a cgroup of either version, and not in one below it.
pub(crate) fn cgroup_threads(folder: &Path) -> Vec<Tid> {
    let list = fs::read_to_string(folder.join("cgroup.threads")).or_else(|_| fs::read_to_string(folder.join("tasks")));
    list.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).map(Tid).collect()
}

/// The CPUs that run without a timer tick while they have one thread: those of `nohz_full`.
pub fn tickless_cpus() -> Vec<u32> {
    cpus_in("/sys/devices/system/cpu/nohz_full")
}

/// The CPUs that are set aside for threads that must not be disturbed, by `isolcpus`, `nohz_full` or a cpuset.
pub fn isolated_cpus() -> Vec<u32> {
    let lists = ["/sys/devices/system/cpu/isolated", "/sys/fs/cgroup/cpuset.cpus.isolated"];
    let mut cpus: Vec<_> = lists.into_iter().flat_map(cpus_in).chain(tickless_cpus()).collect();
    cpus.sort_unstable();
    cpus.dedup();
    cpus
}

/// The CPUs that share a core with this one.
pub fn sibling_cpus(cpu: u32) -> Vec<u32> {
    cpus_in(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
}

/// A file that is absent, or says `(null)`, lists none.
fn cpus_in(path: &str) -> Vec<u32> {
    parse_cpu_list(&fs::read_to_string(path).unwrap_or_default()).unwrap_or_default()
}

/// The folder of the cgroup hierarchy that perf events use: version 1's `perf_event`, else version 2.
pub fn perf_cgroup_root() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mut version_2 = None;
    for line in String::from_utf8_lossy(&mounts).lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup", options, ..] if options.split(',').any(|option| option == "perf_event") => {
                return Some(folder.into());
            }
            [_, folder, "cgroup2", ..] if version_2.is_none() => version_2 = Some(folder.into()),
            _ => {}
        }
    }
    version_2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_are_sorted_and_bounded() {
        assert_eq!(parse_cpu_list("4,0-2,1\n"), Some(vec![0, 1, 2, 4]));
        for list in ["3-1", "1-0", "x", "0-99999999999", "-1"] {
            assert_eq!(parse_cpu_list(list), None, "{list}");
        }
    }
}
