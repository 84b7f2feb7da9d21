//! Builds the profile of one of a text's events.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::event_name::{OFF_CPU, unit_of_periods};
use super::frame_line::FrameLine;
use super::heading::Heading;
use super::names::Names;
use super::stack::Stack;
use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::tables::{Thread, ThreadId};
use crate::profile::{Meta, Profile, ProfileBuilder, Quality, State, Unit};

/// What a heading says of its sample.
pub(super) struct SampleFacts {
    pub thread: ThreadId,
    pub time: Time,
    pub cpu: Option<u32>,
    pub weight: u64,
}

/// What the samples so far weigh.
#[derive(Clone, Copy, PartialEq)]
enum Periods {
    NoneYet,
    All(u64),
    Various,
}

pub(super) struct Series {
    pub builder: ProfileBuilder,
    names: Names,
    periods: Periods,
    total_weight: u64,
    /// When the last of its samples and waits ends.
    pub end: Time,
}

impl Series {
    pub fn new(event: String, has_periods: bool) -> Self {
        let unit = if has_periods { unit_of_periods(&event) } else { Unit::Samples };
        let builder = ProfileBuilder::new(Meta { event, unit, ..Meta::default() }, Quality::default()).spilling();
        Self { builder, names: Names::default(), periods: Periods::NoneYet, total_weight: 0, end: Time::ZERO }
    }

    /// `None` if the weights would add up to more than 64 bits hold.
    pub fn begin_sample(&mut self, heading: &Heading<'_>, time: Time) -> Option<SampleFacts> {
        let weight = heading.period.unwrap_or(1);
        self.total_weight = self.total_weight.checked_add(weight)?;

        let task = heading.task.unwrap_or_default();
        let name = match (heading.name, heading.task) {
            // As perf calls a thread whose name it does not know.
            ("", Some(task)) => format!(":{}", task.tid).into(),
            (name, _) => Arc::<str>::from(name),
        };
        let thread = self.builder.thread(Thread::new(task.pid, task.tid, name.clone(), name));
        Some(SampleFacts { thread, time, cpu: heading.cpu, weight })
    }

    pub fn add_frame(&mut self, frame: &FrameLine<'_>, stack: &mut Stack) {
        stack.add_frame(frame, &mut self.names, &mut self.builder);
    }

    pub fn add_sample(&mut self, facts: SampleFacts, stack: Stack) {
        let SampleFacts { thread, time, cpu, weight } = facts;
        let state = if self.builder.profile.meta.event == OFF_CPU { State::Blocked } else { State::Running };
        let trace = stack.finish(thread, state, &mut self.builder);
        let entry = Entry { time, trace: self.builder.trace(trace), cpu, weight };
        self.builder.push(entry);

        let meta = &mut self.builder.profile.meta;
        meta.off_cpu |= !trace.state.is_on_cpu();
        let is_stretch = trace.state != State::Running && meta.unit == Unit::Nanoseconds;
        self.end = self.end.max(if is_stretch { entry.stretch().end } else { time + Duration::from_nanos(1) });
        if trace.state == State::Running {
            self.periods = match self.periods {
                Periods::NoneYet => Periods::All(weight),
                Periods::All(period) if period == weight => Periods::All(period),
                _ => Periods::Various,
            };
        }
    }

    /// `times` is what the whole text covers, if it has times.
    pub fn finish(self, times: Option<Range<Time>>) -> Profile {
        let mut profile = self.builder.finish();
        if let Some(times) = times {
            profile.meta.start = times.start;
            profile.meta.set_end(times.end);
        }
        if let Periods::All(period) = self.periods
            && profile.meta.unit != Unit::Samples
        {
            profile.meta.period = period;
        }
        name_processes(&mut profile);
        profile
    }
}

/// A process has the last name of its main thread or, if that has no sample, the name of its first thread that has.
fn name_processes(profile: &mut Profile) {
    let threads = &mut profile.tables.threads;
    let mut names = FxHashMap::default();
    for thread in threads.rows() {
        if thread.tid == thread.pid.main_thread() || !names.contains_key(&thread.pid) {
            names.insert(thread.pid, thread.name.clone());
        }
    }
    for id in threads.ids() {
        if threads[id].has_ids() {
            threads[id].process = names[&threads[id].pid].clone();
        }
    }
}
