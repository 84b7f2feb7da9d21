//! The last few seconds of samples, added up by thread, by function, and by caller and callee.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Profile;
use crate::analysis::Summary;
use crate::analysis::ranking::function_weights;
use crate::base::text::{count, counted, percent};
use crate::base::{Tid, nanoseconds};
use crate::profile::Tally;
use crate::profile::Trace;
use crate::profile::tables::StackId;
use crate::profile::{TRUNCATED, Unit};

pub(super) struct Window {
    pub profile: Profile,
    pub summary: Summary,
    /// The busiest first.
    pub threads: Vec<ThreadRow>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ThreadRow {
    pub tid: u32,
    pub name: String,
    pub on_cpu: u64,
    pub off_cpu: u64,
}

/// Percentages: `own` and `total` of the time on CPU, and `off_cpu` of the time off it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FunctionRow {
    pub name: String,
    pub own: f64,
    pub total: f64,
    pub off_cpu: f64,
}

/// A caller or callee, with its percentage of the function's time.
pub(super) type Neighbour = (String, f64);

/// Among the callees, the time in the function itself.
const ITSELF: &str = "[self]";

impl Window {
    pub fn new(profile: Profile) -> Self {
        let mut threads = BTreeMap::<Tid, ThreadRow>::new();
        for (_, trace, total) in profile.traces() {
            let thread = &profile.tables.threads[trace.thread];
            let row = threads.entry(thread.tid).or_default();
            // A thread's later name comes with later traces.
            if *row.name != *thread.name {
                row.name = thread.name.to_string();
            }
            row.tid = thread.tid.0;
            *(if trace.state.is_on_cpu() { &mut row.on_cpu } else { &mut row.off_cpu }) += total.weight;
        }
        let mut window = Self { summary: profile.summary(), threads: Vec::new(), profile };
        let mut threads: Vec<_> = threads.into_values().collect();
        // By the figure that is shown, so that threads which look alike keep their order.
        threads.sort_by_key(|row| Reverse((window.usage(row.on_cpu) * 10.0).round() as u64));
        window.threads = threads;
        window
    }

    /// Whether weights are times.
    pub fn is_timed(&self) -> bool {
        self.profile.unit() == Unit::Nanoseconds
    }

    pub fn has_waits(&self) -> bool {
        self.profile.meta.off_cpu
    }

    /// A weight as a percentage of one CPU, or of all events.
    pub fn usage(&self, weight: u64) -> f64 {
        percent(weight, if self.is_timed() { nanoseconds(self.profile.meta.duration) } else { self.summary.weight })
    }

    /// How much was sampled, and how well.
    pub fn headline(&self) -> String {
        let (meta, summary) = (&self.profile.meta, &self.summary);
        let amount = match self.is_timed() {
            true => format!("{:.0}% CPU", self.usage(summary.on_cpu_ns)),
            false => format!("{} {}", count(summary.weight), meta.event),
        };
        let (samples, lost) = (counted(summary.samples, "sample"), count(self.profile.lost_samples()));
        let mut text = format!("last {:.1} s: {amount}, {samples}, {lost} lost", meta.duration.as_secs_f64());
        if summary.samples > 0 {
            // Rounded down, so that 100% means every one.
            text += &format!(", {:.1}% of stacks whole", (summary.percent_whole() * 10.0).floor() / 10.0);
        }
        if summary.lacks_much(meta.period) {
            text += &format!("; {}", summary.unsampled_by_cause().unwrap_or_default());
        }
        let throttled = self.profile.quality.total(Tally::Throttled);
        if throttled > 0 {
            text += &format!("; throttled {}", counted(throttled, "time"));
        }
        text
    }

    fn traces(&self, tid: Option<u32>) -> impl Iterator<Item = (&Trace, u64)> {
        let traces = self.profile.traces().map(|(_, trace, total)| (trace, total.weight));
        traces.filter(move |(trace, _)| tid.is_none_or(|tid| self.profile.tables.threads[trace.thread].tid == Tid(tid)))
    }

    /// The functions of one thread or of all.
    pub fn functions(&self, tid: Option<u32>) -> Vec<FunctionRow> {
        let sum = |on_cpu| self.traces(tid).filter(|row| row.0.state.is_on_cpu() == on_cpu).map(|row| row.1).sum();
        let (on_cpu, off_cpu) = (sum(true), sum(false));
        let rows = function_weights(&self.profile.tables, self.traces(tid)).into_iter().map(|row| FunctionRow {
            name: row.name.into(),
            // The marker of a wait owns time, but none of it on a CPU.
            own: percent(row.own.min(row.total - row.off_cpu), on_cpu),
            total: percent(row.total - row.off_cpu, on_cpu),
            off_cpu: percent(row.off_cpu, off_cpu),
        });
        rows.collect()
    }

    /// The callers and the callees of a function or marker, on or off CPU, heaviest first. Each counts once a stack.
    pub fn neighbours(&self, name: &str, tid: Option<u32>, on_cpu: bool) -> [Vec<Neighbour>; 2] {
        let tables = &self.profile.tables;
        let function = tables.functions.iter().find(|row| **row.1 == *name).map(|row| row.0);
        let mut holds_it = tables.stacks.map(|_| false);
        for (id, node) in tables.stacks.iter().filter(|row| row.0 != StackId::EMPTY) {
            let frames = &tables.locations[node.location].frames;
            holds_it[id] = holds_it[node.caller] || frames.iter().any(|frame| Some(frame.function) == function);
        }
        // For each name, its weight and the last stack that added to it.
        let (mut sides, mut whole) = ([BTreeMap::new(), BTreeMap::new()], 0);
        let traces = self.traces(tid).filter(|(trace, _)| trace.state.is_on_cpu() == on_cpu);
        let traces =
            traces.filter(|(trace, _)| holds_it[trace.stack] || trace.leaf_markers().any(|marker| marker == name));
        for (number, (trace, weight)) in traces.enumerate() {
            whole += weight;
            let mut credit = |side: usize, neighbour| {
                let (sum, last) = sides[side].entry(neighbour).or_insert((0, None));
                *sum += if last.replace(number) == Some(number) { 0 } else { weight };
            };
            let frames = tables.frames_of(trace.stack).map(|frame| &*tables.functions[frame.function]);
            let mut inner = ITSELF;
            let markers: Vec<&str> = trace.leaf_markers().rev().collect();
            for outer in markers.into_iter().chain(frames).chain(trace.cut.map(|_| TRUNCATED)) {
                if inner == name {
                    credit(0, outer);
                }
                if outer == name {
                    credit(1, inner);
                }
                inner = outer;
            }
        }
        sides.map(|side| {
            let mut rows: Vec<_> = side.into_iter().collect();
            rows.sort_by_key(|&(_, (weight, _))| Reverse(weight));
            rows.into_iter().map(|(name, (weight, _))| (name.into(), percent(weight, whole))).collect()
        })
    }
}
