//! Infers who ended a wait from when threads left and got their CPUs.
//!
//! A thread that hands over a result mostly has nothing left to do, and sleeps or exits at once. One that gives up a lock
//! may run on. Where no candidate fits better than all others, there is no answer.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use super::sleeps::Call;
use super::sorted::Sorted;
use super::threads::{Threads, Timeline, Wait};
use crate::base::{Tid, Time};

/// A waker that goes to sleep runs for at most this long after the wake.
const LAST_MOMENTS: Duration = Duration::from_micros(300);
/// From a wake until the thread runs: where a CPU is free, and where it has to wait for one.
const PROMPT: Duration = Duration::from_micros(300);
const DELAYED: Duration = Duration::from_millis(3);
/// With more candidates than this, one would fit by chance.
const MOST_CANDIDATES: usize = 4;
/// A thread that woke this near to the start of the wait was probably given the work.
const HANDOVER: Duration = Duration::from_millis(1);
/// One that slept this often during the wait has a rhythm of its own.
const RESTLESS_SLEEPS: usize = 3;

/// A thread ran for this stretch, shortly before it slept or exited.
struct Finish {
    during: Range<Time>,
    tid: Tid,
    is_exit: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    tid: Tid,
    /// When it would have woken the thread.
    time: Time,
    is_finishing: bool,
}

pub(super) struct Inference<'a> {
    threads: &'a Threads<'a>,
    /// In the order of their starts.
    finishes: Sorted<Finish>,
}

impl<'a> Inference<'a> {
    /// Where the kernel reports wakes, it misses only those by a thread that exits. `only_exits` is for that.
    pub fn new(threads: &'a Threads<'a>, only_exits: bool) -> Self {
        let mut finishes = Sorted::default();
        for (&tid, timeline) in &threads.timelines {
            let waits = &timeline.waits.items;
            if let Some(exit) = timeline.exit {
                finishes.items.extend(last_moments(waits, exit).map(|during| Finish { during, tid, is_exit: true }));
            }
            for (at, wait) in waits.iter().enumerate().filter(|(_, wait)| wait.is_blocked && !only_exits) {
                let moments = last_moments(&waits[..at], wait.during.start);
                finishes.items.extend(moments.map(|during| Finish { during, tid, is_exit: false }));
            }
        }
        finishes.items.sort_unstable_by_key(|finish| (finish.during.start, finish.tid));
        Self { threads, finishes }
    }

    /// The thread whose exit ended the wait, and when.
    pub fn exit_that_ended(&self, waiter: Tid, wait: &Wait) -> Option<(Tid, Time)> {
        let mut exits = self.finishes_before(waiter, wait, DELAYED).filter(|finish| finish.is_exit);
        let last = exits.next()?;
        exits
            .take(MOST_CANDIDATES)
            .all(|other| other.tid == last.tid)
            .then(|| (last.tid, last.during.end.min(wait.during.end)))
    }

    /// The thread that probably ended the wait, and when.
    pub fn waker_of(&self, waiter: Tid, wait: &Wait, call: Call) -> Option<(Tid, Time)> {
        // A wait that can end by itself would else be blamed on whoever slept at about that time.
        let needs_thread = matches!(call, Call::Lock | Call::Other);
        let delayed = needs_thread.then(|| self.finishing(waiter, wait, DELAYED)).flatten();
        let mut candidates = delayed.or_else(|| self.finishing(waiter, wait, PROMPT))?;
        if call == Call::Lock {
            self.add_running(waiter, wait, &mut candidates);
        }
        let fit = |candidate| (self.score(candidate, wait), self.woke_to_relay(candidate, wait));
        let mut ranked: Vec<_> = candidates.into_iter().map(|candidate| (fit(candidate), candidate)).collect();
        ranked.sort_unstable_by_key(|&(fit, _)| Reverse(fit));
        let best = match ranked[..] {
            [((score, _), only)] if score > 0 || wait.during.end.since(only.time) <= PROMPT => only,
            [(first @ (score, _), best), (second, _), ..] if first > second && score > 0 => best,
            _ => return None,
        };
        Some((best.tid, best.time))
    }

    /// Those of other threads in the last `reach` of the wait, the latest first.
    fn finishes_before(&self, waiter: Tid, wait: &Wait, reach: Duration) -> impl Iterator<Item = &Finish> {
        let Range { start, end } = wait.during;
        let earliest = start.max(end - reach);
        let before = &self.finishes.items[..self.finishes.count(|finish| finish.during.start < end)];
        let near = before.iter().rev().take_while(move |finish| finish.during.start + LAST_MOMENTS >= earliest);
        near.filter(move |finish| finish.tid != waiter && finish.during.end > earliest)
    }

    /// Gives `None` if there are too many.
    fn finishing(&self, waiter: Tid, wait: &Wait, reach: Duration) -> Option<Vec<Candidate>> {
        let mut candidates: Vec<Candidate> = Vec::new();
        for finish in self.finishes_before(waiter, wait, reach) {
            if candidates.iter().all(|known| known.tid != finish.tid) {
                let time = finish.during.end.min(wait.during.end);
                candidates.push(Candidate { tid: finish.tid, time, is_finishing: true });
            }
            if candidates.len() > MOST_CANDIDATES {
                return None;
            }
        }
        Some(candidates)
    }

    /// Adds the threads that were busy when the wait ended, or that it took its CPU from.
    fn add_running(&self, waiter: Tid, wait: &Wait, candidates: &mut Vec<Candidate>) {
        let time = wait.during.end;
        let reach = 2 * self.threads.period();
        let just_before = time - PROMPT..time;
        for sample in self.threads.samples.during(&(time - reach..time + reach)) {
            let tid = self.threads.tid_of(sample.trace);
            let is_away = |other: &Wait| other.during.start <= just_before.start && other.during.end >= time;
            if tid != waiter
                && candidates.len() <= MOST_CANDIDATES
                && candidates.iter().all(|known| known.tid != tid)
                && self.timeline(tid).life().contains(&time)
                && !self.timeline(tid).waits_in(&just_before).iter().any(is_away)
            {
                candidates.push(Candidate { tid, time, is_finishing: false });
            }
        }
    }

    fn timeline(&self, tid: Tid) -> &Timeline {
        &self.threads.timelines[&tid]
    }

    /// When the candidate woke, if it slept through the wait until just before its end. Where a result passes through
    /// several threads, all of them finish at that time, and the last to wake is the one that passed it on.
    fn woke_to_relay(&self, candidate: Candidate, wait: &Wait) -> Option<Time> {
        let Range { start, end } = wait.during;
        let mut sleeps = self.timeline(candidate.tid).waits_in(&(end - DELAYED..end)).iter();
        let slept_through = |other: &&Wait| other.is_blocked && other.during.start <= start + HANDOVER;
        sleeps.find(slept_through).map(|sleep| sleep.during.end).filter(|&woke| woke <= candidate.time)
    }

    fn score(&self, candidate: Candidate, wait: &Wait) -> i32 {
        let timeline = self.timeline(candidate.tid);
        let handover = wait.during.start - HANDOVER..wait.during.start + HANDOVER;
        let woke_then = |other: &Wait| other.is_blocked && handover.contains(&other.during.end);
        let was_called_in =
            handover.contains(&timeline.life().start) || timeline.waits_in(&handover).iter().any(woke_then);
        let sleeps = timeline
            .waits_in(&wait.during)
            .iter()
            .filter(|other| other.is_blocked && other.during.start > wait.during.start);
        let is_restless = sleeps.take(RESTLESS_SLEEPS).count() == RESTLESS_SLEEPS;
        i32::from(candidate.is_finishing) + i32::from(was_called_in && !is_restless) - i32::from(is_restless)
    }
}

/// The stretches in which a thread ran for its last moments before `end`. `earlier` are its waits before then.
fn last_moments(earlier: &[Wait], end: Time) -> impl Iterator<Item = Range<Time>> {
    let mut earlier = earlier.iter().rev();
    let mut next = Some((end, LAST_MOMENTS));
    std::iter::from_fn(move || {
        let (end, left) = next?;
        let before = earlier.next().filter(|wait| wait.during.end > end - left);
        let start = before.map_or(end - left, |wait| wait.during.end);
        next = before
            .filter(|wait| !wait.is_blocked)
            .map(|wait| (wait.during.start, left.saturating_sub(end.since(start))));
        Some(start..end)
    })
}
