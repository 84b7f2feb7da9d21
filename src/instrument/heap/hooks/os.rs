//! What the hooks ask of the kernel and the C library. A program may replace the library's wrappers with functions that
//! allocate, so most of these go through `syscall`.

use core::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use core::sync::atomic::{AtomicU64, Ordering};

use super::channel::{Channel, Greeter, MAGIC, VARIABLE};

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    fn getenv(name: *const c_char) -> *const c_char;
    safe fn getauxval(kind: c_ulong) -> c_ulong;
    safe fn pthread_self() -> usize;
    safe fn __errno_location() -> *mut c_int;
}

const fn number(on_x86_64: c_long, on_aarch64: c_long) -> c_long {
    if cfg!(target_arch = "aarch64") { on_aarch64 } else { on_x86_64 }
}

const SYS_MMAP: c_long = number(9, 222);
const SYS_MUNMAP: c_long = number(11, 215);
const SYS_MADVISE: c_long = number(28, 233);
const SYS_SHMAT: c_long = number(30, 196);
const SYS_SHMCTL: c_long = number(31, 195);
const SYS_GETPID: c_long = number(39, 172);
const SYS_GETTID: c_long = number(186, 178);
const SYS_PROCESS_VM_READV: c_long = number(310, 270);
const FAILED: c_long = -1;
/// An argument that is null, or has no flags.
const NONE: usize = 0;

/// Runs `work`, and leaves `errno` as it was.
#[inline(always)]
pub(super) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: this is the calling thread's own variable.
    let before = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

/// In nanoseconds, on the clock of the kernel's samples.
pub(super) fn now() -> u64 {
    const CLOCK_MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    // SAFETY: a `timespec` is two words.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    (time[0] as u64).wrapping_mul(1_000_000_000).wrapping_add(time[1] as u64)
}

pub(super) fn process_id() -> u32 {
    // SAFETY: the call has no arguments and no effect.
    unsafe { syscall(SYS_GETPID) as u32 }
}

pub(super) fn thread_id() -> u32 {
    // SAFETY: as above.
    unsafe { syscall(SYS_GETTID) as u32 }
}

/// How much stack lies above `pointer`, unless that is on a stack of the program's own making.
pub(super) fn stack_above(pointer: usize) -> Option<usize> {
    const AT_RANDOM: c_ulong = 25;
    const DEEPEST: usize = 8 << 20;
    // The C library puts a thread's descriptor above its stack, and the kernel some random bytes above the main one.
    let tops = [pthread_self(), getauxval(AT_RANDOM) as usize];
    tops.into_iter().filter_map(|top| top.checked_sub(pointer)).filter(|&depth| depth < DEEPEST).min()
}

/// Copies the calling thread's memory as far as it can be read, and returns how far that is. The kernel does the
/// reading, since nothing tells for certain where a stack ends.
pub(super) fn copy_memory(tid: u32, from: usize, bytes: usize, into: &[AtomicU64]) -> usize {
    const ONE_RANGE: usize = 1;
    let bytes = bytes.min(size_of_val(into));
    let local = [into.as_ptr() as usize, bytes];
    let remote = [from, bytes];
    // SAFETY: each array is an `iovec`, and the kernel writes only within `into`, which may be written while shared.
    let copied = unsafe { syscall(SYS_PROCESS_VM_READV, tid as usize, &local, ONE_RANGE, &remote, ONE_RANGE, NONE) };
    copied.max(0) as usize
}

/// Zeros that take no memory until they are written, and are zeros again in a child of `fork`.
pub(super) fn map_wiped_on_fork(bytes: usize) -> Option<*mut c_void> {
    const READ_AND_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS_AND_UNRESERVED: usize = 0x4022;
    const NO_FILE: isize = -1;
    const MADV_WIPEONFORK: usize = 18;
    // SAFETY: the kernel picks the address, and the other calls are about that new mapping alone.
    unsafe {
        let address = syscall(SYS_MMAP, NONE, bytes, READ_AND_WRITE, PRIVATE_ANONYMOUS_AND_UNRESERVED, NO_FILE, NONE);
        if address == FAILED {
            return None;
        }
        if syscall(SYS_MADVISE, address, bytes, MADV_WIPEONFORK) == FAILED {
            unmap(address as *mut c_void, bytes);
            return None;
        }
        Some(address as *mut c_void)
    }
}

/// # Safety
/// Nothing may refer to that memory.
pub(super) unsafe fn unmap(address: *mut c_void, bytes: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { syscall(SYS_MUNMAP, address, bytes) };
}

/// Maps the channel of the profiler that launched this program, if one did. It is System V memory, which outlasts the
/// closing of descriptors and needs no file.
pub fn attach_to_launcher() -> Option<&'static Channel> {
    const AT_SECURE: c_ulong = 23;
    const IPC_STAT: usize = 2;
    const MADV_DONTDUMP: usize = 16;
    /// The words of a `shmid_ds`, and which of them is the size.
    const FACTS: usize = 14;
    const SIZE: usize = 6;
    // A program with more privileges than its user must not show them its stack.
    if getauxval(AT_SECURE) != 0 {
        return None;
    }
    // SAFETY: `getenv` gives null or a string. `facts` has room for what is written to it. The memory is mapped where
    // the kernel picks, and is a channel in size, in which any bytes are valid.
    keeping_errno(|| unsafe {
        let text = CStr::from_ptr(getenv(VARIABLE.as_ptr()).as_ref()?);
        let id = decimal(text.to_bytes())?;
        let mut facts = [0_usize; FACTS];
        if syscall(SYS_SHMCTL, id, IPC_STAT, &mut facts) == FAILED || facts[SIZE] != size_of::<Channel>() {
            return None;
        }
        let address = syscall(SYS_SHMAT, id, NONE, NONE);
        if address == FAILED {
            return None;
        }
        syscall(SYS_MADVISE, address, size_of::<Channel>(), MADV_DONTDUMP);
        let channel = &*(address as *const Channel);
        (channel.magic.load(Ordering::Relaxed) == MAGIC).then_some(channel)
    })
}

fn decimal(digits: &[u8]) -> Option<usize> {
    let append = |number: usize, digit: &u8| {
        let digit = digit.is_ascii_digit().then(|| usize::from(digit - b'0'))?;
        number.checked_mul(10)?.checked_add(digit)
    };
    digits.iter().try_fold(0, append)
}

/// Tells the launcher how this program is sampled.
pub fn greet(channel: &Channel, from: Greeter) {
    let pid = process_id();
    let greeting = channel.greeting_of(pid);
    greeting.pid.store(pid.into(), Ordering::Relaxed);
    greeting.from.store(from as u64, Ordering::Relaxed);
    greeting.time.store(now(), Ordering::Release);
}
