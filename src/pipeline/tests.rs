//! Whole recordings of made-up threads, whose every moment is known.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use nperf_sampler::{Body, EventId, Record, Role};
use nperf_unwind::Method;

use super::{Events, Input, Pipeline, Settings};
use crate::account::Terms;
use crate::analysis::{Extract, Filter};
use crate::base::{Pid, Task, Tid, Time, Vocabulary, nanoseconds};
use crate::code::KernelNames;
use crate::machine::Script;
use crate::machine::made_up::{MAPS, ThreadImage, function_at};
use crate::profile::log::Entry;
use crate::profile::{Meta, Profile, StackSource, State, Trace};
use crate::stacks::Unwinding;
use crate::tasks::Selection;

const PID: Pid = Pid(100);
const START: Time = Time::from_nanos(5_000_000_000);
const PERIOD: Duration = Duration::from_millis(1);
/// How often the pipeline is handed the records.
const STEP: Duration = Duration::from_millis(2);
const WORK: &[u64] = &[1, 2];
const POLL: &[u64] = &[1, 3, 9];
/// It ends in the same function as [`POLL`], as most waits of a real program do.
const STALL: &[u64] = &[1, 4, 5, 9];

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// What a thread did for a while.
struct Stretch {
    times: Range<Time>,
    state: State,
    functions: &'static [u64],
}

/// All that one thread did. It begins on a CPU.
struct Life {
    tid: Tid,
    stretches: Vec<Stretch>,
}

impl Life {
    fn new(tid: u32) -> Self {
        Self { tid: Tid(tid), stretches: Vec::new() }
    }

    fn end(&self) -> Time {
        self.stretches.last().map_or(START, |last| last.times.end)
    }

    fn add(&mut self, state: State, functions: &'static [u64], length: Duration) {
        let start = self.end();
        self.stretches.push(Stretch { times: start..start + length, state, functions });
    }

    fn run_then_wait(&mut self, run: Duration, functions: &'static [u64], wait: Duration) {
        self.add(State::Running, WORK, run);
        self.add(State::Blocked, functions, wait);
    }

    /// Has storms of switches, and runs, waits and preemptions of all lengths.
    fn random(tid: u32, end: Time, dice: &mut Rng) -> Self {
        let mut life = Self::new(tid);
        while life.end() < end {
            let (repeats, longest) = dice.choice([(200, 30_000), (5, 2_000_000), (1, 90_000_000)]).unwrap();
            for _ in 0..repeats {
                life.add(State::Running, WORK, Duration::from_nanos(dice.u64(1000..longest)));
                let choices = [(State::Blocked, POLL), (State::Blocked, STALL), (State::Preempted, WORK)];
                let (state, functions) = dice.choice(choices).unwrap();
                life.add(state, functions, Duration::from_nanos(dice.u64(1000..longest)));
            }
        }
        life
    }

    fn time_in(&self, state: State, window: &Range<Time>) -> Duration {
        let stretches = self.stretches.iter().filter(|stretch| stretch.state == state);
        stretches.map(|stretch| stretch.times.end.min(window.end).since(stretch.times.start.max(window.start))).sum()
    }

    fn add_events(&self, events: &mut Vec<Event>) {
        let mut until_sample = PERIOD;
        for stretch in &self.stretches {
            let image = ThreadImage::calling(stretch.functions);
            let mut add = |time, kind| events.push(Event { time, tid: self.tid, kind, image: image.clone() });
            if stretch.state != State::Running {
                add(stretch.times.start, Kind::Leave(stretch.state));
                add(stretch.times.end, Kind::Return);
                continue;
            }
            let mut next_sample = stretch.times.start + until_sample;
            while next_sample < stretch.times.end {
                add(next_sample, Kind::Sample);
                next_sample = next_sample + PERIOD;
            }
            until_sample = next_sample.since(stretch.times.end);
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Sample,
    Leave(State),
    Return,
}

struct Event {
    time: Time,
    tid: Tid,
    kind: Kind,
    image: ThreadImage,
}

impl Event {
    fn add_records<'a>(&'a self, inputs: &mut Vec<Input<'a>>) {
        let mut add = |body, role| inputs.push(input(self.time, self.tid, body, role));
        match self.kind {
            Kind::Sample => add(Body::Sample(self.image.sample(usize::MAX)), Role::Main),
            Kind::Leave(state) => {
                add(Body::Sample(self.image.sample(0)), Role::Switches);
                add(Body::SwitchOut { preempted: state == State::Preempted }, Role::Tracker);
            }
            Kind::Return => add(Body::SwitchIn, Role::Tracker),
        }
    }

    fn change_machine(&self, script: &Script) {
        match self.kind {
            Kind::Leave(State::Blocked) => self.image.show_asleep(script, self.tid),
            Kind::Leave(_) | Kind::Sample => self.image.show(script, self.tid),
            Kind::Return => script.set_blocked(self.tid, None),
        }
    }
}

fn input(time: Time, tid: Tid, body: Body<'_>, role: Role) -> Input<'_> {
    Input { record: Record { time, task: Task { pid: PID, tid }, cpu: Some(0), event: EventId(0), body }, role }
}

/// An off-CPU recording under way.
struct Recording {
    script: Script,
    pipeline: Pipeline,
    /// Those that are still to happen, in time order.
    events: Vec<Event>,
    now: Time,
}

impl Recording {
    fn of(lives: &[Life]) -> Self {
        let script = Script::default();
        script.set_maps(MAPS);
        script.set_now(START);
        let mut events = Vec::new();
        for life in lives {
            script.set_thread(Task { pid: PID, tid: life.tid }, "worker", b'R');
            life.add_events(&mut events);
        }
        events.sort_by_key(|event| event.time);
        let settings = Settings {
            machine: script.machine(),
            events: Events::Inherited,
            selection: Selection::default(),
            unwinding: Unwinding { method: Method::FramePointers, stitches: true, reads_chains: false, workers: 1 },
            search: Default::default(),
            kernel_names: KernelNames::Later,
            spans: None,
            terms: Terms::default(),
            vocabulary: Vocabulary::default(),
        };
        let period = nanoseconds(PERIOD);
        let meta = Meta { start: START, period, off_cpu: true, has_raw_waits: true, ..Meta::default() };
        let mut pipeline = Pipeline::new(settings, meta).unwrap();
        pipeline.adopt_running(PID, true, |_| true);
        Self { script, pipeline, events, now: START }
    }

    /// Lets time pass on the machine, and returns what happened.
    fn take_events(&mut self, until: Time) -> Vec<Event> {
        let count = self.events.partition_point(|event| event.time <= until);
        let events: Vec<_> = self.events.drain(..count).collect();
        for event in &events {
            event.change_machine(&self.script);
        }
        self.now = until;
        self.script.set_now(until);
        events
    }

    fn run_until(&mut self, end: Time) {
        while self.now < end {
            let events = self.take_events(end.min(self.now + STEP));
            let mut inputs = Vec::new();
            for event in &events {
                event.add_records(&mut inputs);
            }
            self.pipeline.handle(&inputs, self.now);
            self.pipeline.tick();
        }
    }

    /// The ring is full until then.
    fn lose_until(&mut self, end: Time) {
        let lost = self.take_events(end).len() as u64;
        self.pipeline.handle(&[input(end, PID.main_thread(), Body::Lost(lost), Role::Main)], end);
        self.pipeline.losses.count(|_| None, &mut self.pipeline.builder);
    }

    fn finish_at(mut self, end: Time) -> Profile {
        self.run_until(end);
        self.pipeline.conclude(end);
        self.pipeline.finish().extract(&Extract::EVERYTHING).unwrap()
    }
}

/// A wait as a reader sees it.
#[derive(Debug, PartialEq)]
struct Wait {
    tid: Tid,
    times: Range<Time>,
    functions: Vec<u64>,
    source: StackSource,
    is_uncertain: bool,
}

fn waits_in(profile: &Profile) -> Vec<Wait> {
    let tables = &profile.tables;
    let mut waits = Vec::new();
    let mut add = |entry: Entry, trace: &Trace| {
        let locations = tables.locations_of(trace.stack);
        let mut functions: Vec<_> = locations.map(|location| function_at(tables.locations[location].address)).collect();
        functions.reverse();
        waits.push(Wait {
            tid: tables.threads[trace.thread].tid,
            times: entry.stretch(),
            functions,
            source: trace.wait.source,
            is_uncertain: trace.wait.is_uncertain,
        });
    };
    let replayed = profile.log.replay_in_order(|entry| {
        let trace = &tables.traces[entry.trace];
        if !trace.state.is_on_cpu() {
            add(entry, trace);
        }
        Ok(())
    });
    replayed.unwrap();
    waits
}

fn weight_of(profile: &Profile, state: State) -> Duration {
    Duration::from_nanos(profile.stacks().filter(|stack| stack.state() == state).map(|stack| stack.weight()).sum())
}

#[test]
fn any_stretch_of_any_thread_adds_up_to_its_length() {
    // At each end of a stretch, a sample or a millisecond's sum of waits may fall on either side.
    const MARGIN: Duration = Duration::from_millis(2);
    let end = START + ms(600);
    for seed in 0..12 {
        let mut dice = Rng::with_seed(seed);
        let lives = [100, 101, 102].map(|tid| Life::random(tid, end, &mut dice));
        let mut recording = Recording::of(&lives);
        if seed % 2 == 1 {
            recording.run_until(START + ms(dice.u64(100..500)));
            recording.pipeline.start_afresh();
        }
        let profile = recording.finish_at(end);

        for _ in 0..20 {
            let life = &lives[dice.usize(..lives.len())];
            let from = Duration::from_micros(dice.u64(..500_000));
            let length = Duration::from_micros(dice.u64(10_000..100_000));
            let part = profile.filter(&Filter::new().tid(life.tid.0).time(from..from + length)).unwrap();
            let window = START + from..START + from + length;
            let mut total = Duration::ZERO;
            for state in [State::Running, State::Blocked, State::Preempted] {
                let (found, truth) = (weight_of(&part, state), life.time_in(state, &window));
                assert!(found.abs_diff(truth) <= MARGIN, "seed {seed}: {found:?} {state:?} for {truth:?}");
                total += found;
            }
            assert!(total.abs_diff(length) <= MARGIN, "seed {seed}: {total:?} in {length:?}");
        }
    }
}

#[test]
fn no_wait_is_given_a_stack_that_it_did_not_have() {
    let end = START + ms(2000);
    let life = Life::random(100, end, &mut Rng::with_seed(1));
    let waits = waits_in(&Recording::of(std::slice::from_ref(&life)).finish_at(end));
    let mut sources = Vec::new();
    for stretch in &life.stretches {
        if let Some(wait) = waits.iter().find(|wait| wait.times == stretch.times) {
            match wait.source {
                StackSource::Missing => assert!(stretch.functions.ends_with(&wait.functions), "{wait:?}"),
                StackSource::Own | StackSource::Borrowed => assert_eq!(wait.functions, stretch.functions, "{wait:?}"),
            }
            sources.push(wait.source);
        }
    }
    assert!(sources.contains(&StackSource::Own) && sources.contains(&StackSource::Borrowed));
}

#[test]
fn each_stall_in_a_pool_keeps_its_own_stack_and_its_length() {
    let end = START + ms(300);
    let mut lives = Vec::new();
    let mut stalls = Vec::new();
    for tid in 100..220 {
        let mut life = Life::new(tid);
        for round in 0..150 {
            if round == tid - 100 {
                life.run_then_wait(Duration::from_micros(50), STALL, ms(30));
                stalls.push((life.tid, life.end() - ms(30)..life.end()));
            }
            life.run_then_wait(Duration::from_micros(50), POLL, ms(2));
        }
        lives.push(life);
    }
    let mut found = waits_in(&Recording::of(&lives).finish_at(end));
    found.retain(|wait| wait.functions == STALL);
    assert!(found.iter().all(|wait| wait.source == StackSource::Own));
    assert_eq!(found.into_iter().map(|wait| (wait.tid, wait.times)).collect::<Vec<_>>(), stalls);
}

#[test]
fn snapshots_show_open_waits_and_change_nothing() {
    let end = START + ms(600);
    let mut dice = Rng::with_seed(2);
    let mut sleeper = Life::new(101);
    sleeper.run_then_wait(ms(1), STALL, ms(5000));
    let lives = [Life::random(100, end, &mut dice), sleeper];

    let mut watched = Recording::of(&lives);
    for elapsed in (20..600).step_by(20) {
        watched.run_until(START + ms(elapsed));
        watched.pipeline.flush();
        let waits = waits_in(&watched.pipeline.snapshot().extract(&Extract::EVERYTHING).unwrap());
        let asleep: Vec<_> = waits.into_iter().filter(|wait| wait.tid == Tid(101)).map(|wait| wait.times).collect();
        assert_eq!(asleep, [START + ms(1)..watched.now]);
    }
    assert_eq!(waits_in(&watched.finish_at(end)), waits_in(&Recording::of(&lives).finish_at(end)));
}

#[test]
fn only_the_time_that_lost_records_leave_in_doubt_is_uncertain() {
    let mut life = Life::new(100);
    life.run_then_wait(ms(1), POLL, ms(109));
    life.run_then_wait(ms(20), STALL, ms(270));
    life.run_then_wait(ms(10), POLL, ms(50));
    // This one shows until when the ring had room.
    let mut neighbour = Life::new(101);
    neighbour.add(State::Running, WORK, ms(500));

    let mut recording = Recording::of(&[life, neighbour]);
    recording.run_until(START + ms(100));
    recording.lose_until(START + ms(200));
    let waits = waits_in(&recording.finish_at(START + ms(500)));

    let outline = |wait: &Wait| (wait.times.start.since(START), wait.times.end.since(START), wait.is_uncertain);
    let expected =
        [(ms(1), ms(100), false), (ms(100), ms(200), true), (ms(200), ms(400), false), (ms(410), ms(460), false)];
    assert_eq!(waits.iter().map(outline).collect::<Vec<_>>(), expected);
    // After the loss the stack is read again, since the thread may have moved on. /proc tells only its last frame.
    assert_eq!((waits[2].source, waits[2].functions.last()), (StackSource::Own, STALL.last()));
    assert_ne!(waits[2].functions, POLL);
}
