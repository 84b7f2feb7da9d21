//! Compares a thread's samples with the CPU time that it really used, so that none goes missing.

use nperf_sampler::{procfs, sys};

use super::MILLISECOND;
use super::journal::Draft;
use super::stacks::Stack;
use crate::profile::State;
use crate::profile::tables::SpanId;

/// /proc's figure for a running thread is as old as its last scheduler tick.
const STALENESS: u64 = 4 * MILLISECOND;

/// What /proc says of a thread's CPU time.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    total: u64,
    system: u64,
    /// By how much `total` may be behind.
    error: u64,
}

impl Reading {
    pub fn of(pid: u32, tid: u32, stat: &procfs::Stat) -> Self {
        let (total, error) = match procfs::run_time(pid, tid) {
            Some(total) => (total, if stat.state == b'R' { STALENESS } else { 0 }),
            None => (stat.user_time.saturating_add(stat.system_time), 2 * sys::clock_tick()),
        };
        Self { total, system: stat.system_time, error }
    }
}

/// How to read a shortfall.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub period: u64,
    /// Timer ticks that fall in the kernel give no sample.
    pub kernel_is_hidden: bool,
    pub has_lost_samples: bool,
    /// When sampling began.
    pub start: u64,
}

#[derive(Default)]
pub(super) struct CpuTime {
    /// What it had used when sampling began.
    pub baseline: Reading,
    /// The weight of its entries so far, and the part of that under `[kernel]`.
    pub logged: u64,
    logged_kernel: u64,
    /// The sum of the counts that its events reported when it ended.
    pub counted: u64,
}

impl CpuTime {
    /// Logs the time by which the thread's entries fall short at `time`. `reading` was taken `lag` after that.
    /// Unless this is the `last` time, what a coming sample may still stand for is left.
    pub fn settle(
        &mut self,
        reading: Option<Reading>,
        time: u64,
        lag: u64,
        last: bool,
        terms: Terms,
        out: &mut Vec<Draft>,
    ) {
        let read = reading.map_or(0, |now| {
            let doubt = self.baseline.error + if now.error > 0 || !last { lag } else { 0 };
            now.total.saturating_sub(self.baseline.total + doubt)
        });
        let coming = if last { 0 } else { 2 * terms.period };
        let shortfall = read.max(self.counted).saturating_sub(self.logged.saturating_add(coming));
        let kernel_limit = match reading {
            _ if !terms.kernel_is_hidden => 0,
            Some(now) => (now.system + sys::clock_tick()).saturating_sub(self.baseline.system + self.logged_kernel),
            None if terms.has_lost_samples => 0,
            None => u64::MAX,
        };
        // The time since the last timer tick is in no sample, wherever it was spent.
        let kernel = shortfall.saturating_sub(if last { terms.period } else { 0 }).min(kernel_limit);
        self.logged += shortfall;
        self.logged_kernel += kernel;
        for (state, weight) in [(State::Kernel, kernel), (State::Unsampled, shortfall - kernel)] {
            let time = time.saturating_sub(weight).max(terms.start);
            out.extend((weight > 0).then(|| Draft {
                time,
                cpu: None,
                weight,
                span: SpanId::NONE,
                stack: Stack::default(),
                state,
            }));
        }
    }
}
