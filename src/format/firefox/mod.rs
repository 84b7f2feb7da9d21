//! Firefox Profiler's processed format: a track for each thread id, a category for each state, and spans and wakes as markers.

mod markers;
mod samples;

use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use super::frames::{Label, Labels, Scale, event_name};
use super::style::{GroupBy, Style};
use super::timeline::{Track, each_track};
use crate::base::{Pid, Tid, Time, text};
use crate::profile::log::Entry;
use crate::profile::tables::{ModuleKind, SpanId, StackId, Tables, TraceId};
use crate::profile::{Profile, State, Unit};
use markers::SpanMarker;
use samples::{DEFAULT_INTERVAL_NS, Layout};

/// The viewer counts in signed 32-bit numbers, so no entry may stand for more of its samples than this.
const MAX_SAMPLES_IN_AN_ENTRY: u64 = 1 << 30;
/// What one of the viewer's samples stands for in a profile of time that has no period: a microsecond.
const DEFAULT_STEP_NS: u64 = 1000;
/// The most tracks that start visible in a profile with waits. Each one slows the viewer down.
const MAX_VISIBLE_TRACKS: usize = 100;
const NANOSECONDS_IN_A_MICROSECOND: f64 = 1000.0;

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(profile, style)?;
    each_track(profile, |track| {
        writer.add_track(track);
        Ok(())
    })?;
    markers::add_marks(profile, &writer.threads, &mut writer.out)?;
    if let Some(interval) = writer.layout.interval {
        writer.out.set_interval(fx::SamplingInterval::from_nanos(interval));
    }
    serde_json::to_writer(out, &writer.out)?;
    Ok(())
}

struct Categories {
    user: fx::CategoryHandle,
    jit: fx::CategoryHandle,
    kernel: fx::CategoryHandle,
    blocked: fx::CategoryHandle,
    preempted: fx::CategoryHandle,
}

impl Categories {
    fn add_to(out: &mut fx::Profile) -> Self {
        Self {
            user: out.add_category("User", fx::CategoryColor::Yellow),
            jit: out.add_category("JIT", fx::CategoryColor::Orange),
            kernel: out.add_category("Kernel", fx::CategoryColor::Green),
            blocked: out.add_category("Blocked", fx::CategoryColor::Blue),
            preempted: out.add_category("Preempted", fx::CategoryColor::Purple),
        }
    }

    fn of_module(&self, kind: ModuleKind) -> fx::CategoryHandle {
        match kind {
            ModuleKind::Kernel => self.kernel,
            ModuleKind::Jit => self.jit,
            ModuleKind::Elf | ModuleKind::Unknown => self.user,
        }
    }

    fn of_state(&self, state: State) -> fx::CategoryHandle {
        match state {
            State::Blocked => self.blocked,
            State::Preempted => self.preempted,
            State::Kernel => self.kernel,
            State::Running | State::Unsampled => fx::CategoryHandle::OTHER,
        }
    }
}

/// One of the viewer's stacks. `None` is the empty one.
type Stack = Option<fx::StackHandle>;

/// A span that the entries so far have not left.
struct OpenSpan {
    span: SpanId,
    start: Time,
}

struct Writer<'a> {
    profile: &'a Profile,
    out: fx::Profile,
    labels: Labels<'a>,
    layout: Layout<'a>,
    /// How many more tracks are to start visible. With none at all, the viewer chooses, and hides those that only wait.
    tracks_to_show: usize,
    categories: Categories,
    processes: FxHashMap<Pid, fx::ProcessHandle>,
    threads: FxHashMap<Tid, fx::ThreadHandle>,
    /// The current thread's stacks, by the markers that stand outside them.
    stacks: FxHashMap<(Stack, StackId), Stack>,
}

impl<'a> Writer<'a> {
    fn new(profile: &'a Profile, style: &Style) -> io::Result<Self> {
        let meta = &profile.meta;
        let scale = Scale::new(profile, style);
        let step = choose_step(profile, scale)?;
        let has_waits = profile.traces().any(|(_, trace, _)| !trace.state.is_on_cpu());
        let mut out = fx::Profile::new(
            &title(profile, style, scale, step),
            fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(meta.unix_start())),
            fx::SamplingInterval::from_nanos(DEFAULT_INTERVAL_NS),
        );
        out.set_symbolicated(true);
        let categories = Categories::add_to(&mut out);
        Ok(Self {
            profile,
            out,
            labels: Labels::new(profile, GroupBy::None, |name| name.into()),
            layout: Layout::new(profile, scale, step),
            tracks_to_show: if has_waits { MAX_VISIBLE_TRACKS } else { 0 },
            categories,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
        })
    }

    fn timestamp(&self, time: Time) -> fx::Timestamp {
        markers::timestamp(time, self.profile)
    }

    /// How many nanoseconds an entry lasts, as far as its weight tells.
    fn length(&self, entry: &Entry) -> u64 {
        if self.profile.meta.unit == Unit::Nanoseconds { entry.weight } else { 0 }
    }

    fn add_track(&mut self, track: &Track) {
        let thread = self.add_thread(track);
        if self.tracks_to_show > 0 {
            self.tracks_to_show -= 1;
            self.out.add_initial_visible_thread(thread);
        }
        self.stacks.clear();
        self.add_samples(thread, track);
        if self.profile.meta.has_times() {
            self.add_span_markers(thread, &track.entries);
        }
    }

    fn add_thread(&mut self, track: &Track) -> fx::ThreadHandle {
        let source = track.thread;
        let start = self.timestamp(Time::ZERO);
        let add_process = || self.out.add_process(&source.process, source.pid.0, start);
        let process = *self.processes.entry(source.pid).or_insert_with(add_process);
        let is_main = source.has_ids() && source.tid == source.pid.main_thread();
        let thread = self.out.add_thread(process, source.tid.0, start, is_main);
        self.threads.insert(source.tid, thread);
        self.out.set_thread_name(thread, track.name());
        thread
    }

    fn add_samples(&mut self, thread: fx::ThreadHandle, track: &Track) {
        let mut stacks: FxHashMap<TraceId, Stack> = FxHashMap::default();
        for sample in self.layout.samples(track) {
            let stack = *stacks.entry(sample.trace).or_insert_with(|| self.stack(thread, sample.trace));
            let microseconds = (sample.cpu_time as f64 / NANOSECONDS_IN_A_MICROSECOND).round();
            let cpu_time = fx::CpuDelta::from_micros(microseconds as u64);
            self.out.add_sample(thread, self.timestamp(sample.time), stack, cpu_time, sample.count as i32);
        }
    }

    fn stack(&mut self, thread: fx::ThreadHandle, trace: TraceId) -> Stack {
        let tables = &self.profile.tables;
        let trace = &tables.traces[trace];
        let mut outer = Vec::new();
        self.labels.outer(trace, &mut outer);
        let mut base = None;
        for label in outer {
            base = self.call(thread, base, label, fx::CategoryHandle::OTHER);
        }

        let (missing, known) = tables.unknown_part(trace.stack, |stack| self.stacks.get(&(base, stack)).copied());
        let mut top = known.unwrap_or(base);
        for stack in missing.into_iter().rev() {
            let location = &tables.locations[tables.stacks[stack].location];
            let category = self.categories.of_module(tables.modules[location.module].kind);
            for frame in &location.frames {
                let label = self.labels.function(frame.function);
                top = self.call(thread, top, label, category);
            }
            self.stacks.insert((base, stack), top);
        }

        let category = self.categories.of_state(trace.state);
        for marker in trace.leaf_markers() {
            let label = self.labels.marker(marker);
            top = self.call(thread, top, label, category);
        }
        top
    }

    /// The stack that has one more frame than `caller`.
    fn call(&mut self, thread: fx::ThreadHandle, caller: Stack, label: Label, category: fx::CategoryHandle) -> Stack {
        let frame = fx::Frame::Label(self.out.intern_string(self.labels.text(label)));
        let frame = fx::FrameInfo { frame, category_pair: category.into(), flags: fx::FrameFlags::empty() };
        let frame = self.out.intern_frame(thread, frame);
        Some(self.out.intern_stack(thread, caller, frame))
    }

    /// Adds a marker for each run of entries inside one span.
    fn add_span_markers(&mut self, thread: fx::ThreadHandle, entries: &[Entry]) {
        let tables = &self.profile.tables;
        let mut open: Vec<OpenSpan> = Vec::new();
        let mut path = Vec::new();
        let mut last_end = Time::ZERO;
        for entry in entries {
            let trace = &tables.traces[entry.trace];
            // Counted time is logged when it is noticed, so it says nothing about when a span ended.
            if matches!(trace.state, State::Kernel | State::Unsampled) {
                continue;
            }
            span_path(tables, trace.span, &mut path);
            let still_open = open.iter().zip(&path).take_while(|(open, span)| open.span == **span).count();
            for span in open.drain(still_open..) {
                self.add_span_marker(thread, span, last_end.min(entry.time));
            }
            for &span in &path[still_open..] {
                open.push(OpenSpan { span, start: entry.time });
            }
            last_end = entry.time + Duration::from_nanos(self.length(entry));
        }
        for span in open {
            self.add_span_marker(thread, span, last_end);
        }
    }

    fn add_span_marker(&mut self, thread: fx::ThreadHandle, open: OpenSpan, end: Time) {
        let timing = fx::MarkerTiming::Interval(self.timestamp(open.start), self.timestamp(end));
        let name = self.out.intern_string(&self.profile.tables.spans[open.span].name);
        self.out.add_marker(thread, timing, SpanMarker(name));
    }
}

/// The weight that one of the viewer's samples is to stand for.
fn choose_step(profile: &Profile, scale: Scale) -> io::Result<u64> {
    let mut step = match scale.unit {
        Unit::Nanoseconds => profile.meta.usual_period().unwrap_or(DEFAULT_STEP_NS),
        Unit::Bytes => profile.meta.period.max(1),
        Unit::Events | Unit::Samples => scale.parts,
    };
    profile.log.replay(|entry| {
        let least_step = scale.weigh_entry(profile, &entry).div_ceil(MAX_SAMPLES_IN_AN_ENTRY);
        step = step.max(least_step);
        Ok(())
    })?;
    Ok(step)
}

/// The viewer shows only counts of samples, so the title says what one stands for.
fn title(profile: &Profile, style: &Style, scale: Scale, step: u64) -> String {
    let name = style.title.as_ref().unwrap_or(&profile.meta.target);
    match scale.unit {
        Unit::Nanoseconds => format!("{name} (1 sample = {})", text::time_weight(step)),
        Unit::Bytes => format!("{name} (1 sample = {} of {})", text::size(step), event_name(profile)),
        Unit::Events => format!("{name} (1 sample = {step} {})", event_name(profile)),
        Unit::Samples if step != scale.parts => format!("{name} (1 sample = {} in the input)", step / scale.parts),
        Unit::Samples => name.clone(),
    }
}

/// Replaces `path` with a span and those around it, outermost first.
fn span_path(tables: &Tables, mut span: SpanId, path: &mut Vec<SpanId>) {
    path.clear();
    while span != SpanId::NONE {
        path.push(span);
        span = tables.spans[span].parent;
    }
    path.reverse();
}
