//! The stage itself: tells the books of threads, settles them when the records have caught up with a reading, and logs
//! the time that they find missing.

use std::collections::VecDeque;
use std::time::Duration;

use nperf_sampler::sys;

use super::books::Books;
use super::causes::Unsampled;
use super::reading::{Depth, Reading};
use super::terms::{Basis, READ_INTERVAL, Terms};
use crate::base::{Pid, Task, Tid, Time, nanoseconds};
use crate::profile::log::Entry;
use crate::profile::tables::{StackId, Thread};
use crate::profile::{Gap, ProfileBuilder, State, Tally, Trace, Unit};
use crate::tasks::{Row, Selection, Tasks};

pub(crate) struct CpuTime {
    pub books: Books,
    terms: Terms,
    /// What the kernel said at moments that the records have yet to reach.
    readings: VecDeque<Reading>,
    settled_until: Time,
    /// The CPU time that the last reading took.
    reading_cost: Duration,
}

impl CpuTime {
    pub fn new(terms: Terms, tasks: &Tasks) -> Self {
        let books =
            Books::new(terms, row_for_unknown("[unknown threads]", &tasks.selection), tasks.machine.proc.clone());
        Self { books, terms, readings: VecDeque::new(), settled_until: terms.start, reading_cost: Duration::ZERO }
    }

    /// Opens the books of a running process. Unless it `is_followed`, only its threads that are marked are sampled.
    pub fn adopt(&mut self, pid: Pid, is_followed: bool, tasks: &mut Tasks) {
        if !matches!(self.terms.basis, Basis::Threads | Basis::Processes) {
            return;
        }
        let mut rows = Vec::new();
        for task in tasks.machine.proc.threads(pid) {
            if is_followed {
                tasks.meet(task);
            }
            if is_followed || tasks.thread(task.tid).is_some_and(|thread| thread.is_sampled) {
                rows.extend(tasks.row(task.tid));
            }
        }
        self.books.adopt(pid, is_followed, rows);
    }

    /// Counts a sample's time as accounted for, whether or not it is wanted in the profile.
    pub fn sample(&mut self, task: Task, time: Time, tasks: &mut Tasks) {
        if self.books.lacks(task) {
            self.open_account(task, time, tasks);
        }
        self.books.sample(task);
    }

    /// The kernel gives a thread outside this PID namespace no id, so nothing can be known of its sample.
    pub fn sample_outsider(&mut self, time: Time, weight: u64, selection: &Selection, builder: &mut ProfileBuilder) {
        self.books.sample(Task::default());
        let row = row_for_unknown("[other PID namespaces]", selection);
        if row.is_wanted {
            let meta = &builder.profile.meta;
            let length = if meta.unit == Unit::Nanoseconds { Duration::from_nanos(weight) } else { Duration::ZERO };
            let time = (time - length).max(meta.start);
            log(Unsampled { thread: row.thread, gap: Gap::OtherNamespace, time, weight }, builder);
        }
    }

    /// For a thread whose start no record told of.
    fn open_account(&mut self, task: Task, time: Time, tasks: &mut Tasks) {
        tasks.meet(task);
        if !self.books.has_process(task.pid) {
            self.adopt(task.pid, true, tasks);
        }
        if self.books.lacks(task)
            && let Some(row) = tasks.row(task.tid)
        {
            self.books.add_thread(row, time);
        }
    }

    /// The time between routine readings. What a thread used after its last is known only as part of a sum, so they
    /// come sooner while threads come and go.
    pub fn reading_interval(&self, tasks_are_changing: bool) -> Duration {
        /// To read a process's clock, the kernel visits all its threads. That gets one part in this many of a CPU.
        const BUDGET: u32 = 5000;
        const LONGEST_INTERVAL: Duration = Duration::from_secs(2);
        match self.terms.basis {
            // No thread's own time is at stake here.
            Basis::Processes => (BUDGET * self.reading_cost).clamp(READ_INTERVAL, LONGEST_INTERVAL),
            _ if tasks_are_changing => READ_INTERVAL / 5,
            _ => READ_INTERVAL,
        }
    }

    /// Asks the kernel how much CPU time has been used. `sum` gives the time of all that is sampled.
    pub fn read(&mut self, depth: Depth, sum: impl FnOnce() -> Option<Duration>) {
        let is_behind = depth == Depth::Routine && !self.readings.is_empty();
        if self.terms.basis != Basis::Nothing && !is_behind {
            let spent_before = sys::thread_cpu_time();
            self.readings.push_back(self.books.read(depth, sum));
            self.reading_cost = sys::thread_cpu_time() - spent_before;
        }
    }

    /// When the oldest reading that is not yet settled was made.
    pub fn next_reading(&self) -> Option<Time> {
        self.readings.front().map(|reading| reading.ended)
    }

    /// Every record up to [`CpuTime::next_reading`] has been taken in.
    pub fn settle_next_reading(&mut self, tasks: &mut Tasks, builder: &mut ProfileBuilder) {
        let Some(reading) = self.readings.pop_front() else { return };
        for task in self.books.unknown_threads(&reading) {
            if self.books.has_process(task.pid) {
                self.open_account(task, self.terms.start, tasks);
            }
        }
        let process_time = self.books.settle(&reading);
        if tasks.selection.is_partial() {
            let during = self.settled_until..reading.ended;
            builder.profile.quality.count(Tally::ProcessTime, nanoseconds(process_time), during);
        }
        self.settled_until = reading.ended;
    }

    /// Logs the shortfalls whose causes are known by `now`.
    pub fn log_shortfalls(&mut self, now: Time, builder: &mut ProfileBuilder) {
        for entry in self.books.causes.release(now) {
            log(entry, builder);
        }
    }
}

/// A row for time whose thread is not known. A choice of threads by name leaves it out.
fn row_for_unknown(name: &str, selection: &Selection) -> Row {
    let thread = Thread::new(Pid::NONE, Tid::NONE, name.into(), name.into());
    Row { thread, is_wanted: selection.names.is_empty() }
}

/// Time without a sample has no stack to be in doubt, and so needs no journal.
fn log(Unsampled { thread, gap, time, weight }: Unsampled, builder: &mut ProfileBuilder) {
    let thread = builder.thread(thread);
    let trace = builder.trace(match gap {
        Gap::HiddenKernel => Trace::new(thread, StackId::EMPTY, State::Kernel),
        gap => Trace { gap: Some(gap), ..Trace::new(thread, StackId::EMPTY, State::Unsampled) },
    });
    builder.push(Entry { time, trace, cpu: None, weight });
}
