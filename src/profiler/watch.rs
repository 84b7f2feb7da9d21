//! Notices the changes that no record tells of: targets that are gone, CPUs that come and go, and processes that leave
//! a cgroup.

use std::collections::BTreeSet;
use std::time::Duration;

use nperf_sampler::{EventLayout, Sampler, procfs};

use super::targets::Resolved;
use crate::base::{Notice, Pid, Time, Timer};
use crate::pipeline::Pipeline;
use crate::profile::Subject;

pub(super) struct Watch {
    targets: Timer,
    /// The processes that were not in the cgroup when it was last listed.
    absent: BTreeSet<Pid>,
}

impl Watch {
    pub fn new(start: Time) -> Self {
        Self { targets: Timer::starting_at(start), absent: BTreeSet::new() }
    }

    /// An exit record comes a moment before /proc shows the exit, and may be lost. So /proc is asked often for a
    /// while after one, and now and then in any case.
    pub fn targets_are_gone(&mut self, targets: &Resolved, pipeline: &Pipeline) -> bool {
        const AFTER_AN_EXIT: Duration = Duration::from_millis(300);
        const OFTEN: Duration = Duration::from_millis(20);
        const NOW_AND_THEN: Duration = Duration::from_millis(900);
        let now = pipeline.clock.horizon;
        let follows_an_exit = pipeline.clock.last_exit.is_some_and(|exit| now < exit + AFTER_AN_EXIT);
        self.targets.is_due(if follows_an_exit { OFTEN } else { NOW_AND_THEN }, now) && !targets.any_is_left()
    }

    /// No record tells when a sleeping thread leaves the cgroup, or when it wakes elsewhere. The cgroup's list is
    /// ahead of the records, so a process has to be missing from it twice.
    pub fn end_waits_outside_cgroup(&mut self, targets: &Resolved, pipeline: &mut Pipeline) {
        let members = targets.processes();
        let known = pipeline.tasks.processes().map(|process| process.pid);
        let absent: BTreeSet<_> = known.filter(|pid| !members.contains_key(pid)).collect();
        if !absent.is_disjoint(&self.absent) {
            pipeline.retire_processes(|pid| absent.contains(&pid) && self.absent.contains(&pid));
        }
        self.absent = absent;
    }
}

/// A new CPU has no events, and the kernel ends those on a whole CPU for good when that goes offline.
pub(super) fn check_cpus(sampler: &Sampler, pipeline: &mut Pipeline) {
    let layout = sampler.choice.layout;
    if layout == EventLayout::PerThread {
        return;
    }
    let sampled = &sampler.cpus;
    let Ok(online) = procfs::online_cpus() else { return };
    let first_missing = |all: &[u32], from: &[u32]| all.iter().copied().find(|cpu| from.binary_search(cpu).is_err());
    if let Some(cpu) = first_missing(&online, sampled) {
        pipeline.cpu_time.books.causes.lack_a_cpu();
        pipeline.builder.notify(Subject::Recording, Notice::CpuCameOnline(cpu));
    }
    if layout == EventLayout::PerCpu
        && let Some(cpu) = first_missing(sampled, &online)
    {
        pipeline.builder.notify(Subject::Recording, Notice::CpuWentOffline(cpu));
    }
}
