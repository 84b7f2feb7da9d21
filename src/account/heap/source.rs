//! One channel of samples, and the blocks from it that live.

use rustc_hash::{FxHashMap, FxHashSet};

use super::books::Block;
use crate::account::outer_tids::OuterTids;
use crate::base::Pid;
use crate::instrument::{HeapReader, Ticket};

/// Whose samples a channel has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    /// A launched command and all its descendants.
    Launch,
    Process(Pid),
}

pub(super) struct Source {
    pub reader: HeapReader,
    blocks: FxHashMap<Ticket, (Pid, Block)>,
    /// Has each process that has been sampled and has not ended.
    tickets: FxHashMap<Pid, FxHashSet<Ticket>>,
    pub outer_tids: OuterTids,
}

impl Source {
    pub fn new(reader: HeapReader, outer_tids: OuterTids) -> Self {
        Self { reader, blocks: FxHashMap::default(), tickets: FxHashMap::default(), outer_tids }
    }

    pub fn keep(&mut self, ticket: Ticket, pid: Pid, block: Block) {
        self.blocks.insert(ticket, (pid, block));
        self.tickets.entry(pid).or_default().insert(ticket);
    }

    pub fn take(&mut self, ticket: Ticket) -> Option<Block> {
        let (pid, block) = self.blocks.remove(&ticket)?;
        if let Some(tickets) = self.tickets.get_mut(&pid) {
            tickets.remove(&ticket);
        }
        self.reader.give_back(ticket);
        Some(block)
    }

    pub fn take_all_of(&mut self, pid: Pid) -> Vec<Block> {
        self.tickets.remove(&pid).into_iter().flatten().filter_map(|ticket| self.take(ticket)).collect()
    }

    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        self.tickets.keys().copied()
    }

    pub fn blocks(&mut self) -> impl Iterator<Item = &mut Block> {
        self.blocks.values_mut().map(|(_, block)| block)
    }
}
