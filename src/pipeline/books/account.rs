//! The accounts that the books are made of: one for each thread, and one for each group of threads that have ended.

use std::sync::Arc;

use super::reading::Usage;
use crate::profile::tables::Thread;

#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// What was used before sampling began, or is another account's.
    pub baseline: Usage,
    /// The weight of its samples and shortfalls, and the part of that which was put down to the kernel.
    pub logged: Usage,
}

impl Account {
    pub fn starting_from(baseline: Usage) -> Self {
        Self { baseline, logged: Usage::default() }
    }

    pub fn explained(&self) -> Usage {
        self.baseline.plus(self.logged)
    }

    /// Logs what is missing from `used`, but at most `limit`. The rest is written off.
    pub fn settle(&mut self, used: Usage, limit: u64) -> Usage {
        let missing = used.minus(self.explained());
        let total = missing.total.min(limit);
        let shortfall = Usage { total, system: missing.system.min(total) };
        self.baseline.total += missing.total - total;
        self.logged = self.logged.plus(shortfall);
        shortfall
    }
}

/// Under which row of the profile some time belongs.
#[derive(Clone, Debug)]
pub(in crate::pipeline) struct Owner {
    pub row: Thread,
    pub is_wanted: bool,
}

impl Owner {
    /// What is true of both.
    fn with(self, other: &Self) -> Self {
        let id = |own: u32, other: u32| if own == other { own } else { 0 };
        let name = |own: Arc<str>, other: &Arc<str>, mixed: &str| if own == *other { own } else { mixed.into() };
        let row = Thread {
            pid: id(self.row.pid, other.row.pid),
            tid: id(self.row.tid, other.row.tid),
            name: name(self.row.name, &other.row.name, "[exited threads]"),
            process: name(self.row.process, &other.row.process, "[exited processes]"),
        };
        Self { row, is_wanted: self.is_wanted && other.is_wanted }
    }
}

/// Threads that have ended, whose time the kernel keeps only as a sum.
#[derive(Default)]
pub(super) struct Ended {
    pub account: Account,
    /// The most that they can have run since they were last read.
    pub unread: u64,
    pub last_exit: u64,
    /// Those that ended since the last settlement, or else those before it: some sums move only in ticks.
    pub owner: Option<Owner>,
    pub is_settled: bool,
}

impl Ended {
    pub fn absorb(&mut self, other: Self) {
        self.account.baseline = self.account.baseline.plus(other.account.explained());
        self.unread = self.unread.saturating_add(other.unread);
        self.last_exit = self.last_exit.max(other.last_exit);
        let Some(newcomer) = other.owner else { return };
        if other.is_settled && self.owner.is_some() {
            return;
        }
        self.owner = Some(match self.owner.take() {
            Some(owner) if !self.is_settled => owner.with(&newcomer),
            _ => newcomer,
        });
        self.is_settled = other.is_settled;
    }
}
