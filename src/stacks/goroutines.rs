//! Goes on with a walk that ran out of stack in Go code, mostly where Go had left its goroutine's stack for the thread's.
//!
//! The kernel's chain of frame pointers is from the instant of the sample, so it comes first.

use nperf_sampler::Sample;
use nperf_unwind::{CallToC, Chain, Cursor, Frame, GoChainEnd, Registers, StackCopy, StackSwitch, Walker};
use rustc_hash::FxHashSet;

use super::go_callers::{CallersOfC, Entry};
use super::live_stack::LiveStack;
use crate::base::ProcessAddress;
use crate::code::CodeAt;
use crate::profile::Cut;

/// The set of entries starts afresh at this size.
const MAX_ENTRIES: usize = 10_000;

/// What has become of a walk.
#[allow(clippy::large_enum_variant, reason = "a walk does not allocate")]
pub(super) enum GoEnd {
    Whole,
    /// It is whole, by callers that were learned from the live process.
    Learned,
    Cut(Cut),
    /// The rest may be stitched on like that of any deep stack.
    OutOfStack(Cursor),
}

/// A sample whose walk ran out of stack in Go code.
pub(super) struct GoWalk<'a> {
    pub sample: &'a Sample<'a>,
    pub code: &'a CodeAt<'a>,
    pub cursor: Cursor,
    /// Whether callers may be read from the live process.
    pub stitches: bool,
}

#[derive(Default)]
pub(super) struct Goroutines {
    pub callers_of_c: CallersOfC,
    /// The C functions during or after which a goroutine's stack has been seen to move.
    entries_that_move_stacks: FxHashSet<Entry>,
}

impl Goroutines {
    /// Appends the callers of the last of `frames`, as far as they can be found.
    pub fn resume(
        &mut self,
        walk: GoWalk,
        frames: &mut Vec<Frame>,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) -> GoEnd {
        let GoWalk { sample, code, cursor, stitches } = walk;
        let Some(registers) = Registers::from_perf(sample.register_mask, sample.registers) else {
            return GoEnd::Cut(Cut::NoUserStack);
        };
        live.select(code.task.tid);
        let switch = walker.stack_switch(code, &cursor, &mut StackCopy::new(registers.sp(), sample.stack));
        let call = match switch {
            Some(StackSwitch::ToC(call)) => Entry::of(frames, code).map(|entry| (call, entry)),
            _ => None,
        };
        let may_call_back =
            || frames.last().is_some_and(|in_go| code.exports_go_functions(ProcessAddress(in_go.address)));
        if !call.is_some_and(|(call, entry)| may_call_back() && self.has_stale_frame_pointer(&call, entry, live)) {
            let chain = Chain { registers: &registers, addresses: sample.user_chain().map(|address| address.0) };
            match walker.resume_go_by_chain(code, &cursor, chain, frames) {
                GoChainEnd::Root => return GoEnd::Whole,
                GoChainEnd::At(further) => return GoEnd::OutOfStack(further),
                GoChainEnd::Lost => return GoEnd::Cut(Cut::GoroutineUnknown),
                GoChainEnd::Unusable => {}
            }
        }
        if matches!(switch, None | Some(StackSwitch::ToRuntime)) {
            return GoEnd::OutOfStack(cursor);
        }
        if stitches && let Some((call, entry)) = call {
            self.callers_of_c.read(&call, entry, &cursor, code, walker, live);
            if self.callers_of_c.complete(&call, entry, frames) {
                return GoEnd::Learned;
            }
        }
        GoEnd::Cut(Cut::GoroutineUnknown)
    }

    /// Whether the frame pointer may lead to a stack that the goroutine has left, and that is another's by now. That
    /// happens when C calls back into Go, which grows the stack, and C then goes on.
    fn has_stale_frame_pointer(&mut self, call: &CallToC, entry: Entry, live: &LiveStack) -> bool {
        let Some(has_moved) = call.has_moved(&mut |address| live.read_afresh(address)) else {
            // The process has ended, or may not be read.
            return self.entries_that_move_stacks.contains(&entry);
        };
        if has_moved {
            if self.entries_that_move_stacks.len() >= MAX_ENTRIES {
                self.entries_that_move_stacks.clear();
            }
            self.entries_that_move_stacks.insert(entry);
        }
        has_moved
    }
}
