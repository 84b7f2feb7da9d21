//! Builds small profiles for tests, from stacks written as text.

use std::time::{Duration, SystemTime};

use super::log::Entry;
use super::tables::*;
use super::{
    BORROWED, Cut, Meta, Profile, ProfileBuilder, Quality, STATES, StackSource, State, TRUNCATED, Trace, UNCERTAIN,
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

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }
}
