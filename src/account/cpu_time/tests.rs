//! The books against made-up readings, whose right answers are exact.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::books::Books;
use super::reading::{Depth, FamilyReading, ProcessReading, Reading, ThreadReading, Usage};
use super::terms::{Basis, Terms};
use crate::base::{Pid, Task, Tid, Time};
use crate::machine::Script;
use crate::profile::Gap;
use crate::profile::tables::Thread;
use crate::tasks::Row;

const MAIN: Task = Task::main(Pid(10));

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn at(millisecond: u64) -> Time {
    Time::ZERO + ms(millisecond)
}

fn used(milliseconds: u64) -> Usage {
    Usage::in_user_code(ms(milliseconds))
}

fn row(Task { pid, tid }: Task, name: &str) -> Row {
    Row { thread: Thread::new(pid, tid, name.into(), "node".into()), is_wanted: true }
}

fn terms(basis: Basis) -> Terms {
    Terms { basis, period: ms(1), cpus: 2, start: at(1), ..Terms::default() }
}

fn books(terms: Terms) -> Books {
    let mut books = Books::new(terms, row(Task::default(), "nobody"), Script::default().machine().proc);
    books.fork(row(MAIN, "main"), Task::main(Pid(1)), at(1));
    books
}

fn sample(books: &mut Books, task: Task, count: u64) {
    for _ in 0..count {
        books.sample(task);
    }
}

/// The main process at 1 s, when its one thread has used `main` and all its threads `clock`.
fn reading(clock: Duration, main: Usage, family: FamilyReading) -> Reading {
    let threads = Some(FxHashMap::from_iter([(MAIN.tid, ThreadReading { used: main, ..Default::default() })]));
    let process = ProcessReading { clock: Some(clock), family: Some(family), threads, is_partial: false };
    let processes = FxHashMap::from_iter([(MAIN.pid, process)]);
    Reading { depth: Depth::Last, began: at(1000), ended: at(1001), sum: None, processes }
}

/// Milliseconds by pid, name and cause.
fn settle(books: &mut Books, reading: &Reading) -> Vec<(u32, String, Gap, u64)> {
    books.settle(reading);
    let mut sums = BTreeMap::new();
    for entry in books.causes.release(Time::MAX) {
        assert!(entry.time >= at(1) && entry.time + Duration::from_nanos(entry.weight) <= reading.began, "{entry:?}");
        *sums.entry((entry.thread.pid.0, entry.thread.name.to_string(), entry.gap)).or_insert(0) += entry.weight;
    }
    sums.into_iter().map(|((pid, name, gap), weight)| (pid, name, gap, weight / 1_000_000)).collect()
}

#[test]
fn a_threads_shortfall_goes_to_the_kernel_then_to_loss_then_to_its_timers() {
    let mut books = books(Terms { kernel_is_hidden: true, ..terms(Basis::Threads) });
    sample(&mut books, MAIN, 500);
    books.causes.lose(98);
    let found = settle(&mut books, &reading(ms(900), Usage { total: ms(900), system: ms(300) }, Default::default()));
    let main = |gap, time| (10, "main".to_owned(), gap, time);
    assert_eq!(found, [main(Gap::HiddenKernel, 300), main(Gap::Lost, 98), main(Gap::Brief, 2)]);
}

#[test]
fn what_ended_threads_left_belongs_to_their_process_and_is_found_once() {
    let mut books = books(terms(Basis::Threads));
    for tid in 11..21 {
        let task = Task { pid: MAIN.pid, tid: Tid(tid) };
        books.fork(row(task, "brief"), MAIN, at(2));
        sample(&mut books, task, 3);
        books.exit(task, at(900));
    }
    let reading = reading(ms(1500), used(0), Default::default());
    assert_eq!(settle(&mut books, &reading), [(10, "brief".into(), Gap::Brief, 1470)]);
    assert_eq!(settle(&mut books, &reading), []);
}

#[test]
fn reaped_children_are_settled_from_their_parents_sum_and_ignored_ones_from_the_events() {
    for ignores_children in [false, true] {
        let mut books = books(terms(Basis::Threads));
        for child in [Pid(11), Pid(12)].map(Task::main) {
            books.fork(row(child, "child"), MAIN, at(2));
            sample(&mut books, child, 10);
            books.exit(child, at(900));
        }
        let children = used(if ignores_children { 0 } else { 100 });
        let family = FamilyReading { children, ignores_children, ..Default::default() };
        let reading = Reading { sum: Some(ms(100)), ..reading(ms(0), used(0), family) };
        assert_eq!(settle(&mut books, &reading), [(0, "child".into(), Gap::Brief, 80)]);
    }
}

#[test]
fn time_that_a_hypervisor_took_is_nobodys_shortfall() {
    let mut books = books(terms(Basis::Threads));
    sample(&mut books, MAIN, 500);
    let reading = Reading { sum: Some(ms(900)), ..reading(ms(500), used(500), Default::default()) };
    assert_eq!(settle(&mut books, &reading), []);
}

#[test]
fn whole_cpus_are_settled_as_a_sum() {
    let mut books = books(terms(Basis::Sum));
    sample(&mut books, MAIN, 1000);
    books.causes.lose(600);
    let reading = Reading { sum: Some(ms(1702)), ..reading(ms(0), used(0), Default::default()) };
    let nobody = |gap, time| (0, "nobody".to_owned(), gap, time);
    assert_eq!(settle(&mut books, &reading), [nobody(Gap::Lost, 600), nobody(Gap::TimerLate, 100)]);
}

#[test]
fn a_cpu_without_events_is_not_taken_for_a_late_timer() {
    let mut books = books(terms(Basis::Sum));
    sample(&mut books, MAIN, 1000);
    books.causes.lack_a_cpu();
    let reading = Reading { sum: Some(ms(1702)), ..reading(ms(0), used(0), Default::default()) };
    assert_eq!(settle(&mut books, &reading), [(0, "nobody".to_owned(), Gap::NewCpu, 700)]);
}
