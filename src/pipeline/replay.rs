//! Replays recorded samples through the pipeline: a test that more workers change nothing, and a benchmark.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use nperf_sampler::{Batch, Config, Event, Rate, Role, Sampled, Sampler, Scope, Switches, Task, sys};
use nperf_unwind::{Method, Registers};

use super::{Events, Input, Pipeline, Settings};
use crate::account::Terms;
use crate::base::{Pid, Time, Vocabulary};
use crate::code::KernelNames;
use crate::machine::Machine;
use crate::profile::{Meta, Profile};
use crate::stacks::Unwinding;
use crate::tasks::Selection;

/// Recurses 40 deep. The innermost six levels take one of two paths by the bits of `path`.
#[inline(never)]
fn descend(depth: u32, path: u64) -> u64 {
    match depth {
        0 => (0..2000).map(black_box).sum(),
        1..=6 if path & 1 == 1 => black_box(descend(depth - 1, path >> 1)) + 1,
        _ => black_box(descend(depth - 1, path >> u32::from(depth <= 6))) * 3 / 4,
    }
}

/// Samples a thread of this process, and hands over the batches while that thread still exists.
fn with_recording(samples: usize, replay: impl FnOnce(Task, &[Batch])) {
    let (done, (announce, tid)) = (AtomicBool::new(false), std::sync::mpsc::channel());
    let (_hold, held) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let (_hold, done) = (_hold, &done);
        scope.spawn(move || {
            announce.send(sys::thread_id()).unwrap();
            (0..).take_while(|_| !done.load(Relaxed)).for_each(|path| _ = black_box(descend(40, path)));
            let _ = held.recv();
        });
        let task = Task { pid: Pid::own(), tid: tid.recv().unwrap() };
        let config = Config {
            main: Sampled {
                event: Event { kernel: false, ..Event::named("task-clock").unwrap() },
                rate: Rate::Frequency(10_000),
            },
            further: Vec::new(),
            register_mask: Registers::PERF_MASK,
            stack_bytes: Some(16 << 10),
            ring_bytes: None,
            switches: Switches::Off,
            wakes: false,
            user_chains: false,
            layout: None,
            is_guest: false,
            is_left_on: false,
        };
        let mut sampler =
            Sampler::open(&config, &Scope::Tasks { processes: vec![], children: false, threads: vec![task] });
        let mut batches = Vec::new();
        if let Ok(sampler) = &mut sampler {
            sampler.set_enabled(true);
            let mut taken = 0;
            while taken < samples {
                let batch = sampler.next_batch(Time::MAX).unwrap();
                taken += batch.records().count();
                batches.push(batch.clone());
                sampler.recycle(batch);
            }
        }
        done.store(true, Relaxed);
        drop(sampler.unwrap());
        replay(task, &batches);
    });
}

/// Handles the records `rounds` times, as a pipeline that has fallen behind would. Gives the seconds that took.
fn replay(task: Task, batches: &[Batch], workers: usize, rounds: usize) -> (Profile, f64) {
    let settings = Settings {
        machine: Machine::live(),
        events: Events::Inherited,
        selection: Selection::default(),
        unwinding: Unwinding { method: Method::Auto, stitches: false, reads_chains: false, workers },
        search: Default::default(),
        kernel_names: KernelNames::Running { cache: None },
        spans: None,
        terms: Terms::default(),
        vocabulary: Vocabulary::default(),
    };
    let mut pipeline = Pipeline::new(settings, Meta::default()).unwrap();
    pipeline.adopt_running(task.pid, false, |thread| thread == task);
    let records =
        batches.iter().flat_map(Batch::records).filter(|record| matches!(record.body, nperf_sampler::Body::Sample(_)));
    let inputs: Vec<_> = records.map(|record| Input { record, role: Role::Main }).collect();
    let start = Instant::now();
    for inputs in std::iter::repeat_n(&inputs, rounds).flat_map(|inputs| inputs.chunks(2000)) {
        pipeline.handle(inputs, Time::ZERO);
    }
    let seconds = start.elapsed().as_secs_f64();
    pipeline.conclude(sys::now());
    (pipeline.finish().current, seconds)
}

#[test]
fn several_workers_give_the_same_profile_as_one() {
    with_recording(2500, |task, batches| {
        let [one, four] = [1, 4].map(|workers| replay(task, batches, workers, 1).0);
        assert!(one.summary().percent_whole() > 98.0 && one.tables.traces.len() > 30);
        assert!(one.tables.stacks == four.tables.stacks && one.totals == four.totals);
    });
}

#[test]
#[ignore = "a benchmark: run it with --release and --nocapture"]
fn benchmark_replay() {
    with_recording(10_000, |task, batches| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for workers in [1, 2, 4, 8, 16].into_iter().filter(|&workers| workers <= cores) {
            let (profile, seconds) = replay(task, batches, workers, 50);
            let rate = profile.sample_count() as f64 / seconds;
            println!("{workers} workers: {rate:.0} samples a second, or {:.0} busy cores at 997 Hz", rate / 997.0);
            assert!(profile.summary().percent_whole() > 98.0);
        }
    });
}

#[test]
#[ignore = "a benchmark: run it with --release and --nocapture"]
fn benchmark_intern() {
    use crate::profile::tables::{LocationId, StackId};
    let (mut dice, mut builder) =
        (fastrand::Rng::with_seed(5), crate::profile::ProfileBuilder::new(Meta::default(), Default::default()));
    let stacks: Vec<Vec<_>> =
        (0..20_000).map(|_| (0..30).map(|depth| LocationId(dice.u32(..=depth / 8 * 2))).collect()).collect();
    for pass in ["new", "known"] {
        let start = Instant::now();
        let leaves = stacks
            .iter()
            .map(|stack| stack.iter().fold(StackId::EMPTY, |caller, &location| builder.stack(caller, location)));
        assert!(leaves.max() > Some(StackId(20_000)));
        println!("{pass} stacks: {:.1} ns a frame", start.elapsed().as_nanos() as f64 / 600_000.0);
    }
}
