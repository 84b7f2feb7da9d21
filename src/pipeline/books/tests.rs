//! The books against made-up readings, whose right answers are exact.

use std::collections::BTreeMap;

use super::reading::ThreadReading;
use super::*;
use crate::profile::tables::Thread;

const MS: u64 = MILLISECOND;
const MAIN: Task = Task { pid: 10, tid: 10 };

fn owner(pid: u32, tid: u32, name: &str) -> Owner {
    Owner { row: Thread { pid, tid, name: name.into(), process: "node".into() }, is_wanted: true }
}

fn books(basis: Basis, kernel_is_hidden: bool) -> Books {
    let terms = Terms { basis, period: MS, cpus: 2, kernel_is_hidden, swaps_timers: false, start: MS };
    let mut books = Books::new(terms, owner(0, 0, "nobody"));
    books.fork(owner(10, 10, "main"), Task { pid: 1, tid: 1 }, MS);
    books
}

fn sample(books: &mut Books, task: Task, count: u64) {
    (0..count).for_each(|_| books.sample(task));
}

/// The main process at 1 s, when its one thread has used `main` and all its threads `clock`.
fn reading(clock: u64, main: Usage, family: FamilyReading) -> Reading {
    let threads = Some(FxHashMap::from_iter([(10, ThreadReading { used: main, ..Default::default() })]));
    let processes = FxHashMap::from_iter([(10, ProcessReading { clock: Some(clock), family: Some(family), threads })]);
    Reading { depth: Depth::Last, began: 1000 * MS, ended: 1001 * MS, scope: None, processes }
}

fn used(milliseconds: u64) -> Usage {
    Usage { total: milliseconds * MS, system: 0 }
}

/// Milliseconds by pid, name and cause.
fn settle(books: &mut Books, reading: &Reading) -> Vec<(u32, String, Gap, u64)> {
    books.settle(reading);
    let mut sums = BTreeMap::new();
    for entry in books.release(u64::MAX) {
        assert!(entry.time >= MS && entry.time + entry.weight <= reading.began, "{entry:?}");
        *sums.entry((entry.row.pid, entry.row.name.to_string(), entry.gap)).or_insert(0) += entry.weight;
    }
    sums.into_iter().map(|((pid, name, gap), weight)| (pid, name, gap, weight / MS)).collect()
}

#[test]
fn a_threads_shortfall_goes_to_the_kernel_then_to_loss_then_to_its_timers() {
    let mut books = books(Basis::Threads, true);
    sample(&mut books, MAIN, 500);
    books.lose(98);
    let found = settle(&mut books, &reading(900 * MS, Usage { total: 900 * MS, system: 300 * MS }, Default::default()));
    let main = |gap, time| (10, "main".to_owned(), gap, time);
    assert_eq!(found, [main(Gap::HiddenKernel, 300), main(Gap::Lost, 98), main(Gap::Brief, 2)]);
}

#[test]
fn what_ended_threads_left_belongs_to_their_process_and_is_found_once() {
    let mut books = books(Basis::Threads, false);
    for tid in 11..21 {
        books.fork(owner(10, tid, "brief"), MAIN, 2 * MS);
        sample(&mut books, Task { pid: 10, tid }, 3);
        books.exit(Task { pid: 10, tid }, 900 * MS);
    }
    let reading = reading(1500 * MS, used(0), Default::default());
    assert_eq!(settle(&mut books, &reading), [(10, "brief".into(), Gap::Brief, 1470)]);
    assert_eq!(settle(&mut books, &reading), []);
}

#[test]
fn reaped_children_are_settled_from_their_parents_sum_and_ignored_ones_from_the_events() {
    for ignores_children in [false, true] {
        let mut books = books(Basis::Threads, false);
        for pid in [11, 12] {
            books.fork(owner(pid, pid, "child"), MAIN, 2 * MS);
            sample(&mut books, Task { pid, tid: pid }, 10);
            books.exit(Task { pid, tid: pid }, 900 * MS);
        }
        let children = used(if ignores_children { 0 } else { 100 });
        let family = FamilyReading { children, ignores_children, ..Default::default() };
        let reading = Reading { scope: Some(100 * MS), ..reading(0, used(0), family) };
        assert_eq!(settle(&mut books, &reading), [(0, "child".into(), Gap::Brief, 80)]);
    }
}

#[test]
fn time_that_a_hypervisor_took_is_nobodys_shortfall() {
    let mut books = books(Basis::Threads, false);
    sample(&mut books, MAIN, 500);
    let reading = Reading { scope: Some(900 * MS), ..reading(500 * MS, used(500), Default::default()) };
    assert_eq!(settle(&mut books, &reading), []);
}

#[test]
fn whole_cpus_are_settled_as_a_sum() {
    let mut books = books(Basis::Sum, false);
    sample(&mut books, MAIN, 1000);
    books.lose(600);
    let reading = Reading { scope: Some(1702 * MS), ..reading(0, used(0), Default::default()) };
    let nobody = |gap, time| (0, "nobody".to_owned(), gap, time);
    assert_eq!(settle(&mut books, &reading), [nobody(Gap::Lost, 600), nobody(Gap::TimerLate, 100)]);
}

#[test]
fn a_cpu_without_events_is_not_taken_for_a_late_timer() {
    let mut books = books(Basis::Sum, false);
    sample(&mut books, MAIN, 1000);
    books.lack_a_cpu();
    let reading = Reading { scope: Some(1702 * MS), ..reading(0, used(0), Default::default()) };
    assert_eq!(settle(&mut books, &reading), [(0, "nobody".to_owned(), Gap::NewCpu, 700)]);
}
