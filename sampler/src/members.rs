//! Tells the targets' records from those of bystanders, when events are open on whole CPUs.
//!
//! The drain asks before it copies a record, so nothing of a bystander leaves the ring.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use perf_event_open_sys::bindings::*;

use crate::copy::{kind_of, task_in};
use crate::ids::{Pid, Task};
use crate::ring::Window;

/// The kernel's `PID_MAX_LIMIT`.
const MOST_IDS: usize = 4 << 20;

// What an id stands for.
/// A process whose threads are all sampled.
const PROCESS: u8 = 1 << 0;
/// A thread that is sampled by itself, and the process of such a thread.
const THREAD: u8 = 1 << 1;
const OWNER_OF_THREAD: u8 = 1 << 2;

pub(crate) struct Members {
    /// By id. Only the pages that are written to take up memory.
    flags: Box<[AtomicU8]>,
    follows_children: bool,
    bystander_samples: AtomicU64,
}

impl Members {
    pub fn new(follows_children: bool) -> Self {
        // SAFETY: an `AtomicU8` is valid with all its bits 0.
        let flags = unsafe { Box::new_zeroed_slice(MOST_IDS).assume_init() };
        Self { flags, follows_children, bystander_samples: AtomicU64::new(0) }
    }

    pub fn add_process(&self, pid: Pid) {
        self.set(pid.0, self.get(pid.0) | PROCESS);
    }

    pub fn add_thread(&self, Task { pid, tid }: Task) {
        self.set(pid.0, self.get(pid.0) | OWNER_OF_THREAD);
        self.set(tid.0, self.get(tid.0) | THREAD);
    }

    /// The process has ended, so its id may go to a stranger.
    pub fn remove(&self, pid: Pid) {
        self.set(pid.0, 0);
    }

    /// How many samples of any kind have been turned away.
    pub fn bystander_samples(&self) -> u64 {
        self.bystander_samples.load(Relaxed)
    }

    /// Whether the first record, which is `len` bytes long, is to be kept. Records must come in time order.
    pub fn admit(&self, window: Window<'_>, len: usize) -> bool {
        let task = task_in(window, len).unwrap_or_default();
        let of_process = self.get(task.pid.0);
        let is_sampled = of_process & PROCESS != 0 || (of_process != 0 && self.get(task.tid.0) & THREAD != 0);
        match kind_of(window) {
            // These are about the ring or the event, whoever was running.
            Some(PERF_RECORD_LOST | PERF_RECORD_LOST_SAMPLES | PERF_RECORD_THROTTLE) => true,
            Some(PERF_RECORD_SAMPLE) => {
                // Only the drain adds to it.
                self.bystander_samples.store(self.bystander_samples() + u64::from(!is_sampled), Relaxed);
                is_sampled
            }
            Some(PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE) => is_sampled,
            Some(PERF_RECORD_FORK) => {
                self.fork(window, of_process);
                of_process != 0
            }
            _ => of_process != 0,
        }
    }

    /// The new thread's id stands for no earlier owner of it any longer.
    fn fork(&self, record: Window<'_>, of_parent: u8) {
        // After its header, the record has the child's and the parent's pid in one word, and their tids in the next.
        let (Some(pids), Some(tids)) = (record.word(8), record.word(16)) else { return };
        let is_process = pids as u32 == tids as u32;
        self.set(tids as u32, if is_process && self.follows_children { of_parent & PROCESS } else { 0 });
    }

    fn get(&self, id: u32) -> u8 {
        self.flags.get(id as usize).map_or(0, |flags| flags.load(Relaxed))
    }

    /// The id 0 stands for all that is outside this PID namespace.
    fn set(&self, id: u32, flags: u8) {
        if id != 0
            && self.get(id) != flags
            && let Some(slot) = self.flags.get(id as usize)
        {
            slot.store(flags, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Tid;
    use crate::layout::tests::record;

    fn admits(members: &Members, record: &[u8]) -> bool {
        members.admit(Window(record, &[]), record.len())
    }

    fn sample(pid: u64, tid: u64) -> Vec<u8> {
        record(PERF_RECORD_SAMPLE, &[9, 0x1000, tid << 32 | pid, 123, 1])
    }

    fn fork(parent: u64, pid: u64, tid: u64) -> Vec<u8> {
        record(PERF_RECORD_FORK, &[parent << 32 | pid, parent << 32 | tid, 123, parent << 32 | parent, 123, 1, 9])
    }

    #[test]
    fn a_child_is_a_member_until_its_id_goes_to_a_stranger() {
        let members = Members::new(true);
        members.add_process(Pid(10));
        assert!(admits(&members, &sample(10, 11)) && !admits(&members, &sample(20, 20)));
        assert!(admits(&members, &fork(10, 20, 20)) && admits(&members, &sample(20, 21)));
        assert!(!admits(&members, &fork(30, 20, 20)) && !admits(&members, &sample(20, 20)));
        assert_eq!(members.bystander_samples(), 2);
    }

    #[test]
    fn of_a_single_threads_siblings_only_the_mappings_and_the_like_are_kept() {
        let members = Members::new(true);
        members.add_thread(Task { pid: Pid(10), tid: Tid(11) });
        let by_sibling = |kind| record(kind, &[12 << 32 | 10, 123, 1, 9]);
        assert!(admits(&members, &sample(10, 11)) && !admits(&members, &sample(10, 12)));
        assert!(admits(&members, &by_sibling(PERF_RECORD_MMAP2)));
        assert!(!admits(&members, &by_sibling(PERF_RECORD_SWITCH_CPU_WIDE)));
        admits(&members, &fork(10, 20, 20));
        assert!(!admits(&members, &sample(20, 20)));
    }
}
