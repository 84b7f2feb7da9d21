//! Watches the children that the targets already had, which are not sampled, in case they do the work.

use nperf_sampler::sys;

use crate::profile::{Quality, Tally};

pub(super) struct Children {
    /// Each one's id, and its CPU time when last read.
    clocks: Vec<(u32, u64)>,
    read_at: u64,
}

impl Children {
    pub fn new(pids: Vec<u32>) -> Self {
        let clocks = pids.into_iter().filter_map(|pid| Some((pid, sys::process_cpu_time(pid)?))).collect();
        Self { clocks, read_at: sys::now() }
    }

    /// Counts the time that they have used since the last call.
    pub fn count(&mut self, quality: &mut Quality) {
        let mut used = 0;
        self.clocks.retain_mut(|(pid, clock)| {
            let Some(now) = sys::process_cpu_time(*pid) else { return false };
            used += now.saturating_sub(std::mem::replace(clock, now));
            true
        });
        let since = std::mem::replace(&mut self.read_at, sys::now());
        quality.count(Tally::ChildrenTime, used, since..self.read_at);
    }
}
