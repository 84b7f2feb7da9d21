//! Counts the allocations of a warm walker.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nperf_unwind::{Method, StackCopy, Walker};

use crate::recording::Recording;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_warm_walker_does_not_allocate() {
    let recording = Recording::new(if cfg!(target_arch = "x86_64") { "steps" } else { "roots" }, "-O2");
    let (process, mut walker, mut frames) = (recording.process(|_| {}), Walker::new(Method::Auto), Vec::new());
    let mut pass = || {
        let before = COUNT.get();
        for sample in &recording.samples {
            frames.clear();
            walker.walk(&process, &sample.registers, &mut StackCopy::new(sample.low, &sample.stack), &mut frames);
        }
        COUNT.get() - before
    };
    assert!(pass() > 0);
    assert_eq!(pass(), 0);
}
