//! Decides which outer frames a stack that is deeper than the kernel's copy gets in the end, by all that samples show.

use nperf_unwind::{Cursor, Verdict};

use super::interner::Interner;
use super::joins::{Join, Joins};
use super::learner::{Interned, Learner, Watch};
use super::stack::Stack;
use crate::profile::tables::TraceId;
use crate::profile::{Completion, Cut, ProfileBuilder, Trace};

#[derive(Default)]
pub(super) struct Judge {
    pub joins: Joins,
    pub learner: Learner,
}

impl Judge {
    /// Takes a sample that was not stitched, and was not meant to be.
    pub fn copied(&mut self, stack: Interned<'_>, is_whole: bool, thread_name: &str) {
        self.compare_with_last_join(stack);
        if is_whole {
            self.learner.learn(stack, stack.frames.len(), thread_name);
        }
    }

    /// Takes a sample whose frames after the first `copied` were read from the live stack, with the `verdicts` on their
    /// calls. It is `cut` only if it was too deep even so.
    pub fn joined(
        &mut self,
        stack: Interned<'_>,
        copied: usize,
        verdicts: &[Verdict],
        cut: Option<Cut>,
        thread_name: &str,
    ) -> Stack {
        self.compare_with_last_join(stack);
        let mut copy_ends_at = None;
        if cut.is_none() {
            self.learner.learn(stack, copied, thread_name);
            copy_ends_at =
                stack.frames.get(copied).and_then(|caller| self.learner.place(stack, copied - 1, caller.slot));
        }
        let join = Join { tid: stack.task.tid, time: stack.time, frames: stack.frames, copied, verdicts };
        Stack { join: Some(self.joins.note(&join, stack.hashes())), copy_ends_at, ..Stack::new(stack.id, cut) }
    }

    /// Takes a sample that could not be joined at `cursor`, which lacks the return address at `slot`.
    pub fn not_joined(&mut self, stack: Interned<'_>, why: Cut, cursor: &Cursor, slot: Option<u64>) -> Stack {
        self.compare_with_last_join(stack);
        let mut cut_stack = Stack::new(stack.id, Some(why));
        if why == Cut::StackChanged
            && let Some(&frame) = stack.frames.last()
            && let Some(slot) = slot
        {
            self.learner.watch(stack.task.tid, Watch { frame, cursor: *cursor }, stack.time);
            cut_stack.copy_ends_at = self.learner.place(stack, stack.frames.len() - 1, slot);
        }
        cut_stack
    }

    fn compare_with_last_join(&mut self, stack: Interned<'_>) {
        let is_refuted = self.joins.compare(stack.task.tid, stack.frames, stack.hashes());
        self.learner.conclude_join(stack.task.tid, is_refuted);
    }

    /// The stack less its joined frames, unless they are believed.
    pub fn settle(&self, stack: Stack, interner: &mut Interner, builder: &mut ProfileBuilder) -> Stack {
        match stack.join {
            Some(join) if !self.joins.upholds(&join) => {
                let id = interner.without_outermost(stack.id, join.joined_frames as usize, builder);
                Stack { id, cut: Some(Cut::AmbiguousCaller), join: None, ..stack }
            }
            _ => stack,
        }
    }

    /// The row for a trace with a stack that has been settled.
    pub fn row(
        &mut self,
        trace: Trace,
        stack: Stack,
        interner: &mut Interner,
        builder: &mut ProfileBuilder,
    ) -> TraceId {
        let trace = Trace { stack: stack.id, cut: stack.cut, ..trace };
        match (stack.join, stack.copy_ends_at) {
            (Some(_), _) => builder.trace(Trace { completion: Completion::Stitched, ..trace }),
            (None, Some(place)) => self.learner.continuations.row(place, trace, interner, builder),
            (None, None) if stack.is_learned => builder.trace(Trace { completion: Completion::Learned, ..trace }),
            (None, None) => builder.trace(trace),
        }
    }
}
