//! Puts each shortfall down to its causes, once the records that tell of them have had time to come.

use std::collections::VecDeque;

use super::account::Owner;
use super::reading::Usage;
use crate::pipeline::{MILLISECOND, SECOND};
use crate::profile::Gap;
use crate::profile::tables::Thread;

/// The kernel reports a loss only when the ring has room again, and the session then counts it with its chores.
const HOLD: u64 = 500 * MILLISECOND;

/// CPU time that the kernel counted and no sample stands for.
pub(super) struct Shortfall {
    pub owner: Owner,
    pub amount: Usage,
    /// It was used between these times.
    pub since: u64,
    pub until: u64,
    /// How much of it may be parts of periods that were never completed.
    pub brief: u64,
    /// The cause of whatever has no other.
    pub otherwise: Gap,
}

/// An entry for the profile.
#[derive(Debug)]
pub(in crate::pipeline) struct Unsampled {
    pub row: Thread,
    pub gap: Gap,
    pub time: u64,
    pub weight: u64,
}

#[derive(Default)]
pub(super) struct Causes {
    pub kernel_is_hidden: bool,
    /// The time of lost samples that no shortfall has been put down to yet.
    pub lost: u64,
    pub last_throttled: Option<u64>,
    /// A CPU has come online, and has no events.
    pub lacks_a_cpu: bool,
    /// With when each was found.
    held: VecDeque<(u64, Shortfall)>,
}

impl Causes {
    pub fn new(kernel_is_hidden: bool) -> Self {
        Self { kernel_is_hidden, ..Self::default() }
    }

    pub fn hold(&mut self, now: u64, shortfall: Shortfall) {
        if shortfall.amount.total > 0 {
            self.held.push_back((now, shortfall));
        }
    }

    /// The entries for what has been held long enough by `now`.
    pub fn release(&mut self, now: u64) -> Vec<Unsampled> {
        let mut entries = Vec::new();
        while let Some((_, shortfall)) = self.held.pop_front_if(|(found, _)| found.saturating_add(HOLD) <= now) {
            let parts = self.explain(&shortfall);
            if shortfall.owner.is_wanted {
                for (gap, weight) in parts {
                    place(&shortfall, gap, weight, &mut entries);
                }
            }
        }
        entries
    }

    /// What was measured comes first, and what is only possible after it.
    fn explain(&mut self, shortfall: &Shortfall) -> Vec<(Gap, u64)> {
        let mut left = shortfall.amount.total;
        if shortfall.otherwise == Gap::GainedPrivileges {
            return vec![(Gap::GainedPrivileges, left)];
        }
        let mut take = |most: u64| {
            let taken = most.min(left);
            left -= taken;
            taken
        };
        let kernel = take(if self.kernel_is_hidden { shortfall.amount.system } else { 0 });
        let lost = take(self.lost);
        self.lost -= lost;
        let brief = take(shortfall.brief);
        let was_throttled = self.last_throttled.is_some_and(|time| time + SECOND > shortfall.since);
        let rest = match shortfall.otherwise {
            _ if self.lacks_a_cpu => Gap::NewCpu,
            _ if was_throttled => Gap::Throttled,
            // The kernel only estimates its own share, from its ticks.
            Gap::TimerLate if self.kernel_is_hidden => Gap::HiddenKernel,
            gap => gap,
        };
        vec![(Gap::HiddenKernel, kernel), (Gap::Lost, lost), (Gap::Brief, brief), (rest, left)]
    }
}

/// An entry lasts as long as it weighs, so the time of several CPUs takes several entries side by side.
fn place(shortfall: &Shortfall, gap: Gap, mut weight: u64, entries: &mut Vec<Unsampled>) {
    /// As many as the largest machine has CPUs.
    const MOST_ENTRIES: u64 = 8192;
    let longest = shortfall.until.saturating_sub(shortfall.since).max(weight.div_ceil(MOST_ENTRIES));
    while weight > 0 {
        let part = weight.min(longest);
        let time = shortfall.until.saturating_sub(part).max(shortfall.since);
        entries.push(Unsampled { row: shortfall.owner.row.clone(), gap, time, weight: part });
        weight -= part;
    }
}
