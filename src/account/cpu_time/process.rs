//! One process's books: its live threads, the threads that have ended, and the children that it has reaped.

use std::time::Duration;

use nperf_sampler::sys;
use rustc_hash::FxHashMap;

use super::account::{Account, Ended};
use super::causes::Shortfall;
use super::reading::{Depth, FamilyReading, ProcessReading, Reading, ThreadReading, Usage, rounding_of_stat};
use super::terms::Terms;
use crate::base::{Pid, Task, Tid, Time};
use crate::machine::Proc;
use crate::profile::Gap;
use crate::tasks::Row;

/// A routine reading visits a process's threads once this much more of its time is in no sample.
const WORTH_READING: Duration = Duration::from_millis(10);
/// Routine visits to a process of several threads take at most one part in this many of the time.
const READING_BUDGET: u32 = 100;
/// Of a process with more threads than this, a routine visit reads only those that were sampled since the last one.
/// The others are read for a snapshot and at the end, or if threads have ended, and then on a smaller budget.
const FEW_THREADS: usize = 64;
const BUDGET_FOR_ALL_OF_MANY: u32 = 1000;
/// A thread runs on for about this long after its exit record.
const TEARDOWN: Duration = Duration::from_millis(1);

pub(super) struct ThreadBook {
    pub row: Row,
    pub account: Account,
    pub exited: Option<Time>,
    pub has_started_others: bool,
    pub has_gained_privileges: bool,
    /// It took over its id from another thread in an `exec`, and the kernel's figures are no longer the same one's.
    pub needs_baseline: bool,
    /// It began during the recording, and has run for a while without events.
    pub is_attached_late: bool,
    has_samples: bool,
    is_sampled_since_visit: bool,
    /// When it was last read, or began.
    read_at: Time,
    shortfalls_so_far: Duration,
}

impl ThreadBook {
    pub fn new(row: Row, baseline: Usage, now: Time) -> Self {
        Self {
            row,
            account: Account::starting_from(baseline),
            exited: None,
            has_started_others: false,
            has_gained_privileges: false,
            needs_baseline: false,
            is_attached_late: false,
            has_samples: false,
            is_sampled_since_visit: false,
            read_at: now,
            shortfalls_so_far: Duration::ZERO,
        }
    }

    /// The kernel reports an exit when it takes away a thread's events, too.
    fn ended_at(&self) -> Option<Time> {
        if self.has_gained_privileges { None } else { self.exited }
    }

    /// Whether a reading that lacks this thread shows it to be gone, and not just too young.
    fn should_be_in(&self, reading: &Reading) -> bool {
        self.read_at < reading.began || self.ended_at().is_some()
    }

    fn close(self, now: Time) -> Ended {
        let last_exit = self.ended_at().unwrap_or(now);
        let unread = last_exit.since(self.read_at) + TEARDOWN;
        Ended { account: self.account, unread, last_exit, row: Some(self.row), is_settled: false }
    }

    fn settle(&mut self, mut used: Usage, reading: &Reading, terms: &Terms) -> Shortfall {
        if self.needs_baseline {
            self.needs_baseline = false;
            self.account.baseline = used.minus(self.account.logged);
        }
        let has_ended = self.ended_at().is_some();
        if reading.depth != Depth::Last && !has_ended {
            // A coming sample may yet stand for this much.
            used.total = used.total.saturating_sub(2 * terms.period);
        }
        let amount = self.account.settle(used, Duration::MAX);

        // The thread has a timer on each CPU, and may leave any of them part of the way through a period.
        let is_swapped = terms.swaps_timers && self.has_started_others;
        let is_late = self.is_attached_late;
        self.is_attached_late &= !self.has_samples;
        let brief = match (has_ended, is_swapped) {
            _ if is_late => Duration::ZERO,
            (true, false) => Duration::MAX,
            (true, true) => terms.unfinished_periods(),
            (false, _) => terms.unfinished_periods().saturating_sub(self.shortfalls_so_far),
        };
        self.shortfalls_so_far += amount.total;
        let otherwise = if self.has_gained_privileges {
            Gap::GainedPrivileges
        } else if is_late {
            Gap::AttachedLate
        } else if is_swapped {
            Gap::TimerSwapped
        } else {
            Gap::TimerLate
        };

        let until = self.ended_at().map_or(reading.began, |exit| exit.min(reading.began));
        let during = terms.look_back(self.read_at, until)..until;
        self.read_at = reading.began;
        Shortfall { row: self.row.clone(), amount, during, brief, otherwise }
    }
}

#[derive(Default)]
pub(super) struct ProcessBook {
    pub parent: Pid,
    /// `None` if it was there before sampling began.
    pub born: Option<Time>,
    /// All its threads are sampled, and not only those in `threads`.
    pub is_followed: bool,
    pub threads: FxHashMap<Tid, ThreadBook>,
    pub ended: Ended,
    pub has_children: bool,
    pub ignores_children: bool,
    pub children: Ended,
    /// Its clock at the last reading, and the weight of its samples.
    pub clock: Duration,
    pub sampled: Duration,
    /// The same two when its threads were last read.
    clock_at_visit: Duration,
    sampled_at_visit: Duration,
    is_worth_a_visit: bool,
    next_routine_visit: Time,
    next_visit_to_all: Time,
    sampled_since_visit: Vec<Tid>,
    /// The threads whose exit has been reported, and whose books may still be open.
    exited: Vec<Tid>,
}

impl ProcessBook {
    pub fn born_at(time: Time, parent: Pid) -> Self {
        Self { parent, born: Some(time), is_followed: true, ..Self::default() }
    }

    /// Opens the books of a process that is already running, and of those of its threads that are sampled.
    pub fn running(pid: Pid, is_followed: bool, rows: Vec<Row>, proc: &dyn Proc) -> Self {
        let now = proc.now();
        let mut book = Self { is_followed, ..Self::default() };
        let mut of_live_threads = Usage::default();
        for row in rows {
            let tid = row.thread.tid;
            let Some(ThreadReading { used, lag, .. }) = ThreadReading::of(Task { pid, tid }, proc) else { continue };
            of_live_threads = of_live_threads.plus(used);
            book.threads.insert(tid, ThreadBook::new(row, used.plus(Usage::in_user_code(lag)), now));
        }
        let family = FamilyReading::of(pid, proc).unwrap_or_default();
        book.parent = family.parent;
        book.clock = proc.process_cpu_time(pid).unwrap_or_default();
        book.clock_at_visit = book.clock;
        book.ended.account.baseline = Usage { total: book.clock, system: family.system }.minus(of_live_threads);
        book.children.account.baseline = family.children;
        book
    }

    /// A process that is younger than a reading only has the id of the one that was read.
    pub fn is_older_than(&self, reading: &Reading) -> bool {
        self.born.is_none_or(|born| born < reading.began)
    }

    /// Adds its clock to `into`, and its threads if that is worth it.
    pub fn read(&mut self, pid: Pid, depth: Depth, proc: &dyn Proc, into: &mut ProcessReading) {
        let began = proc.now();
        into.clock = proc.process_cpu_time(pid);
        let is_affordable = self.threads.len() == 1 || began >= self.next_routine_visit;
        if into.clock.is_none() || (depth == Depth::Routine && !(self.is_worth_a_visit && is_affordable)) {
            return;
        }
        let spent_before = sys::thread_cpu_time();
        into.family = into.family.or_else(|| FamilyReading::of(pid, proc));
        let has_unsettled_exits = self.ended.row.is_some() && !self.ended.is_settled;
        into.is_partial = depth == Depth::Routine
            && self.threads.len() > FEW_THREADS
            && !(has_unsettled_exits && began >= self.next_visit_to_all);
        let sampled_lately = self.take_sampled_since_visit();
        let tasks = if into.is_partial {
            sampled_lately.into_iter().map(|tid| Task { pid, tid }).collect()
        } else if self.is_followed {
            proc.threads(pid)
        } else {
            self.threads.keys().map(|&tid| Task { pid, tid }).collect()
        };
        let readings = tasks.into_iter().filter_map(|task| Some((task.tid, ThreadReading::of(task, proc)?)));
        into.threads = Some(readings.collect());

        let cost = sys::thread_cpu_time() - spent_before;
        self.next_routine_visit = began + READING_BUDGET * cost;
        if !into.is_partial {
            self.next_visit_to_all = began + BUDGET_FOR_ALL_OF_MANY * cost;
        }
    }

    fn take_sampled_since_visit(&mut self) -> Vec<Tid> {
        for tid in &self.sampled_since_visit {
            if let Some(thread) = self.threads.get_mut(tid) {
                thread.is_sampled_since_visit = false;
            }
        }
        std::mem::take(&mut self.sampled_since_visit)
    }

    /// `weight` is that of a sample.
    pub fn sample(&mut self, tid: Tid, weight: Duration) {
        self.sampled += weight;
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.account.logged.total += weight;
        thread.has_samples = true;
        if !thread.is_sampled_since_visit {
            thread.is_sampled_since_visit = true;
            self.sampled_since_visit.push(tid);
        }
    }

    pub fn exit(&mut self, tid: Tid, time: Time) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.exited = Some(time);
            self.exited.push(tid);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.threads.values().all(|thread| thread.ended_at().is_some())
    }

    pub fn close_thread(&mut self, tid: Tid, now: Time) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.ended.absorb(thread.close(now));
        }
    }

    /// All that the process and its children have left.
    pub fn close(mut self, now: Time) -> Ended {
        for (_, thread) in self.threads.drain() {
            self.ended.absorb(thread.close(now));
        }
        self.ended.absorb(self.children);
        self.ended
    }

    pub fn settle(&mut self, pid: Pid, own: &ProcessReading, reading: &Reading, terms: &Terms) -> Vec<Shortfall> {
        if own.threads.is_some() {
            self.clock_at_visit = self.clock;
            self.sampled_at_visit = self.sampled;
        }
        let used_since_visit = self.clock.saturating_sub(self.clock_at_visit);
        self.is_worth_a_visit = used_since_visit > self.sampled - self.sampled_at_visit + WORTH_READING;
        self.close_threads_that_are_gone(pid, own, reading);

        let mut shortfalls = Vec::new();
        if let (Some(clock), Some(family), Some(listed)) = (own.clock, own.family, &own.threads) {
            let mut of_ended_threads = Usage { total: clock, system: family.system };
            for (tid, listed) in listed {
                if let Some(thread) = self.threads.get_mut(tid) {
                    of_ended_threads = of_ended_threads.minus(listed.used);
                    shortfalls.push(thread.settle(listed.used, reading, terms));
                }
            }
            if self.is_followed && !own.is_partial {
                // A profiler's own threads come and go unseen, and their time is no host's.
                let limit = if pid == Pid::own() { self.ended.unread } else { Duration::MAX };
                shortfalls.extend(settle_ended(&mut self.ended, of_ended_threads, limit, reading, terms));
            }
        }
        if let Some(family) = own.family {
            // A process that was there before may also reap children that were, and those are not sampled.
            let limit = if self.born.is_none() { self.children.unread } else { Duration::MAX };
            shortfalls.extend(settle_ended(&mut self.children, family.children, limit, reading, terms));
        }
        shortfalls
    }

    fn close_threads_that_are_gone(&mut self, pid: Pid, own: &ProcessReading, reading: &Reading) {
        let mut gone = Vec::new();
        match &own.threads {
            Some(listed) if !own.is_partial => {
                let unlisted = self.threads.iter().filter(|(tid, _)| !listed.contains_key(tid));
                gone.extend(unlisted.filter(|(_, thread)| thread.should_be_in(reading)).map(|(&tid, _)| tid));
            }
            // A main thread can be read for as long as its process.
            _ => {
                let ended_before = |tid: &Tid| self.threads.get(tid)?.ended_at().filter(|&exit| exit < reading.began);
                gone.extend(
                    self.exited.iter().filter(|&&tid| tid != pid.main_thread() && ended_before(&tid).is_some()),
                );
            }
        }
        for tid in gone {
            self.close_thread(tid, reading.began);
        }
        self.exited.retain(|tid| self.threads.get(tid).is_some_and(|thread| thread.exited.is_some()));
        if self.sampled_since_visit.len() > 2 * self.threads.len() {
            self.sampled_since_visit.retain(|tid| self.threads.contains_key(tid));
        }
    }
}

/// Settles threads that have `used` so much between them. At most `limit` of what is missing is believed.
pub(super) fn settle_ended(
    ended: &mut Ended,
    used: Usage,
    limit: Duration,
    reading: &Reading,
    terms: &Terms,
) -> Option<Shortfall> {
    let row = ended.row.clone()?;
    let amount = ended.account.settle(used, limit);
    // The sum for children moves in ticks, so a little of their time may show only later.
    ended.unread = ended.unread.saturating_sub(amount.total).min(rounding_of_stat());
    ended.is_settled = true;
    let until = ended.last_exit.min(reading.began);
    Some(Shortfall {
        row,
        amount,
        during: terms.look_back(until, until)..until,
        brief: if terms.attaches_late { Duration::ZERO } else { Duration::MAX },
        otherwise: if terms.attaches_late { Gap::AttachedLate } else { Gap::Brief },
    })
}
