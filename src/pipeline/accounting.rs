//! Ties the books to the pipeline: tells them of threads, and logs the time that they find missing.

use nperf_sampler::{Record, Task, procfs};

use super::books::{Basis, Depth, Owner, READ_INTERVAL, Reading, Unsampled};
use super::tasks::Selection;
use super::{Pipeline, SECOND};
use crate::profile::tables::Thread;
use crate::profile::{Gap, Subject, Tally, Unit};

/// A row for time whose thread is not known. A choice of threads by name leaves it out.
pub(super) fn unknown_owner(name: &str, selection: &Selection) -> Owner {
    Owner {
        row: Thread { pid: 0, tid: 0, name: name.into(), process: name.into() },
        is_wanted: selection.names.is_empty(),
    }
}

impl Pipeline {
    /// Opens the books of a process whose threads have been adopted.
    pub fn open_books(&mut self, pid: u32, is_followed: bool) {
        if self.books.basis() != Basis::Threads {
            return;
        }
        let mut owners = Vec::new();
        for tid in procfs::threads(pid) {
            self.tasks.meet(Task { pid, tid });
            if is_followed || self.tasks.threads.get(&tid).is_some_and(|thread| thread.is_sampled) {
                owners.extend(self.tasks.owner(tid));
            }
        }
        self.books.adopt(pid, is_followed, owners);
    }

    /// Opens an account for a thread whose start no record told of.
    pub(super) fn open_account(&mut self, task: Task, time: u64) {
        self.tasks.meet(task);
        if !self.books.has_process(task.pid) {
            self.open_books(task.pid, true);
        }
        if self.books.lacks(task)
            && let Some(owner) = self.tasks.owner(task.tid)
        {
            self.books.add_thread(owner, time);
        }
    }

    /// The time between routine readings. What a thread used after its last is known only as part of a sum, so they
    /// come sooner while threads come and go.
    pub fn reading_interval(&self) -> u64 {
        if self.horizon < self.clocks.last_change + SECOND { READ_INTERVAL / 5 } else { READ_INTERVAL }
    }

    /// Asks the kernel how much CPU time has been used. The books are settled once the records have caught up.
    /// `sum` gives the time of all that is sampled.
    pub fn read_clocks(&mut self, depth: Depth, sum: impl FnOnce() -> Option<u64>) {
        let is_behind = depth == Depth::Routine && !self.readings.is_empty();
        if self.books.basis() != Basis::Nothing && !is_behind {
            self.readings.push_back(self.books.read(depth, sum));
        }
    }

    pub(super) fn settle_books(&mut self, reading: &Reading) {
        for task in self.books.strangers(reading) {
            if self.books.has_process(task.pid) {
                self.open_account(task, self.meta().start);
            }
        }
        self.books.settle(reading);
        let time = std::mem::take(&mut self.books.process_time);
        let since = std::mem::replace(&mut self.clocks.books_settled, reading.ended).max(self.meta().start);
        if self.settings.selection.is_partial() {
            self.profile().quality.count(Tally::ProcessTime, time, since..reading.ended);
        }
    }

    /// Logs the shortfalls whose causes are known by `now`.
    pub(super) fn log_shortfalls(&mut self, now: u64) {
        for entry in self.books.release(now) {
            self.journal.add_unsampled(entry, &mut self.stacks);
        }
    }

    /// That many more samples are known to be lost.
    pub fn lose_samples(&mut self, samples: u64) {
        self.books.lose(samples);
    }

    /// A CPU has come online, and nothing is sampled on it.
    pub fn lack_a_cpu(&mut self) {
        self.books.lack_a_cpu();
    }

    /// The kernel gives a thread outside this PID namespace no id, so nothing can be known of its sample.
    pub(super) fn add_outsider(&mut self, record: &Record<'_>, weight: u64) {
        self.books.sample(Task { pid: 0, tid: 0 });
        let owner = unknown_owner("[other PID namespaces]", &self.settings.selection);
        if owner.is_wanted {
            let length = if self.meta().unit == Unit::Nanoseconds { weight } else { 0 };
            let time = record.time.saturating_sub(length).max(self.meta().start);
            let entry = Unsampled { row: owner.row, gap: Gap::OtherNamespace, time, weight };
            self.journal.add_unsampled(entry, &mut self.stacks);
        }
    }

    /// When `exec` raises a process's privileges, the kernel ends its events before it maps the program.
    pub(super) fn check_for_gained_privileges(&mut self, task: Task) {
        let Some((thread, process)) = self.tasks.get(task.tid) else { return };
        if process.is_between_programs && thread.is_sampled && self.settings.follows_threads {
            let gap = Gap::GainedPrivileges;
            let warning = format!("{} was not sampled: {}\n  {}", process.name, gap.cause(), gap.cure());
            self.books.gain_privileges(task);
            self.stacks.warn_about(Subject::Process(task.pid), warning);
        }
    }
}
