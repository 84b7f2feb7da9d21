//! Walking, stitching and probing, on a scripted machine.

use std::time::Duration;

use nperf_sampler::{Body, EventId, Record};
use nperf_unwind::Method;

use super::{KernelFrames, ProbeFailure, SampleAt, Stack, Stacks, Unwinding};
use crate::base::{Pid, Task, Time};
use crate::code::{KernelNames, Locations, Namer};
use crate::machine::Script;
use crate::machine::made_up::{FRAME_BYTES, MAPS, ThreadImage, function_at};
use crate::profile::tables::{ThreadId, TraceId};
use crate::profile::{Completion, Cut, Meta, ProfileBuilder, Quality, State, Trace};
use crate::tasks::{Selection, Tasks};

const TASK: Task = Task::main(Pid(10));
const WHOLE_STACK: usize = usize::MAX;
const DEEP: [u64; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
/// Enough for the five innermost frames.
const SHORT_COPY: usize = 4 * FRAME_BYTES;

struct Rig {
    script: Script,
    tasks: Tasks,
    stacks: Stacks,
    builder: ProfileBuilder,
    time: Time,
}

impl Rig {
    fn new() -> Self {
        let script = Script::default();
        script.set_maps(MAPS);
        let mut builder = ProfileBuilder::new(Meta::default(), Quality::default());
        let mut tasks = Tasks::new(Selection::default(), script.machine(), Default::default());
        tasks.refresh(TASK, &mut builder);
        let unwinding = Unwinding { method: Method::FramePointers, stitches: true, reads_chains: false, workers: 1 };
        let locations = Locations::new(Namer::start(KernelNames::Later).unwrap());
        let stacks = Stacks::new(unwinding, script.machine(), locations);
        Self { script, tasks, stacks, builder, time: Time::ZERO }
    }

    fn set_live_stack(&self, functions: &[u64]) {
        ThreadImage::calling(functions).show(&self.script, TASK.tid);
    }

    /// Takes a sample a millisecond after the last. `later` are the records that follow it.
    fn sample(&mut self, functions: &[u64], copied_bytes: usize, later: &[Record<'_>]) -> Stack {
        self.stacks.begin_batch();
        self.sample_in_same_batch(functions, copied_bytes, later)
    }

    fn sample_in_same_batch(&mut self, functions: &[u64], copied_bytes: usize, later: &[Record<'_>]) -> Stack {
        self.time = self.time + Duration::from_millis(1);
        let image = ThreadImage::calling(functions);
        let at = SampleAt { task: TASK, time: self.time, sample: &image.sample(copied_bytes) };
        self.stacks.walk([at].into_iter(), &self.tasks);
        let owner = self.tasks.thread_and_process(TASK).unwrap();
        self.stacks.user_stack(0, at, later.iter(), owner, &mut self.builder)
    }

    /// The stack as it would enter the profile now: its functions, outermost first, and why it is cut.
    fn settled(&mut self, stack: Stack) -> (Vec<u64>, Option<Cut>) {
        let stack = self.stacks.settle(stack, KernelFrames::NONE, &mut self.builder);
        let tables = &self.builder.profile.tables;
        let mut functions: Vec<_> =
            tables.locations_of(stack.id).map(|location| function_at(tables.locations[location].address)).collect();
        functions.reverse();
        (functions, stack.cut)
    }

    /// Logs a sample of a stack that is gone when the live one is read.
    fn log_brief_call(&mut self, functions: &[u64]) -> TraceId {
        self.set_live_stack(&[1, 50]);
        let stack = self.sample(functions, SHORT_COPY, &[]);
        let stack = self.stacks.settle(stack, KernelFrames::NONE, &mut self.builder);
        self.stacks.row(Trace::new(ThreadId(0), stack.id, State::Running), stack, &mut self.builder)
    }

    fn sample_long_call(&mut self, functions: &[u64], samples: usize) {
        self.set_live_stack(functions);
        for _ in 0..samples {
            self.sample(functions, SHORT_COPY, &[]);
        }
    }

    /// The live stack shows function 40 as the caller at the place where the copies of [`DEEP`] end.
    fn glimpse_second_caller(&mut self) {
        self.set_live_stack(&[1, 2, 3, 40, 5, 60]);
        self.sample(&[1, 2, 3, 70], WHOLE_STACK, &[]);
    }

    /// What a snapshot would show of a row.
    fn shown(&mut self, row: TraceId) -> (Vec<u64>, Option<Cut>) {
        self.stacks.revise(&mut self.builder);
        let trace = self.builder.profile.tables.traces[row];
        assert_eq!(trace.completion == Completion::Learned, trace.cut.is_none());
        self.settled(Stack::new(trace.stack, trace.cut))
    }

    fn sample_of_deep_stack(&mut self, later: &[Record<'_>]) -> (Vec<u64>, Option<Cut>) {
        let stack = self.sample(&DEEP, SHORT_COPY, later);
        self.settled(stack)
    }
}

fn cut_to_the_copy(why: Cut) -> (Vec<u64>, Option<Cut>) {
    (vec![5, 6, 7, 8, 9], Some(why))
}

#[test]
fn equal_stacks_are_interned_once() {
    let mut rig = Rig::new();
    let [first, other, again] = [[1, 2, 3], [1, 2, 4], [1, 2, 3]].map(|calls| rig.sample(&calls, WHOLE_STACK, &[]));
    assert_eq!(first, again);
    assert_eq!(rig.settled(first), (vec![1, 2, 3], None));
    assert_eq!(rig.settled(other), (vec![1, 2, 4], None));
}

#[test]
fn a_stack_deeper_than_the_copy_is_completed_from_the_live_one() {
    let mut rig = Rig::new();
    rig.set_live_stack(&DEEP);
    assert_eq!(rig.sample_of_deep_stack(&[]), (DEEP.into(), None));
}

#[test]
fn a_stack_is_cut_if_the_live_one_may_not_be_read() {
    assert_eq!(Rig::new().sample_of_deep_stack(&[]), cut_to_the_copy(Cut::StackUnreadable));
}

#[test]
fn a_stack_is_cut_if_the_live_one_has_other_calls_where_the_copy_ends() {
    let mut rig = Rig::new();
    rig.set_live_stack(&[1, 2, 3, 4, 50, 60, 7, 8, 9]);
    assert_eq!(rig.sample_of_deep_stack(&[]), cut_to_the_copy(Cut::StackChanged));
}

#[test]
fn a_stack_is_cut_if_its_sample_is_read_late() {
    let mut rig = Rig::new();
    rig.set_live_stack(&DEEP);
    rig.script.set_now(Time::ZERO + Duration::from_secs(1));
    assert_eq!(rig.sample_of_deep_stack(&[]), cut_to_the_copy(Cut::StackChanged));
}

#[test]
fn a_stack_is_cut_if_a_later_sample_shows_that_the_live_frames_are_leftovers() {
    let mut rig = Rig::new();
    rig.set_live_stack(&DEEP);
    let returned = ThreadImage::calling(&[1, 2]);
    let body = Body::Sample(returned.sample(WHOLE_STACK));
    let later = Record { time: Time::MAX, task: TASK, cpu: None, event: EventId(0), body };
    assert_eq!(rig.sample_of_deep_stack(&[later]), cut_to_the_copy(Cut::StackChanged));
}

#[test]
fn joins_are_taken_back_when_two_callers_take_turns() {
    let mut rig = Rig::new();
    let mut held = Vec::new();
    for caller in [2, 20].repeat(10) {
        let functions = [1, caller, 3, 4, 5, 6, 7, 8, 9];
        rig.set_live_stack(&functions);
        held.push(rig.sample(&functions, SHORT_COPY, &[]));
    }
    for stack in held {
        assert!(stack.join.is_some());
        assert_eq!(rig.settled(stack), cut_to_the_copy(Cut::AmbiguousCaller));
    }
}

#[test]
fn a_brief_call_gets_the_only_callers_seen_often_at_its_place_until_others_show() {
    let mut rig = Rig::new();
    rig.sample(&DEEP, WHOLE_STACK, &[]);
    let row = rig.log_brief_call(&DEEP);
    rig.sample_long_call(&DEEP, 5);
    assert_eq!(rig.shown(row), cut_to_the_copy(Cut::StackChanged));
    rig.sample_long_call(&DEEP, 50);
    assert_eq!(rig.shown(row), (DEEP.into(), None));
    rig.sample_long_call(&[1, 2, 3, 40, 5, 6, 7, 8, 9], 2);
    assert_eq!(rig.shown(row), cut_to_the_copy(Cut::AmbiguousCaller));
}

#[test]
fn callers_seen_at_another_depth_are_not_used() {
    let mut rig = Rig::new();
    rig.sample(&DEEP, WHOLE_STACK, &[]);
    let row = rig.log_brief_call(&DEEP);
    rig.sample_long_call(&[1, 2, 3, 4, 40, 5, 6, 7, 8, 9], 50);
    assert_eq!(rig.shown(row), cut_to_the_copy(Cut::StackChanged));
}

#[test]
fn a_second_caller_that_no_join_ever_catches_is_seen_on_the_live_stack() {
    let mut rig = Rig::new();
    rig.sample(&DEEP, WHOLE_STACK, &[]);
    let row = rig.log_brief_call(&DEEP);
    rig.sample_long_call(&DEEP, 50);
    rig.glimpse_second_caller();
    assert_eq!(rig.shown(row), cut_to_the_copy(Cut::AmbiguousCaller));
}

#[test]
fn one_read_of_the_live_stack_is_one_sighting_however_many_samples_it_joins() {
    let mut rig = Rig::new();
    rig.sample(&DEEP, WHOLE_STACK, &[]);
    let row = rig.log_brief_call(&DEEP);
    for _ in 0..50 {
        rig.sample_long_call(&DEEP, 1);
        for _ in 0..10 {
            rig.sample_in_same_batch(&DEEP, SHORT_COPY, &[]);
        }
    }
    rig.glimpse_second_caller();
    assert_eq!(rig.shown(row), cut_to_the_copy(Cut::AmbiguousCaller));
}

#[test]
fn glimpses_under_a_pointer_call_count_unless_that_is_seen_to_lead_elsewhere() {
    let second_caller = [1, 2, 3, 40, 5, 6, 7, 8, 9];
    for (calls_elsewhere, expected) in [(0, cut_to_the_copy(Cut::AmbiguousCaller)), (100, (DEEP.into(), None))] {
        let mut rig = Rig::new();
        rig.sample(&DEEP, WHOLE_STACK, &[]);
        let row = rig.log_brief_call(&DEEP);
        rig.sample_long_call(&DEEP, 300);
        rig.sample(&second_caller, WHOLE_STACK, &[]);
        for _ in 0..calls_elsewhere {
            rig.sample(&[1, 2, 3, 40, 80], WHOLE_STACK, &[]);
        }
        for _ in 0..10 {
            rig.glimpse_second_caller();
        }
        assert_eq!(rig.shown(row), expected);
    }
}

#[test]
fn a_probe_says_why_it_has_no_stack() {
    let mut rig = Rig::new();
    let image = ThreadImage::calling(&[1, 2, 3]);
    let sample = image.sample(0);
    let registers = nperf_unwind::Registers::from_perf(sample.register_mask, sample.registers);
    let probe = |rig: &mut Rig, registers| {
        let owner = rig.tasks.thread_and_process(TASK).unwrap();
        let probe = rig.stacks.probe(TASK.tid, registers, owner, &mut rig.builder)?;
        Ok(rig.settled(probe.stack))
    };
    assert_eq!(probe(&mut rig, None), Err(ProbeFailure::NotAsleep));
    assert_eq!(probe(&mut rig, registers), Err(ProbeFailure::Denied));
    image.show_asleep(&rig.script, TASK.tid);
    assert_eq!(probe(&mut rig, registers), Ok((vec![1, 2, 3], None)));
}
