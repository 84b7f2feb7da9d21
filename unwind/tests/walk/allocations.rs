//! Counts the allocations of a warm walker.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nperf_unwind::{Method, Walker};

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
    let process = recording.process();
    let mut walker = Walker::new(Method::Auto);
    let mut frames = Vec::new();
    let mut allocations_in_one_pass = || {
        let before = COUNT.get();
        for sample in &recording.samples {
            for reuses_previous_walk in [false, true] {
                if reuses_previous_walk {
                    walker.follow(1);
                }
                frames.clear();
                walker.walk(&process, &sample.registers, &mut sample.whole_stack(), &mut frames);
                assert!(frames.len() > 1);
            }
        }
        COUNT.get() - before
    };
    assert!(allocations_in_one_pass() > 0, "the allocations of a cold walker are counted");
    assert_eq!(allocations_in_one_pass(), 0);
    assert!(walker.step_counts().framehop > 0);
}
