//! Safe forms of the system calls that profiling needs besides perf events.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// How far this process's time namespace puts CLOCK_MONOTONIC ahead of the time in perf's records.
static CLOCK_OFFSET: AtomicU64 = AtomicU64::new(0);

pub(crate) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

#[inline]
fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is to a `timespec`, which is read only if the call has filled it.
    let time = unsafe { (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init()) }?;
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Nanoseconds on the clock of the records.
#[inline]
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0).wrapping_sub(CLOCK_OFFSET.load(Ordering::Relaxed))
}

pub(crate) fn learn_clock_offset() {
    CLOCK_OFFSET.store(crate::procfs::monotonic_offset().unwrap_or(0) as u64, Ordering::Relaxed);
}

/// The CPU time of all of a process's threads, past and present, in nanoseconds.
pub fn process_cpu_time(pid: u32) -> Option<u64> {
    // This is how the kernel numbers a process's scheduler clock; `clock_getcpuclockid` costs a second call.
    read_clock((!(pid as i32) << 3) | 2)
}

/// The calling thread's CPU time, in nanoseconds.
pub fn thread_cpu_time() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// This process's effective user id.
pub fn user_id() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

fn configured(name: libc::c_int) -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(name) }.max(1) as u64
}

/// The size of a page, in bytes.
pub fn page_size() -> usize {
    configured(libc::_SC_PAGESIZE) as usize
}

/// The unit of times in `/proc/PID/stat`, in nanoseconds.
pub fn clock_tick() -> u64 {
    1_000_000_000 / configured(libc::_SC_CLK_TCK)
}

/// The soft limit on descriptors before nperf raised it, and after; 0 until then.
static FIRST_DESCRIPTOR_LIMIT: AtomicU64 = AtomicU64::new(0);
static RAISED_DESCRIPTOR_LIMIT: AtomicU64 = AtomicU64::new(0);

/// Undoes [`reserve_descriptors`], unless the limit has been set since. It may be called between `fork` and `exec`.
pub fn restore_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        let raised = RAISED_DESCRIPTOR_LIMIT.load(Ordering::Relaxed);
        if raised != 0 && libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur == raised {
            limit.rlim_cur = FIRST_DESCRIPTOR_LIMIT.load(Ordering::Relaxed);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Makes room for that many descriptors if the hard limit allows. Otherwise returns that limit.
pub fn reserve_descriptors(needed: u64) -> Result<(), u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < needed {
            let _ = FIRST_DESCRIPTOR_LIMIT.compare_exchange(0, limit.rlim_cur, Ordering::Relaxed, Ordering::Relaxed);
            limit.rlim_cur = needed.min(limit.rlim_max);
            RAISED_DESCRIPTOR_LIMIT.store(limit.rlim_cur, Ordering::Relaxed);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
    if limit.rlim_cur < needed { Err(limit.rlim_max) } else { Ok(()) }
}

/// Enough for the largest `CONFIG_NR_CPUS`.
type CpuMask = [u64; 128];

/// The CPUs that a thread may run on; 0 is the calling thread.
pub fn affinity(tid: u32) -> io::Result<Vec<u32>> {
    let mut mask: CpuMask = [0; _];
    // SAFETY: the kernel writes at most the stated size, which is the mask's.
    check(unsafe { libc::sched_getaffinity(tid as i32, size_of_val(&mask), mask.as_mut_ptr().cast()) })?;
    let used = (0u32..).zip(mask).filter(|&(_, word)| word != 0);
    Ok(used
        .flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * at + bit))
        .collect())
}

/// Confines a thread to those of the CPUs that its cpuset allows.
pub fn set_affinity(tid: u32, cpus: &[u32]) -> io::Result<()> {
    let mut mask: CpuMask = [0; _];
    for &cpu in cpus {
        if let Some(word) = mask.get_mut(cpu as usize / 64) {
            *word |= 1 << (cpu % 64);
        }
    }
    // SAFETY: the kernel reads at most the stated size, which is the mask's.
    check(unsafe { libc::sched_setaffinity(tid as i32, size_of_val(&mask), mask.as_ptr().cast()) }).map(drop)
}

/// Gives up any real-time or raised priority that the calling thread inherited, and leaves the process's
/// signals to its other threads. Threads that it starts inherit all this.
pub fn become_background_thread() {
    // SAFETY: all zeros is a valid `sched_param` and `sigset_t`; the calls get pointers to live ones, or null
    // where that is allowed, and affect only the calling thread.
    unsafe {
        // musl's wrapper for this call does nothing.
        let priority: libc::sched_param = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &priority);
        if libc::getpriority(libc::PRIO_PROCESS, 0) < 0 {
            libc::setpriority(libc::PRIO_PROCESS, 0, 0);
        }
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        // A fault that is blocked kills the process without running its handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS, libc::SIGTRAP] {
            libc::sigdelset(&mut signals, fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &signals, std::ptr::null_mut());
    }
}

/// Has a thread of this process get a CPU soon after it wakes, even among hundreds of busy ones, as far as this user
/// and kernel allow. It is for a thread that does little at a time.
pub fn wake_promptly(tid: u32) {
    /// The shortest time slice that the kernel grants. Since Linux 6.12, a thread with a shorter one runs sooner.
    const SLICE: u64 = 100_000;
    const HIGHEST_PRIORITY: libc::c_int = -20;
    // SAFETY: the call takes no pointer.
    let present_priority = unsafe { libc::getpriority(libc::PRIO_PROCESS, tid) };
    // A plain user gets only the slice.
    for nice in [HIGHEST_PRIORITY, present_priority] {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: 0,
            sched_nice: nice,
            sched_priority: 0,
            sched_runtime: SLICE,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the kernel only reads a live struct of the size that it states.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, tid, &attributes, 0) } == 0 {
            return;
        }
    }
}

/// Reads another thread's memory without stopping it, as far as it is mapped. Returns the length read.
pub fn read_memory(tid: u32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, within its length, and checks the remote address itself.
    let read = unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}

/// A copy of this process's vdso, which is the same for all 64-bit processes.
pub fn vdso() -> Option<Vec<u8>> {
    let maps = std::fs::read("/proc/thread-self/maps").ok()?;
    let vdso = crate::procfs::parse_maps(&maps).find(|map| map.path == b"[vdso]")?;
    // SAFETY: the kernel maps the vdso readable and never changes it, and libc would crash if it were unmapped.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) }.to_vec())
}

pub(crate) fn eventfd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub(crate) fn readable(fd: BorrowedFd<'_>) -> libc::pollfd {
    libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 }
}

pub(crate) fn poll(fds: &mut [libc::pollfd], timeout: Duration) {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to a slice of the stated length and to a `timespec`; the signal mask may be null.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, &timeout, std::ptr::null()) };
}
