//! Lets entries into the profile in their order, holding them back while a stitched stack is in doubt.

use std::collections::VecDeque;

use super::draft::Draft;
use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::tables::ThreadId;
use crate::profile::{ProfileBuilder, State, Trace};
use crate::stacks::{HOLD, Stacks};

/// Stands for the entries up to some moment.
#[derive(Clone, Copy)]
pub(crate) struct JournalTicket(u64);

#[derive(Default)]
pub(crate) struct Journal {
    /// How many entries it has been given, and how many of those were samples.
    added: u64,
    pub samples: u64,
    held: VecDeque<(ThreadId, Draft)>,
}

impl Journal {
    pub fn add(&mut self, thread: ThreadId, draft: Draft, stacks: &mut Stacks, builder: &mut ProfileBuilder) {
        self.added += 1;
        self.samples += u64::from(draft.state == State::Running);
        if self.held.is_empty() && draft.stack.join.is_none() {
            let entry = Self::entry(thread, draft, stacks, builder);
            builder.push_to(draft.series, entry);
        } else {
            self.held.push_back((thread, draft));
        }
    }

    /// Lets in what has been held long enough by `now`.
    pub fn release(&mut self, now: Time, stacks: &mut Stacks, builder: &mut ProfileBuilder) {
        let is_due = |(_, draft): &mut (ThreadId, Draft)| draft.stack.join.is_none_or(|join| join.time + HOLD <= now);
        while let Some((thread, draft)) = self.held.pop_front_if(is_due) {
            let entry = Self::entry(thread, draft, stacks, builder);
            builder.push_to(draft.series, entry);
        }
    }

    pub fn ticket(&self) -> JournalTicket {
        JournalTicket(self.added)
    }

    /// Whether those entries are all in the profile.
    pub fn has_released(&self, ticket: JournalTicket) -> bool {
        self.added - self.held.len() as u64 >= ticket.0
    }

    pub fn held_waits(&self) -> impl Iterator<Item = (ThreadId, Draft)> {
        self.held.iter().copied().filter(|(_, draft)| !draft.state.is_on_cpu())
    }

    /// The entry for a draft, by all that is known so far.
    pub fn entry(thread: ThreadId, draft: Draft, stacks: &mut Stacks, builder: &mut ProfileBuilder) -> Entry {
        let stack = stacks.settle(draft.stack, draft.kernel, builder);
        let trace = Trace { span: draft.span, wait: draft.wait, ..Trace::new(thread, stack.id, draft.state) };
        let trace = stacks.row(trace, stack, builder);
        Entry { time: draft.time, trace, cpu: draft.cpu, weight: draft.weight }
    }
}
