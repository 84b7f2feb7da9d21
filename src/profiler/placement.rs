//! Keeps the profiler's threads off isolated CPUs, and off the cores that sampled threads are pinned to.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::time::Duration;

use nperf_sampler::{Body, Scope, is_profiler_thread, procfs, sys};
use rustc_hash::FxHashMap;

use super::cpu_choice::least_disturbing;
use super::explain::has_seccomp_filter;
use super::options::Options;
use super::targets::Resolved;
use crate::base::{Error, ErrorKind, Pid, Result, Setting, Task, Tid, Time};
use crate::pipeline::{Input, Pipeline};

/// Threads pin themselves as they start, so the affinities of those that run are read again this often.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// Only so many threads can be busy enough to be worth keeping away from.
const THREADS_FOR_EACH_CPU: usize = 4;
/// The profiler wants enough CPUs to leave this much of each idle, since its work comes in bursts.
const HEADROOM: f64 = 0.4;

pub(super) struct Placement {
    allowed: Vec<u32>,
    chosen: Vec<u32>,
    /// The user named the CPUs.
    is_fixed: bool,
    owns_process: bool,
    /// The lasting threads of this profiler. Another in the same process has its own.
    tids: Vec<Tid>,
    /// The affinities of the sampled threads that may not use all of `allowed`, and the CPUs that are targets.
    pins: FxHashMap<Tid, Vec<u32>>,
    target_cpus: Vec<u32>,
    /// The CPUs that share a core with each, as far as that has been read.
    siblings: RefCell<FxHashMap<u32, Vec<u32>>>,
    /// How many samples each thread has had.
    sampled_since_review: FxHashMap<Tid, u32>,
    /// The most CPUs that its own threads have needed so far.
    needed: usize,
    reviewed_at: Time,
    used_by_review: Duration,
}

impl Placement {
    /// Places the calling thread, and so those that it starts.
    pub fn new(options: &Options, targets: &Resolved) -> Result<Self> {
        let allowed = allow_cpus(options)?;
        let mut placement = Self {
            chosen: Vec::new(),
            allowed,
            is_fixed: options.own_cpus.is_some(),
            owns_process: options.owns_process,
            tids: vec![sys::thread_id()],
            pins: FxHashMap::default(),
            target_cpus: options.targets.cpus.clone().unwrap_or_default(),
            siblings: RefCell::default(),
            sampled_since_review: FxHashMap::default(),
            needed: 1,
            reviewed_at: sys::now(),
            used_by_review: Duration::ZERO,
        };
        if !placement.is_fixed && matches!(targets.scope, Scope::Tasks { .. }) {
            for (pid, is_whole) in targets.processes() {
                for task in procfs::threads(pid) {
                    if (is_whole || targets.names_thread(task)) && !is_profiler_thread(task) {
                        placement.read_affinity(task.tid);
                    }
                }
            }
        }
        placement.choose();
        Ok(placement)
    }

    /// How many CPUs the profiler's threads may come to have.
    pub fn cpu_count(&self) -> usize {
        self.allowed.len()
    }

    pub fn observe(&mut self, inputs: &[Input<'_>]) {
        if self.is_fixed {
            return;
        }
        for Input { record, .. } in inputs {
            match record.body {
                Body::Sample(_) => *self.sampled_since_review.entry(record.task.tid).or_default() += 1,
                Body::Exit => {
                    self.pins.remove(&record.task.tid);
                }
                _ => {}
            }
        }
    }

    /// Now and then, looks again at the threads that have run, and at how much the profiler itself has.
    pub fn review(&mut self, pipeline: &Pipeline) {
        let now = sys::now();
        if self.sampled_since_review.is_empty() || now < self.reviewed_at + REVIEW_INTERVAL {
            return;
        }
        let mut busiest: Vec<_> = self.sampled_since_review.drain().collect();
        busiest.sort_unstable_by_key(|&(_, samples)| Reverse(samples));
        busiest.truncate(THREADS_FOR_EACH_CPU * self.allowed.len());
        for (tid, _) in busiest {
            let is_target =
                pipeline.tasks.thread(tid).is_some_and(|thread| thread.is_wanted && thread.exited.is_none());
            if is_target && self.target_cpus.is_empty() {
                self.read_affinity(tid);
            }
        }
        if self.chosen.len() < self.allowed.len() {
            self.measure_need(now);
        }
        self.reviewed_at = now;
        self.choose();
    }

    fn read_affinity(&mut self, tid: Tid) {
        match sys::affinity(tid) {
            Ok(cpus) if self.allowed.iter().any(|cpu| !cpus.contains(cpu)) => self.pins.insert(tid, cpus),
            _ => self.pins.remove(&tid),
        };
    }

    fn measure_need(&mut self, now: Time) {
        let pid = Pid::own();
        let used: Duration = self.tids.iter().filter_map(|&tid| procfs::run_time(Task { pid, tid })).sum();
        let earlier = std::mem::replace(&mut self.used_by_review, used);
        // The first reading holds all the work of starting.
        if !earlier.is_zero() {
            let busy_cpus = used.saturating_sub(earlier).div_duration_f64(now.since(self.reviewed_at));
            self.needed = self.needed.max((busy_cpus / (1.0 - HEADROOM)).ceil() as usize);
        }
    }

    fn siblings(&self, cpu: u32) -> Vec<u32> {
        self.siblings.borrow_mut().entry(cpu).or_insert_with(|| procfs::sibling_cpus(cpu)).clone()
    }

    fn choose(&mut self) {
        let mut chosen = self.allowed.clone();
        if !self.is_fixed {
            let pins = self.pins.values().chain([&self.target_cpus]).map(Vec::as_slice).collect();
            chosen = least_disturbing(&self.allowed, &pins, |cpu| self.siblings(cpu), self.needed);
        }
        if chosen != self.chosen {
            self.chosen = chosen;
            self.used_by_review = Duration::ZERO;
            self.apply();
        }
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

/// Gives the calling thread all the CPUs that the profiler may ever use, and returns them.
fn allow_cpus(options: &Options) -> Result<Vec<u32>> {
    let own_tid = sys::thread_id();
    let online = procfs::online_cpus().unwrap_or_default();
    if let Some(cpus) = &options.own_cpus {
        if cpus.iter().any(|cpu| !online.contains(cpu)) || sys::set_affinity(own_tid, cpus).is_err() {
            let setting = options.vocabulary.setting(Setting::OwnCpus);
            let message = format!("nperf's own threads cannot run on the CPUs {cpus:?} ({setting})");
            return Err(Error::new(ErrorKind::InvalidInput, message)
                .with_cure("name CPUs that are online and in this process's cpuset"));
        }
    } else {
        // In a host, the affinity that was inherited is that of whichever thread started the profiler.
        let inherited = if options.owns_process { sys::affinity(own_tid).ok() } else { None };
        let given = inherited.unwrap_or_else(|| online.clone());
        let isolated = procfs::isolated_cpus();
        let shared: Vec<_> = given.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect();
        if sys::set_affinity(own_tid, &shared).is_err() {
            let _ = sys::set_affinity(own_tid, &given);
        }
    }
    Ok(sys::affinity(own_tid).unwrap_or(online))
}
