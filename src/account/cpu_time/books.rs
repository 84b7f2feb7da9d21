//! The accounts of all sampled processes.
//!
//! The kernel knows a live thread's time, but of ended threads only their process's sum, and of reaped processes only
//! their parent's. So what a thread leaves unsampled when it ends passes to its process's account, from there to the
//! parent's, and at last to that of all that is sampled.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::account::{Account, Ended};
use super::causes::{Causes, Shortfall};
use super::process::{ProcessBook, ThreadBook, settle_ended};
use super::reading::{Depth, FamilyReading, ProcessReading, Reading, Usage};
use super::shared_timers::SharedTimers;
use super::terms::{Basis, Terms};
use crate::base::{Pid, Task, Time};
use crate::machine::Proc;
use crate::profile::Gap;
use crate::tasks::Row;

pub(crate) struct Books {
    pub causes: Causes,
    terms: Terms,
    proc: Arc<dyn Proc>,
    /// One of these two is empty, as [`Terms::basis`] says.
    processes: FxHashMap<Pid, ProcessBook>,
    pub shared_timers: SharedTimers,
    /// The threads that have ended and whose time is in no sum that a process has.
    orphans: Ended,
    /// The weight of all samples and shortfalls.
    logged: Duration,
    /// Where time goes that is missing only from the sum.
    row_of_sum: Row,
    last_read: Time,
    last_sum: Duration,
}

impl Books {
    pub(super) fn new(terms: Terms, row_of_sum: Row, proc: Arc<dyn Proc>) -> Self {
        Self {
            causes: Causes::new(terms),
            terms,
            proc,
            processes: FxHashMap::default(),
            shared_timers: SharedTimers::new(terms, row_of_sum.is_wanted),
            orphans: Ended::default(),
            logged: Duration::ZERO,
            row_of_sum,
            last_read: terms.start,
            last_sum: Duration::ZERO,
        }
    }

    pub(super) fn has_process(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Takes in a process that is running, with those of its threads that are sampled.
    pub(super) fn adopt(&mut self, pid: Pid, is_followed: bool, threads: Vec<Row>) {
        match self.terms.basis {
            Basis::Threads => {
                self.processes.insert(pid, ProcessBook::running(pid, is_followed, threads, &*self.proc));
            }
            Basis::Processes => self.shared_timers.adopt(pid, is_followed, threads, &*self.proc),
            Basis::Sum | Basis::Nothing => {}
        }
    }

    /// Takes in a command that nperf launched, all of whose children will be sampled.
    pub fn adopt_launched(&mut self, row: Row) {
        let pid = row.thread.pid;
        self.adopt(pid, true, vec![row]);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.born = Some(self.terms.start);
        }
    }

    /// A sampled thread has begun, and its process too unless that is the parent's.
    pub fn fork(&mut self, child: Row, parent: Task, time: Time) {
        if self.terms.basis == Basis::Processes && child.thread.pid != parent.pid {
            self.shared_timers.fork(child.clone(), time);
        }
        if self.terms.basis != Basis::Threads {
            return;
        }
        if let Some(thread) = self.thread(parent) {
            thread.has_started_others = true;
        }
        let pid = child.thread.pid;
        if pid != parent.pid {
            self.close_process(pid, time);
            if let Some(parent) = self.processes.get_mut(&parent.pid) {
                parent.has_children = true;
            }
            self.processes.insert(pid, ProcessBook::born_at(time, parent.pid));
        }
        self.add_thread(child, time);
    }

    /// Takes in a thread that began during the recording.
    pub(super) fn add_thread(&mut self, row: Row, time: Time) {
        if let Some(process) = self.processes.get_mut(&row.thread.pid) {
            process.close_thread(row.thread.tid, time);
            let tid = row.thread.tid;
            let mut thread = ThreadBook::new(row, Usage::default(), time);
            thread.is_attached_late = self.terms.attaches_late;
            process.threads.insert(tid, thread);
        }
    }

    fn thread(&mut self, task: Task) -> Option<&mut ThreadBook> {
        self.processes.get_mut(&task.pid)?.threads.get_mut(&task.tid)
    }

    pub fn rename(&mut self, row: Row) {
        self.shared_timers.rename(&row);
        if let Some(thread) = self.thread(Task { pid: row.thread.pid, tid: row.thread.tid }) {
            thread.row = row;
        }
    }

    /// The process's other threads are gone, and the one that called `exec` has the main thread's id.
    pub fn exec(&mut self, task: Task) {
        if let Some(thread) = self.thread(task) {
            // If the main thread has exited, it was another that called.
            thread.needs_baseline |= thread.exited.take().is_some();
        }
    }

    pub fn exit(&mut self, task: Task, time: Time) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.exit(task.tid, time);
        }
    }

    /// The thread runs on, though the kernel has taken away its events.
    pub fn gain_privileges(&mut self, task: Task) {
        if let Some(thread) = self.thread(task) {
            thread.has_gained_privileges = true;
        }
    }

    /// Whether a sample of this thread would find no account.
    pub(super) fn lacks(&self, task: Task) -> bool {
        let has_thread = |process: &ProcessBook| process.threads.contains_key(&task.tid);
        self.terms.basis == Basis::Threads && !self.processes.get(&task.pid).is_some_and(has_thread)
    }

    pub(super) fn sample(&mut self, task: Task) {
        let period = self.terms.period;
        self.logged += period;
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.sample(task.tid, period);
        }
        self.shared_timers.sample(task);
    }

    /// The CPU time that is known of a thread.
    pub fn logged(&self, task: Task) -> Duration {
        let thread = self.processes.get(&task.pid).and_then(|process| process.threads.get(&task.tid));
        thread.map_or(Duration::ZERO, |thread| thread.account.logged.total)
    }

    /// Asks the kernel. `sum` gives the CPU time of all that is sampled, and is called only if that is needed.
    pub(super) fn read(&mut self, depth: Depth, sum: impl FnOnce() -> Option<Duration>) -> Reading {
        let began = self.proc.now();
        if self.terms.basis == Basis::Processes {
            let processes = self.shared_timers.read(&*self.proc);
            return Reading { depth, began, ended: self.proc.now(), sum: None, processes };
        }
        let needs_sum = self.terms.basis == Basis::Sum || depth == Depth::Last || !self.orphans.unread.is_zero();
        let sum = if needs_sum { sum() } else { None };
        // A child that is reaped in between must be in neither its parent's sum nor its own clock, and not in both.
        let mut processes = FxHashMap::default();
        for (&pid, process) in &self.processes {
            let family = if process.has_children { FamilyReading::of(pid, &*self.proc) } else { None };
            processes.insert(pid, ProcessReading { family, ..ProcessReading::default() });
        }
        for (&pid, process) in &mut self.processes {
            process.read(pid, depth, &*self.proc, processes.entry(pid).or_default());
        }
        Reading { depth, began, ended: self.proc.now(), sum, processes }
    }

    /// The threads that a reading found and no record has told of.
    pub(super) fn unknown_threads(&self, reading: &Reading) -> Vec<Task> {
        let mut unknown = Vec::new();
        for (&pid, process) in &reading.processes {
            let live = process.threads.iter().flatten().filter(|(_, thread)| !thread.is_exiting);
            unknown.extend(live.map(|(&tid, _)| Task { pid, tid }).filter(|&task| self.lacks(task)));
        }
        unknown
    }

    /// Every record up to the end of `reading` has been taken in. Returns how long the processes have run since the
    /// reading before, with their threads that are not sampled.
    pub(super) fn settle(&mut self, reading: &Reading) -> Duration {
        if self.terms.basis == Basis::Processes {
            return self.shared_timers.settle(reading, &mut self.causes);
        }
        self.close_processes_that_are_gone(reading);
        let mut process_time = Duration::ZERO;
        let mut shortfalls = Vec::new();
        for (&pid, own) in &reading.processes {
            let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is_older_than(reading)) else {
                continue;
            };
            let Some(clock) = own.clock else { continue };
            process_time += clock.saturating_sub(process.clock);
            process.clock = clock;
            shortfalls.extend(process.settle(pid, own, reading, &self.terms));
            if !process.is_followed {
                self.orphans.absorb(std::mem::take(&mut process.ended));
            }
        }
        self.logged += shortfalls.iter().map(|shortfall| shortfall.amount.total).sum::<Duration>();

        if let Some(sum) = reading.sum {
            let missing = sum.saturating_sub(self.logged);
            let shortfall = if self.terms.basis == Basis::Threads {
                self.settle_orphans(missing, reading)
            } else {
                process_time += sum.saturating_sub(self.last_sum);
                self.last_sum = sum;
                Some(self.shortfall_of_sum(missing, reading))
            };
            if let Some(shortfall) = shortfall {
                self.logged += shortfall.amount.total;
                shortfalls.push(shortfall);
            }
        }
        for shortfall in shortfalls {
            self.causes.hold(reading.ended, shortfall);
        }
        self.last_read = reading.began;
        process_time
    }

    fn close_processes_that_are_gone(&mut self, reading: &Reading) {
        let mut gone = Vec::new();
        for (&pid, process) in &mut self.processes {
            let is_gone = match reading.processes.get(&pid) {
                Some(own) if process.is_older_than(reading) => {
                    if let Some(family) = own.family {
                        process.ignores_children = family.ignores_children;
                    }
                    own.clock.is_none()
                }
                _ => process.has_ended(),
            };
            if is_gone {
                gone.push((process.born, pid));
            }
        }
        // Children come first, so that their accounts pass on with their parent's.
        gone.sort_unstable_by_key(|&born_and_pid| Reverse(born_and_pid));
        for (_, pid) in gone {
            self.close_process(pid, reading.began);
        }
    }

    fn close_process(&mut self, pid: Pid, now: Time) {
        let Some(process) = self.processes.remove(&pid) else { return };
        match self.processes.get_mut(&process.parent) {
            Some(parent) if process.is_followed && !parent.ignores_children => {
                parent.has_children = true;
                parent.children.absorb(process.close(now));
            }
            _ => self.orphans.absorb(process.close(now)),
        }
    }

    /// The events' counts also hold time that a hypervisor took, so only the orphans' share of `missing` is believed.
    fn settle_orphans(&mut self, missing: Duration, reading: &Reading) -> Option<Shortfall> {
        let limit = self.orphans.unread;
        self.orphans.account = Account::default();
        let shortfall = settle_ended(&mut self.orphans, Usage::in_user_code(missing), limit, reading, &self.terms);
        self.orphans.unread = Duration::ZERO;
        shortfall
    }

    fn shortfall_of_sum(&self, missing: Duration, reading: &Reading) -> Shortfall {
        Shortfall {
            row: self.row_of_sum.clone(),
            amount: Usage::in_user_code(missing.saturating_sub(self.terms.unfinished_periods())),
            during: self.terms.look_back(self.last_read, reading.began)..reading.began,
            brief: Duration::ZERO,
            otherwise: Gap::TimerLate,
        }
    }
}
