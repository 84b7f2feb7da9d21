//! Tells how much CPU time all that is sampled has used, by the best count that the kernel has of it.

use std::path::PathBuf;
use std::time::Duration;

use nperf_sampler::procfs::{self, CpuTimes};
use nperf_sampler::{Sampler, Scope, sys};

use super::targets::Resolved;
use crate::account::Depth;
use crate::base::Time;

pub(super) enum ScopeClock {
    /// The sampled events' own counts. Reading them interrupts the targets' CPUs.
    Events,
    Cgroup {
        folder: PathBuf,
        baseline: Duration,
    },
    Cpus {
        cpus: Vec<u32>,
        baseline: CpuTimes,
        start: Time,
    },
}

impl ScopeClock {
    /// The events have just been enabled. The kernel's count for each CPU may be behind by `staleness`.
    pub fn start(targets: &Resolved, sampler: &Sampler, staleness: Duration) -> Self {
        let Scope::Cpus { cpus, .. } = &targets.scope else { return Self::Events };
        let mut cpus = cpus.clone();
        cpus.sort_unstable();
        cpus.dedup();
        match &targets.cgroup {
            None => Self::Cpus { baseline: procfs::cpu_times(&cpus).unwrap_or_default(), cpus, start: sys::now() },
            Some(folder) => match procfs::cgroup_cpu_time(folder) {
                Some(used) if cpus == sampler.cpus => {
                    Self::Cgroup { folder: folder.clone(), baseline: used + staleness * cpus.len() as u32 }
                }
                _ => Self::Events,
            },
        }
    }

    /// Since the start. Where the count is coarse, this is the least that it can mean.
    pub fn read(&self, sampler: &Sampler, depth: Depth) -> Option<Duration> {
        match self {
            Self::Events if depth != Depth::Last && sampler.has_isolated_cpus() => None,
            Self::Events => Some(Duration::from_nanos(sampler.total_count())),
            Self::Cgroup { folder, baseline } => Some(procfs::cgroup_cpu_time(folder)?.saturating_sub(*baseline)),
            Self::Cpus { cpus, baseline, start } => {
                let available = sys::now().since(*start) * cpus.len() as u32;
                let now = procfs::cpu_times(cpus)?;
                let by_ticks = now.in_threads.saturating_sub(baseline.in_threads);
                let by_idling = available.saturating_sub(now.elsewhere.saturating_sub(baseline.elsewhere));
                let rounding = 2 * sys::clock_tick() * cpus.len() as u32;
                Some(by_ticks.min(by_idling).saturating_sub(rounding))
            }
        }
    }
}
