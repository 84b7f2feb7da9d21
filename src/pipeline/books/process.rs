//! One process's books: its live threads, the threads that have ended, and the children that it has reaped.

use nperf_sampler::{procfs, sys};
use rustc_hash::FxHashMap;

use super::account::{Account, Ended, Owner};
use super::causes::Shortfall;
use super::reading::{Depth, FamilyReading, ProcessReading, Reading, ThreadReading, Usage, read_threads};
use super::{READ_INTERVAL, Terms};
use crate::pipeline::MILLISECOND;
use crate::profile::Gap;

/// A routine reading visits a process's threads once this much more of its time is in no sample.
const WORTH_READING: i64 = 10 * MILLISECOND as i64;
/// Routine visits to a process of several threads take at most one part in this many of the time.
const READING_BUDGET: u64 = 100;
/// A thread runs on for about this long after its exit record.
const TEARDOWN: u64 = MILLISECOND;

pub(super) struct ThreadBook {
    pub owner: Owner,
    pub account: Account,
    pub exited: Option<u64>,
    pub has_started_others: bool,
    pub has_gained_privileges: bool,
    /// It took over its id from another thread in an `exec`, and the kernel's figures are no longer the same one's.
    pub needs_baseline: bool,
    /// When it was last read, or began.
    read_at: u64,
    /// The sum of its shortfalls so far.
    short: u64,
}

impl ThreadBook {
    pub fn new(owner: Owner, baseline: Usage, now: u64) -> Self {
        Self {
            owner,
            account: Account::starting_from(baseline),
            exited: None,
            has_started_others: false,
            has_gained_privileges: false,
            needs_baseline: false,
            read_at: now,
            short: 0,
        }
    }

    /// The kernel reports an exit when it takes away a thread's events, too.
    fn ended_at(&self) -> Option<u64> {
        if self.has_gained_privileges { None } else { self.exited }
    }

    /// Whether a reading that lacks this thread shows it to be gone, and not just too young.
    fn was_due(&self, reading: &Reading) -> bool {
        self.read_at < reading.began || self.ended_at().is_some()
    }

    fn close(self, now: u64) -> Ended {
        let last_exit = self.ended_at().unwrap_or(now);
        let unread = last_exit.saturating_sub(self.read_at) + TEARDOWN;
        Ended { account: self.account, unread, last_exit, owner: Some(self.owner), is_settled: false }
    }

    fn settle(&mut self, mut used: Usage, reading: &Reading, terms: &Terms) -> Shortfall {
        if std::mem::take(&mut self.needs_baseline) {
            self.account.baseline = used.minus(self.account.logged);
        }
        let has_ended = self.ended_at().is_some();
        if reading.depth != Depth::Last && !has_ended {
            // A coming sample may yet stand for this much.
            used.total = used.total.saturating_sub(2 * terms.period);
        }
        let amount = self.account.settle(used, u64::MAX);
        // The thread has a timer on each CPU, and may leave any of them part of the way through a period.
        let brief = if has_ended { u64::MAX } else { (terms.period * terms.cpus).saturating_sub(self.short) };
        self.short += amount.total;
        let is_swapped = terms.swaps_timers && self.has_started_others;
        let until = self.ended_at().map_or(reading.began, |exit| exit.min(reading.began));
        let since = std::mem::replace(&mut self.read_at, reading.began);
        Shortfall {
            owner: self.owner.clone(),
            amount,
            since: terms.look_back(since, until),
            until,
            brief: if is_swapped { brief.min(terms.period * terms.cpus) } else { brief },
            otherwise: match () {
                _ if self.has_gained_privileges => Gap::GainedPrivileges,
                _ if is_swapped => Gap::TimerSwapped,
                _ => Gap::TimerLate,
            },
        }
    }
}

#[derive(Default)]
pub(super) struct ProcessBook {
    pub parent: u32,
    /// 0 if it was there before sampling began.
    pub born: u64,
    /// All its threads are sampled, and not only those in `threads`.
    pub is_followed: bool,
    pub threads: FxHashMap<u32, ThreadBook>,
    pub ended: Ended,
    pub has_children: bool,
    pub ignores_children: bool,
    pub children: Ended,
    /// The weight of its samples.
    pub sampled: u64,
    /// Its clock at the last reading.
    pub clock: u64,
    /// How far its clock was ahead of its samples at the last reading, and when its threads were last read.
    lead: i64,
    known_lead: i64,
    next_routine_visit: u64,
}

impl ProcessBook {
    pub fn born_at(time: u64, parent: u32) -> Self {
        Self { parent, born: time, is_followed: true, ..Self::default() }
    }

    /// Opens the books of a process that is already running, and of those of its threads that are sampled.
    pub fn running(pid: u32, is_followed: bool, owners: Vec<Owner>, now: u64) -> Self {
        let mut book = Self { is_followed, ..Self::default() };
        let mut live = Usage::default();
        for owner in owners {
            let Some(ThreadReading { used, doubt, .. }) = ThreadReading::of(pid, owner.row.tid) else { continue };
            live = live.plus(used);
            let baseline = used.plus(Usage { total: doubt, system: 0 });
            book.threads.insert(owner.row.tid, ThreadBook::new(owner, baseline, now));
        }
        let family = FamilyReading::of(pid).unwrap_or_default();
        book.parent = family.parent;
        book.clock = sys::process_cpu_time(pid).unwrap_or(0);
        book.lead = book.clock as i64;
        book.known_lead = book.lead;
        book.ended.account.baseline = Usage { total: book.clock, system: family.system }.minus(live);
        book.children.account.baseline = family.children;
        book
    }

    /// Adds its clock to `into`, and its threads if that is worth it.
    pub fn read(&mut self, pid: u32, depth: Depth, into: &mut ProcessReading) {
        let began = sys::now();
        into.clock = sys::process_cpu_time(pid);
        let is_affordable = self.threads.len() == 1 || began >= self.next_routine_visit;
        let is_worth_it = self.lead.wrapping_sub(self.known_lead) > WORTH_READING && is_affordable;
        if into.clock.is_none() || (depth == Depth::Routine && !is_worth_it) {
            return;
        }
        let spent_before = sys::thread_cpu_time();
        into.family = into.family.or_else(|| FamilyReading::of(pid));
        let tids = if self.is_followed { procfs::threads(pid) } else { self.threads.keys().copied().collect() };
        into.threads = Some(read_threads(pid, tids));
        self.next_routine_visit = began + READING_BUDGET * (sys::thread_cpu_time() - spent_before);
    }

    pub fn has_ended(&self) -> bool {
        self.threads.values().all(|thread| thread.ended_at().is_some())
    }

    pub fn close_thread(&mut self, tid: u32, now: u64) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.ended.absorb(thread.close(now));
        }
    }

    /// All that the process and its children have left.
    pub fn close(mut self, now: u64) -> Ended {
        for (_, thread) in self.threads.drain() {
            self.ended.absorb(thread.close(now));
        }
        self.ended.absorb(self.children);
        self.ended
    }

    pub fn settle(&mut self, pid: u32, own: &ProcessReading, reading: &Reading, terms: &Terms) -> Vec<Shortfall> {
        self.lead = self.clock.wrapping_sub(self.sampled) as i64;
        if own.threads.is_some() {
            self.known_lead = self.lead;
        }
        // A main thread can be read for as long as its process.
        let is_gone = |tid: u32, thread: &ThreadBook| match &own.threads {
            Some(listed) => !listed.contains_key(&tid) && thread.was_due(reading),
            None => tid != pid && thread.ended_at().is_some_and(|exit| exit < reading.began),
        };
        for (_, thread) in self.threads.extract_if(|&tid, thread| is_gone(tid, thread)) {
            self.ended.absorb(thread.close(reading.began));
        }
        let mut shortfalls = Vec::new();
        if let (Some(clock), Some(family), Some(listed)) = (own.clock, own.family, &own.threads) {
            let mut dead = Usage { total: clock, system: family.system };
            for (tid, thread) in &mut self.threads {
                if let Some(listed) = listed.get(tid) {
                    dead = dead.minus(listed.used);
                    shortfalls.push(thread.settle(listed.used, reading, terms));
                }
            }
            if self.is_followed {
                // A profiler's own threads come and go unseen, and their time is no host's.
                let limit = if pid == std::process::id() { self.ended.unread } else { u64::MAX };
                shortfalls.extend(terms.settle_ended(&mut self.ended, dead, limit, reading));
            }
        }
        if let Some(family) = own.family {
            // A process that was there before may also reap children that were, and those are not sampled.
            let limit = if self.born == 0 { self.children.unread } else { u64::MAX };
            shortfalls.extend(terms.settle_ended(&mut self.children, family.children, limit, reading));
        }
        shortfalls
    }
}

impl Terms {
    /// The start of the stretch in which to place what was found missing at `until`.
    pub(super) fn look_back(&self, since: u64, until: u64) -> u64 {
        since.min(until.saturating_sub(READ_INTERVAL)).max(self.start).min(until.saturating_sub(1))
    }

    pub(super) fn settle_ended(
        &self,
        ended: &mut Ended,
        used: Usage,
        limit: u64,
        reading: &Reading,
    ) -> Option<Shortfall> {
        let owner = ended.owner.clone()?;
        let amount = ended.account.settle(used, limit);
        // The sum for children moves in ticks, so a little of their time may show only later.
        ended.unread = ended.unread.saturating_sub(amount.total).min(2 * sys::clock_tick());
        ended.is_settled = true;
        let until = ended.last_exit.min(reading.began);
        let since = self.look_back(until, until);
        Some(Shortfall { owner, amount, since, until, brief: u64::MAX, otherwise: Gap::Brief })
    }
}
