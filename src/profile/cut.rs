//! Why a stack does not reach its thread's root, and what helps.

use super::Meta;
use crate::advice::root_lacks;

/// The most stack that the kernel copies into a sample.
const LARGEST_COPY: u64 = 65_528;

/// The numbers are stored in profiles.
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
    GeneratedCode = 16,
}

/// For each cause in turn: its name, and what happened.
const CUTS: [(Cut, &str, &str); 16] = [
    (Cut::Unstated, "unstated", "the input marks them as cut"),
    (Cut::CopyTooShort, "copy_too_short", "they are deeper than the kernel's copy"),
    (Cut::StackUnreadable, "stack_unreadable", "nperf may not read the target's memory"),
    (
        Cut::StackChanged,
        "stack_changed",
        "they are deeper than the kernel's copy, and changed before the rest could be read",
    ),
    (Cut::AmbiguousCaller, "ambiguous_caller", "several callers took turns beyond the kernel's copy"),
    (Cut::NoUnwindInfo, "no_unwind_info", "some code has neither unwind tables nor frame pointers"),
    (Cut::BadUnwindInfo, "bad_unwind_info", "some unwind tables are damaged or wrong"),
    (Cut::UnknownCode, "unknown_code", "a return address leads to no code"),
    (Cut::UnreadableFile, "unreadable_file", "a mapped file could not be opened"),
    (Cut::MissingRegister, "missing_register", "a frame needs a register that was not saved"),
    (Cut::TooDeep, "too_deep", "they are deeper than 16,384 frames"),
    (
        Cut::NoUserStack,
        "no_user_stack",
        "the thread had no user stack, as while it starts or exits, or runs 32-bit code",
    ),
    (Cut::WaitNotSampled, "wait_not_sampled", "the waits were too short and too few for a sample to catch one"),
    (Cut::FramePointerChain, "frame_pointer_chain", "the chain of frame pointers ends early"),
    (Cut::NotRecorded, "not_recorded", "perf recorded no stacks"),
    (Cut::GeneratedCode, "generated_code", "they pass through generated code that keeps no frame pointers"),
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

    /// What would help the next recording, of all that this one did not have already.
    pub fn cure(self, meta: &Meta) -> String {
        let may_copy_more = meta.stack_bytes < LARGEST_COPY;
        let had_the_kernel = !meta.event.ends_with(":u");
        match self {
            Self::Unstated => "record again with nperf to learn why",
            Self::CopyTooShort if may_copy_more => {
                "record with nperf and without --no-stitch, or use --call-graph dwarf,65528"
            }
            Self::CopyTooShort => "record with nperf and without --no-stitch",
            Self::StackUnreadable if meta.as_root => return root_lacks("SYS_PTRACE"),
            Self::StackUnreadable => {
                "run as root, or grant cap_sys_ptrace and cap_dac_read_search; `nperf doctor -p PID` has the command"
            }
            Self::StackChanged if may_copy_more => "use --call-graph dwarf,65528, and leave nperf a free CPU",
            Self::StackChanged => "the copy is at its largest; with a free CPU, nperf reads the rest sooner",
            Self::AmbiguousCaller if may_copy_more => "use --call-graph dwarf,65528",
            Self::AmbiguousCaller => "the copy is at its largest; the frames that are shown are right",
            Self::NoUnwindInfo => "build it with -fasynchronous-unwind-tables or -C force-unwind-tables",
            Self::BadUnwindInfo => "rebuild that code",
            Self::UnknownCode => "the code may switch stacks or have wrong unwind tables; the frames shown are right",
            Self::UnreadableFile if meta.as_root => "keep the file in place for a second after it is mapped",
            Self::UnreadableFile => "run as root, which can open deleted and sandboxed files",
            Self::MissingRegister if had_the_kernel || meta.as_root => {
                "a thread that is already asleep shows only two registers; begin to record before it sleeps"
            }
            Self::MissingRegister => "for blocked threads, run as root or grant cap_perfmon",
            Self::TooDeep => "the innermost frames are kept",
            Self::NoUserStack => "nothing can be done",
            Self::WaitNotSampled if had_the_kernel => "record for longer",
            Self::WaitNotSampled => "record for longer; with cap_perfmon, nperf samples at the switch itself",
            Self::FramePointerChain => "record with --call-graph auto, or build everything with frame pointers",
            Self::NotRecorded => "record with nperf, or give perf -g",
            Self::GeneratedCode => "only its runtime can keep them, and a few stubs never do",
        }
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cure_offers_what_the_recording_had() {
        let meta = Meta { event: "task-clock".into(), stack_bytes: LARGEST_COPY, as_root: true, ..Meta::default() };
        for (number, (cut, ..)) in (1..).zip(CUTS) {
            let cure = cut.cure(&meta);
            assert_eq!(cut as u64, number);
            assert!(["as root", "dwarf,", "cap_perfmon"].iter().all(|had| !cure.contains(had)), "{cure}");
        }
    }
}
