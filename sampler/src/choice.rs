//! Chooses how to open the events, so that their cost follows the work and not threads × CPUs.

use crate::error::Error;

/// How events are opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventLayout {
    /// On each thread for each CPU, and passed on to new threads by the kernel. Nothing is missed, but a ring's wake-up
    /// visits all those events, in an interrupt on the target's CPU.
    Inherited,
    /// On each thread, for any CPU, with a ring of its own. Such events cannot be inherited.
    PerThread,
    /// On each CPU, for whatever runs there in the targets' cgroup. Only the targets' records are kept.
    PerCpu,
}

/// Why a layout was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The caller asked for it.
    Forced,
    /// The targets are CPUs or a cgroup.
    WholeCpus,
    /// The target is a command that has yet to start.
    Launched,
    /// The targets are single threads.
    SingleThreads,
    /// The targets have few threads.
    FewThreads,
    /// They have many, in a cgroup other than the root.
    ManyThreadsInCgroup,
    /// They have many, and this user may not open events on CPUs.
    NoPrivilege,
    /// They have many, and events on CPUs would interrupt the whole machine.
    NoCgroup,
    /// A better layout would pass the limit on descriptors or on locked memory.
    Limits,
}

/// A layout, and what it was chosen for.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The layout.
    pub layout: EventLayout,
    /// Why.
    pub reason: Reason,
    /// The number of threads that the targets have.
    pub threads: usize,
    /// The number of CPUs that are online.
    pub cpus: usize,
    /// About how many descriptors its events take.
    pub descriptors: u64,
    /// Events on CPUs are open for some processes or threads, and interrupt all others on the machine too.
    pub interrupts_everything: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Targets {
    Cpus,
    Launched,
    SingleThreads,
    Processes,
}

/// Whether events on CPUs are open to this user, and whom they would interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CpuEvents {
    Denied,
    InCgroup,
    OnWholeMachine,
}

/// All that the choice depends on.
#[derive(Clone, Debug)]
pub(crate) struct Situation {
    pub targets: Targets,
    pub threads: usize,
    pub cpus: usize,
    /// How many events each thread or CPU needs.
    pub roles: usize,
    pub cpu_events: CpuEvents,
    /// The size that each ring would have, if each thread had one.
    pub thread_ring_bytes: usize,
    /// The descriptors that are open, or are needed for other things than events.
    pub other_descriptors: u64,
    /// The limit that is not to be raised if that can be helped, and the one that cannot be.
    pub preferred_limit: u64,
    pub hard_limit: u64,
}

/// Each thread's inherited events add up to about 0.7 µs to every wake-up of a ring, so this many cause no stall that
/// stands out from a sample's own.
const FEW_THREADS: usize = 32;
/// A count of threads × CPUs whose events take under a megabyte of kernel memory, and one whose take over 20 MB.
const SMALL_PRODUCT: usize = 256;
const LARGE_PRODUCT: usize = 8192;
/// A thread's own ring is too small to use, or good enough to prefer, at these sizes.
pub(crate) const LEAST_THREAD_RING: usize = 32 << 10;
const AMPLE_THREAD_RING: usize = 128 << 10;

impl Situation {
    fn has_many_threads(&self) -> bool {
        self.threads > FEW_THREADS || self.threads * self.cpus > SMALL_PRODUCT
    }

    pub fn choose(&self, forced: Option<EventLayout>) -> Result<Choice, Error> {
        let (candidates, reason) = match forced {
            Some(layout) => (vec![layout], Reason::Forced),
            None => self.best_first(),
        };
        let has_memory =
            |&&layout: &&EventLayout| layout != EventLayout::PerThread || self.thread_ring_bytes >= LEAST_THREAD_RING;
        let needed = |layout| self.other_descriptors + self.descriptors(layout);
        for limit in [self.preferred_limit, self.hard_limit] {
            if let Some(&layout) = candidates.iter().filter(has_memory).find(|&&layout| needed(layout) <= limit) {
                return Ok(self.choice(layout, if layout == candidates[0] { reason } else { Reason::Limits }));
            }
        }
        Err(match candidates.iter().filter(has_memory).map(|&layout| needed(layout)).min() {
            Some(needed) => Error::Descriptors { needed, limit: self.hard_limit },
            None => Error::LockedMemory,
        })
    }

    /// The layouts that are open to this user, and the reason for the first.
    fn best_first(&self) -> (Vec<EventLayout>, Reason) {
        use EventLayout::{Inherited, PerCpu, PerThread};
        let is_large = self.threads * self.cpus > LARGE_PRODUCT && self.thread_ring_bytes >= AMPLE_THREAD_RING;
        let on_threads = if is_large { [PerThread, Inherited] } else { [Inherited, PerThread] };
        let (mut layouts, reason) = match (self.targets, self.cpu_events) {
            (Targets::Cpus, _) => return (vec![PerCpu], Reason::WholeCpus),
            (Targets::Launched, _) => (vec![Inherited, PerThread], Reason::Launched),
            (Targets::SingleThreads, _) => (vec![PerThread, Inherited], Reason::SingleThreads),
            _ if !self.has_many_threads() => (vec![Inherited, PerThread], Reason::FewThreads),
            (_, CpuEvents::InCgroup) => return ([&[PerCpu], &on_threads[..]].concat(), Reason::ManyThreadsInCgroup),
            (_, CpuEvents::OnWholeMachine) => (on_threads.into(), Reason::NoCgroup),
            (_, CpuEvents::Denied) => (on_threads.into(), Reason::NoPrivilege),
        };
        if self.cpu_events != CpuEvents::Denied {
            layouts.push(PerCpu);
        }
        (layouts, reason)
    }

    fn descriptors(&self, layout: EventLayout) -> u64 {
        let Self { threads, cpus, roles, .. } = *self;
        // A CPU's ring has an event to own it, and inherited events have a guard.
        let count = match layout {
            EventLayout::Inherited => cpus + threads * (roles * cpus + 1),
            EventLayout::PerThread => threads * roles,
            EventLayout::PerCpu => cpus * (roles + 1),
        };
        count as u64
    }

    fn choice(&self, layout: EventLayout, reason: Reason) -> Choice {
        let is_for_tasks = layout == EventLayout::PerCpu && self.targets != Targets::Cpus;
        Choice {
            layout,
            reason,
            threads: self.threads,
            cpus: self.cpus,
            descriptors: self.descriptors(layout),
            interrupts_everything: is_for_tasks && self.cpu_events == CpuEvents::OnWholeMachine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::EventLayout::{Inherited, PerCpu, PerThread};
    use super::*;

    fn process(threads: usize, cpus: usize, cpu_events: CpuEvents) -> Situation {
        Situation {
            targets: Targets::Processes,
            threads,
            cpus,
            roles: 1,
            cpu_events,
            thread_ring_bytes: 1 << 20,
            other_descriptors: 50,
            preferred_limit: 1 << 20,
            hard_limit: 1 << 20,
        }
    }

    fn limited(limit: u64, situation: Situation) -> Situation {
        Situation { preferred_limit: limit, hard_limit: limit, ..situation }
    }

    fn chosen(situation: Situation) -> (EventLayout, Reason) {
        let choice = situation.choose(None).unwrap();
        (choice.layout, choice.reason)
    }

    #[test]
    fn each_kind_of_target_gets_its_layout() {
        let single = Situation { targets: Targets::SingleThreads, ..process(2, 64, CpuEvents::InCgroup) };
        assert_eq!(chosen(single), (PerThread, Reason::SingleThreads));
        assert_eq!(chosen(process(8, 2, CpuEvents::InCgroup)), (Inherited, Reason::FewThreads));
        assert_eq!(chosen(process(8, 64, CpuEvents::InCgroup)), (PerCpu, Reason::ManyThreadsInCgroup));
        assert_eq!(chosen(process(1000, 2, CpuEvents::OnWholeMachine)), (Inherited, Reason::NoCgroup));
        assert_eq!(chosen(process(1000, 64, CpuEvents::OnWholeMachine)), (PerThread, Reason::NoCgroup));
        assert_eq!(chosen(process(1000, 64, CpuEvents::Denied)), (PerThread, Reason::NoPrivilege));
    }

    #[test]
    fn the_whole_machine_is_interrupted_only_when_nothing_else_fits() {
        assert_eq!(chosen(limited(1024, process(900, 2, CpuEvents::OnWholeMachine))), (PerThread, Reason::Limits));
        let choice = limited(1024, process(2000, 2, CpuEvents::OnWholeMachine)).choose(None).unwrap();
        assert!(choice.layout == PerCpu && choice.interrupts_everything);
    }

    #[test]
    fn a_limit_is_raised_only_if_no_layout_fits_within_it() {
        let host = |threads| Situation { preferred_limit: 1024, ..process(threads, 2, CpuEvents::Denied) };
        assert_eq!(chosen(host(900)), (PerThread, Reason::Limits));
        assert_eq!(chosen(host(2000)), (Inherited, Reason::NoPrivilege));
    }

    #[test]
    fn a_refusal_names_what_the_cheapest_layout_lacks() {
        let crowd = limited(1024, process(2000, 2, CpuEvents::Denied));
        assert!(matches!(crowd.choose(None), Err(Error::Descriptors { needed: 2050, limit: 1024 })));
        let without_memory = Situation { thread_ring_bytes: 4096, ..crowd };
        assert!(matches!(without_memory.choose(None), Err(Error::Descriptors { needed: 6052, .. })));
        assert!(matches!(without_memory.choose(Some(PerThread)), Err(Error::LockedMemory)));
    }
}
