//! What the kernel says that processes and threads have used of the CPUs.
//!
//! The figures cannot be read at one instant. Each is read before those that are taken from it, so that a delay
//! hides a little time until the next reading, and never makes any up.

use nperf_sampler::{procfs, sys};
use rustc_hash::FxHashMap;

use crate::pipeline::MILLISECOND;

/// The kernel's figure for a running thread is as old as its last scheduler tick.
pub(crate) const STALENESS: u64 = 4 * MILLISECOND;

/// CPU time in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub total: u64,
    /// The part in the kernel, to the clock tick.
    pub system: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self { total: self.total.saturating_add(other.total), system: self.system.saturating_add(other.system) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { total: self.total.saturating_sub(other.total), system: self.system.saturating_sub(other.system) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ThreadReading {
    pub used: Usage,
    /// By how much the total may be behind.
    pub doubt: u64,
    pub is_exiting: bool,
}

impl ThreadReading {
    pub fn of(pid: u32, tid: u32) -> Option<Self> {
        let stat = procfs::stat(pid, tid)?;
        let (total, doubt) = match procfs::run_time(pid, tid) {
            Some(total) if stat.state == b'R' => (total, STALENESS),
            Some(total) => (total, 0),
            None => (stat.user_time.saturating_add(stat.system_time), 2 * sys::clock_tick()),
        };
        Some(Self { used: Usage { total, system: stat.system_time }, doubt, is_exiting: stat.is_exiting() })
    }
}

/// What a process's `stat` file adds to its clock.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FamilyReading {
    pub parent: u32,
    pub system: u64,
    /// Of the children that it has reaped.
    pub children: Usage,
    pub ignores_children: bool,
}

impl FamilyReading {
    pub fn of(pid: u32) -> Option<Self> {
        let stat = procfs::process_stat(pid)?;
        let system = stat.children_system_time;
        Some(Self {
            parent: stat.parent,
            system: stat.system_time,
            children: Usage { total: stat.children_user_time.saturating_add(system), system },
            ignores_children: stat.ignores_children,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ProcessReading {
    /// The time of all its threads, past and present. `None` if it is gone.
    pub clock: Option<u64>,
    /// These two are read only when there is a need.
    pub family: Option<FamilyReading>,
    pub threads: Option<FxHashMap<u32, ThreadReading>>,
}

pub(super) fn read_threads(pid: u32, tids: Vec<u32>) -> FxHashMap<u32, ThreadReading> {
    tids.into_iter().filter_map(|tid| Some((tid, ThreadReading::of(pid, tid)?))).collect()
}

/// How much of the books a reading is to settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The threads of a process are read only if its clock shows that time is missing.
    Routine,
    /// All threads are read.
    Full,
    /// As [`Depth::Full`], and no more samples will come.
    Last,
}

#[derive(Clone, Debug)]
pub(in crate::pipeline) struct Reading {
    pub(super) depth: Depth,
    pub(super) began: u64,
    /// The reading is compared with the records up to this time.
    pub ended: u64,
    /// The CPU time of all that is sampled, since sampling began.
    pub(super) scope: Option<u64>,
    pub(super) processes: FxHashMap<u32, ProcessReading>,
}
