//! The library that is preloaded into a launched program to sample its allocations. `build.rs` builds it.
//!
//! Each of `malloc` and its relatives calls the definition that the program would have had without this library.

#![no_std]

#[allow(dead_code, reason = "the profiler's side of the channel is declared there too")]
#[path = "../src/instrument/heap/hooks/mod.rs"]
mod hooks;
mod next;
mod thread;

use core::ffi::c_int;
use core::ptr::{self, null_mut};
use core::sync::atomic::{AtomicBool, Ordering};

use hooks::channel::Greeter;
use next::Next;
use thread::countdown;

const ENOMEM: c_int = 12;

static MALLOC: Next<unsafe extern "C" fn(usize) -> *mut u8> = Next::new(c"malloc");
static CALLOC: Next<unsafe extern "C" fn(usize, usize) -> *mut u8> = Next::new(c"calloc");
static REALLOC: Next<unsafe extern "C" fn(*mut u8, usize) -> *mut u8> = Next::new(c"realloc");
static REALLOCARRAY: Next<unsafe extern "C" fn(*mut u8, usize, usize) -> *mut u8> = Next::new(c"reallocarray");
static FREE: Next<unsafe extern "C" fn(*mut u8)> = Next::new(c"free");
static POSIX_MEMALIGN: Next<unsafe extern "C" fn(*mut *mut u8, usize, usize) -> c_int> = Next::new(c"posix_memalign");
static ALIGNED_ALLOC: Next<unsafe extern "C" fn(usize, usize) -> *mut u8> = Next::new(c"aligned_alloc");
static MEMALIGN: Next<unsafe extern "C" fn(usize, usize) -> *mut u8> = Next::new(c"memalign");
static VALLOC: Next<unsafe extern "C" fn(usize) -> *mut u8> = Next::new(c"valloc");
static PVALLOC: Next<unsafe extern "C" fn(usize) -> *mut u8> = Next::new(c"pvalloc");

static HAS_LOADED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    // Looking a name up takes the loader's lock, which a signal's handler or a child of `fork` may find held.
    MALLOC.get();
    CALLOC.get();
    REALLOC.get();
    FREE.get();
    POSIX_MEMALIGN.get();
    ALIGNED_ALLOC.get();
    MEMALIGN.get();
    attach();
    HAS_LOADED.store(true, Ordering::Relaxed);
    if let Some(channel) = hooks::channel() {
        countdown().pause();
        let before = countdown().state();
        next::allocate_as_the_program();
        let is_in_use = countdown().state() != before;
        hooks::greet(channel, if is_in_use { Greeter::Preload } else { Greeter::BypassedPreload });
        countdown().expire();
    }
}

/// The constructors of other libraries run before this one's, so their allocations try this too. It fails until the C
/// library has its environment.
#[cold]
#[inline(never)]
fn attach() {
    if hooks::channel().is_none()
        && !HAS_LOADED.load(Ordering::Relaxed)
        && let Some(channel) = hooks::attach_to_launcher()
    {
        hooks::CHANNEL.store(ptr::from_ref(channel).cast_mut(), Ordering::Release);
    }
}

#[inline(always)]
fn counted(block: *mut u8, size: usize) -> *mut u8 {
    if countdown().passes(size as u64) {
        return block;
    }
    attach();
    hooks::allocated(countdown(), block, size)
}

/// Lets a `Heap` find out whether its blocks are sampled here already.
#[unsafe(no_mangle)]
extern "C" fn nperf_heap_countdown() -> u64 {
    countdown().state()
}

/// Counts the block that `allocate` gives, unless that has got it from another function here, which has counted it.
#[inline(always)]
fn counted_once(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let before = countdown().state();
    let block = allocate();
    if countdown().state() == before { counted(block, size) } else { block }
}

#[inline(always)]
fn reallocated(block: *mut u8, size: usize, reallocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    counted_once(size, || {
        hooks::moving(block, || {
            let moved = reallocate();
            // With a size of 0, null means that the block was freed.
            (moved, moved.is_null() && size != 0)
        })
    })
}

/// This and `free` are most of all calls, so for a block that is not sampled each only checks and jumps.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> *mut u8 {
    let function = match MALLOC.known() {
        Some(next) if countdown().passes(size as u64) => next,
        _ => rare_malloc,
    };
    // SAFETY: here and below, the caller's arguments go on unchanged to the function that it meant them for.
    unsafe { function(size) }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn rare_malloc(size: usize) -> *mut u8 {
    let Some(next) = MALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted(unsafe { next(size) }, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut u8) {
    match FREE.known() {
        // SAFETY: see `malloc`.
        Some(next) if !hooks::may_be_sampled(block as usize) => unsafe { next(block) },
        // SAFETY: as above.
        _ => unsafe { rare_free(block) },
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn rare_free(block: *mut u8) {
    hooks::freeing(block);
    if let Some(next) = FREE.get() {
        // SAFETY: see `malloc`.
        unsafe { next(block) }
    }
}

/// C23 lets this and the next ignore their sizes.
#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut u8, _size: usize) {
    // SAFETY: see `malloc`.
    unsafe { free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut u8, _alignment: usize, _size: usize) {
    // SAFETY: see `malloc`.
    unsafe { free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let Some(next) = CALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted_once(count.saturating_mul(size), || unsafe { next(count, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    let Some(next) = REALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    reallocated(block, size, || unsafe { next(block, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut u8, count: usize, size: usize) -> *mut u8 {
    let Some(next) = REALLOCARRAY.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    reallocated(block, count.saturating_mul(size), || unsafe { next(block, count, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(block: *mut *mut u8, alignment: usize, size: usize) -> c_int {
    let Some(next) = POSIX_MEMALIGN.get() else { return ENOMEM };
    let mut error = 0;
    // SAFETY: see `malloc`. A call that succeeds has written to `block`.
    counted_once(size, || unsafe {
        error = next(block, alignment, size);
        if error == 0 { *block } else { null_mut() }
    });
    error
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    let Some(next) = ALIGNED_ALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted_once(size, || unsafe { next(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    let Some(next) = MEMALIGN.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted_once(size, || unsafe { next(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn valloc(size: usize) -> *mut u8 {
    let Some(next) = VALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted_once(size, || unsafe { next(size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvalloc(size: usize) -> *mut u8 {
    let Some(next) = PVALLOC.get() else { return null_mut() };
    // SAFETY: see `malloc`.
    counted_once(size, || unsafe { next(size) })
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

// The unwind tables of `core` refer to this, though nothing here unwinds. It must not stand in for a Rust program's own.
core::arch::global_asm!(".globl rust_eh_personality", ".hidden rust_eh_personality", "rust_eh_personality:", "ret");
