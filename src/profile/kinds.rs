//! The small enums that describe a sample: its state and its unit, and the frames that mark them.

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// On a CPU, caught by a sample.
    Running,
    /// Asleep or waiting, up to when it next ran: `[off-cpu]`.
    Blocked,
    /// Switched out while still runnable: `[preempted]`.
    Preempted,
    /// On a CPU, in kernel code that this user may not sample: `[kernel]`.
    Kernel,
    /// On a CPU, counted but caught by no sample: `[unsampled]`.
    Unsampled,
}

pub(crate) const STATES: [State; 5] =
    [State::Running, State::Blocked, State::Preempted, State::Kernel, State::Unsampled];

impl State {
    /// Whether this is CPU time.
    pub fn is_on_cpu(self) -> bool {
        !matches!(self, Self::Blocked | Self::Preempted)
    }

    /// The leaf frame that shows this state.
    pub(crate) fn marker(self) -> Option<&'static str> {
        match self {
            Self::Running => None,
            Self::Blocked => Some("[off-cpu]"),
            Self::Preempted => Some("[preempted]"),
            Self::Kernel => Some("[kernel]"),
            Self::Unsampled => Some("[unsampled]"),
        }
    }
}

/// What a profile's weights measure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unit {
    /// Time.
    #[default]
    Nanoseconds,
    /// Occurrences of the sampled event, such as page faults or cycles.
    Events,
    /// Samples, or whatever the tool that wrote a folded file counted.
    Samples,
    /// Memory.
    Bytes,
}

impl Unit {
    /// What JSON calls it.
    #[cfg(feature = "html")]
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Events => "events",
            Self::Samples => "samples",
            Self::Bytes => "bytes",
        }
    }
}

/// The frame that stands for outer frames that are not known.
pub(crate) const TRUNCATED: &str = "[truncated]";
/// Stands for a stack that would have no frame at all.
pub(crate) const NO_STACK: &str = "[no stack]";
/// Follows the stack of a wait that has it from a similar wait.
pub(crate) const BORROWED: &str = "[borrowed]";
/// Follows the stack of a wait during which records were lost.
pub(crate) const UNCERTAIN: &str = "[uncertain]";
