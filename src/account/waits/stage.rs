//! The stage itself: takes the switch records of all threads, and decides whose stacks to read.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use nperf_unwind::Registers;
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::epoll::EpollEnd;
use super::thread::{Activity, OpenWait, ThreadWaits, UnconfirmedProbe};
use crate::account::draft::Draft;
use crate::base::{Tid, Time};
use crate::profile::State;
use crate::profile::tables::{SpanId, StackId};
use crate::stacks::{Probe, ProbeFailure, Stack, SwitchPlace};

/// A wait gets a probe of its own when it has lasted this long.
pub(crate) const PROBE_AFTER: Duration = Duration::from_millis(8);
/// The due time of a probe for a wait that may be far older than it seems. No budget holds those back.
const AT_ONCE: Time = Time::ZERO;

/// A thread whose stack is to be read now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProbeRequest {
    pub tid: Tid,
    /// Those that it left its CPU with, if they are known.
    pub registers: Option<Registers>,
    /// The start of the wait that they belong to.
    of_wait: Option<Time>,
}

#[derive(Default)]
struct Thread {
    waits: ThreadWaits,
    /// The earliest of its entries in [`Waits::long_waits`]. Any other is out of date.
    probe_due: Option<Time>,
    is_in_short_waits: bool,
    is_in_changed: bool,
}

pub(crate) struct Waits {
    threads: FxHashMap<Tid, Thread>,
    /// When to look again at a thread that has begun a wait without a stack.
    long_waits: BinaryHeap<Reverse<(Time, Tid)>>,
    /// The threads that have ended a wait without a stack, each waiting for its turn.
    short_waits: VecDeque<Tid>,
    budget: Budget,
    /// The threads that have ended waits which are not logged yet.
    unlogged: FxHashSet<Tid>,
    /// The threads whose open wait has begun, ended or gained a stack since [`Waits::take_changed`].
    changed: Vec<Tid>,
    start: Time,
    /// The events were enabled one by one, so until then a missing record is no sign of a loss.
    complete_from: Time,
    keeps_each_wait: bool,
    /// Only then: how the waits have ended that may have been calls of `epoll_wait`.
    pub epoll_ends: Vec<(Tid, EpollEnd)>,
    /// The waits that are ready for the journal.
    ended: VecDeque<Draft>,
}

impl Waits {
    pub fn new(start: Time) -> Self {
        Self {
            threads: FxHashMap::default(),
            long_waits: BinaryHeap::new(),
            short_waits: VecDeque::new(),
            budget: Budget::new(start),
            unlogged: FxHashSet::default(),
            changed: Vec::new(),
            start,
            complete_from: start,
            keeps_each_wait: false,
            epoll_ends: Vec::new(),
            ended: VecDeque::new(),
        }
    }

    /// Whether to log even the briefest waits one by one, and sum none.
    pub fn keeping_each_wait(self, keeps_each_wait: bool) -> Self {
        Self { keeps_each_wait, ..self }
    }

    /// Whatever takes a thread from here may change it.
    fn thread(&mut self, tid: Tid) -> &mut Thread {
        let new = || {
            let mut waits = ThreadWaits { tid, born: self.start, ..ThreadWaits::default() };
            waits.sums.is_off = self.keeps_each_wait;
            Thread { waits, ..Thread::default() }
        };
        let thread = self.threads.entry(tid).or_insert_with(new);
        if !thread.is_in_changed {
            thread.is_in_changed = true;
            self.changed.push(tid);
        }
        thread
    }

    /// Takes in a thread that was there at the start, and that /proc showed as runnable or asleep at `seen`.
    pub fn adopt(&mut self, tid: Tid, is_runnable: bool, seen: Time) {
        /// A thread counts as asleep from a moment before it leaves its CPU.
        const MARGIN: Duration = Duration::from_millis(1);
        self.complete_from = seen + MARGIN;
        let since = self.start;
        if is_runnable {
            self.thread(tid).waits.activity = Activity::Runnable { since };
        } else {
            self.begin_wait(tid, OpenWait::new(since, State::Blocked), AT_ONCE);
        }
    }

    /// Takes in a thread that began at `born`, and had run for `ran` when its events were enabled at `attached`.
    pub fn adopt_late(&mut self, tid: Tid, born: Time, attached: Time, ran: Duration, is_runnable: bool) {
        let waits = &mut self.thread(tid).waits;
        waits.born = born;
        // It waited for the rest of that time, but nothing tells when or where.
        waits.activity = Activity::Waiting(OpenWait { is_uncertain: true, ..OpenWait::new(born, State::Blocked) });
        self.end_wait(tid, attached - ran);
        if is_runnable {
            self.thread(tid).waits.activity = Activity::Runnable { since: attached };
        } else {
            self.begin_wait(tid, OpenWait::new(attached, State::Blocked), attached);
        }
    }

    /// A new thread waits for its first CPU, and has no stack yet.
    pub fn fork(&mut self, tid: Tid, time: Time) {
        let waits = &mut self.thread(tid).waits;
        waits.born = time;
        waits.activity =
            Activity::Waiting(OpenWait { stack: Some(Stack::default()), ..OpenWait::new(time, State::Preempted) });
    }

    /// The thread is about to leave its CPU at this place.
    pub fn set_next_place(&mut self, tid: Tid, place: SwitchPlace) {
        let waits = &mut self.thread(tid).waits;
        if let SwitchPlace::User { registers, .. } = place {
            waits.first_stack_pointer.get_or_insert(registers.sp());
        }
        waits.next_place = Some(place);
    }

    /// The thread is about to leave its CPU with these user frames.
    pub fn set_next_stack(&mut self, tid: Tid, stack: Stack) {
        self.thread(tid).waits.next_stack = Some(stack);
    }

    /// `state` is blocked or preempted.
    pub fn switch_out(&mut self, tid: Tid, time: Time, state: State, span: SpanId, cpu: Option<u32>) {
        self.see_running(tid, time);
        let waits = &mut self.thread(tid).waits;
        let place = waits.next_place.take();
        let sampled_stack = waits.next_stack.take();
        let stack = match place {
            Some(SwitchPlace::Kernel { cut, .. }) => Some(Stack { cut, ..Stack::default() }),
            _ => sampled_stack,
        };
        self.begin_wait(tid, OpenWait { span, cpu, place, stack, ..OpenWait::new(time, state) }, time + PROBE_AFTER);
    }

    pub fn switch_in(&mut self, tid: Tid, time: Time) {
        let is_complete = time >= self.complete_from;
        let waits = &mut self.thread(tid).waits;
        waits.next_place = None;
        waits.next_stack = None;
        match waits.activity {
            Activity::Runnable { since } => waits.activity = Activity::Waiting(OpenWait::new(since, State::Preempted)),
            // The record of its leaving is missing, so it waited for some part of this time.
            Activity::Running { last_seen } => {
                let wait = OpenWait { is_uncertain: is_complete, ..OpenWait::new(last_seen, State::Blocked) };
                waits.activity = Activity::Waiting(wait);
            }
            Activity::Unknown | Activity::Waiting(_) => {}
        }
        self.end_wait(tid, time);
    }

    /// The thread was sampled on a CPU.
    pub fn sample(&mut self, tid: Tid, time: Time, weight: Duration) {
        self.see_running(tid, time);
        let Some(Thread { waits, .. }) = self.threads.get_mut(&tid) else { return };
        waits.sampled += weight;
        waits.sums.advance(time, &mut self.ended);
    }

    pub fn exit(&mut self, tid: Tid, time: Time) {
        self.see_running(tid, time);
        self.thread(tid).waits.activity = Activity::Unknown;
    }

    /// If the thread was thought to be waiting, the record of that wait's end is missing.
    fn see_running(&mut self, tid: Tid, time: Time) {
        let is_complete = time >= self.complete_from;
        let start = self.start;
        let waits = &mut self.thread(tid).waits;
        if let Activity::Waiting(wait) = &mut waits.activity {
            // One that was adopted as asleep may have run until just before that.
            let was_only_assumed = !is_complete && wait.since == start;
            if !was_only_assumed {
                wait.is_uncertain = is_complete;
                waits.probe = None;
                return self.end_wait(tid, time);
            }
        }
        waits.activity = Activity::Running { last_seen: time };
    }

    fn begin_wait(&mut self, tid: Tid, wait: OpenWait, probe_due: Time) {
        self.thread(tid).waits.activity = Activity::Waiting(wait);
        if wait.needs_probe() {
            self.plan_probe(tid, probe_due);
        }
    }

    fn plan_probe(&mut self, tid: Tid, due: Time) {
        let thread = self.thread(tid);
        if !thread.waits.is_unreadable && thread.probe_due.is_none_or(|planned| due < planned) {
            thread.probe_due = Some(due);
            self.long_waits.push(Reverse((due, tid)));
        }
    }

    fn end_wait(&mut self, tid: Tid, time: Time) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if self.keeps_each_wait {
            thread.waits.confirm_probe(time);
            self.epoll_ends.extend(thread.waits.open_wait().and_then(|wait| Some((tid, wait.end_as_epoll(time)?))));
        }
        let had_all_logged = thread.waits.sums.is_empty();
        let lacked_stack = thread.waits.end_wait(time, &mut self.ended);
        if had_all_logged && !thread.waits.sums.is_empty() {
            self.unlogged.insert(tid);
        }
        if lacked_stack && !thread.is_in_short_waits && !thread.waits.is_unreadable {
            thread.is_in_short_waits = true;
            self.short_waits.push_back(tid);
        }
    }

    pub fn begin_round_of_probes(&mut self, now: Time) {
        self.budget.begin_round(now);
    }

    /// The next thread to probe in this round, which has taken `spent` so far. The records have reached `horizon`.
    /// If there are more long waits than time, the oldest are served.
    pub fn next_probe(&mut self, horizon: Time, spent: Duration) -> Option<ProbeRequest> {
        while let Some(&Reverse((due, tid))) = self.long_waits.peek()
            && due <= horizon
            && (due == AT_ONCE || spent < self.budget.for_long_waits())
        {
            self.long_waits.pop();
            if let Some(request) = self.probe_for_long_wait(tid, due, horizon) {
                return Some(request);
            }
        }
        while spent < self.budget.for_short_waits()
            && let Some(tid) = self.short_waits.pop_front()
        {
            if let Some(request) = self.probe_for_short_wait(tid, horizon) {
                return Some(request);
            }
        }
        None
    }

    fn probe_for_long_wait(&mut self, tid: Tid, due: Time, horizon: Time) -> Option<ProbeRequest> {
        let thread = self.threads.get_mut(&tid).filter(|thread| thread.probe_due == Some(due))?;
        thread.probe_due = None;
        thread.waits.confirm_probe(horizon);
        let wait = *thread.waits.open_wait().filter(|wait| wait.needs_probe())?;
        if thread.waits.is_unreadable {
            return None;
        }
        let is_under_way = thread.waits.probe.is_some_and(|pending| pending.of_wait == Some(wait.since));
        let age = horizon.since(wait.since);
        if due != AT_ONCE && age < PROBE_AFTER {
            // The thread has woken since, and this is a later wait.
            self.plan_probe(tid, wait.since + PROBE_AFTER);
            return None;
        }
        // If this probe fails, the next comes when the wait is twice as old.
        self.plan_probe(tid, horizon + age.max(PROBE_AFTER));
        (!is_under_way).then(|| ProbeRequest::for_wait(tid, &wait))
    }

    fn probe_for_short_wait(&mut self, tid: Tid, horizon: Time) -> Option<ProbeRequest> {
        let thread = self.threads.get_mut(&tid)?;
        thread.is_in_short_waits = false;
        let waits = &mut thread.waits;
        waits.confirm_probe(horizon);
        if waits.probe.is_some() || waits.is_unreadable {
            return None;
        }
        if waits.first_stack_pointer.is_some() {
            // Its switches are sampled, and a walk from all its registers is better than one from the two in /proc.
            let wait = waits.open_wait().filter(|wait| wait.stack.is_none() && wait.registers().is_some())?;
            return Some(ProbeRequest::for_wait(tid, wait));
        }
        // The records are behind, so it may be asleep whatever they say. They will tell afterwards.
        Some(ProbeRequest { tid, registers: None, of_wait: None })
    }

    pub fn finish_probe(&mut self, request: ProbeRequest, outcome: Result<Probe, ProbeFailure>) {
        let waits = &mut self.thread(request.tid).waits;
        match outcome {
            Ok(probe) => waits.probe = Some(UnconfirmedProbe { probe, of_wait: request.of_wait }),
            Err(ProbeFailure::Denied) => waits.is_unreadable = true,
            Err(ProbeFailure::NotAsleep) => {}
        }
    }

    /// Logs the waits that have ended, but for the sums that began after `until`. `cpu_time` gives what the kernel has
    /// counted for a thread.
    pub fn release(&mut self, now: Time, until: Time, cpu_time: impl Fn(Tid) -> Duration) {
        self.unlogged.retain(|&tid| {
            let Some(Thread { waits, .. }) = self.threads.get_mut(&tid) else { return false };
            waits.release(now, until, cpu_time(tid), &mut self.ended);
            !waits.sums.is_empty()
        });
    }

    /// Logs all that is left of a thread, whose last wait ends at `time`, and forgets it.
    pub fn retire(&mut self, tid: Tid, time: Time, cpu_time: Duration) {
        if let Some(Thread { mut waits, .. }) = self.threads.remove(&tid) {
            self.changed.push(tid);
            waits.end_wait(time, &mut self.ended);
            waits.release(time, Time::MAX, cpu_time, &mut self.ended);
        }
    }

    /// The next wait that is ready for the journal.
    pub fn next_ended(&mut self) -> Option<Draft> {
        self.ended.pop_front()
    }

    /// The waits that are under way, up to `now`.
    pub fn open(&mut self, now: Time) -> impl Iterator<Item = Draft> {
        self.threads.values_mut().filter_map(move |thread| {
            thread.waits.confirm_probe(now);
            thread.waits.draft_until(now)
        })
    }

    /// The threads whose open waits may have changed since the last call.
    pub fn take_changed(&mut self) -> Vec<Tid> {
        for tid in &self.changed {
            if let Some(thread) = self.threads.get_mut(tid) {
                thread.is_in_changed = false;
            }
        }
        std::mem::take(&mut self.changed)
    }

    /// One thread's wait that is under way, up to `now`.
    pub fn open_wait_of(&mut self, tid: Tid, now: Time) -> Option<Draft> {
        let waits = &mut self.threads.get_mut(&tid)?.waits;
        waits.confirm_probe(now);
        let wait = waits.draft_until(now);
        // Time alone will change this answer.
        if waits.probe.is_some() || (wait.is_none() && waits.open_wait().is_some()) {
            self.thread(tid);
        }
        wait
    }

    /// The waits that have ended and are still held.
    pub fn held(&self) -> impl Iterator<Item = Draft> {
        self.unlogged.iter().filter_map(|tid| self.threads.get(tid)).flat_map(|thread| thread.waits.sums.unlogged())
    }

    /// Records were lost, so any thread that seems to be waiting may have run since, and may wait elsewhere now.
    /// Each goes on in a new wait, which is uncertain until a probe finds the thread asleep.
    pub fn begin_anew_after_loss(&mut self, now: Time) {
        self.split_open_waits(now, |wait| OpenWait {
            left_cpu: now,
            place: None,
            probed_call: None,
            is_uncertain: true,
            ..wait
        });
    }

    /// The profile's tables are about to start afresh, so each open wait ends in the old ones and goes on in the new.
    pub fn split_for_new_tables(&mut self, now: Time) {
        self.split_open_waits(now, |mut wait| {
            if let Some(SwitchPlace::User { leaf, .. }) = &mut wait.place {
                *leaf = StackId::EMPTY;
            }
            wait
        });
        for Thread { waits, .. } in self.threads.values_mut() {
            waits.next_place = None;
            waits.next_stack = None;
            waits.probe = None;
        }
    }

    /// Gives the open waits their spans in the new tables.
    pub fn set_spans(&mut self, mut span_of: impl FnMut(Tid) -> SpanId) {
        for (&tid, thread) in &mut self.threads {
            if let Activity::Waiting(wait) = &mut thread.waits.activity {
                wait.span = span_of(tid);
            }
        }
    }

    /// Ends each open wait at `now`. What follows it is a copy without a stack, as `change` leaves that.
    fn split_open_waits(&mut self, now: Time, change: impl Fn(OpenWait) -> OpenWait) {
        let open = self.threads.iter().filter_map(|(&tid, thread)| Some((tid, *thread.waits.open_wait()?)));
        for (tid, wait) in open.collect::<Vec<_>>() {
            self.end_wait(tid, now);
            self.begin_wait(tid, change(OpenWait { since: now.max(wait.since), stack: None, ..wait }), AT_ONCE);
        }
    }
}

impl ProbeRequest {
    fn for_wait(tid: Tid, wait: &OpenWait) -> Self {
        let registers = wait.registers();
        Self { tid, registers, of_wait: registers.is_some().then_some(wait.since) }
    }
}
