//! The accounts of processes that are sampled by the CPUs' timers.
//!
//! Such a timer runs on from one thread to the next, so no period is left unfinished and brief threads need no books.
//! But which thread it catches is a matter of chance, so only a shortfall beyond chance is believed.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::causes::{Causes, Shortfall};
use super::reading::{ProcessReading, Reading, ThreadReading, Usage};
use super::terms::Terms;
use crate::base::{Pid, Task, Tid, Time};
use crate::machine::Proc;
use crate::profile::Gap;
use crate::profile::tables::Thread;
use crate::tasks::Row;

/// How many standard deviations a count of samples may fall short by chance.
const DEVIATIONS: f64 = 3.0;

/// The account of a whole process, or of a thread that is sampled by itself.
struct Account {
    row: Row,
    /// What it had used before sampling began, and the shortfalls since.
    explained: Duration,
    samples: u64,
    read_at: Time,
}

struct Process {
    /// A whole process has one, under [`Tid::NONE`].
    accounts: FxHashMap<Tid, Account>,
    clock: Duration,
    known_since: Time,
}

pub(crate) struct SharedTimers {
    terms: Terms,
    /// Time whose thread is not known belongs in the profile.
    wants_whole_processes: bool,
    processes: FxHashMap<Pid, Process>,
    target_samples: u64,
    /// The samples of processes that are no targets.
    pub bystander_samples: u64,
    /// Some time has been found missing since the caller last cleared this.
    pub has_found_shortfall: bool,
}

impl SharedTimers {
    pub(super) fn new(terms: Terms, wants_whole_processes: bool) -> Self {
        Self {
            terms,
            wants_whole_processes,
            processes: FxHashMap::default(),
            target_samples: 0,
            bystander_samples: 0,
            has_found_shortfall: false,
        }
    }

    /// Takes in a running process. `rows` are those of its threads that are sampled.
    pub(super) fn adopt(&mut self, pid: Pid, is_followed: bool, rows: Vec<Row>, proc: &dyn Proc) {
        let now = proc.now();
        let clock = proc.process_cpu_time(pid).unwrap_or_default();
        let mut accounts = FxHashMap::default();
        if !is_followed {
            for row in rows {
                let tid = row.thread.tid;
                if let Some(ThreadReading { used, lag, .. }) = ThreadReading::of(Task { pid, tid }, proc) {
                    accounts.insert(tid, Account { row, explained: used.total + lag, samples: 0, read_at: now });
                }
            }
        } else if let Some(row) = rows.first() {
            let explained = clock + proc.staleness() * self.terms.cpus.min(rows.len() as u32);
            accounts.insert(Tid::NONE, Account { row: self.row_of_process(row), explained, samples: 0, read_at: now });
        }
        self.processes.insert(pid, Process { accounts, clock, known_since: now });
    }

    /// A process has begun, with this thread.
    pub(super) fn fork(&mut self, row: Row, time: Time) {
        let account = Account { row: self.row_of_process(&row), explained: Duration::ZERO, samples: 0, read_at: time };
        let accounts = FxHashMap::from_iter([(Tid::NONE, account)]);
        self.processes.insert(row.thread.pid, Process { accounts, clock: Duration::ZERO, known_since: time });
    }

    fn row_of_process(&self, of_a_thread: &Row) -> Row {
        let Thread { pid, process, .. } = of_a_thread.thread.clone();
        let thread = Thread::new(pid, Tid::NONE, process.clone(), process);
        Row { thread, is_wanted: self.wants_whole_processes }
    }

    pub(super) fn rename(&mut self, row: &Row) {
        if !self.processes.contains_key(&row.thread.pid) {
            return;
        }
        let of_process = self.row_of_process(row);
        if let Some(account) = self.account(Task { pid: row.thread.pid, tid: row.thread.tid }) {
            account.row = if account.row.thread.tid == Tid::NONE { of_process } else { row.clone() };
        }
    }

    fn account(&mut self, task: Task) -> Option<&mut Account> {
        let accounts = &mut self.processes.get_mut(&task.pid)?.accounts;
        let key = if accounts.contains_key(&Tid::NONE) { Tid::NONE } else { task.tid };
        accounts.get_mut(&key)
    }

    pub(super) fn sample(&mut self, task: Task) {
        self.target_samples += 1;
        if let Some(account) = self.account(task) {
            account.samples += 1;
        }
    }

    pub(super) fn read(&self, proc: &dyn Proc) -> FxHashMap<Pid, ProcessReading> {
        let mut readings = FxHashMap::default();
        for (&pid, process) in &self.processes {
            let single_threads = process.accounts.keys().filter(|&&tid| tid != Tid::NONE);
            let threads = single_threads.filter_map(|&tid| Some((tid, ThreadReading::of(Task { pid, tid }, proc)?)));
            let threads = Some(threads.collect());
            readings.insert(pid, ProcessReading { clock: proc.process_cpu_time(pid), threads, ..Default::default() });
        }
        readings
    }

    /// Every record up to the end of `reading` has been taken in. Returns how long the processes have run since the
    /// reading before.
    pub(super) fn settle(&mut self, reading: &Reading, causes: &mut Causes) -> Duration {
        let all_samples = self.target_samples + self.bystander_samples;
        let mut process_time = Duration::ZERO;
        for (pid, own) in &reading.processes {
            let Some(process) = self.processes.get_mut(pid).filter(|known| known.known_since < reading.began) else {
                continue;
            };
            let Some(clock) = own.clock else {
                self.processes.remove(pid);
                continue;
            };
            process_time += clock.saturating_sub(process.clock);
            process.clock = clock;
            for (tid, account) in &mut process.accounts {
                let of_thread = own.threads.as_ref().and_then(|threads| threads.get(tid));
                let used = if *tid == Tid::NONE { Some(clock) } else { of_thread.map(|thread| thread.used.total) };
                if let Some(used) = used {
                    let shortfall = account.settle(used, all_samples, reading, &self.terms);
                    self.has_found_shortfall |= !shortfall.amount.total.is_zero();
                    causes.hold(reading.ended, shortfall);
                }
            }
        }
        process_time
    }
}

impl Account {
    fn settle(&mut self, used: Duration, all_samples: u64, reading: &Reading, terms: &Terms) -> Shortfall {
        // An account that has the timers to itself is exact, but for a period on each CPU.
        let others_samples = all_samples.saturating_sub(self.samples);
        let by_chance = DEVIATIONS * ((self.samples + 1).min(others_samples) as f64).sqrt();
        let sampled = terms.period.mul_f64(self.samples as f64 + by_chance) + terms.unfinished_periods();
        let missing = used.saturating_sub(self.explained + sampled);
        self.explained += missing;

        let during = terms.look_back(self.read_at, reading.began)..reading.began;
        self.read_at = reading.began;
        let amount = Usage::in_user_code(missing);
        Shortfall { row: self.row.clone(), amount, during, brief: Duration::ZERO, otherwise: Gap::TimerLate }
    }
}
