//! The last few seconds of samples, as the percentages that `top` shows.

use std::cmp::Reverse;

use crate::Profile;
use crate::analysis::Summary;
use crate::analysis::callers::calls_of;
use crate::analysis::ranking::function_weights;
use crate::analysis::threads::{CurrentThread, SplitWeight, current_threads};
use crate::base::text::{count, counted, percent};
use crate::base::{Tid, nanoseconds};
use crate::cli::ui::summary::{estimated_waits, whole_stacks};
use crate::profile::{Tally, Trace, Unit};

pub(super) struct Window {
    pub profile: Profile,
    pub summary: Summary,
    /// The busiest first.
    pub threads: Vec<CurrentThread>,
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
#[derive(Clone, Debug)]
pub(super) struct Neighbour {
    pub name: String,
    pub share: f64,
}

#[derive(Default)]
pub(super) struct Neighbours {
    pub callers: Vec<Neighbour>,
    pub callees: Vec<Neighbour>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimeKind {
    OnCpu,
    OffCpu,
}

impl Window {
    pub fn new(profile: Profile) -> Self {
        let mut threads = current_threads(&profile);
        let mut window = Self { summary: profile.summary(), threads: Vec::new(), profile };
        // By the tenths of a percent that are shown, so that threads which look alike keep their order.
        threads.sort_by_key(|thread| Reverse((window.usage(thread.weight.on_cpu) * 10.0).round() as u64));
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
        let meta = &self.profile.meta;
        let summary = &self.summary;
        let amount = if self.is_timed() {
            format!("{:.0}% CPU", self.usage(summary.on_cpu_ns))
        } else {
            format!("{} {}", count(summary.weight), meta.event)
        };
        let samples = counted(summary.samples, "sample");
        let lost = count(self.profile.lost_samples());
        let mut text = format!("last {:.1} s: {amount}, {samples}, {lost} lost", meta.duration.as_secs_f64());
        if summary.samples > 0 {
            text += &format!(", {}", whole_stacks(summary));
        }
        if summary.lacks_much(meta.period) {
            text += &format!("; {}", summary.unsampled_by_cause().unwrap_or_default());
        }
        if let Some(estimated) = estimated_waits(summary) {
            text += &format!("; {estimated}");
        }
        let throttled = self.profile.quality.total(Tally::Throttled);
        if throttled > 0 {
            text += &format!("; throttled {}", counted(throttled, "time"));
        }
        text
    }

    fn traces(&self, tid: Option<Tid>) -> impl Iterator<Item = (&Trace, u64)> {
        let traces = self.profile.traces().map(|(_, trace, total)| (trace, total.weight));
        traces.filter(move |(trace, _)| tid.is_none_or(|tid| self.profile.tables.threads[trace.thread].tid == tid))
    }

    /// The functions of one thread or of all.
    pub fn functions(&self, tid: Option<Tid>) -> Vec<FunctionRow> {
        let mut whole = SplitWeight::default();
        for (trace, weight) in self.traces(tid) {
            whole.add(trace.state, weight);
        }
        let mut rows = Vec::new();
        for function in function_weights(&self.profile.tables, self.traces(tid)) {
            let on_cpu = function.total - function.off_cpu;
            rows.push(FunctionRow {
                name: function.name.into(),
                // The marker of a wait owns time, but none of it on a CPU.
                own: percent(function.own.min(on_cpu), whole.on_cpu),
                total: percent(on_cpu, whole.on_cpu),
                off_cpu: percent(function.off_cpu, whole.off_cpu),
            });
        }
        rows
    }

    /// The callers and the callees of a function or marker, in one thread or in all, heaviest first.
    pub fn neighbours(&self, name: &str, tid: Option<Tid>, kind: TimeKind) -> Neighbours {
        let wants_on_cpu = kind == TimeKind::OnCpu;
        let traces = self.traces(tid).filter(|(trace, _)| trace.state.is_on_cpu() == wants_on_cpu);
        let calls = calls_of(name, &self.profile.tables, traces);
        let neighbour =
            |&(name, weight): &(&str, u64)| Neighbour { name: name.into(), share: percent(weight, calls.total) };
        Neighbours {
            callers: calls.callers.iter().map(neighbour).collect(),
            callees: calls.callees.iter().map(neighbour).collect(),
        }
    }
}
