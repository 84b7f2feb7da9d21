//! Safe forms of the system calls that profiling needs besides perf events. libc serves where rustix has no call.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::ids::{Pid, ProcessAddress, Tid};
use crate::time::{Time, nanoseconds};

/// How far this process's time namespace puts `CLOCK_MONOTONIC` ahead of the time in perf's records, modulo 2⁶⁴.
static CLOCK_OFFSET: AtomicU64 = AtomicU64::new(0);

/// Turns a C function's -1 into the error in `errno`.
pub(crate) fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

#[inline]
fn length_of(time: Timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The present moment on the clock of the records.
#[inline]
pub fn now() -> Time {
    // A span reads this twice, and going through a `Duration` would add checks to each.
    let Timespec { tv_sec, tv_nsec } = clock_gettime(ClockId::Monotonic);
    let reading = (tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(tv_nsec as u64);
    Time::from_nanos(reading.wrapping_sub(CLOCK_OFFSET.load(Ordering::Relaxed)))
}

pub(crate) fn set_clock_offset(nanoseconds: i64) {
    CLOCK_OFFSET.store(nanoseconds.cast_unsigned(), Ordering::Relaxed);
}

/// The CPU time of all of a process's threads, past and present.
pub fn process_cpu_time(pid: Pid) -> Option<Duration> {
    // This is the kernel's `MAKE_PROCESS_CPUCLOCK`. `clock_getcpuclockid` would cost a second call.
    const SCHEDULER_CLOCK: i32 = 2;
    let clock = (!pid.0.cast_signed() << 3) | SCHEDULER_CLOCK;
    let mut time = MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is to a `timespec`, which is read only if the call has filled it.
    let time = unsafe { (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init()) }?;
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The calling thread's CPU time.
pub fn thread_cpu_time() -> Duration {
    length_of(clock_gettime(ClockId::ThreadCPUTime))
}

/// CPU time, as the kernel divides it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// In user code.
    pub user: Duration,
    /// In the kernel.
    pub system: Duration,
}

/// The CPU time of the children that this process has reaped, and of those that they had.
pub fn usage_of_children() -> Usage {
    // SAFETY: all zeros is a valid `rusage`, and the call gets a pointer to a live one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let length =
        |time: libc::timeval| Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64);
    Usage { user: length(usage.ru_utime), system: length(usage.ru_stime) }
}

/// The calling thread's id.
pub fn thread_id() -> Tid {
    Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())
}

/// This process's effective user id.
pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The size of a page, in bytes.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// The unit of times in `/proc/PID/stat`.
pub fn clock_tick() -> Duration {
    Duration::from_secs(1) / rustix::param::clock_ticks_per_second().max(1) as u32
}

/// The soft limit on descriptors before nperf raised it, and after; 0 until then.
static FIRST_DESCRIPTOR_LIMIT: AtomicU64 = AtomicU64::new(0);
static RAISED_DESCRIPTOR_LIMIT: AtomicU64 = AtomicU64::new(0);

/// Undoes [`reserve_descriptors`], unless the limit has been set since. It may be called between `fork` and `exec`.
pub fn restore_descriptor_limit() {
    let raised = RAISED_DESCRIPTOR_LIMIT.load(Ordering::Relaxed);
    let limit = getrlimit(Resource::Nofile);
    if raised != 0 && limit.current == Some(raised) {
        let first = FIRST_DESCRIPTOR_LIMIT.load(Ordering::Relaxed);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(first), ..limit });
    }
}

/// The soft limit on descriptors.
pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into())
}

/// Makes room for that many descriptors, as far as the hard limit allows. If it does not, returns that limit.
pub fn reserve_descriptors(needed: u64) -> Result<(), u64> {
    let limit = getrlimit(Resource::Nofile);
    let soft_limit = limit.current.unwrap_or(u64::MAX);
    let hard_limit = limit.maximum.unwrap_or(u64::MAX);
    if soft_limit < needed {
        let raised = needed.min(hard_limit);
        let _ = FIRST_DESCRIPTOR_LIMIT.compare_exchange(0, soft_limit, Ordering::Relaxed, Ordering::Relaxed);
        RAISED_DESCRIPTOR_LIMIT.store(raised, Ordering::Relaxed);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    }
    if hard_limit < needed { Err(hard_limit) } else { Ok(()) }
}

/// The largest `CONFIG_NR_CPUS`.
pub(crate) const MAX_CPUS: usize = 8192;

/// rustix's set ends at 1,024 CPUs, and a kernel with more refuses one that is too small.
type CpuMask = [u64; MAX_CPUS / 64];

/// The CPUs that a thread may run on.
pub fn affinity(tid: Tid) -> io::Result<Vec<u32>> {
    let mut mask: CpuMask = [0; _];
    // SAFETY: the kernel writes at most the stated size, which is the mask's.
    check(unsafe { libc::sched_getaffinity(tid.0.cast_signed(), size_of_val(&mask), mask.as_mut_ptr().cast()) })?;
    let mut cpus = Vec::new();
    for (index, word) in (0..).zip(mask).filter(|&(_, word)| word != 0) {
        cpus.extend((0..64).filter(|bit| word & (1 << bit) != 0).map(|bit| 64 * index + bit));
    }
    Ok(cpus)
}

/// Confines a thread to those of the CPUs that its cpuset allows. It may be called between `fork` and `exec`.
pub fn set_affinity(tid: Tid, cpus: &[u32]) -> io::Result<()> {
    let mut mask: CpuMask = [0; _];
    for &cpu in cpus {
        if let Some(word) = mask.get_mut(cpu as usize / 64) {
            *word |= 1 << (cpu % 64);
        }
    }
    // SAFETY: the kernel reads at most the stated size, which is the mask's.
    check(unsafe { libc::sched_setaffinity(tid.0.cast_signed(), size_of_val(&mask), mask.as_ptr().cast()) })?;
    Ok(())
}

/// Gives up any real-time or raised priority that the calling thread inherited, and leaves the process's
/// signals to its other threads. Threads that it starts inherit all this.
pub fn become_background_thread() {
    // SAFETY: all zeros is a valid `sched_param`, and the call only reads it. musl's wrapper for it does nothing.
    unsafe {
        let priority: libc::sched_param = std::mem::zeroed();
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &priority);
    }
    if getpriority_process(None).is_ok_and(|nice| nice < 0) {
        let _ = setpriority_process(None, 0);
    }
    // SAFETY: all zeros is a valid `sigset_t`; the calls get pointers to a live one, or null where that is allowed.
    unsafe {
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
pub fn wake_promptly(tid: Tid) {
    /// The shortest time slice that the kernel grants. Since Linux 6.12, a thread with a shorter one runs sooner.
    const SLICE: Duration = Duration::from_micros(100);
    const HIGHEST_PRIORITY: i32 = -20;
    let present_priority = getpriority_process(rustix::process::Pid::from_raw(tid.0.cast_signed())).unwrap_or(0);
    // A plain user gets only the slice.
    for nice in [HIGHEST_PRIORITY, present_priority] {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: 0,
            sched_nice: nice,
            sched_priority: 0,
            sched_runtime: nanoseconds(SLICE),
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the kernel only reads a live struct of the size that it states.
        if unsafe { libc::syscall(libc::SYS_sched_setattr, tid.0, &attributes, 0) } == 0 {
            return;
        }
    }
}

/// Reads another thread's memory without stopping it, as far as it is mapped. Returns the length read.
pub fn read_memory(tid: Tid, address: ProcessAddress, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address.0 as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, within its length, and checks the remote address itself.
    let read = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}
