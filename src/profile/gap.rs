//! Why CPU time that the kernel counted is in no sample.

use super::State;
use super::tables::Trace;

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
}

struct Wording {
    name: &'static str,
    cause: &'static str,
    cure: &'static str,
}

impl Gap {
    pub const ALL: [Self; 10] = [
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
    ];

    /// A number from a later release reads as [`Gap::Unstated`].
    pub fn from_number(number: u64) -> Self {
        Self::ALL.into_iter().find(|&gap| gap as u64 == number).unwrap_or(Self::Unstated)
    }

    /// `None` for a sample or a wait.
    pub fn of(trace: &Trace) -> Option<Self> {
        match trace.state {
            State::Kernel => Some(Self::HiddenKernel),
            State::Unsampled => Some(trace.gap.unwrap_or(Self::Unstated)),
            State::Running | State::Blocked | State::Preempted => None,
        }
    }

    pub fn name(self) -> &'static str {
        self.wording().name
    }

    /// Its name in a sentence.
    pub fn label(self) -> String {
        self.name().replace('_', " ")
    }

    /// Completes "it has no sample because …".
    pub fn cause(self) -> &'static str {
        self.wording().cause
    }

    pub fn cure(self) -> &'static str {
        self.wording().cure
    }

    fn wording(self) -> Wording {
        match self {
            Self::Unstated => Wording {
                name: "unstated",
                cause: "the input marks it as unsampled",
                cure: "record again, and read the native file, to learn why",
            },
            Self::HiddenKernel => Wording {
                name: "kernel",
                cause: "it went to the kernel, where the recorder was not allowed to sample",
                cure: "give nperf cap_perfmon, or: sudo sysctl kernel.perf_event_paranoid=1",
            },
            Self::Lost => Wording {
                name: "lost",
                cause: "the recorder fell behind, and its rings were full",
                cure: "lower -F, raise -m, or leave it a free CPU",
            },
            Self::Throttled => Wording {
                name: "throttled",
                cause: "the kernel throttled sampling",
                cure: "lower -F, or raise kernel.perf_event_max_sample_rate",
            },
            Self::Brief => Wording {
                name: "brief",
                cause: "threads ended, or left a CPU for good, before a sample was due there",
                cure: "raise -F, or sample their cgroup with -G",
            },
            Self::TimerLate => Wording {
                name: "timer_late",
                cause: "the kernel's timer did not fire, as while it switches threads or has interrupts off",
                cure: "lower -F if it is high; -e cycles does not need the timer, where the CPU has counters",
            },
            Self::TimerSwapped => Wording {
                name: "timer_swapped",
                cause: "kernels before 6.12 hand a thread's timer to the threads and children that it starts",
                cure: "attach with -p once that thread runs, or sample its cgroup with -G",
            },
            Self::OtherNamespace => Wording {
                name: "other_namespace",
                cause: "it went to processes outside the recorder's PID namespace",
                cure: "record from the host, or from a container that shares its PID namespace",
            },
            Self::GainedPrivileges => Wording {
                name: "gained_privileges",
                cause: "the kernel stops sampling a program that is set-uid, unreadable or has a file capability",
                cure: "start it by itself, and attach with: sudo nperf record -p PID",
            },
            Self::NewCpu => Wording {
                name: "new_cpu",
                cause: "it went to a CPU that came online during the recording",
                cure: "start a new recording, which takes in every CPU that is online then",
            },
        }
    }
}
