//! What /proc and /sys say about processes and the machine. Any process may vanish at any moment.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{FileIdentity, Mmap, sys};

/// Reads a file that the kernel makes in one piece, with one call. Whatever is past `buffer` is left out.
fn read_small(path: String, buffer: &mut [u8]) -> io::Result<&[u8]> {
    let len = File::open(path)?.read(buffer)?;
    Ok(&buffer[..len])
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Every process.
pub fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

/// The threads of a process.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// How many descriptors this process has open.
pub fn open_descriptors() -> u64 {
    numbered_entries("/proc/thread-self/fd").len() as u64
}

/// A number from `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The CPUs that are online, which may be more than this process may use.
pub fn online_cpus() -> io::Result<Vec<u32>> {
    match fs::read_to_string("/sys/devices/system/cpu/online") {
        Ok(list) => parse_cpu_list(&list).ok_or(io::ErrorKind::InvalidData.into()),
        // A chroot may have /proc without /sys.
        Err(_) => {
            let stat = fs::read_to_string("/proc/stat")?;
            Ok(stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok()).collect())
        }
    }
}

/// Parses a list such as `0-3,8`, of CPUs below 8,192.
pub fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut chosen = [false; 8192];
    for part in list.trim().split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        chosen.get_mut(first..=last).filter(|range| !range.is_empty())?.fill(true);
    }
    Some((0..).zip(chosen).filter_map(|(cpu, chosen)| chosen.then_some(cpu)).collect())
}

pub(crate) fn monotonic_offset() -> Option<i64> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut words = offsets.lines().next()?.split_whitespace().skip(1).map(|word| word.parse::<i64>().ok());
    words.next()??.checked_mul(1_000_000_000)?.checked_add(words.next()??)
}

/// A thread's `stat` file.
#[derive(Clone, Debug)]
pub struct Stat {
    /// At most 15 bytes for a user thread, of any kind.
    pub name: Vec<u8>,
    /// `R` running or runnable, `S` and `D` asleep, `Z` a zombie, and so on.
    pub state: u8,
    /// The parent process.
    pub parent: u32,
    /// Its time in the kernel, in nanoseconds but to the clock tick.
    pub system_time: u64,
    /// The same for user code.
    pub user_time: u64,
    /// The time in the kernel of the children that its process has reaped, and of those that they reaped.
    pub children_system_time: u64,
    /// The same for user code.
    pub children_user_time: u64,
    /// Its process has the kernel reap its children, whose time is then added nowhere.
    pub ignores_children: bool,
    /// The number of threads in its process, a dead main thread among them.
    pub threads: u64,
    /// When it started, in clock ticks since boot. With the id, this tells it from any other thread.
    pub start: u64,
    flags: u64,
}

impl Stat {
    /// Whether it has ended or is about to.
    pub fn is_exiting(&self) -> bool {
        const PF_EXITING: u64 = 0x4;
        self.flags & PF_EXITING != 0 || self.has_ended()
    }

    /// Whether it is only waiting to be reaped.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// Whether it never runs user code.
    pub fn is_kernel_thread(&self) -> bool {
        const PF_KTHREAD: u64 = 0x20_0000;
        self.flags & PF_KTHREAD != 0
    }
}

/// Reads a thread's `stat` file.
pub fn stat(pid: u32, tid: u32) -> Option<Stat> {
    parse_stat(read_small(format!("/proc/{pid}/task/{tid}/stat"), &mut [0; 1024]).ok()?)
}

/// Reads a process's `stat` file, whose times are those of all its threads, past and present.
pub fn process_stat(pid: u32) -> Option<Stat> {
    parse_stat(read_small(format!("/proc/{pid}/stat"), &mut [0; 1024]).ok()?)
}

/// The name may hold spaces and parentheses, so the fields begin after the last `)`.
pub fn parse_stat(text: &[u8]) -> Option<Stat> {
    let (open, close) = (text.iter().position(|&byte| byte == b'(')?, text.iter().rposition(|&byte| byte == b')')?);
    let fields: Vec<_> = str::from_utf8(&text[close + 1..]).ok()?.split_whitespace().take(31).collect();
    // These are the numbers in proc(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: text.get(open + 1..close)?.to_vec(),
        state: fields.first()?.bytes().next()?,
        parent: field(4)?.try_into().ok()?,
        flags: field(9)?,
        user_time: field(14)?.saturating_mul(sys::clock_tick()),
        system_time: field(15)?.saturating_mul(sys::clock_tick()),
        children_user_time: field(16)?.saturating_mul(sys::clock_tick()),
        children_system_time: field(17)?.saturating_mul(sys::clock_tick()),
        ignores_children: field(33).is_some_and(|ignored| ignored & 1 << (libc::SIGCHLD - 1) != 0),
        threads: field(20)?,
        start: field(22)?,
    })
}

/// A thread's CPU time in nanoseconds, if the kernel keeps scheduler statistics.
pub fn run_time(pid: u32, tid: u32) -> Option<u64> {
    let mut buffer = [0; 96];
    let text = read_small(format!("/proc/{pid}/task/{tid}/schedstat"), &mut buffer).ok()?;
    // Without the statistics it is all zeros.
    str::from_utf8(text).ok().filter(|text| text.trim() != "0 0 0")?.split(' ').next()?.parse().ok()
}

/// The CPU time of a version 2 cgroup and those below it, in nanoseconds.
pub fn cgroup_cpu_time(folder: &Path) -> Option<u64> {
    let text = fs::read_to_string(folder.join("cpu.stat")).ok()?;
    let microseconds: u64 = text.lines().find_map(|line| line.strip_prefix("usage_usec "))?.parse().ok()?;
    microseconds.checked_mul(1000)
}

/// How some CPUs have spent their time since the boot, in nanoseconds but to the clock tick.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    /// Running threads. Most kernels only sample this, at their ticks.
    pub in_threads: u64,
    /// Idle, in interrupts, or taken by the hypervisor. Tickless kernels measure the idle time exactly.
    pub elsewhere: u64,
}

/// Adds up the lines of `/proc/stat` for those CPUs, which are sorted.
pub fn cpu_times(cpus: &[u32]) -> Option<CpuTimes> {
    let mut sum = CpuTimes::default();
    for line in fs::read_to_string("/proc/stat").ok()?.lines() {
        let Some((cpu, ticks)) = line.strip_prefix("cpu").and_then(|rest| rest.split_once(' ')) else { continue };
        if cpu.parse().is_ok_and(|cpu| cpus.binary_search(&cpu).is_ok()) {
            // In turn: user, nice and system; idle, iowait, irq, softirq and steal.
            let mut times =
                ticks.split(' ').flat_map(str::parse).map(|ticks: u64| ticks.saturating_mul(sys::clock_tick()));
            sum.in_threads = times.by_ref().take(3).fold(sum.in_threads, u64::saturating_add);
            sum.elsewhere = times.take(5).fold(sum.elsewhere, u64::saturating_add);
        }
    }
    Some(sum)
}

/// Whether this process is in a PID namespace from which it cannot see all others.
pub fn is_in_pid_namespace() -> bool {
    /// The kernel's `PROC_PID_INIT_INO`.
    const FIRST_NAMESPACE: &str = "pid:[4026531836]";
    fs::read_link("/proc/self/ns/pid").is_ok_and(|namespace| namespace != Path::new(FIRST_NAMESPACE))
}

/// A thread's `status` file.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// Its process.
    pub pid: u32,
    /// That process's id in its own PID namespace.
    pub inner_pid: u32,
    /// The user that it creates files as.
    pub uid: u32,
}

/// Reads the `status` file of any thread, whatever its process.
pub fn status(tid: u32) -> Option<Status> {
    parse_status(&fs::read(format!("/proc/{tid}/status")).ok()?)
}

/// Parses a `status` file.
pub fn parse_status(text: &[u8]) -> Option<Status> {
    let text = String::from_utf8_lossy(text);
    let last_of = |key| text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().last()?.parse().ok();
    let pid = last_of("Tgid:")?;
    Some(Status { pid, inner_pid: last_of("NStgid:").unwrap_or(pid), uid: last_of("Uid:")? })
}

/// The start of a process's command line, word by word.
pub fn command_line(pid: u32) -> Vec<String> {
    let mut buffer = [0; 4096];
    let text = read_small(format!("/proc/{pid}/cmdline"), &mut buffer).unwrap_or_default();
    String::from_utf8_lossy(text).split_terminator('\0').map(str::to_owned).collect()
}

/// A process's command line as one text, or the title that it has put there.
pub fn title(pid: u32) -> Option<String> {
    let title = command_line(pid).join(" ").trim_end().to_owned();
    (!title.is_empty()).then_some(title)
}

/// This process's environment as the kernel gave it, with a NUL after each variable.
pub fn first_environment() -> Vec<u8> {
    // A process with capabilities may not open its own `environ`, but `stat` says where that is.
    let read = || {
        let text = fs::read("/proc/self/stat").ok()?;
        let text = String::from_utf8_lossy(&text);
        // These are the fields 50 and 51 of proc(5).
        let mut fields = text.rsplit_once(')')?.1.split_whitespace().skip(47).map(str::parse::<u64>);
        let (start, end) = (fields.next()?.ok()?, fields.next()?.ok()?);
        let mut bytes = vec![0; end.checked_sub(start)? as usize];
        sys::read_memory(std::process::id(), start, &mut bytes).ok()?;
        Some(bytes)
    };
    read().unwrap_or_default()
}

/// The `maps` file of a thread's process. The main thread's is empty once that has exited.
pub fn maps(tid: u32) -> io::Result<Vec<u8>> {
    fs::read(format!("/proc/{tid}/maps"))
}

/// The executable mappings in a `maps` file.
pub fn parse_maps(text: &[u8]) -> impl Iterator<Item = Mmap<'_>> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        field().filter(|access| access.contains('x'))?;
        let (start, end, offset, _device, inode) = (hex(start)?, hex(end)?, hex(field()?)?, field()?, field()?);
        let (identity, path) = (FileIdentity::Inode(inode.parse().ok()?), fields.next().unwrap_or_default());
        Some(Mmap { start, len: end.checked_sub(start)?, offset, identity, path: path.trim_ascii_start() })
    })
}

/// Where a process's main program has its entry point.
pub fn entry_point(tid: u32) -> Option<u64> {
    let auxv = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let mut pairs = auxv.as_chunks().0.as_chunks::<2>().0.iter().map(|pair| pair.map(u64::from_ne_bytes));
    pairs.find(|&[key, _]| key == libc::AT_ENTRY).map(|[_, value]| value)
}

/// The user-space program counter and stack pointer of a thread, unless it is running.
pub fn blocked_at(pid: u32, tid: u32) -> io::Result<Option<(u64, u64)>> {
    read_small(format!("/proc/{pid}/task/{tid}/syscall"), &mut [0; 256]).map(parse_syscall)
}

/// A `syscall` file ends in the stack pointer and the program counter, in a system call or not.
pub fn parse_syscall(text: &[u8]) -> Option<(u64, u64)> {
    let mut words = str::from_utf8(text).ok()?.split_whitespace().rev();
    let mut address = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((address()?, address()?)).filter(|&(pc, _)| pc != 0)
}

/// The folder of the cgroup hierarchy that perf events use: version 1's `perf_event`, else version 2.
pub fn perf_cgroup_root() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mounts: Vec<Vec<_>> = mounts.lines().map(|line| line.split(' ').collect()).collect();
    let version_1 = mounts.iter().find(|mount| {
        matches!(mount[..], [_, _, "cgroup", options, ..] if options.split(',').any(|option| option == "perf_event"))
    });
    version_1.or_else(|| mounts.iter().find(|mount| mount.get(2) == Some(&"cgroup2"))).map(|mount| mount[1].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_parentheses_and_newlines_does_not_shift_the_fields() {
        let stat = parse_stat(b"7 (a) R 9\n(b) S 3 0 0 0 -1 4 0 0 0 0 5 6 0 0 20 0 2 0 99 0").unwrap();
        assert_eq!((&stat.name[..], stat.state, stat.parent), (&b"a) R 9\n(b"[..], b'S', 3));
        assert_eq!((stat.threads, stat.start, stat.is_exiting()), (2, 99, true));
    }

    #[test]
    fn maps_give_only_code_and_keep_spaces_in_paths() {
        let text =
            b"1000-3000 r-xp 00002000 fe:00 42    /my app (deleted)\n3000-4000 rw-p 0 0:0 0\n5000-6000 rwxp 0 0:0 0 \n";
        let maps: Vec<_> = parse_maps(text).map(|map| (map.start, map.len, map.offset, map.path)).collect();
        assert_eq!(maps, [(0x1000, 0x2000, 0x2000, &b"/my app (deleted)"[..]), (0x5000, 0x1000, 0, b"")]);
    }

    #[test]
    fn cpu_lists_are_sorted_and_bounded() {
        assert_eq!(parse_cpu_list("4,0-2,1\n"), Some(vec![0, 1, 2, 4]));
        assert!(["3-1", "1-0", "x", "0-99999999999", "-1"].iter().all(|list| parse_cpu_list(list).is_none()));
    }
}
