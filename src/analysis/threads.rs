//! Adds a profile up by thread.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::weights::add;
use crate::base::{Pid, Tid};
use crate::profile::{Profile, State, Tally, Unit};

/// A weight, split by whether it was spent on a CPU. The order is by the weight on a CPU first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SplitWeight {
    pub on_cpu: u64,
    pub off_cpu: u64,
}

impl SplitWeight {
    pub fn add(&mut self, state: State, weight: u64) {
        if state.is_on_cpu() {
            add(&mut self.on_cpu, weight);
        } else {
            add(&mut self.off_cpu, weight);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadWeight<'a> {
    pub pid: Pid,
    pub tid: Tid,
    pub name: &'a str,
    pub process: &'a str,
    pub samples: u64,
    pub weight: SplitWeight,
}

/// The threads, busiest first. One that was renamed stands once, under the name that it was busiest with.
pub(crate) fn thread_weights(profile: &Profile) -> Vec<ThreadWeight<'_>> {
    // The table of threads has a row for each name that a thread has had.
    let mut by_name = BTreeMap::new();
    for (_, trace, total) in profile.traces() {
        let thread = &profile.tables.threads[trace.thread];
        let empty = ThreadWeight {
            pid: thread.pid,
            tid: thread.tid,
            name: &thread.name,
            process: &thread.process,
            ..Default::default()
        };
        let row = by_name.entry(trace.thread).or_insert(empty);
        add(&mut row.samples, profile.samples_of(trace, total));
        row.weight.add(trace.state, total.weight);
    }

    let mut by_id = BTreeMap::new();
    for row in busiest_first(by_name.into_values().collect()) {
        // Threads without ids, as in folded text, are told apart by their names.
        let name = if row.tid == Tid::NONE { row.name } else { "" };
        let empty = ThreadWeight { samples: 0, weight: SplitWeight::default(), ..row };
        let sum = by_id.entry((row.pid, row.tid, name)).or_insert(empty);
        add(&mut sum.samples, row.samples);
        add(&mut sum.weight.on_cpu, row.weight.on_cpu);
        add(&mut sum.weight.off_cpu, row.weight.off_cpu);
    }
    busiest_first(by_id.into_values().collect())
}

fn busiest_first(mut rows: Vec<ThreadWeight<'_>>) -> Vec<ThreadWeight<'_>> {
    rows.sort_by_key(|row| Reverse(row.weight));
    rows
}

/// A thread under the last name that it had.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CurrentThread {
    pub tid: Tid,
    pub name: String,
    pub weight: SplitWeight,
}

/// The threads in the order of their ids, for a view of what runs now.
pub(crate) fn current_threads(profile: &Profile) -> Vec<CurrentThread> {
    let mut threads = BTreeMap::<Tid, CurrentThread>::new();
    for (_, trace, total) in profile.traces() {
        let thread = &profile.tables.threads[trace.thread];
        let row = threads.entry(thread.tid).or_default();
        row.tid = thread.tid;
        // A thread's later name comes with later traces.
        if *row.name != *thread.name {
            row.name = thread.name.to_string();
        }
        row.weight.add(trace.state, total.weight);
    }
    threads.into_values().collect()
}

/// The CPU time of some threads, and that of their processes, in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct ProcessShare {
    pub chosen_time: u64,
    pub process_time: u64,
}

/// What share of their processes' CPU time in `whole` went to the threads that `part` has, if `whole` tells.
pub(crate) fn process_share(part: &Profile, whole: &Profile) -> Option<ProcessShare> {
    let chosen: BTreeSet<_> = thread_weights(part).iter().map(|thread| (thread.pid, thread.tid)).collect();
    let pids: BTreeSet<_> = chosen.iter().map(|&(pid, _)| pid).collect();
    let mut chosen_time = 0;
    let mut process_time = 0;
    for thread in thread_weights(whole) {
        if thread.pid == Pid::NONE || !pids.contains(&thread.pid) {
            continue;
        }
        add(&mut process_time, thread.weight.on_cpu);
        if chosen.contains(&(thread.pid, thread.tid)) {
            add(&mut chosen_time, thread.weight.on_cpu);
        }
    }
    if chosen_time == 0 || whole.meta.unit != Unit::Nanoseconds {
        return None;
    }
    // A recording of only some threads has counted the others too.
    let process_time = process_time.max(whole.quality.total(Tally::ProcessTime));
    Some(ProcessShare { chosen_time, process_time })
}
