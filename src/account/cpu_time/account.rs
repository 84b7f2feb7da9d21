//! The accounts that the books are made of: one for each thread, and one for each group of threads that have ended.

use std::time::Duration;

use super::reading::Usage;
use crate::base::{Pid, Tid, Time};
use crate::profile::tables::Thread;
use crate::tasks::Row;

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
    pub fn settle(&mut self, used: Usage, limit: Duration) -> Usage {
        let missing = used.minus(self.explained());
        let total = missing.total.min(limit);
        let shortfall = Usage { total, system: missing.system.min(total) };
        self.baseline.total += missing.total - total;
        self.logged = self.logged.plus(shortfall);
        shortfall
    }
}

/// Threads that have ended, whose time the kernel keeps only as a sum.
#[derive(Default)]
pub(super) struct Ended {
    pub account: Account,
    /// The most that they can have run since they were last read.
    pub unread: Duration,
    pub last_exit: Time,
    /// That of the threads that ended since the last settlement, or else of those before it, as some sums move only
    /// in ticks.
    pub row: Option<Row>,
    pub is_settled: bool,
}

impl Ended {
    pub fn absorb(&mut self, other: Self) {
        self.account.baseline = self.account.baseline.plus(other.account.explained());
        self.unread = self.unread.saturating_add(other.unread);
        self.last_exit = self.last_exit.max(other.last_exit);
        let Some(newcomer) = other.row else { return };
        if other.is_settled && self.row.is_some() {
            return;
        }
        self.row = Some(match self.row.take() {
            Some(row) if !self.is_settled => common_row(row, &newcomer),
            _ => newcomer,
        });
        self.is_settled = other.is_settled;
    }
}

/// A row that says only what is true of both.
fn common_row(first: Row, second: &Row) -> Row {
    let Thread { pid, tid, name, process, .. } = first.thread;
    let other = &second.thread;
    let thread = Thread {
        pid: if pid == other.pid { pid } else { Pid::NONE },
        tid: if tid == other.tid { tid } else { Tid::NONE },
        name: if name == other.name { name } else { "[exited threads]".into() },
        process: if process == other.process { process } else { "[exited processes]".into() },
        group: None,
    };
    Row { thread, is_wanted: first.is_wanted && second.is_wanted }
}
