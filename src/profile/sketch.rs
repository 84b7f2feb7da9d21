//! Builds small profiles for tests, from stacks written as text.

use super::log::Entry;
use super::tables::*;
use super::{Cut, Meta, Profile, ProfileBuilder, Quality, State, TRUNCATED};

pub(crate) const MS: u64 = 1_000_000;
/// The recording begins at this time on the samples' clock, and at 2024-02-29 23:59:58 UTC.
pub(crate) const START: u64 = 5000 * MS;
pub(crate) const START_UNIX: u64 = 1_709_251_198_000 * MS;

pub(crate) struct Sketch {
    pub builder: ProfileBuilder,
    pub module: Module,
}

impl Sketch {
    /// A recording of ten seconds.
    pub fn new() -> Self {
        let (event, duration) = ("task-clock".into(), 10_000 * MS);
        let meta = Meta { event, period: MS, start: START, start_unix: START_UNIX, duration, ..Meta::default() };
        let module = Module { kind: ModuleKind::Elf, path: "/opt/my app".into(), build_id: [1].into() };
        Self { builder: ProfileBuilder::new(meta, Quality::default()), module }
    }

    /// `stack` is a folded stack with its markers. `a&b` is `b` inlined into `a`, and `a@7` stands at line 7.
    pub fn trace(&mut self, (name, tid): (&str, u32), stack: &str) -> TraceId {
        let builder = &mut self.builder;
        let module = builder.module(self.module.clone());
        let thread = builder.thread(Thread { pid: tid / 10 * 10, tid, name: name.into(), process: "app".into() });
        let (span, state) = (SpanId::NONE, State::Running);
        let mut trace = Trace { thread, span, stack: StackId::EMPTY, state, cut: None, gap: None, stitched: false };
        for part in stack.split(';').filter(|part| !part.is_empty()) {
            if let Some(state) = super::stats::STATES.into_iter().find(|state| state.marker() == Some(part)) {
                trace.state = state;
            } else if let Some(span) = part.strip_prefix("[span:") {
                trace.span = builder.span(trace.span, span.trim_end_matches(']'));
            } else if part == TRUNCATED {
                trace.cut = Some(Cut::CopyTooShort);
            } else {
                let frames = part.split('&').map(|frame| {
                    let (name, line) = frame.split_once('@').unwrap_or((frame, "0"));
                    Frame {
                        function: builder.function(name),
                        file: builder.file("/src/app.c"),
                        line: line.parse().unwrap(),
                    }
                });
                let (frames, named) = (frames.collect(), !part.contains("+0x"));
                let location = builder.location(Location { module, address: 0x1010, start: 0x1000, frames, named });
                trace.stack = builder.stack(trace.stack, location);
            }
        }
        builder.trace(trace)
    }

    /// Times and weights are in milliseconds. Each thread runs on the CPU of its id's last digit.
    pub fn add(mut self, thread: (&str, u32), stack: &str, time: u64, weight: u64) -> Self {
        let trace = self.trace(thread, stack);
        self.builder.push(Entry { time: START + time * MS, trace, cpu: Some(thread.1 % 10), weight: weight * MS });
        self
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }
}
