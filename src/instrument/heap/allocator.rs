//! A global allocator that samples what another one gives out.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

use super::hooks::{self, Countdown};

thread_local! {
    /// It has no destructor, so it is there until the thread's last instruction.
    static COUNTDOWN: Countdown = const { Countdown::new() };
}

/// Wraps a global allocator, so that a profiler can see who allocates and who keeps memory.
///
/// ```
/// use std::alloc::System;
///
/// #[global_allocator]
/// static HEAP: nperf::Heap<System> = nperf::Heap::new(System);
///
/// fn main() -> Result<(), nperf::Error> {
///     let profiler = nperf::Profiler::builder().heap(true).start()?;
///     let kept = std::hint::black_box(vec![0_u8; 50_000_000]);
///     let live = profiler.stop()?.each_series().find(|series| series.event() == "live-bytes").unwrap();
///     assert!(live.stacks().any(|stack| stack.weight() >= kept.len() as u64));
///     Ok(())
/// }
/// ```
///
/// It samples only while a profiler wants that: one with [`heap`](crate::Builder::heap), or after
/// [`expose`](crate::expose) one outside the process. It never waits for either.
#[derive(Debug)]
pub struct Heap<A>(A);

impl<A> Heap<A> {
    /// `allocator` still does all the allocating.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }
}

#[inline(always)]
fn allocated(block: *mut u8, size: usize) -> *mut u8 {
    // Calling the hook inside `with` would leave that function's frames in every stack.
    let countdown = COUNTDOWN.with(std::ptr::from_ref);
    // SAFETY: it is this thread's, and lasts as long.
    hooks::allocated(unsafe { &*countdown }, block, size)
}

// SAFETY: every call goes on to the inner allocator as it came, and its result comes back unchanged. The hooks do not
// touch the blocks, allocate or panic.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Heap<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for the inner allocator too.
        allocated(unsafe { self.0.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        allocated(unsafe { self.0.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        hooks::freeing(block);
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let moved = hooks::moving(block, || {
            // SAFETY: as above.
            let moved = unsafe { self.0.realloc(block, layout, size) };
            (moved, moved.is_null())
        });
        allocated(moved, size)
    }
}

/// Whether a call of the global allocator changes the `state` of some countdown.
pub(super) fn allocating_moves(state: impl Fn() -> u64) -> bool {
    let before = state();
    drop(black_box(Vec::<u8>::with_capacity(1)));
    state() != before
}

pub(super) fn is_global() -> bool {
    allocating_moves(|| COUNTDOWN.with(Countdown::state))
}

/// The calling thread's blocks are never sampled. The reader of the samples would otherwise make work for itself.
pub(crate) fn leave_thread_out() {
    COUNTDOWN.with(Countdown::pause);
}
