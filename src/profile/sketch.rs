//! Builds small profiles for tests, from stacks written as text.

use std::time::{Duration, SystemTime};

use super::log::Entry;
use super::marks::Mark;
use super::tables::*;
use super::{
    BORROWED, Cut, Ledger, Meta, Profile, ProfileBuilder, Quality, STATES, SeriesId, StackSource, State, TRUNCATED,
    Trace, UNCERTAIN, heap_measures,
};
use crate::base::{ModuleAddress, Pid, Tid, Time};

/// The weight of a millisecond.
pub(crate) const MS: u64 = 1_000_000;
/// The recording begins at this time on the samples' clock.
pub(crate) const START: Time = Time::from_nanos(5000 * MS);

/// The same moment on the wall clock: 2024-02-29 23:59:58 UTC.
pub(crate) fn started_at() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_709_251_198)
}

pub(crate) struct Sketch {
    pub builder: ProfileBuilder,
    pub module: Module,
}

impl Sketch {
    /// A recording of ten seconds.
    pub fn new() -> Self {
        let meta = Meta {
            event: "task-clock".into(),
            period: MS,
            start: START,
            started_at: Some(started_at()),
            duration: Duration::from_secs(10),
            ..Meta::default()
        };
        let module = Module { kind: ModuleKind::Elf, path: "/opt/my app".into(), build_id: [1].into() };
        Self { builder: ProfileBuilder::new(meta, Quality::default()), module }
    }

    /// `stack` is a folded stack with its markers. `a&b` is `b` inlined into `a`, and `a@7` stands at line 7.
    pub fn trace(&mut self, (name, tid): (&str, u32), stack: &str) -> TraceId {
        let builder = &mut self.builder;
        let module = builder.module(self.module.clone());
        let pid = Pid(tid / 10 * 10);
        let thread = builder.thread(Thread::new(pid, Tid(tid), name.into(), "app".into()));
        let mut trace = Trace::new(thread, StackId::EMPTY, State::Running);
        for part in stack.split(';').filter(|part| !part.is_empty()) {
            if let Some(state) = STATES.into_iter().find(|state| state.marker() == Some(part)) {
                trace.state = state;
            } else if part == BORROWED {
                trace.wait.source = StackSource::Borrowed;
            } else if part == UNCERTAIN {
                trace.wait.is_uncertain = true;
            } else if let Some(span) = part.strip_prefix("[span:") {
                trace.span = builder.span(trace.span, span.trim_end_matches(']'));
            } else if part == TRUNCATED {
                trace.cut = Some(Cut::CopyTooShort);
            } else {
                let frames = part.split('&').map(|frame| {
                    let (name, line) = frame.split_once('@').unwrap_or((frame, "0"));
                    Frame {
                        file: builder.file("/src/app.c"),
                        line: line.parse().unwrap(),
                        ..Frame::named(builder.function(name))
                    }
                });
                let frames = frames.collect();
                let location = builder.location(Location {
                    module,
                    address: ModuleAddress(0x1010),
                    start: ModuleAddress(0x1000),
                    frames,
                    named: !part.contains("+0x"),
                });
                trace.stack = builder.stack(trace.stack, location);
            }
        }
        builder.trace(trace)
    }

    /// Times and weights are in milliseconds. Each thread runs on the CPU of its id's last digit.
    pub fn add(mut self, thread: (&str, u32), stack: &str, time: u64, weight: u64) -> Self {
        let trace = self.trace(thread, stack);
        let time = START + Duration::from_millis(time);
        self.builder.push(Entry { time, trace, cpu: Some(thread.1 % 10), weight: weight * MS });
        self
    }

    /// Each second, `remember` keeps 1 MB for good, and `decode` has 5 MB for half of it. 7 MB were there before.
    pub fn leak() -> Profile {
        let mut sketch = Self::new().add(("main", 10), "main;work", 0, 1);
        for measure in heap_measures(1000) {
            sketch.builder.add_series(measure, Quality::default()).unwrap();
        }
        let [bytes, blocks] = sketch.builder.profile.ledgers().unwrap();
        let mut enter = |series: fn(Ledger) -> SeriesId, stack, time, megabytes: u64| {
            let trace = sketch.trace(("main", 10), stack);
            let entry = Entry { time: START + Duration::from_millis(time), trace, cpu: None, weight: 1 };
            sketch.builder.push_to(series(blocks), entry);
            sketch.builder.push_to(series(bytes), Entry { weight: megabytes * 1_000_000, ..entry });
        };
        enter(|ledger| ledger.carried, "main;load;malloc", 0, 7);
        for time in (100..10_000).step_by(1000) {
            enter(|ledger| ledger.allocated, "main;remember;malloc", time, 1);
            enter(|ledger| ledger.allocated, "main;decode;operator new;malloc", time + 100, 5);
            enter(|ledger| ledger.freed, "main;decode;operator new;malloc", time + 600, 5);
        }
        for second in 0..10 {
            let reading =
                Mark::Resident { time: START + Duration::from_secs(second), bytes: (15 + second) * 1_000_000 };
            sketch.builder.profile.marks.push(reading);
        }
        sketch.builder.profile.meta.is_stretch = true;
        sketch.finish()
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }
}
