//! Why a stack does not reach its thread's root, and what helps.

use super::meta::Meta;
use crate::base::privileges::root_lacks;
use crate::base::{Setting, Tuning, Vocabulary};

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
    GoroutineUnknown = 17,
    HeapCopyTooShort = 18,
}

impl Cut {
    const ALL: [Self; 18] = [
        Self::Unstated,
        Self::CopyTooShort,
        Self::StackUnreadable,
        Self::StackChanged,
        Self::AmbiguousCaller,
        Self::NoUnwindInfo,
        Self::BadUnwindInfo,
        Self::UnknownCode,
        Self::UnreadableFile,
        Self::MissingRegister,
        Self::TooDeep,
        Self::NoUserStack,
        Self::WaitNotSampled,
        Self::FramePointerChain,
        Self::NotRecorded,
        Self::GeneratedCode,
        Self::GoroutineUnknown,
        Self::HeapCopyTooShort,
    ];

    /// A number from a later release reads as [`Cut::Unstated`].
    pub fn from_number(number: u64) -> Self {
        Self::ALL.into_iter().find(|&cut| cut as u64 == number).unwrap_or(Self::Unstated)
    }

    /// What JSON calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unstated => "unstated",
            Self::CopyTooShort => "copy_too_short",
            Self::StackUnreadable => "stack_unreadable",
            Self::StackChanged => "stack_changed",
            Self::AmbiguousCaller => "ambiguous_caller",
            Self::NoUnwindInfo => "no_unwind_info",
            Self::BadUnwindInfo => "bad_unwind_info",
            Self::UnknownCode => "unknown_code",
            Self::UnreadableFile => "unreadable_file",
            Self::MissingRegister => "missing_register",
            Self::TooDeep => "too_deep",
            Self::NoUserStack => "no_user_stack",
            Self::WaitNotSampled => "wait_not_sampled",
            Self::FramePointerChain => "frame_pointer_chain",
            Self::NotRecorded => "not_recorded",
            Self::GeneratedCode => "generated_code",
            Self::GoroutineUnknown => "goroutine_unknown",
            Self::HeapCopyTooShort => "heap_copy_too_short",
        }
    }

    /// Completes "stacks are cut because …".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Unstated => "the input marks them as cut",
            Self::CopyTooShort => "they are deeper than the kernel's copy",
            Self::StackUnreadable => "nperf may not read the target's memory",
            Self::StackChanged => "they are deeper than the kernel's copy, and changed before the rest could be read",
            Self::AmbiguousCaller => "several callers took turns beyond the kernel's copy",
            Self::NoUnwindInfo => "some code has neither unwind tables nor frame pointers",
            Self::BadUnwindInfo => "some unwind tables are damaged or wrong",
            Self::UnknownCode => "a return address leads to no code",
            Self::UnreadableFile => "a mapped file could not be opened",
            Self::MissingRegister => "a frame needs a register that was not saved",
            Self::TooDeep => "they are deeper than 16,384 frames",
            Self::NoUserStack => "the thread had no user stack, as while it starts or exits, or runs 32-bit code",
            Self::WaitNotSampled => "no stack was read during those waits, or during similar ones",
            Self::FramePointerChain => "the chain of frame pointers ends early",
            Self::NotRecorded => "perf recorded no stacks",
            Self::GeneratedCode => "they pass through generated code that keeps no frame pointers",
            Self::GoroutineUnknown => "Go had left its goroutine's stack, and no frame pointers led back to it",
            Self::HeapCopyTooShort => "they are deeper than what the allocating thread could copy",
        }
    }

    /// What would help the next recording, of all that this one did not have already.
    pub fn cure(self, meta: &Meta, vocabulary: Vocabulary) -> String {
        let may_copy_more = meta.stack_bytes < LARGEST_COPY;
        let larger_copy = if may_copy_more { vocabulary.tuning(Tuning::LargestStackCopy) } else { None };
        let had_the_kernel = !meta.event.ends_with(":u");
        match self {
            Self::Unstated => "record again with nperf to learn why".into(),
            Self::CopyTooShort => {
                let mut cure = "record with nperf".to_owned();
                if let Some(no_stitching) = vocabulary.tuning(Tuning::NoStitching) {
                    cure += &format!(" and without {no_stitching}");
                }
                if let Some(larger_copy) = larger_copy {
                    cure += &format!(", or use {larger_copy}");
                }
                cure
            }
            Self::StackUnreadable if meta.as_root => root_lacks("SYS_PTRACE"),
            Self::StackUnreadable => {
                "run as root, or grant cap_sys_ptrace and cap_dac_read_search; `nperf doctor -p PID` has the command"
                    .into()
            }
            Self::StackChanged => match larger_copy {
                Some(larger_copy) => format!("use {larger_copy}, and leave nperf a free CPU"),
                None => "the copy is at its largest; with a free CPU, nperf reads the rest sooner".into(),
            },
            Self::AmbiguousCaller => match larger_copy {
                Some(larger_copy) => format!("use {larger_copy}"),
                None => "the copy is at its largest; the frames that are shown are right".into(),
            },
            Self::NoUnwindInfo => "build it with -fasynchronous-unwind-tables or -C force-unwind-tables".into(),
            Self::BadUnwindInfo => "rebuild that code".into(),
            Self::UnknownCode => {
                "the code may switch stacks or have wrong unwind tables; the frames shown are right".into()
            }
            Self::UnreadableFile if meta.as_root => "keep the file in place for a second after it is mapped".into(),
            Self::UnreadableFile => "run as root, which can open deleted and sandboxed files".into(),
            Self::MissingRegister if had_the_kernel || meta.as_root => {
                "a thread that is already asleep shows only two registers; begin to record before it sleeps".into()
            }
            Self::MissingRegister => "for blocked threads, run as root or grant cap_perfmon".into(),
            Self::TooDeep => "the innermost frames are kept".into(),
            Self::NoUserStack => "nothing can be done".into(),
            Self::WaitNotSampled if had_the_kernel => "record for longer".into(),
            Self::WaitNotSampled => "record for longer; with cap_perfmon, nperf samples at the switch itself".into(),
            Self::FramePointerChain => match vocabulary.tuning(Tuning::UnwindTables) {
                Some(tables) => format!("record with {tables}, or build everything with frame pointers"),
                None => "record with nperf, or build everything with frame pointers".into(),
            },
            Self::NotRecorded => "record with nperf, or use `perf record -g`".into(),
            Self::GeneratedCode => "only its runtime can keep them, and a few stubs never do".into(),
            Self::HeapCopyTooShort => {
                let interval = vocabulary.setting(Setting::HeapInterval);
                format!(
                    "it copies up to 512 KiB, less when samples come fast (raise {interval}), \
                     and none if a sandbox forbids `process_vm_readv`"
                )
            }
            Self::GoroutineUnknown => {
                "build the C that Go calls with -fno-omit-frame-pointer, and sample at 1000 Hz or less".into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cure_offers_what_the_recording_had() {
        let meta = Meta { event: "task-clock".into(), stack_bytes: LARGEST_COPY, as_root: true, ..Meta::default() };
        let tunings = |tuning| (tuning == Tuning::LargestStackCopy).then_some("a larger copy");
        let vocabulary = Vocabulary { tunings, ..Vocabulary::default() };
        for (number, cut) in (1..).zip(Cut::ALL) {
            let cure = cut.cure(&meta, vocabulary);
            assert_eq!(cut as u64, number);
            assert!(["as root", "a larger copy", "cap_perfmon"].iter().all(|had| !cure.contains(had)), "{cure}");
        }
    }
}
