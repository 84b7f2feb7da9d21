//! The ways in which events can be opened, and what is said of the one that was chosen.

use nperf_sampler::{Choice, EventLayout, Granted, Reason};

use crate::base::Notice;
use crate::base::text::counted;

/// How a profiler opens its events. The manual's page on big machines has what each way costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Whichever way suits the targets, the machine and this user's limits.
    #[default]
    Automatic,
    /// One event and one ring for each thread. A new thread is sampled from when it has been seen.
    PerThread,
    /// One event for each CPU, in the targets' cgroup. It takes `CAP_PERFMON`, and interrupts the cgroup's other
    /// processes too, though nothing of theirs is kept.
    PerCpu,
}

impl Layout {
    pub(super) fn forced(self) -> Option<EventLayout> {
        match self {
            Self::Automatic => None,
            Self::PerThread => Some(EventLayout::PerThread),
            Self::PerCpu => Some(EventLayout::PerCpu),
        }
    }
}

/// What was chosen and why, such as "per-thread events, because the targets are single threads: …".
pub(crate) fn describe(choice: &Choice) -> String {
    let layout = match choice.layout {
        EventLayout::Inherited => "inherited",
        EventLayout::PerThread => "per-thread",
        EventLayout::PerCpu => "per-CPU",
    };
    let why = match choice.reason {
        Reason::Forced => "that was asked for",
        Reason::WholeCpus => "the targets are CPUs or a cgroup",
        Reason::Launched => "the command's threads have yet to start",
        Reason::SingleThreads => "the targets are single threads",
        Reason::FewThreads => "the targets have few threads",
        Reason::ManyThreadsInCgroup => "the targets have many threads, in a cgroup",
        Reason::NoPrivilege => "per-CPU ones take cap_perfmon",
        Reason::NoCgroup => {
            "per-CPU ones would interrupt the whole machine, as the targets have no cgroup of their own"
        }
        Reason::Limits => "better ones would pass the limit on descriptors or on locked memory",
    };
    let mut size = counted(choice.cpus as u64, "CPU");
    if choice.threads > 0 {
        size = format!("{} on {size}", counted(choice.threads as u64, "thread"));
    }
    format!("{layout} events, because {why}; {} for {size}", counted(choice.descriptors, "descriptor"))
}

/// What the user pays for a layout that was chosen only because a better one did not fit.
pub(super) fn price(choice: &Choice, granted: &Granted) -> Option<Notice> {
    match (choice.reason, choice.layout) {
        (Reason::Limits, EventLayout::PerCpu) if choice.interrupts_everything => Some(Notice::InterruptsEverything),
        (Reason::Limits, EventLayout::PerThread) => {
            Some(Notice::AttachesEachThread { threads: choice.threads, stack_bytes: granted.stack_bytes })
        }
        (Reason::Limits, EventLayout::Inherited) => Some(Notice::TimersOnEachCpu),
        _ => None,
    }
}
