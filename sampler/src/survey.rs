//! Looks at the targets, the machine and this user's limits, to have a layout chosen.

use rustix::process::{Resource, getrlimit};

use crate::choice::{Choice, CpuEvents, Situation, Targets};
use crate::config::{Config, Granted, dummy};
use crate::cover::Cover;
use crate::error::Error;
use crate::fd::{EventFd, Follow};
use crate::procfs;
use crate::scope::Scope;
use crate::sizes::Sizes;

/// Left for the files that targets have mapped, and for the outputs.
pub(crate) const SPARE_DESCRIPTORS: u64 = 48;

impl Config {
    /// The layout that a sampler would have. This opens no event on the targets.
    pub fn choose_layout(&self, scope: &Scope) -> Result<Choice, Error> {
        choose_layout(self, &self.negotiate()?, scope, &online_cpus()?)
    }
}

pub(crate) fn online_cpus() -> Result<Vec<u32>, Error> {
    procfs::online_cpus().map_err(|cause| Error::Os("list the online CPUs", cause))
}

pub(crate) fn choose_layout(config: &Config, granted: &Granted, scope: &Scope, cpus: &[u32]) -> Result<Choice, Error> {
    let threads = scope.threads();
    let limit = getrlimit(Resource::Nofile);
    let hard_limit = limit.maximum.unwrap_or(u64::MAX);
    let may_open_on_cpus = EventFd::open(&dummy(), Follow::Everything, cpus.first().copied()).is_ok();
    let mut situation = Situation {
        targets: match scope {
            Scope::Cpus { .. } => Targets::Cpus,
            Scope::Launched { .. } => Targets::Launched,
            Scope::Tasks { processes, .. } if processes.is_empty() => Targets::SingleThreads,
            Scope::Tasks { .. } => Targets::Processes,
        },
        threads: threads.len(),
        cpus: cpus.len(),
        roles: granted.roles().len(),
        cpu_events: if may_open_on_cpus { CpuEvents::OnWholeMachine } else { CpuEvents::Denied },
        thread_ring_bytes: Sizes::new(config, granted, cpus.len()).thread_ring(scope, threads.len()),
        other_descriptors: procfs::open_descriptors() + SPARE_DESCRIPTORS,
        preferred_limit: if config.is_guest { limit.current.unwrap_or(u64::MAX) } else { hard_limit },
        hard_limit,
    };
    if may_open_on_cpus && Cover::of(&threads, cpus).cgroup.is_some() {
        situation.cpu_events = CpuEvents::InCgroup;
    }
    situation.choose(config.layout)
}
