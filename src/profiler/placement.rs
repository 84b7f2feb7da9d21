//! Keeps the profiler's threads off the CPUs that sampled threads are pinned to.

use std::collections::BTreeSet;
use std::time::Duration;

use nperf_sampler::{Scope, is_profiler_thread, procfs, sys};

use super::explain::has_seccomp_filter;
use super::options::Options;
use super::targets::Resolved;
use crate::base::{Error, ErrorKind, Pid, Result, Setting, Task, Tid, Timer};
use crate::pipeline::Pipeline;

/// Threads pin themselves as they start, so their affinities are read again this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Placement {
    allowed: Vec<u32>,
    chosen: Vec<u32>,
    /// The user named the CPUs, or the ones to keep off.
    is_fixed: bool,
    owns_process: bool,
    /// The lasting threads of this profiler. Another in the same process has its own.
    tids: Vec<Tid>,
    reviewing: Timer,
    samples_at_review: u64,
}

impl Placement {
    /// Places the calling thread, and so those that it starts.
    pub fn new(options: &Options, targets: &Resolved) -> Result<Self> {
        let own_tid = sys::thread_id();
        let online = procfs::online_cpus().unwrap_or_default();
        if let Some(cpus) = &options.own_cpus {
            if cpus.iter().any(|cpu| !online.contains(cpu)) || sys::set_affinity(own_tid, cpus).is_err() {
                let setting = options.vocabulary.setting(Setting::OwnCpus);
                let message = format!("nperf's own threads cannot run on the CPUs {cpus:?} ({setting})");
                return Err(Error::new(ErrorKind::InvalidInput, message)
                    .with_cure("name CPUs that are online and in this process's cpuset"));
            }
        } else if !options.owns_process {
            // The affinity that we inherited is that of whichever thread of the host started us.
            let isolated = std::fs::read_to_string("/sys/devices/system/cpu/isolated").unwrap_or_default();
            let isolated = procfs::parse_cpu_list(&isolated).unwrap_or_default();
            let shared: Vec<_> = online.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect();
            if sys::set_affinity(own_tid, &shared).is_err() {
                let _ = sys::set_affinity(own_tid, &online);
            }
        }
        let allowed = sys::affinity(own_tid).unwrap_or(online);
        let mut placement = Self {
            chosen: allowed.clone(),
            allowed,
            is_fixed: options.own_cpus.is_some(),
            owns_process: options.owns_process,
            tids: vec![own_tid],
            reviewing: Timer::default(),
            samples_at_review: 0,
        };
        match &targets.scope {
            _ if placement.is_fixed => placement.apply(),
            Scope::Cpus { cpus, .. } if options.targets.cpus.is_some() => {
                placement.keep_off(std::slice::from_ref(cpus));
                placement.is_fixed = true;
            }
            Scope::Tasks { .. } => {
                let mut sampled = Vec::new();
                for (pid, is_whole) in targets.processes() {
                    sampled.extend(
                        procfs::threads(pid).into_iter().filter(|&task| is_whole || targets.names_thread(task)),
                    );
                }
                placement.avoid(sampled.into_iter().filter(|&task| !is_profiler_thread(task)));
            }
            _ => {}
        }
        Ok(placement)
    }

    pub fn cpu_count(&self) -> usize {
        self.chosen.len()
    }

    /// Looks at the sampled threads again now and then, as long as they run.
    pub fn review(&mut self, pipeline: &Pipeline) {
        let samples = pipeline.journal.samples;
        if self.is_fixed
            || samples == self.samples_at_review
            || !self.reviewing.is_due(REVIEW_INTERVAL, pipeline.clock.horizon)
        {
            return;
        }
        self.samples_at_review = samples;
        let sampled = pipeline
            .tasks
            .threads()
            .filter(|(_, thread)| thread.is_sampled && thread.is_wanted && thread.exited.is_none());
        self.avoid(sampled.map(|(task, _)| task));
    }

    fn avoid(&mut self, tasks: impl Iterator<Item = Task>) {
        let affinities: BTreeSet<_> = tasks.filter_map(|task| sys::affinity(task.tid).ok()).collect();
        self.keep_off(&Vec::from_iter(affinities));
    }

    fn keep_off(&mut self, affinities: &[Vec<u32>]) {
        let is_pinned = |cpus: &&Vec<u32>| self.allowed.iter().any(|cpu| !cpus.contains(cpu));
        let pins = affinities.iter().filter(is_pinned);
        let mut chosen = self.allowed_outside(pins.clone());
        // If the pinned threads cover every CPU, those that have just one have the better claim.
        if chosen.is_empty() {
            chosen = self.allowed_outside(pins.filter(|cpus| cpus.len() == 1));
        }
        if chosen.is_empty() {
            chosen.clone_from(&self.allowed);
        }
        if chosen != self.chosen {
            self.chosen = chosen;
            self.apply();
        }
    }

    fn allowed_outside<'a>(&self, pins: impl Iterator<Item = &'a Vec<u32>>) -> Vec<u32> {
        let taken: BTreeSet<_> = pins.flatten().collect();
        self.allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect()
    }

    /// The rings hold a tenth of a second, and a thread of ordinary standing may wait longer than that for a CPU.
    pub fn add_drain(&mut self, tid: Tid) {
        self.add(tid);
        self.wake_promptly(tid);
    }

    /// Has a thread get a CPU soon after it wakes, as far as this user may.
    pub fn wake_promptly(&self, tid: Tid) {
        // A host's filter may kill it for a call that it does not expect.
        if self.owns_process || !has_seccomp_filter() {
            sys::wake_promptly(tid);
        }
    }

    /// Takes in a thread that lasts as long as the profiler.
    pub fn add(&mut self, tid: Tid) {
        self.tids.push(tid);
        let _ = sys::set_affinity(tid, &self.chosen);
    }

    fn apply(&self) {
        let pid = Pid::own();
        let tasks = if self.owns_process {
            procfs::threads(pid)
        } else {
            // One that has ended early may have left its id to a stranger.
            self.tids.iter().map(|&tid| Task { pid, tid }).filter(|&task| is_profiler_thread(task)).collect()
        };
        for task in tasks {
            let _ = sys::set_affinity(task.tid, &self.chosen);
        }
    }
}
