//! Watches the children that the targets already had, which are not sampled, in case they do the work.

use std::time::Duration;

use nperf_sampler::sys;

use crate::base::{Pid, Time, nanoseconds};
use crate::profile::{Quality, Tally};

pub(super) struct Children {
    /// Each one's id, and its CPU time when last read.
    clocks: Vec<(Pid, Duration)>,
    read_at: Time,
}

impl Children {
    pub fn new(pids: &[Pid]) -> Self {
        let clocks = pids.iter().filter_map(|&pid| Some((pid, sys::process_cpu_time(pid)?))).collect();
        Self { clocks, read_at: sys::now() }
    }

    /// Counts the time that they have used since the last call.
    pub fn count(&mut self, quality: &mut Quality) {
        let mut used = Duration::ZERO;
        self.clocks.retain_mut(|(pid, clock)| {
            let Some(reading) = sys::process_cpu_time(*pid) else { return false };
            used += reading.saturating_sub(*clock);
            *clock = reading;
            true
        });
        let now = sys::now();
        quality.count(Tally::ChildrenTime, nanoseconds(used), self.read_at..now);
        self.read_at = now;
    }
}
