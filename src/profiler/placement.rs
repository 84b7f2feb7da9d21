//! Keeps the profiler's threads off the CPUs that sampled threads are pinned to.

use std::collections::BTreeSet;

use nperf_sampler::{Scope, THREAD_PREFIX, Task, procfs, sys};

use super::builder::Options;
use super::explain::has_seccomp_filter;
use super::targets::Resolved;
use crate::pipeline::{SECOND, is_due};
use crate::{Error, ErrorKind, Result};

pub(super) struct Placement {
    allowed: Vec<u32>,
    chosen: Vec<u32>,
    /// The user named the CPUs, or the ones to keep off.
    is_fixed: bool,
    owns_process: bool,
    /// The lasting threads of this profiler. Another in the same process has its own.
    tids: Vec<u32>,
    reviewed: u64,
    samples_then: u64,
}

impl Placement {
    /// Places the calling thread, and so those that it starts.
    pub fn new(options: &Options, targets: &Resolved) -> Result<Self> {
        let online = procfs::online_cpus().unwrap_or_default();
        if let Some(cpus) = &options.own_cpus {
            if cpus.iter().any(|cpu| !online.contains(cpu)) || sys::set_affinity(0, cpus).is_err() {
                let message = format!("nperf's own threads cannot run on the CPUs {cpus:?} (--own-cpus)");
                return Err(Error::new(ErrorKind::InvalidInput, message)
                    .with_cure("name CPUs that are online and in this process's cpuset"));
            }
        } else if !options.owns_process {
            // The affinity that we inherited is that of whichever thread of the host started us.
            let isolated = std::fs::read_to_string("/sys/devices/system/cpu/isolated").unwrap_or_default();
            let isolated = procfs::parse_cpu_list(&isolated).unwrap_or_default();
            let shared: Vec<_> = online.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect();
            let _ = sys::set_affinity(0, &shared).or_else(|_| sys::set_affinity(0, &online));
        }
        let allowed = sys::affinity(0).unwrap_or(online);
        let mut placement = Self {
            chosen: allowed.clone(),
            allowed,
            is_fixed: options.own_cpus.is_some(),
            owns_process: options.owns_process,
            tids: vec![sys::thread_id()],
            reviewed: 0,
            samples_then: 0,
        };
        match &targets.scope {
            _ if placement.is_fixed => placement.apply(),
            Scope::Cpus { cpus, .. } if options.targets.cpus.is_some() => {
                placement.keep_off(std::slice::from_ref(cpus));
                placement.is_fixed = true;
            }
            Scope::Tasks { .. } => {
                let tids = targets.processes().into_iter().flat_map(|(pid, is_whole)| {
                    procfs::threads(pid)
                        .into_iter()
                        .filter(move |&tid| is_whole || targets.names_thread(Task { pid, tid }))
                });
                placement.avoid(&tids.filter(|&tid| !is_own(tid)).collect::<Vec<_>>());
            }
            _ => {}
        }
        Ok(placement)
    }

    pub fn cpu_count(&self) -> usize {
        self.chosen.len()
    }

    /// Threads pin themselves as they start, so look again now and then, while they run.
    pub fn is_due(&mut self, now: u64, samples: u64) -> bool {
        !self.is_fixed
            && samples != self.samples_then
            && is_due(&mut self.reviewed, SECOND, now)
            && std::mem::replace(&mut self.samples_then, samples) != samples
    }

    pub fn avoid(&mut self, tids: &[u32]) {
        let masks: BTreeSet<_> = tids.iter().filter_map(|&tid| sys::affinity(tid).ok()).collect();
        self.keep_off(&Vec::from_iter(masks));
    }

    /// If the pinned threads cover every CPU, those that have just one have the better claim.
    fn keep_off(&mut self, masks: &[Vec<u32>]) {
        let left_by = |widest: usize| {
            let pins =
                masks.iter().filter(|mask| mask.len() <= widest && self.allowed.iter().any(|cpu| !mask.contains(cpu)));
            let taken: BTreeSet<_> = pins.flatten().collect();
            Some(self.allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect::<Vec<_>>())
                .filter(|left| !left.is_empty())
        };
        let chosen = left_by(usize::MAX).or_else(|| left_by(1)).unwrap_or_else(|| self.allowed.clone());
        if chosen != self.chosen {
            self.chosen = chosen;
            self.apply();
        }
    }

    /// The rings hold a tenth of a second, and a thread of ordinary standing may wait longer than that for a CPU.
    pub fn add_drain(&mut self, tid: u32) {
        self.add(tid);
        // A host's filter may kill it for a call that it does not expect.
        if self.owns_process || !has_seccomp_filter() {
            sys::wake_promptly(tid);
        }
    }

    /// Takes in a thread that lasts as long as the profiler.
    pub fn add(&mut self, tid: u32) {
        self.tids.push(tid);
        let _ = sys::set_affinity(tid, &self.chosen);
    }

    fn apply(&self) {
        let tids = if self.owns_process { procfs::threads(std::process::id()) } else { self.tids.clone() };
        // One that has ended early may have left its id to a stranger.
        for tid in tids.into_iter().filter(|&tid| self.owns_process || is_own(tid)) {
            let _ = sys::set_affinity(tid, &self.chosen);
        }
    }
}

fn is_own(tid: u32) -> bool {
    procfs::stat(std::process::id(), tid).is_some_and(|stat| stat.name.starts_with(THREAD_PREFIX.as_bytes()))
}
