//! Hands each record to the stages that it concerns.

use std::time::Duration;

use nperf_sampler::{Body, Record, Role, Sample};
use rustc_hash::FxHashSet;

use super::stages::{Events, Pipeline};
use crate::account::{Draft, Exposure};
use crate::base::{Notice, Pid, Task, Time};
use crate::instrument::exposed_in_name;
use crate::machine::mapped_path;
use crate::profile::marks::{Mark, WakeSource};
use crate::profile::{SeriesId, State, Subject, WaitFacts};
use crate::stacks::{KernelFrames, SampleAt};

/// A record, and the role of the event that wrote it.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub record: Record<'a>,
    pub role: Role,
}

impl Input<'_> {
    /// Whether this record changes what its process's later samples mean.
    fn changes_tasks(&self) -> bool {
        matches!(self.record.body, Body::Mmap(_) | Body::Comm { .. } | Body::Fork { .. } | Body::Lost(_))
    }

    /// The sample, if this is one with a stack to walk.
    fn sample_to_walk(&self) -> Option<SampleAt<'_>> {
        match &self.record.body {
            Body::Sample(sample) if !matches!(self.role, Role::Switches | Role::Wakes) => {
                Some(SampleAt { task: self.record.task, time: self.record.time, sample })
            }
            _ => None,
        }
    }
}

/// How many of the first records have samples that can all be walked before any of those records is handled.
fn length_of_run(inputs: &[Input<'_>]) -> usize {
    let mut changed = FxHashSet::default();
    for (index, input) in inputs.iter().enumerate() {
        let Record { task, body, .. } = &input.record;
        if matches!(body, Body::Lost(_)) {
            return index + 1;
        } else if input.changes_tasks() {
            changed.insert(task.pid);
        } else if !changed.is_empty() && matches!(body, Body::Sample(_)) && changed.contains(&task.pid) {
            return index;
        }
    }
    inputs.len()
}

impl Pipeline {
    /// Handles records that are in time order, and are all that there are up to `horizon`.
    pub fn handle(&mut self, inputs: &[Input<'_>], horizon: Time) {
        self.clock.horizon = self.clock.horizon.max(horizon);
        self.stacks.begin_batch();
        self.attach_to_exposed_spans();
        self.spans.find_new_threads(&*self.tasks.machine.proc);
        if let Some(heap) = &mut self.heap {
            heap.collect(self.clock.end, &*self.tasks.machine.proc, &mut self.builder);
        }
        let (mut inputs, after_end) =
            inputs.split_at(inputs.partition_point(|input| input.record.time <= self.clock.end));
        // A reading of CPU time is compared with exactly the records that came before it.
        while let Some(time) = self.cpu_time.next_reading().filter(|&time| time <= horizon) {
            let earlier = inputs.partition_point(|input| input.record.time <= time);
            self.handle_first(earlier, inputs);
            self.cpu_time.settle_next_reading(&mut self.tasks, &mut self.builder);
            inputs = &inputs[earlier..];
        }
        self.handle_first(inputs.len(), inputs);
        self.add_allocations_until(horizon);
        for input in after_end {
            self.losses.observe(&input.record);
        }
    }

    /// Handles that many of the records. Stitching also looks at the others.
    fn handle_first(&mut self, count: usize, inputs: &[Input<'_>]) {
        let mut later = inputs;
        let mut unhandled = &inputs[..count];
        while !unhandled.is_empty() {
            let (run, rest) = unhandled.split_at(length_of_run(unhandled));
            unhandled = rest;
            let mut walked = self.walk_samples(run).into_iter().enumerate().peekable();
            for (index, input @ Input { record, role }) in run.iter().enumerate() {
                later = &later[1..];
                self.add_allocations_until(record.time - Duration::from_nanos(1));
                self.losses.observe(record);
                match &record.body {
                    Body::Sample(sample) => {
                        if let Some((job, _)) = walked.next_if(|&(_, walked)| walked == index) {
                            self.add_stack(record, sample, *role, job, later);
                        }
                        self.count_sample(record, sample, *role);
                    }
                    _ => self.apply(record),
                }
                if input.changes_tasks() {
                    self.clock.last_change = Some(record.time);
                }
                self.log_ended_waits();
            }
        }
    }

    /// Walks the samples that belong in the profile, and returns their places in `run`.
    fn walk_samples(&mut self, run: &[Input<'_>]) -> Vec<usize> {
        let samples = || run.iter().enumerate().filter_map(|(index, input)| Some((index, input.sample_to_walk()?)));
        for (_, at) in samples() {
            if at.task.is_real() && !self.is_stranger(at.task) {
                self.tasks.prepare_walk(at.task, at.time, self.clock.horizon, &mut self.builder);
            }
        }
        let wanted: Vec<_> = samples().filter(|(_, at)| self.tasks.wants(at.task)).collect();
        self.stacks.walk(wanted.iter().map(|&(_, at)| at), &self.tasks);

        let mut has_found_code = false;
        for (job, (_, at)) in wanted.iter().enumerate() {
            if self.stacks.met_unknown_code(job) {
                has_found_code |= self.tasks.look_for_code(at.task, self.clock.horizon);
            }
        }
        if has_found_code {
            self.stacks.walk(wanted.iter().map(|&(_, at)| at), &self.tasks);
        }
        wanted.into_iter().map(|(index, _)| index).collect()
    }

    /// Some tracepoints of the scheduler are also reported to the thread that they are about, with the stack of whichever
    /// process caused them. Unless records were lost, every process that is a target is known by then.
    fn is_stranger(&self, task: Task) -> bool {
        self.hears_of_strangers && self.losses.records == 0 && self.tasks.process(task.pid).is_none()
    }

    /// `job` is the number of the sample's walk, and `later` the records after it that are at hand.
    fn add_stack(&mut self, record: &Record<'_>, sample: &Sample<'_>, role: Role, job: usize, later: &[Input<'_>]) {
        let &Record { task, time, cpu, .. } = record;
        let Some(owner) = self.tasks.thread_and_process(task) else { return };
        let at = SampleAt { task, time, sample };
        let later = later.iter().map(|input| &input.record);
        let user = self.stacks.user_stack(job, at, later, owner, &mut self.builder);
        if role == Role::SwitchStacks {
            if let Some(waits) = &mut self.waits {
                waits.set_next_stack(task.tid, user);
            }
            return;
        }
        let series = if let Role::Further(index) = role { SeriesId(index) } else { SeriesId::SHOWN };
        let draft = Draft {
            series,
            tid: task.tid,
            time,
            cpu,
            weight: sample.period.unwrap_or(self.builder.period(series)),
            state: State::Running,
            span: self.spans.at(task, time, &mut self.builder),
            stack: self.stacks.with_kernel_of(user, sample, &mut self.builder),
            kernel: KernelFrames::NONE,
            wait: WaitFacts::default(),
        };
        self.log(draft);
    }

    /// Accounts for a sample, whether or not its stack is wanted.
    fn count_sample(&mut self, record: &Record<'_>, sample: &Sample<'_>, role: Role) {
        let &Record { task, time, .. } = record;
        let weight = sample.period.unwrap_or(self.builder.profile.meta.period);
        match role {
            Role::Main
                if task.pid == Pid::NONE && matches!(self.events, Events::OnCpus { see_outsiders: true, .. }) =>
            {
                self.cpu_time.sample_outsider(time, weight, &self.tasks.selection, &mut self.builder);
            }
            Role::Main if self.tasks.mark_sampled(task.tid) => {
                self.cpu_time.sample(task, time, &mut self.tasks);
                if let Some(waits) = &mut self.waits {
                    waits.sample(task.tid, time, Duration::from_nanos(weight));
                }
            }
            Role::Switches if task.is_real() => {
                self.tasks.refresh(task, &mut self.builder);
                if self.tasks.wants(task)
                    && let Some(owner) = self.tasks.thread_and_process(task)
                    && let Some(waits) = &mut self.waits
                {
                    let place = self.stacks.switch_place(SampleAt { task, time, sample }, owner, &mut self.builder);
                    waits.set_next_place(task.tid, place);
                }
            }
            Role::Wakes => {
                let is_recorded =
                    |tid| self.tasks.thread(tid).is_some_and(|thread| thread.is_sampled && thread.is_wanted);
                if let Some(mark) = self.wakes.as_mut().and_then(|wakes| wakes.mark(sample, task, time, is_recorded)) {
                    self.mark_for_wakers(mark);
                }
            }
            _ => {}
        }
    }

    /// For every record but a sample.
    fn apply(&mut self, record: &Record<'_>) {
        let &Record { task, time, cpu, .. } = record;
        match record.body {
            Body::Lost(_) => {
                // The mappings that follow an `exec` may be among them.
                for process in self.tasks.processes_mut() {
                    process.is_between_programs = false;
                }
                self.recover_from_loss(time);
            }
            Body::Throttle => self.cpu_time.books.causes.throttle(time),
            _ if !task.is_real() => {}
            Body::Fork { parent } => self.fork(task, parent, time),
            Body::Mmap(map) => {
                self.tasks.refresh(task, &mut self.builder);
                self.tasks.map(task, &map, time);
                if let Some(heap) = &mut self.heap {
                    heap.map(task.pid, mapped_path(&map));
                }
            }
            Body::Comm { name, exec } => {
                self.tasks.meet(task);
                if let Some(descriptor) = exposed_in_name(name).filter(|_| !exec) {
                    return self.attach(Exposure { task, descriptor, is_new: true });
                }
                if exec {
                    self.spans.detach(task.pid, time, &mut self.builder);
                    self.tasks.finish_program(task, self.clock.horizon, self.stacks.locations(), &mut self.builder);
                    self.tasks.exec(task, time);
                    if let Some(heap) = &mut self.heap {
                        heap.exec(task.pid, &String::from_utf8_lossy(name), time, &mut self.builder);
                    }
                    self.stacks.forget_thread(task.tid);
                    self.cpu_time.books.exec(task);
                }
                self.tasks.rename(task.tid, name);
                if let Some(row) = self.tasks.row(task.tid) {
                    self.cpu_time.books.rename(row);
                }
            }
            Body::SwitchOut { preempted } => {
                self.tasks.meet(task);
                // Events on a CPU also see a thread leave for the last time.
                if self.tasks.is_alive(task.tid)
                    && let Some(waits) = &mut self.waits
                {
                    self.tasks.mark_sampled(task.tid);
                    let state = if preempted { State::Preempted } else { State::Blocked };
                    waits.switch_out(task.tid, time, state, self.spans.at(task, time, &mut self.builder), cpu);
                }
            }
            Body::SwitchIn => {
                if self.tasks.is_alive(task.tid)
                    && let Some(waits) = &mut self.waits
                {
                    waits.switch_in(task.tid, time);
                }
            }
            Body::Exit => self.exit(task, time),
            Body::Sample(_) | Body::KernelMmap(_) | Body::LostSamples(_) | Body::Other => {}
        }
    }

    /// A thread has begun. This is also for one that was found in /proc.
    pub fn fork(&mut self, child: Task, parent: Task, time: Time) {
        // Whatever had this id before is gone.
        self.retire(child.tid);
        if !parent.is_real() {
            return;
        }
        self.tasks.refresh(parent, &mut self.builder);
        let is_sampled = self.tasks.fork(child, parent, time);
        if is_sampled && let Some(row) = self.tasks.row(child.tid) {
            self.cpu_time.books.fork(row, parent, time);
            self.mark_for_wakers(Mark::Wake { time, woken: child.tid, source: WakeSource::Parent(parent.tid) });
            if self.events != Events::OnEachThread
                && let Some(waits) = &mut self.waits
            {
                waits.fork(child.tid, time);
            }
        }
    }

    /// A thread has ended. This is also for one that was found gone.
    pub fn exit(&mut self, task: Task, time: Time) {
        self.clock.last_exit = Some(time);
        self.cpu_time.books.exit(task, time);
        let Some(thread) = self.tasks.thread(task.tid) else { return };
        // When `exec` raises a process's privileges, the kernel ends its events before it maps the program.
        if thread.is_sampled
            && matches!(self.events, Events::Inherited | Events::OnEachThread)
            && let Some(process) = self.tasks.process(task.pid).filter(|process| process.is_between_programs)
        {
            self.cpu_time.books.gain_privileges(task);
            self.builder
                .notify(Subject::Process(task.pid), Notice::GainedPrivileges { process: process.name.to_string() });
        }
        if let Some(waits) = &mut self.waits {
            waits.exit(task.tid, time);
        }
        self.mark_for_wakers(Mark::Exit { time, tid: task.tid });
        self.tasks.exit(task.tid, time);
    }
}
