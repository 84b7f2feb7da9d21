//! Remembers the frames at the base of a thread's stack, which the C library's lack of frame pointers hides from a chain.

use nperf_unwind::Frame;

/// `_start` and two functions of glibc's come before `main`, and two before any other thread's function.
const FRAMES: usize = 3;

#[derive(Default)]
pub(super) struct ThreadBase {
    /// Leaf first, from the thread's last whole walk.
    frames: Vec<Frame>,
}

impl ThreadBase {
    pub fn learn(&mut self, whole_walk: &[Frame]) {
        self.frames.clear();
        self.frames.extend_from_slice(&whole_walk[whole_walk.len().saturating_sub(FRAMES)..]);
    }

    /// If the last of `frames` is in the base, adds its callers and returns true.
    pub fn complete(&self, frames: &mut Vec<Frame>) -> bool {
        let Some(last) = frames.last() else { return false };
        let Some(index) = self.frames.iter().position(|frame| frame.address == last.address) else { return false };
        frames.extend_from_slice(&self.frames[index + 1..]);
        true
    }
}
