//! One thread's time off the CPU: exact durations from switch records, with stacks wherever one can be had.
//!
//! A wait gets its own stack from a sample at the switch, or from a probe of the sleeping thread. Short waits that
//! got neither are pooled, and the pool is shared out among the short waits that did, by how much each stands for.

use super::journal::Draft;
use super::stacks::Stack;
use super::{MILLISECOND, SECOND};
use crate::profile::tables::SpanId;
use crate::profile::{Cut, State};

/// The time between probes of sleeping threads.
pub(super) const PROBE_INTERVAL: u64 = 8 * MILLISECOND;
/// A longer wait should have been probed, and is too unlike the short ones to borrow their stacks.
const LONG_WAIT: u64 = 50 * MILLISECOND;
const MAX_WITNESSES: usize = 256;

struct Wait {
    since: u64,
    logged_to: u64,
    state: State,
    span: SpanId,
    cpu: Option<u32>,
    /// With the number of switches that its sample stands for, or 0 if it was probed.
    stack: Option<(Stack, u64)>,
}

/// The stack of a thread that was asleep at some moment between two times.
struct Probe {
    before: u64,
    after: u64,
    stack: Stack,
}

struct Pool {
    state: State,
    span: SpanId,
    since: u64,
    time: u64,
    /// Stacks, with how much unsampled time each stands for.
    witnesses: Vec<(Stack, u64)>,
    last_witnessed: u64,
    /// The witnesses have had their share, and serve again only until new ones come.
    is_spent: bool,
}

#[derive(Default)]
pub(super) struct Waits {
    wait: Option<Wait>,
    /// The sample that comes just before a switch record, and its period.
    pub switch_sample: Option<(Stack, u64)>,
    /// The user frames of the last sample on the CPU, for a preemption that was not sampled.
    pub last_running: Option<Stack>,
    /// It was runnable when sampling began at this time, and no record has said yet whether it had a CPU.
    pub runnable_since: Option<u64>,
    pub probe_denied: bool,
    pub last_probed: u64,
    probe: Option<Probe>,
    pools: Vec<Pool>,
    /// When the thread began, if that was during the recording.
    pub born: u64,
    /// The length of all that has been logged or pooled.
    total: u64,
}

impl Waits {
    pub fn leave(&mut self, time: u64, state: State, span: SpanId, cpu: Option<u32>) {
        self.runnable_since = None;
        self.wait = Some(Wait { since: time, logged_to: time, state, span, cpu, stack: self.switch_sample.take() });
    }

    /// A switch record says that the thread has a CPU again.
    pub fn switch_in(&mut self, time: u64, out: &mut Vec<Draft>) {
        if let Some(since) = self.runnable_since {
            self.leave(since, State::Preempted, SpanId::NONE, None);
        }
        self.end(time, out);
    }

    /// The thread is seen to run, or has ended.
    pub fn end(&mut self, time: u64, out: &mut Vec<Draft>) {
        self.runnable_since = None;
        self.log(time, out);
        let Some(Wait { since, state, span, stack: Some((stack, switches)), .. }) = self.wait.take() else { return };
        let length = time.saturating_sub(since);
        let stands_for = match switches {
            // A probe catches a short wait as often as that is long.
            0 if length < 3 * PROBE_INTERVAL => PROBE_INTERVAL.saturating_sub(length).max(PROBE_INTERVAL / 20),
            0 => 0,
            _ if length < LONG_WAIT => length.saturating_mul(switches - 1).max(length / 20),
            _ => 0,
        };
        if stands_for > 0 {
            self.pool(state, span, since).witness(stack, stands_for, time);
        }
    }

    /// Whether to read the thread's stack now, in case it is asleep.
    pub fn wants_probe(&self, now: u64) -> bool {
        let lacks_stack = self.wait.as_ref().is_some_and(|wait| wait.state == State::Blocked && wait.stack.is_none());
        let is_pooling = self.pools.iter().any(|pool| pool.state == State::Blocked && pool.time > 0);
        (lacks_stack || is_pooling) && !self.probe_denied && now >= self.last_probed + PROBE_INTERVAL / 2
    }

    pub fn probed(&mut self, before: u64, after: u64, stack: Stack) {
        self.probe = Some(Probe { before, after, stack });
    }

    /// Gives the current wait the probe's stack, if records up to `time` show that it lasted through the probe.
    pub fn confirm_probe(&mut self, time: u64) {
        if let Some(wait) = &mut self.wait
            && let Some(probe) = self.probe.take_if(|probe| probe.after <= time)
            && wait.state == State::Blocked
            && wait.since <= probe.before
        {
            wait.stack.get_or_insert((probe.stack, 0));
        }
    }

    /// Logs the current wait up to `time`.
    fn log(&mut self, time: u64, out: &mut Vec<Draft>) {
        self.confirm_probe(time);
        let Some(wait) = self.wait.as_mut().filter(|wait| time > wait.logged_to) else { return };
        let (start, is_long) = (std::mem::replace(&mut wait.logged_to, time), time - wait.since >= LONG_WAIT);
        let Wait { state, span, cpu, stack, .. } = *wait;
        let (weight, running) = (time - start, self.last_running.filter(|_| state == State::Preempted));
        self.total += weight;
        match stack {
            Some((stack, _)) => out.push(Draft { time: start, cpu, weight, span, stack, state }),
            None if is_long => {
                out.push(Draft { time: start, cpu, weight, span, stack: running.unwrap_or(self.unknown(state)), state })
            }
            None => {
                let pool = self.pool(state, span, start);
                if pool.time == 0 {
                    pool.since = start;
                }
                pool.time += weight;
                running.into_iter().for_each(|stack| pool.witness(stack, weight, time));
            }
        }
    }

    fn unknown(&self, state: State) -> Stack {
        Stack::unknown(if self.probe_denied && state == State::Blocked {
            Cut::StackUnreadable
        } else {
            Cut::WaitNotSampled
        })
    }

    fn pool(&mut self, state: State, span: SpanId, since: u64) -> &mut Pool {
        let at = self.pools.iter().position(|pool| pool.state == state && pool.span == span).unwrap_or_else(|| {
            let witnesses = Vec::new();
            self.pools.push(Pool { state, span, since, time: 0, witnesses, last_witnessed: since, is_spent: false });
            self.pools.len() - 1
        });
        &mut self.pools[at]
    }

    /// Shortens the pooled waits until they and `on_cpu` fit in the time from `start` to `now`. The switch records
    /// enclose the switch itself, some microseconds that also count as CPU time, and in a storm that adds up.
    pub fn fit(&mut self, on_cpu: u64, start: u64, now: u64) {
        let open = self.wait.as_ref().map_or(0, |wait| now.saturating_sub(wait.logged_to));
        let excess = on_cpu.saturating_add(self.total + open).saturating_sub(now.saturating_sub(start.max(self.born)));
        let pooled: u64 = self.pools.iter().map(|pool| pool.time).sum();
        for pool in &mut self.pools {
            let cut = (u128::from(excess.min(pooled)) * u128::from(pool.time) / u128::from(pooled.max(1))) as u64;
            (pool.time, self.total) = (pool.time - cut, self.total - cut);
        }
    }

    /// Logs what has built up by `now`. Unless `all`, time that may yet get a stack is kept for later.
    pub fn flush(&mut self, now: u64, all: bool, out: &mut Vec<Draft>) {
        if all || self.wait.as_ref().is_some_and(|wait| now >= wait.logged_to + SECOND / 5) {
            self.log(now, out);
        }
        let mut pools = std::mem::take(&mut self.pools);
        for pool in &mut pools {
            if all || !pool.witnesses.is_empty() || now >= pool.since + SECOND {
                pool.share_out(self.unknown(pool.state), out);
            }
        }
        pools.retain(|pool| pool.time > 0 || now < pool.last_witnessed + 2 * SECOND);
        self.pools = pools;
    }

    /// The tables have started afresh, just after a flush of everything.
    pub fn forget_stacks(&mut self, span: SpanId) {
        self.wait.iter_mut().for_each(|wait| (wait.stack, wait.span) = (None, span));
        (self.switch_sample, self.last_running, self.probe, self.pools) = Default::default();
    }
}

impl Pool {
    fn witness(&mut self, stack: Stack, stands_for: u64, now: u64) {
        if std::mem::take(&mut self.is_spent) {
            self.witnesses.clear();
        }
        self.last_witnessed = now;
        match self.witnesses.iter().position(|(known, _)| (known.id, known.cut) == (stack.id, stack.cut)) {
            Some(at) => self.witnesses[at].1 = self.witnesses[at].1.saturating_add(stands_for),
            None if self.witnesses.len() < MAX_WITNESSES => self.witnesses.push((stack, stands_for)),
            None => {}
        }
    }

    fn share_out(&mut self, unknown: Stack, out: &mut Vec<Draft>) {
        let nobody = [(unknown, 1)];
        let witnesses = if self.witnesses.is_empty() { &nobody[..] } else { &self.witnesses };
        let mut unserved: u128 = witnesses.iter().map(|witness| u128::from(witness.1)).sum();
        for &(stack, stands_for) in witnesses {
            let weight = (u128::from(self.time) * u128::from(stands_for) / unserved) as u64;
            if weight > 0 {
                out.push(Draft { time: self.since, cpu: None, weight, span: self.span, stack, state: self.state });
            }
            (self.since, self.time, unserved) =
                (self.since + weight, self.time - weight, unserved - u128::from(stands_for));
        }
        self.is_spent = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::tables::StackId;

    #[test]
    fn thinned_switch_samples_keep_the_total_exact_and_the_shares_true() {
        let (mut dice, mut waits, mut out) = (fastrand::Rng::with_seed(4), Waits::default(), Vec::new());
        let (mut time, mut truth) = (0, [0; 2]);
        for round in 1..=200_000 {
            // One place waits ten times as long as the other, and one switch in a hundred is sampled.
            let place = dice.usize(..2);
            let length = [5_000, 50_000][place];
            let stack = Stack { id: StackId(place as u32 + 1), ..Stack::default() };
            waits.switch_sample = (round % 100 == 0).then_some((stack, 100));
            waits.leave(time, State::Blocked, SpanId::NONE, None);
            waits.switch_in(time + length, &mut out);
            (time, truth[place]) = (time + length + 1000, truth[place] + length);
            if round % 8000 == 0 {
                waits.flush(time, round == 200_000, &mut out);
            }
        }
        let total = |id| out.iter().filter(|draft| draft.stack.id.0 == id).map(|draft| draft.weight).sum::<u64>();
        assert_eq!(total(1) + total(2), truth[0] + truth[1]);
        assert!((total(1) as f64 / truth[0] as f64 - 1.0).abs() < 0.1, "{} against {}", total(1), truth[0]);
    }

    #[test]
    fn a_probe_counts_only_if_the_wait_lasted_through_it() {
        for (woke, expected) in [(90 * MILLISECOND, 1), (60 * MILLISECOND + 5, 0)] {
            let (mut waits, mut out) = (Waits::default(), Vec::new());
            waits.leave(0, State::Blocked, SpanId::NONE, None);
            waits.probed(60 * MILLISECOND, 60 * MILLISECOND + 10, Stack { id: StackId(1), ..Stack::default() });
            waits.switch_in(woke, &mut out);
            assert_eq!(
                out.iter().map(|draft| (draft.stack.id.0, draft.weight)).collect::<Vec<_>>(),
                [(expected, woke)]
            );
        }
    }
}
