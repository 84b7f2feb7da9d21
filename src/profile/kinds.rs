//! The small enums that describe a sample: its state, its unit, and why its stack is cut.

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
}

/// The frame that stands for outer frames that are not known.
pub(crate) const TRUNCATED: &str = "[truncated]";

/// Why a stack does not reach its thread's root. The numbers are stored in profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Cut {
    Unstated = 1,
    CopyTooShort = 2,
    StackUnreadable = 3,
    StackChanged = 4,
    AmbiguousCaller = 5,
    NoUnwindInfo = 6,
    BadUnwindInfo = 7,
    UnknownCode = 8,
    UnreadableFile = 9,
    MissingRegister = 10,
    TooDeep = 11,
    NoUserStack = 12,
    WaitNotSampled = 13,
    FramePointerChain = 14,
    NotRecorded = 15,
}

/// For each cause in turn: its name, what happened, and what to do about it.
const CUTS: [(Cut, &str, &str, &str); 15] = [
    (Cut::Unstated, "unstated", "the input marks them as cut", "record again with nperf to learn why"),
    (
        Cut::CopyTooShort,
        "copy_too_short",
        "they are deeper than the kernel's copy",
        "record with nperf and without --no-stitch, or raise --call-graph dwarf,BYTES",
    ),
    (
        Cut::StackUnreadable,
        "stack_unreadable",
        "nperf may not read the target's memory",
        "run as root, or grant cap_sys_ptrace; `nperf doctor -p PID` has the command",
    ),
    (
        Cut::StackChanged,
        "stack_changed",
        "they are deeper than the kernel's copy, and changed before the rest could be read",
        "use --call-graph dwarf,65528, and leave nperf a free CPU",
    ),
    (
        Cut::AmbiguousCaller,
        "ambiguous_caller",
        "several callers took turns beyond the kernel's copy",
        "a larger --call-graph dwarf,BYTES helps, up to 65528",
    ),
    (
        Cut::NoUnwindInfo,
        "no_unwind_info",
        "some code has neither unwind tables nor frame pointers",
        "build it with -fasynchronous-unwind-tables or -C force-unwind-tables",
    ),
    (Cut::BadUnwindInfo, "bad_unwind_info", "some unwind tables are damaged or wrong", "rebuild that code"),
    (
        Cut::UnknownCode,
        "unknown_code",
        "a return address leads to no code",
        "if the code is generated, have its runtime keep frame pointers",
    ),
    (
        Cut::UnreadableFile,
        "unreadable_file",
        "a mapped file could not be opened",
        "run as root, which can open deleted and sandboxed files",
    ),
    (
        Cut::MissingRegister,
        "missing_register",
        "a frame needs a register that was not saved",
        "for blocked threads, run as root or grant cap_perfmon",
    ),
    (Cut::TooDeep, "too_deep", "they are deeper than 16,384 frames", "the innermost frames are kept"),
    (
        Cut::NoUserStack,
        "no_user_stack",
        "the thread had no user stack, as while it starts or exits, or runs 32-bit code",
        "nothing can be done",
    ),
    (
        Cut::WaitNotSampled,
        "wait_not_sampled",
        "the waits were too short and too few for a sample to catch one",
        "record for longer; as a plain user, cap_perfmon lets nperf sample at the switch itself",
    ),
    (
        Cut::FramePointerChain,
        "frame_pointer_chain",
        "the chain of frame pointers ends early",
        "record with --call-graph auto, or build everything with frame pointers",
    ),
    (Cut::NotRecorded, "not_recorded", "perf recorded no stacks", "record with nperf, or give perf -g"),
];

impl Cut {
    /// A number from a later release reads as [`Cut::Unstated`].
    pub fn from_number(number: u64) -> Self {
        CUTS.iter().map(|row| row.0).find(|&cut| cut as u64 == number).unwrap_or(Self::Unstated)
    }

    pub fn name(self) -> &'static str {
        CUTS[self as usize - 1].1
    }

    /// Completes "stacks are cut because …".
    pub fn cause(self) -> &'static str {
        CUTS[self as usize - 1].2
    }

    pub fn cure(self) -> &'static str {
        CUTS[self as usize - 1].3
    }
}
