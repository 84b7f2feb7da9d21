//! Firefox Profiler's processed format: a track for each thread id, a category for each state, and spans as markers.

use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use super::frames::{Label, Labels, Scale, event_name, period};
use super::timeline::{Track, each_track};
use super::{GroupBy, Style};
use crate::base::{Pid, Time, nanoseconds, text};
use crate::profile::Total;
use crate::profile::log::Entry;
use crate::profile::tables::{ModuleKind, SpanId, StackId, TraceId};
use crate::{Profile, State, Unit};

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(profile, style)?;
    each_track(profile, |track| {
        writer.track(track);
        Ok(())
    })?;
    Ok(serde_json::to_writer(out, &writer.out)?)
}

struct Categories {
    user: fx::CategoryHandle,
    jit: fx::CategoryHandle,
    kernel: fx::CategoryHandle,
    blocked: fx::CategoryHandle,
    preempted: fx::CategoryHandle,
}

struct Writer<'a> {
    profile: &'a Profile,
    out: fx::Profile,
    labels: Labels<'a>,
    scale: Scale,
    /// The weight that one of the viewer's samples stands for. It counts in 32-bit whole numbers.
    step: u64,
    categories: Categories,
    processes: FxHashMap<Pid, fx::ProcessHandle>,
    /// The current thread's stacks, by what stands outside them.
    stacks: FxHashMap<(Option<fx::StackHandle>, StackId), Option<fx::StackHandle>>,
}

impl<'a> Writer<'a> {
    fn new(profile: &'a Profile, style: &Style) -> io::Result<Self> {
        let (meta, scale) = (&profile.meta, Scale::new(profile, style));
        let mut step = if scale.unit == Unit::Nanoseconds { period(profile).unwrap_or(1000) } else { scale.parts };
        profile.log.replay(|entry| {
            step = step.max(weigh(profile, scale, &entry).div_ceil(1 << 30));
            Ok(())
        })?;
        let name = style.title.as_ref().unwrap_or(&meta.target);
        let name = match scale.unit {
            Unit::Nanoseconds => format!("{name} (1 sample = {})", text::time_weight(step)),
            Unit::Events => format!("{name} (1 sample = {step} {})", event_name(profile)),
            Unit::Samples if step != scale.parts => format!("{name} (1 sample = {} in the input)", step / scale.parts),
            Unit::Samples => name.clone(),
        };
        let interval = match meta.unit {
            Unit::Nanoseconds => period(profile),
            _ => 1_000_000_000u64.checked_div(meta.frequency),
        };
        let mut out = fx::Profile::new(
            &name,
            fx::ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(meta.unix_start())),
            fx::SamplingInterval::from_nanos(interval.unwrap_or(1_000_000)),
        );
        out.set_symbolicated(true);
        let categories = Categories {
            user: out.add_category("User", fx::CategoryColor::Yellow),
            jit: out.add_category("JIT", fx::CategoryColor::Orange),
            kernel: out.add_category("Kernel", fx::CategoryColor::Green),
            blocked: out.add_category("Blocked", fx::CategoryColor::Blue),
            preempted: out.add_category("Preempted", fx::CategoryColor::Purple),
        };
        let labels = Labels::new(profile, GroupBy::None, |name| name.into());
        let (processes, stacks) = Default::default();
        Ok(Self { profile, out, labels, scale, step, categories, processes, stacks })
    }

    fn timestamp(&self, time: Time) -> fx::Timestamp {
        fx::Timestamp::from_nanos_since_reference(nanoseconds(time.since(self.profile.meta.start)))
    }

    /// How long an entry lasts, as far as its weight tells.
    fn length(&self, entry: &Entry) -> u64 {
        if self.profile.meta.unit == Unit::Nanoseconds { entry.weight } else { 0 }
    }

    fn track(&mut self, track: &Track) {
        let (profile, source, start) = (self.profile, track.thread, self.timestamp(Time::ZERO));
        let process = self.processes.entry(source.pid);
        let process = *process.or_insert_with(|| self.out.add_process(&source.process, source.pid.0, start));
        let thread = self.out.add_thread(
            process,
            source.tid.0,
            start,
            source.has_ids() && source.tid == source.pid.main_thread(),
        );
        self.out.set_thread_name(thread, track.name());
        self.stacks.clear();

        // What rounding leaves over stays with its trace, so that many short waits add up on the right stack.
        let mut traces = FxHashMap::default();
        for (number, entry) in (0..).zip(&track.entries) {
            let (stack, rest) =
                traces.entry(entry.trace).or_insert_with(|| (self.stack(thread, entry.trace), self.step / 2));
            let weight = weigh(profile, self.scale, entry).saturating_add(*rest);
            let mut samples = (weight / self.step) as i32;
            *rest = weight % self.step;

            let state = profile.tables.traces[entry.trace].state;
            // Samples with no times are laid out a millisecond apart.
            let mut time =
                if profile.meta.has_times() { entry.time } else { Time::ZERO + Duration::from_millis(number) };
            let mut busy = if state.is_on_cpu() { self.length(entry) } else { 0 };
            // The viewer draws a stack only around its samples, so a long stretch gets one at either end.
            if state != State::Running && samples > 1 && self.length(entry) > 0 {
                self.out.add_sample(thread, self.timestamp(time), *stack, fx::CpuDelta::ZERO, 1);
                time = time + Duration::from_nanos(entry.weight - 1);
                samples -= 1;
            }
            // With no CPU time at all, the viewer would draw an empty track.
            if profile.meta.unit != Unit::Nanoseconds && state.is_on_cpu() {
                busy = 1_000_000;
            }
            self.out.add_sample(thread, self.timestamp(time), *stack, fx::CpuDelta::from_nanos(busy), samples);
        }
        if profile.meta.has_times() {
            self.span_markers(thread, &track.entries);
        }
    }

    fn stack(&mut self, thread: fx::ThreadHandle, trace: TraceId) -> Option<fx::StackHandle> {
        let tables = &self.profile.tables;
        let trace = &tables.traces[trace];
        let mut outer = Vec::new();
        self.labels.outer(trace, &mut outer);
        let base = outer.into_iter().fold(None, |top, label| self.call(thread, top, label, fx::CategoryHandle::OTHER));

        let (mut missing, known) = tables.unknown_part(trace.stack, |stack| self.stacks.get(&(base, stack)).copied());
        let mut top = known.unwrap_or(base);
        while let Some(stack) = missing.pop() {
            let location = &tables.locations[tables.stacks[stack].location];
            let category = match tables.modules[location.module].kind {
                ModuleKind::Kernel => self.categories.kernel,
                ModuleKind::Jit => self.categories.jit,
                ModuleKind::Elf | ModuleKind::Unknown => self.categories.user,
            };
            for frame in &location.frames {
                let label = self.labels.function(frame.function);
                top = self.call(thread, top, label, category);
            }
            self.stacks.insert((base, stack), top);
        }

        let category = match trace.state {
            State::Blocked => self.categories.blocked,
            State::Preempted => self.categories.preempted,
            State::Kernel => self.categories.kernel,
            State::Running | State::Unsampled => fx::CategoryHandle::OTHER,
        };
        self.labels.leaf(trace).into_iter().fold(top, |top, marker| self.call(thread, top, marker, category))
    }

    fn call(
        &mut self,
        thread: fx::ThreadHandle,
        caller: Option<fx::StackHandle>,
        label: Label,
        category: fx::CategoryHandle,
    ) -> Option<fx::StackHandle> {
        let frame = fx::Frame::Label(self.out.intern_string(self.labels.text(label)));
        let frame = fx::FrameInfo { frame, category_pair: category.into(), flags: fx::FrameFlags::empty() };
        let frame = self.out.intern_frame(thread, frame);
        Some(self.out.intern_stack(thread, caller, frame))
    }

    /// A marker for each run of entries inside one span.
    fn span_markers(&mut self, thread: fx::ThreadHandle, entries: &[Entry]) {
        let tables = &self.profile.tables;
        let (mut open, mut path, mut end) = (Vec::<(SpanId, Time)>::new(), Vec::new(), Time::ZERO);
        // Counted time is put down where it was noticed, so it says nothing about when a span ended.
        let is_timed = |entry: &&Entry| !matches!(tables.traces[entry.trace].state, State::Kernel | State::Unsampled);
        for entry in entries.iter().filter(is_timed).map(Some).chain([None]) {
            let innermost = entry.map(|entry| tables.traces[entry.trace].span);
            let spans = std::iter::successors(innermost, |&span| Some(tables.spans[span].parent));
            path.clear();
            path.extend(spans.take_while(|&span| span != SpanId::NONE));
            path.reverse();
            let kept = open.iter().zip(&path).take_while(|(open, span)| open.0 == **span).count();
            let now = entry.map_or(end, |entry| entry.time);
            for (span, start) in open.drain(kept..) {
                let timing = fx::MarkerTiming::Interval(self.timestamp(start), self.timestamp(end.min(now)));
                let marker = SpanMarker(self.out.intern_string(&tables.spans[span].name));
                self.out.add_marker(thread, timing, marker);
            }
            open.extend(path[kept..].iter().map(|&span| (span, now)));
            end = now + Duration::from_nanos(entry.map_or(0, |entry| self.length(entry)));
        }
    }
}

fn weigh(profile: &Profile, scale: Scale, entry: &Entry) -> u64 {
    scale.weigh(profile.tables.traces[entry.trace].state, Total { weight: entry.weight, entries: 1 })
}

struct SpanMarker(fx::StringHandle);

impl fx::StaticSchemaMarker for SpanMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Span";
    const DESCRIPTION: Option<&'static str> = Some("From the first sample inside the span to the last");
    const LOCATIONS: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
        .union(fx::MarkerLocations::MARKER_TABLE)
        .union(fx::MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.0
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        fx::CategoryHandle::OTHER
    }

    // The marker has no fields, so neither of these is asked for.
    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
