//! Why CPU time that the kernel counted is in no sample.

use crate::base::{Setting, Tuning, Vocabulary, privileges};

/// The numbers are stored in profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Gap {
    Unstated = 0,
    HiddenKernel = 1,
    Lost = 2,
    Throttled = 3,
    Brief = 4,
    TimerLate = 5,
    TimerSwapped = 6,
    OtherNamespace = 7,
    GainedPrivileges = 8,
    NewCpu = 9,
    AttachedLate = 10,
    Moved = 11,
}

impl Gap {
    pub const ALL: [Self; 12] = [
        Self::Unstated,
        Self::HiddenKernel,
        Self::Lost,
        Self::Throttled,
        Self::Brief,
        Self::TimerLate,
        Self::TimerSwapped,
        Self::OtherNamespace,
        Self::GainedPrivileges,
        Self::NewCpu,
        Self::AttachedLate,
        Self::Moved,
    ];

    /// A number from a later release reads as [`Gap::Unstated`].
    pub fn from_number(number: u64) -> Self {
        Self::ALL.into_iter().find(|&gap| gap as u64 == number).unwrap_or(Self::Unstated)
    }

    /// What JSON calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unstated => "unstated",
            Self::HiddenKernel => "kernel",
            Self::Lost => "lost",
            Self::Throttled => "throttled",
            Self::Brief => "brief",
            Self::TimerLate => "timer_late",
            Self::TimerSwapped => "timer_swapped",
            Self::OtherNamespace => "other_namespace",
            Self::GainedPrivileges => "gained_privileges",
            Self::NewCpu => "new_cpu",
            Self::AttachedLate => "attached_late",
            Self::Moved => "moved",
        }
    }

    /// Its name in a sentence.
    pub fn label(self) -> String {
        self.name().replace('_', " ")
    }

    /// Completes "it has no sample because …".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unstated => "the input marks it as unsampled",
            Self::HiddenKernel => "it went to the kernel, where the recorder was not allowed to sample",
            Self::Lost => "the recorder fell behind, and its rings were full",
            Self::Throttled => "the kernel throttled sampling",
            Self::Brief => "threads ended, or left a CPU for good, before a sample was due there",
            Self::TimerLate => "the kernel's timer did not fire, as while it switches threads or has interrupts off",
            Self::TimerSwapped => {
                "kernels before 6.12 hand a thread's timer to the threads and children that it starts"
            }
            Self::OtherNamespace => "it went to processes outside the recorder's PID namespace",
            Self::GainedPrivileges => privileges::GAINED,
            Self::NewCpu => "it went to a CPU that came online during the recording",
            Self::AttachedLate => "new threads ran before events were opened on them",
            Self::Moved => "threads had moved to a cgroup or CPU that the events did not cover yet",
        }
    }

    /// What would help the next recording.
    pub fn cure(self, vocabulary: Vocabulary) -> String {
        let frequency = vocabulary.setting(Setting::Frequency);
        let cgroup = vocabulary.setting(Setting::Cgroup);
        match self {
            Self::Unstated => "record again, and read the native file, to learn why".into(),
            Self::HiddenKernel => "give nperf cap_perfmon, or: sudo sysctl kernel.perf_event_paranoid=1".into(),
            Self::Lost => match vocabulary.tuning(Tuning::RingSize) {
                Some(ring_size) => format!("lower {frequency}, raise {ring_size}, or leave it a free CPU"),
                None => format!("lower {frequency}, or leave it a free CPU"),
            },
            Self::Throttled => format!("lower {frequency}, or raise kernel.perf_event_max_sample_rate"),
            Self::Brief => format!("raise {frequency}, or sample their cgroup with {cgroup}"),
            Self::TimerLate => {
                let cycles = vocabulary.setting(Setting::Cycles);
                let per_cpu = vocabulary.setting(Setting::PerCpu);
                format!(
                    "lower {frequency} if it is high; if threads switch often, use {per_cpu}, with cap_perfmon; \
                     {cycles} does not need the timer, where the CPU has counters"
                )
            }
            Self::TimerSwapped => {
                let process = vocabulary.setting(Setting::Process);
                format!("attach with {process} once that thread runs, or sample its cgroup with {cgroup}")
            }
            Self::OtherNamespace => "record from the host, or from a container that shares its PID namespace".into(),
            Self::GainedPrivileges => privileges::attach_as_root(vocabulary),
            Self::NewCpu => "start a new recording, which takes in every CPU that is online then".into(),
            Self::AttachedLate => format!("use {}, with cap_perfmon", vocabulary.setting(Setting::PerCpu)),
            Self::Moved => "start the recording once the threads are in their places".into(),
        }
    }
}
