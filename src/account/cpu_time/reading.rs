//! What the kernel says that processes and threads have used of the CPUs.
//!
//! The figures cannot be read at one instant. Each is read before those that are taken from it, so that a delay
//! hides a little time until the next reading, and never makes any up.

use std::time::Duration;

use nperf_sampler::sys;
use rustc_hash::FxHashMap;

use crate::base::{Pid, Task, Tid, Time};
use crate::machine::Proc;

/// CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub total: Duration,
    /// The part in the kernel, to the clock tick.
    pub system: Duration,
}

impl Usage {
    pub fn in_user_code(total: Duration) -> Self {
        Self { total, system: Duration::ZERO }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { total: self.total.saturating_add(other.total), system: self.system.saturating_add(other.system) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { total: self.total.saturating_sub(other.total), system: self.system.saturating_sub(other.system) }
    }
}

/// By how much a sum of a user time and a system time from a `stat` file may be behind.
pub(super) fn rounding_of_stat() -> Duration {
    2 * sys::clock_tick()
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ThreadReading {
    pub used: Usage,
    /// By how much the total may be behind.
    pub lag: Duration,
    pub is_exiting: bool,
}

impl ThreadReading {
    pub fn of(task: Task, proc: &dyn Proc) -> Option<Self> {
        let stat = proc.stat(task)?;
        let (total, lag) = match proc.run_time(task) {
            Some(total) if stat.is_runnable() => (total, proc.staleness()),
            Some(total) => (total, Duration::ZERO),
            None => (stat.user_time + stat.system_time, rounding_of_stat()),
        };
        Some(Self { used: Usage { total, system: stat.system_time }, lag, is_exiting: stat.is_exiting() })
    }
}

/// What a process's `stat` file adds to its clock.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FamilyReading {
    pub parent: Pid,
    pub system: Duration,
    /// Of the children that it has reaped.
    pub children: Usage,
    pub ignores_children: bool,
}

impl FamilyReading {
    pub fn of(pid: Pid, proc: &dyn Proc) -> Option<Self> {
        let stat = proc.process_stat(pid)?;
        Some(Self {
            parent: stat.parent,
            system: stat.system_time,
            children: Usage {
                total: stat.children_user_time + stat.children_system_time,
                system: stat.children_system_time,
            },
            ignores_children: stat.ignores_children,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ProcessReading {
    /// The time of all its threads, past and present. `None` if it is gone.
    pub clock: Option<Duration>,
    /// These two are read only when there is a need.
    pub family: Option<FamilyReading>,
    pub threads: Option<FxHashMap<Tid, ThreadReading>>,
    /// `threads` has only those that were sampled lately.
    pub is_partial: bool,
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
pub(super) struct Reading {
    pub depth: Depth,
    pub began: Time,
    /// The reading is compared with the records up to this time.
    pub ended: Time,
    /// The CPU time of all that is sampled, since sampling began.
    pub sum: Option<Duration>,
    pub processes: FxHashMap<Pid, ProcessReading>,
}
