//! Lets entries into the profile in their order, holding them back while a stitched stack is in doubt.

use std::collections::VecDeque;

use super::books::Unsampled;
use super::stacks::{Stack, Stacks};
use super::stitch::{HOLD, Joins};
use crate::profile::log::{Chunk, Entry};
use crate::profile::tables::{SpanId, StackId, ThreadId, Trace};
use crate::profile::{Cut, Gap, State};

/// An entry whose trace is not final.
#[derive(Clone, Copy)]
pub(super) struct Draft {
    pub time: u64,
    pub cpu: Option<u32>,
    pub weight: u64,
    pub span: SpanId,
    pub stack: Stack,
    pub state: State,
}

#[derive(Default)]
pub(super) struct Journal {
    pub joins: Joins,
    /// Chunks that the stored profile does not have yet.
    pub sealed: Vec<Chunk>,
    /// How many entries it has been given, and how many of those were samples.
    pub added: u64,
    pub samples: u64,
    held: VecDeque<(ThreadId, Draft)>,
}

impl Journal {
    pub fn add(&mut self, thread: ThreadId, draft: Draft, stacks: &mut Stacks) {
        self.added += 1;
        self.samples += u64::from(draft.state == State::Running);
        if self.held.is_empty() && draft.stack.doubt.is_none() {
            self.commit(thread, draft, stacks);
        } else {
            self.held.push_back((thread, draft));
        }
    }

    /// Time without a sample has no stack to be in doubt, and so is never held.
    pub fn add_unsampled(&mut self, Unsampled { row, gap, time, weight }: Unsampled, stacks: &mut Stacks) {
        let (state, gap) = match gap {
            Gap::HiddenKernel => (State::Kernel, None),
            gap => (State::Unsampled, Some(gap)),
        };
        let thread = stacks.builder.thread(row);
        let trace = Trace { thread, span: SpanId::NONE, stack: StackId::EMPTY, state, cut: None, gap, stitched: false };
        let trace = stacks.builder.trace(trace);
        self.sealed.extend(stacks.builder.push(Entry { time, trace, cpu: None, weight }));
    }

    /// Lets in what has been held long enough by `now`.
    pub fn release(&mut self, now: u64, stacks: &mut Stacks) {
        let is_due = |held: &mut (_, Draft)| held.1.stack.doubt.is_none_or(|doubt| doubt.time + HOLD <= now);
        while let Some((thread, draft)) = self.held.pop_front_if(is_due) {
            self.commit(thread, draft, stacks);
        }
    }

    pub fn committed(&self) -> u64 {
        self.added - self.held.len() as u64
    }

    pub fn seal(&mut self, stacks: &mut Stacks) {
        self.sealed.extend(stacks.builder.seal());
    }

    fn commit(&mut self, thread: ThreadId, draft: Draft, stacks: &mut Stacks) {
        let Draft { time, cpu, weight, span, stack: Stack { id, cut, doubt }, state } = draft;
        let mut trace = Trace { thread, span, stack: id, state, cut, gap: None, stitched: doubt.is_some() };
        if let Some(doubt) = doubt.filter(|doubt| !self.joins.upholds(doubt)) {
            trace.stack = stacks.without_outermost(id, doubt.joined as usize);
            (trace.cut, trace.stitched) = (Some(Cut::AmbiguousCaller), false);
        }
        let trace = stacks.builder.trace(trace);
        self.sealed.extend(stacks.builder.push(Entry { time, trace, cpu, weight }));
    }
}
