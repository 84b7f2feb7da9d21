//! Puts each shortfall down to its causes, once the records that tell of them have had time to come.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::reading::Usage;
use super::terms::Terms;
use crate::base::{Time, nanoseconds};
use crate::profile::Gap;
use crate::profile::tables::Thread;
use crate::tasks::Row;

/// The kernel reports a loss only when the ring has room again, and the session counts losses only now and then.
const HOLD: Duration = Duration::from_millis(500);
/// A throttling explains the shortfalls that begin up to this long after it.
const THROTTLING_LASTS: Duration = Duration::from_secs(1);

/// CPU time that the kernel counted and no sample stands for.
pub(super) struct Shortfall {
    pub row: Row,
    pub amount: Usage,
    /// When it was used.
    pub during: Range<Time>,
    /// How much of it may be parts of periods that were never completed.
    pub brief: Duration,
    /// The cause of whatever has no other.
    pub otherwise: Gap,
}

/// An entry for the profile.
#[derive(Debug)]
pub(super) struct Unsampled {
    pub thread: Thread,
    pub gap: Gap,
    pub time: Time,
    pub weight: u64,
}

pub(crate) struct Causes {
    terms: Terms,
    /// The time of lost samples that no shortfall has been put down to yet.
    lost: Duration,
    last_throttled: Option<Time>,
    /// When the events last followed threads that had moved out of their sight.
    last_followed: Option<Time>,
    lacks_a_cpu: bool,
    /// With when each was found.
    held: VecDeque<(Time, Shortfall)>,
}

impl Causes {
    pub(super) fn new(terms: Terms) -> Self {
        Self {
            terms,
            lost: Duration::ZERO,
            last_throttled: None,
            last_followed: None,
            lacks_a_cpu: false,
            held: VecDeque::new(),
        }
    }

    /// That many more samples are known to be lost.
    pub fn lose(&mut self, samples: u64) {
        let time = self.terms.period.saturating_mul(samples.try_into().unwrap_or(u32::MAX));
        self.lost = self.lost.saturating_add(time);
    }

    pub fn throttle(&mut self, time: Time) {
        self.last_throttled = Some(time);
    }

    pub fn follow_moved_threads(&mut self, time: Time) {
        self.last_followed = Some(time);
    }

    /// A CPU has come online, and has no events.
    pub fn lack_a_cpu(&mut self) {
        self.lacks_a_cpu = true;
    }

    pub(super) fn hold(&mut self, now: Time, shortfall: Shortfall) {
        if !shortfall.amount.total.is_zero() {
            self.held.push_back((now, shortfall));
        }
    }

    /// The entries for what has been held long enough by `now`.
    pub(super) fn release(&mut self, now: Time) -> Vec<Unsampled> {
        let mut entries = Vec::new();
        while let Some((_, shortfall)) = self.held.pop_front_if(|(found, _)| *found + HOLD <= now) {
            let parts = self.explain(&shortfall);
            if shortfall.row.is_wanted {
                for (gap, amount) in parts {
                    place(&shortfall, gap, amount, &mut entries);
                }
            }
        }
        entries
    }

    /// What was measured comes first, and what is only possible after it.
    fn explain(&mut self, shortfall: &Shortfall) -> Vec<(Gap, Duration)> {
        let mut left = shortfall.amount.total;
        if shortfall.otherwise == Gap::GainedPrivileges {
            return vec![(Gap::GainedPrivileges, left)];
        }
        let mut take = |most: Duration| {
            let taken = most.min(left);
            left -= taken;
            taken
        };
        let kernel = take(if self.terms.kernel_is_hidden { shortfall.amount.system } else { Duration::ZERO });
        let lost = take(self.lost);
        self.lost -= lost;
        let brief = take(shortfall.brief);
        let was_throttled = self.last_throttled.is_some_and(|time| time + THROTTLING_LASTS > shortfall.during.start);
        let cause_of_rest = match shortfall.otherwise {
            _ if self.lacks_a_cpu => Gap::NewCpu,
            _ if self.last_followed.is_some_and(|time| time > shortfall.during.start) => Gap::Moved,
            _ if was_throttled => Gap::Throttled,
            // The kernel only estimates its own share, from its ticks.
            Gap::TimerLate if self.terms.kernel_is_hidden => Gap::HiddenKernel,
            gap => gap,
        };
        vec![(Gap::HiddenKernel, kernel), (Gap::Lost, lost), (Gap::Brief, brief), (cause_of_rest, left)]
    }
}

/// An entry lasts as long as it weighs, so the time of several CPUs takes several entries side by side.
fn place(shortfall: &Shortfall, gap: Gap, amount: Duration, entries: &mut Vec<Unsampled>) {
    /// As many as the largest machine has CPUs.
    const MOST_ENTRIES: u64 = 8192;
    let Range { start, end } = shortfall.during;
    let mut left = nanoseconds(amount);
    let longest = nanoseconds(end.since(start)).max(left.div_ceil(MOST_ENTRIES));
    while left > 0 {
        let weight = left.min(longest);
        let time = (end - Duration::from_nanos(weight)).max(start);
        entries.push(Unsampled { thread: shortfall.row.thread.clone(), gap, time, weight });
        left -= weight;
    }
}
