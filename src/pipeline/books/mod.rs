//! Compares the samples with the CPU time that the kernel counted, so that none goes missing in silence.
//!
//! The kernel knows a live thread's time, but of ended threads only their process's sum, and of reaped processes only
//! their parent's. So what a thread leaves unsampled when it ends passes to its process's account, from there to the
//! parent's, and at last to that of all that is sampled.

mod account;
mod causes;
mod process;
mod reading;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use nperf_sampler::{Task, sys};
use rustc_hash::FxHashMap;

use super::MILLISECOND;
use crate::profile::Gap;
use account::Ended;
pub(super) use account::Owner;
pub(super) use causes::Unsampled;
use causes::{Causes, Shortfall};
use process::{ProcessBook, ThreadBook};
pub(super) use reading::Reading;
pub(crate) use reading::{Depth, STALENESS};
use reading::{FamilyReading, ProcessReading, Usage};

/// The longest time between routine readings.
pub(super) const READ_INTERVAL: u64 = 250 * MILLISECOND;

/// What the samples are compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Nothing: the event is no clock, or the records are not of this machine.
    Nothing,
    /// Each thread's time, as each has timers of its own.
    Threads,
    /// Only the sum, as each CPU's timer samples whatever runs there.
    Sum,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub basis: Basis,
    pub period: u64,
    pub cpus: u64,
    /// Timer ticks that fall in the kernel give no sample.
    pub kernel_is_hidden: bool,
    /// A thread that starts others may lose its timer to them.
    pub swaps_timers: bool,
    /// When sampling began.
    pub start: u64,
}

impl Terms {
    pub const NONE: Self =
        Self { basis: Basis::Nothing, period: 0, cpus: 0, kernel_is_hidden: false, swaps_timers: false, start: 0 };
}

pub(super) struct Books {
    terms: Terms,
    processes: FxHashMap<u32, ProcessBook>,
    /// The threads that have ended and whose time is in no sum that a process has.
    strays: Ended,
    /// The weight of all samples and shortfalls.
    logged: u64,
    /// Whose time the sum's shortfall is.
    nobody: Owner,
    last_read: u64,
    last_sum: u64,
    causes: Causes,
    /// How long the processes have run, with their threads that are not sampled, since this was last taken.
    pub process_time: u64,
}

impl Books {
    pub fn new(terms: Terms, nobody: Owner) -> Self {
        Self {
            terms,
            processes: FxHashMap::default(),
            strays: Ended::default(),
            logged: 0,
            nobody,
            last_read: terms.start,
            last_sum: 0,
            causes: Causes::new(terms.kernel_is_hidden),
            process_time: 0,
        }
    }

    pub fn basis(&self) -> Basis {
        self.terms.basis
    }

    pub fn has_process(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Takes in a process that is running, with those of its threads that are sampled.
    pub fn adopt(&mut self, pid: u32, is_followed: bool, threads: Vec<Owner>) {
        if self.terms.basis == Basis::Threads {
            self.processes.insert(pid, ProcessBook::running(pid, is_followed, threads, sys::now()));
        }
    }

    /// As [`Books::adopt`], for a command that nperf launched, all of whose children will be sampled.
    pub fn adopt_launched(&mut self, thread: Owner) {
        let pid = thread.row.pid;
        self.adopt(pid, true, vec![thread]);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.born = self.terms.start;
        }
    }

    /// A sampled thread has begun, and its process too unless that is the parent's.
    pub fn fork(&mut self, child: Owner, parent: Task, time: u64) {
        if self.terms.basis != Basis::Threads {
            return;
        }
        if let Some(thread) = self.thread(parent) {
            thread.has_started_others = true;
        }
        let pid = child.row.pid;
        if pid != parent.pid {
            self.close_process(pid, time);
            self.processes.entry(parent.pid).and_modify(|parent| parent.has_children = true);
            self.processes.insert(pid, ProcessBook::born_at(time, parent.pid));
        }
        self.add_thread(child, time);
    }

    /// Takes in a thread that began during the recording.
    pub fn add_thread(&mut self, thread: Owner, time: u64) {
        if let Some(process) = self.processes.get_mut(&thread.row.pid) {
            process.close_thread(thread.row.tid, time);
            process.threads.insert(thread.row.tid, ThreadBook::new(thread, Usage::default(), time));
        }
    }

    fn thread(&mut self, task: Task) -> Option<&mut ThreadBook> {
        self.processes.get_mut(&task.pid)?.threads.get_mut(&task.tid)
    }

    pub fn rename(&mut self, owner: Owner) {
        if let Some(thread) = self.thread(Task { pid: owner.row.pid, tid: owner.row.tid }) {
            thread.owner = owner;
        }
    }

    /// The process's other threads are gone, and the one that called `exec` has the main thread's id.
    pub fn exec(&mut self, task: Task) {
        if let Some(thread) = self.thread(task) {
            // If the main thread has exited, it was another that called.
            thread.needs_baseline |= thread.exited.take().is_some();
        }
    }

    pub fn exit(&mut self, task: Task, time: u64) {
        if let Some(thread) = self.thread(task) {
            thread.exited = Some(time);
        }
    }

    /// The thread runs on, though the kernel has taken away its events.
    pub fn gain_privileges(&mut self, task: Task) {
        if let Some(thread) = self.thread(task) {
            thread.has_gained_privileges = true;
        }
    }

    /// Whether a sample of this thread would find no account.
    pub fn lacks(&self, task: Task) -> bool {
        let has = |process: &ProcessBook| process.threads.contains_key(&task.tid);
        self.terms.basis == Basis::Threads && !self.processes.get(&task.pid).is_some_and(has)
    }

    pub fn sample(&mut self, task: Task) {
        let period = self.terms.period;
        self.logged += period;
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.sampled += period;
            process.threads.entry(task.tid).and_modify(|thread| thread.account.logged.total += period);
        }
    }

    /// The CPU time that is known of a thread.
    pub fn logged(&mut self, task: Task) -> u64 {
        self.thread(task).map_or(0, |thread| thread.account.logged.total)
    }

    pub fn lose(&mut self, samples: u64) {
        self.causes.lost = self.causes.lost.saturating_add(samples.saturating_mul(self.terms.period));
    }

    pub fn lack_a_cpu(&mut self) {
        self.causes.lacks_a_cpu = true;
    }

    pub fn throttle(&mut self, time: u64) {
        self.causes.last_throttled = Some(time);
    }

    /// Asks the kernel. `sum` gives the CPU time of all that is sampled, and is called only if that is needed.
    pub fn read(&mut self, depth: Depth, sum: impl FnOnce() -> Option<u64>) -> Reading {
        let began = sys::now();
        let needs_sum = self.terms.basis == Basis::Sum || depth == Depth::Last || self.strays.unread > 0;
        let scope = if needs_sum { sum() } else { None };
        // A child that is reaped in between must be in neither its parent's sum nor its own clock, and not in both.
        let mut processes = FxHashMap::default();
        for (&pid, process) in &self.processes {
            let family = if process.has_children { FamilyReading::of(pid) } else { None };
            processes.insert(pid, ProcessReading { family, ..ProcessReading::default() });
        }
        for (&pid, process) in &mut self.processes {
            process.read(pid, depth, processes.entry(pid).or_default());
        }
        Reading { depth, began, ended: sys::now(), scope, processes }
    }

    /// The threads that a reading found and no record has told of.
    pub fn strangers(&self, reading: &Reading) -> Vec<Task> {
        let mut strangers = Vec::new();
        for (&pid, process) in &reading.processes {
            let live = process.threads.iter().flatten().filter(|(_, thread)| !thread.is_exiting);
            strangers.extend(live.map(|(&tid, _)| Task { pid, tid }).filter(|&task| self.lacks(task)));
        }
        strangers
    }

    /// Every record up to the end of `reading` has been taken in.
    pub fn settle(&mut self, reading: &Reading) {
        self.close_processes_that_are_gone(reading);
        let mut shortfalls = Vec::new();
        for (&pid, own) in &reading.processes {
            // A process that is younger than the reading has the id of one that was read.
            let Some(process) = self.processes.get_mut(&pid).filter(|process| process.born < reading.began) else {
                continue;
            };
            let Some(clock) = own.clock else { continue };
            self.process_time += clock.saturating_sub(std::mem::replace(&mut process.clock, clock));
            shortfalls.extend(process.settle(pid, own, reading, &self.terms));
            if !process.is_followed {
                self.strays.absorb(std::mem::take(&mut process.ended));
            }
        }
        self.logged += shortfalls.iter().map(|shortfall| shortfall.amount.total).sum::<u64>();
        if let Some(shortfall) = reading.scope.and_then(|sum| self.settle_sum(sum, reading)) {
            self.logged += shortfall.amount.total;
            shortfalls.push(shortfall);
        }
        for shortfall in shortfalls {
            self.causes.hold(reading.ended, shortfall);
        }
        self.last_read = reading.began;
    }

    fn close_processes_that_are_gone(&mut self, reading: &Reading) {
        let mut gone = Vec::new();
        for (&pid, process) in &mut self.processes {
            let own = reading.processes.get(&pid).filter(|_| process.born < reading.began);
            if let Some(family) = own.and_then(|own| own.family) {
                process.ignores_children = family.ignores_children;
            }
            if own.map_or_else(|| process.has_ended(), |own| own.clock.is_none()) {
                gone.push((process.born, pid));
            }
        }
        // Children come first, so that their accounts pass on with their parent's.
        gone.sort_unstable_by_key(|&born_and_pid| Reverse(born_and_pid));
        for (_, pid) in gone {
            self.close_process(pid, reading.began);
        }
    }

    fn close_process(&mut self, pid: u32, now: u64) {
        let Some(process) = self.processes.remove(&pid) else { return };
        let parent = self.processes.get_mut(&process.parent);
        match parent.filter(|parent| process.is_followed && !parent.ignores_children) {
            Some(parent) => {
                parent.has_children = true;
                parent.children.absorb(process.close(now));
            }
            None => self.strays.absorb(process.close(now)),
        }
    }

    fn settle_sum(&mut self, sum: u64, reading: &Reading) -> Option<Shortfall> {
        let missing = sum.saturating_sub(self.logged);
        if self.terms.basis == Basis::Threads {
            // The events' counts also hold time that a hypervisor took, so only the strays' share is believed.
            let limit = self.strays.unread;
            self.strays.account = Default::default();
            let shortfall =
                self.terms.settle_ended(&mut self.strays, Usage { total: missing, system: 0 }, limit, reading);
            self.strays.unread = 0;
            return shortfall;
        }
        self.process_time += sum.saturating_sub(std::mem::replace(&mut self.last_sum, sum));
        Some(Shortfall {
            owner: self.nobody.clone(),
            // Each CPU's timer is part of the way through a period.
            amount: Usage { total: missing.saturating_sub(self.terms.period * self.terms.cpus), system: 0 },
            since: self.terms.look_back(self.last_read, reading.began),
            until: reading.began,
            brief: 0,
            otherwise: Gap::TimerLate,
        })
    }

    /// The entries for the shortfalls whose causes are known by `now`.
    pub fn release(&mut self, now: u64) -> Vec<Unsampled> {
        self.causes.release(now)
    }
}
