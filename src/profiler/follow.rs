//! Keeps the events on the targets where the kernel does not: on new threads, and after a move to another cgroup.

use std::collections::VecDeque;
use std::time::Duration;

use nperf_sampler::{Body, EventLayout, Sampler, is_profiler_thread, procfs, sys};

use super::explain::sampler_error;
use crate::base::{Notice, Pid, Task, Time};
use crate::pipeline::{Input, Pipeline};
use crate::profile::Subject;

/// A search of /proc for what was missed waits this long after the last, and this many times as long as that took.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);
const SEARCH_BUDGET: u32 = 500;

/// A thread that has no events yet.
struct Newcomer {
    task: Task,
    born: Time,
}

#[derive(Default)]
pub(super) struct Follower {
    newcomers: VecDeque<Newcomer>,
    /// The number of lost records at the last search.
    searched_losses: Option<u64>,
    next_search: Time,
}

impl Follower {
    /// Notes the threads that began in these records.
    pub fn observe(&mut self, inputs: &[Input<'_>]) {
        for Input { record, .. } in inputs {
            if matches!(record.body, Body::Fork { .. }) {
                self.newcomers.push_back(Newcomer { task: record.task, born: record.time });
            }
        }
    }

    /// Call this after each tick of the pipeline.
    pub fn follow(&mut self, sampler: &mut Sampler, pipeline: &mut Pipeline) {
        match sampler.choice.layout {
            EventLayout::Inherited => {}
            EventLayout::PerThread => self.follow_threads(sampler, pipeline),
            EventLayout::PerCpu => self.follow_processes(sampler, pipeline),
        }
    }

    fn follow_threads(&mut self, sampler: &mut Sampler, pipeline: &mut Pipeline) {
        // Threads may have begun while the first events were opened, or in records that were lost.
        if self.searched_losses != Some(pipeline.losses.records) {
            self.search(pipeline, |follower, pipeline| follower.find_missed(sampler, pipeline));
        }
        let mut with_newcomers = Vec::new();
        while let Some(newcomer) = self.newcomers.pop_front() {
            let task = newcomer.task;
            if self.attach(newcomer, sampler, pipeline) {
                with_newcomers.push(task);
                for child in unseen_children(task, pipeline) {
                    self.add_found(child, task, pipeline);
                }
            }
            // Until a thread has events, no record tells of the threads that it starts.
            if self.newcomers.is_empty() {
                with_newcomers.sort_unstable();
                with_newcomers.dedup_by_key(|task| task.pid);
                for task in with_newcomers.drain(..) {
                    if has_unknown_threads(task, pipeline) {
                        self.find_threads(task.pid, pipeline);
                    }
                }
            }
        }
    }

    /// Returns whether the thread is a target, and was not attached before.
    fn attach(&mut self, Newcomer { task, born }: Newcomer, sampler: &mut Sampler, pipeline: &mut Pipeline) -> bool {
        let thread = pipeline.tasks.thread(task.tid);
        if sampler.is_attached(task.tid) || thread.is_none_or(|thread| thread.exited.is_some()) {
            return false;
        }
        if !thread.is_some_and(|thread| thread.is_sampled) || is_profiler_thread(task) {
            // No record will tell of its exit.
            pipeline.tasks.exit(task.tid, born);
            return false;
        }
        match sampler.attach(task) {
            Ok(true) => pipeline.attach_late(task, born, sys::now()),
            Ok(false) => pipeline.exit(task, sys::now()),
            Err(refusal) => {
                let error = sampler_error(refusal, pipeline.builder.vocabulary);
                pipeline.builder.notify(Subject::Recording, Notice::ThreadsNotAttached { why: error.to_string() });
                pipeline.tasks.exit(task.tid, born);
                return false;
            }
        }
        true
    }

    fn find_missed(&mut self, sampler: &Sampler, pipeline: &mut Pipeline) {
        let followed: Vec<_> =
            pipeline.tasks.processes().filter(|process| process.is_followed).map(|process| process.pid).collect();
        let mut threads = sampled_threads(pipeline);
        threads.retain(|task| pipeline.tasks.process(task.pid).is_some_and(|process| process.is_followed));
        let born = pipeline.clock.horizon;
        let unattached = threads.iter().filter(|task| !sampler.is_attached(task.tid));
        self.newcomers.extend(unattached.map(|&task| Newcomer { task, born }));
        for pid in followed {
            self.find_threads(pid, pipeline);
        }
        if pipeline.losses.records > 0 {
            for parent in threads {
                for child in unseen_children(parent, pipeline) {
                    self.add_found(child, parent, pipeline);
                }
            }
        }
    }

    fn find_threads(&mut self, pid: Pid, pipeline: &mut Pipeline) {
        let threads = procfs::threads(pid);
        let Some(&sibling) = threads.iter().find(|task| pipeline.tasks.thread(task.tid).is_some()) else { return };
        for task in threads {
            if pipeline.tasks.thread(task.tid).is_none() && !is_profiler_thread(task) {
                self.add_found(task, sibling, pipeline);
            }
        }
    }

    fn add_found(&mut self, task: Task, parent: Task, pipeline: &mut Pipeline) {
        let born = pipeline.clock.horizon;
        pipeline.fork(task, parent, born);
        self.newcomers.push_back(Newcomer { task, born });
    }

    fn follow_processes(&mut self, sampler: &mut Sampler, pipeline: &mut Pipeline) {
        for &pid in &pipeline.tasks.ended_processes {
            if pipeline.tasks.process(pid).is_none() {
                sampler.forget(pid);
            }
        }
        let shared_timers = &mut pipeline.cpu_time.books.shared_timers;
        shared_timers.bystander_samples = sampler.bystander_samples();
        if shared_timers.has_found_shortfall {
            self.search(pipeline, |_, pipeline| cover_targets(sampler, pipeline));
        }
    }

    /// Runs `work` unless the last search was too recent.
    fn search(&mut self, pipeline: &mut Pipeline, work: impl FnOnce(&mut Self, &mut Pipeline)) {
        let now = pipeline.clock.horizon;
        if now < self.next_search {
            return;
        }
        let spent_before = sys::thread_cpu_time();
        work(self, pipeline);
        self.searched_losses = Some(pipeline.losses.records);
        self.next_search = now + SEARCH_INTERVAL.max(SEARCH_BUDGET * (sys::thread_cpu_time() - spent_before));
    }
}

fn sampled_threads(pipeline: &Pipeline) -> Vec<Task> {
    let sampled = pipeline.tasks.threads().filter(|(_, thread)| thread.is_sampled && thread.exited.is_none());
    sampled.map(|(task, _)| task).collect()
}

/// The main threads of the children that a thread has started during the recording, and that no record has told of.
fn unseen_children(parent: Task, pipeline: &Pipeline) -> Vec<Task> {
    let recorded = sys::now().since(pipeline.builder.profile.meta.start);
    // Both the uptime and a start are rounded down to a clock tick.
    let is_new = |child: &Task| match (procfs::stat(*child), procfs::uptime()) {
        (Some(stat), Some(uptime)) => uptime.saturating_sub(stat.start) <= recorded + sys::clock_tick(),
        _ => false,
    };
    let unknown = procfs::children(parent).into_iter().filter(|&pid| pipeline.tasks.process(pid).is_none());
    unknown.map(Task::main).filter(is_new).collect()
}

/// Counting them takes one read, where listing them takes time for each.
fn has_unknown_threads(task: Task, pipeline: &Pipeline) -> bool {
    let present = procfs::stat(task).or_else(|| procfs::stat(Task::main(task.pid))).map_or(0, |stat| stat.threads);
    pipeline.tasks.process(task.pid).is_some_and(|process| process.live_thread_count as u64 != present)
}

/// Some of the targets' time has no samples, so they may be where the events on CPUs do not see them.
fn cover_targets(sampler: &mut Sampler, pipeline: &mut Pipeline) {
    pipeline.cpu_time.books.shared_timers.has_found_shortfall = false;
    let threads = sampled_threads(pipeline);
    let interrupted_everything = sampler.choice.interrupts_everything;
    let has_moved = match sampler.cover(&threads) {
        Ok(has_moved) => has_moved,
        Err(refusal) => {
            let error = sampler_error(refusal, pipeline.builder.vocabulary);
            return pipeline.builder.notify(Subject::Recording, Notice::ThreadsNotAttached { why: error.to_string() });
        }
    };
    if has_moved {
        pipeline.cpu_time.books.causes.follow_moved_threads(sys::now());
        pipeline.recover_from_gap(pipeline.clock.horizon);
        pipeline.builder.notify(Subject::Recording, Notice::TargetsMoved);
        if sampler.choice.interrupts_everything && !interrupted_everything {
            pipeline.builder.notify(Subject::Recording, Notice::InterruptsEverything);
        }
    }
    // No record has told of the children that began out of sight, or while the rings were full.
    if has_moved || pipeline.losses.records > 0 {
        adopt_unseen_children(threads, sampler, pipeline);
    }
}

fn adopt_unseen_children(mut parents: Vec<Task>, sampler: &mut Sampler, pipeline: &mut Pipeline) {
    while let Some(parent) = parents.pop() {
        for child in unseen_children(parent, pipeline) {
            pipeline.fork(child, parent, pipeline.clock.horizon);
            if pipeline.tasks.thread(child.tid).is_some_and(|thread| thread.is_sampled) {
                pipeline.tasks.catch_up_with(child, &mut pipeline.builder);
                let _ = sampler.attach(child);
                parents.push(child);
            }
        }
    }
}
