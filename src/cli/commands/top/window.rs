//! The last few seconds of samples, as the percentages that `top` shows.

use std::cmp::Reverse;

use crate::Profile;
use crate::analysis::Summary;
use crate::analysis::callers::calls_of;
use crate::analysis::ranking::function_weights;
use crate::analysis::threads::{CurrentThread, SplitWeight, current_threads};
use crate::base::text::{count, counted, percent};
use crate::base::{Tid, nanoseconds};
use crate::cli::ui::summary::{estimated_waits, whole_stacks, whole_weight};
use crate::profile::{SeriesId, State, Tally, Trace, Unit};

/// With more series than this, as from a glob of tracepoints, those that have no samples are skipped.
const FEW_SERIES: usize = 8;

pub(super) struct Window {
    /// Every series, in the order of the events.
    all: Profile,
    /// The one that the other fields are about.
    pub series: SeriesId,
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    Back,
}

impl Window {
    /// It shows the first series.
    pub fn new(all: Profile) -> Self {
        Self::of_series(all, SeriesId::SHOWN)
    }

    /// The same stretch of time in that series.
    pub fn showing(self, series: SeriesId) -> Self {
        if series == self.series { self } else { Self::of_series(self.all, series) }
    }

    fn of_series(all: Profile, series: SeriesId) -> Self {
        let profile = all.alone(series);
        let mut threads = current_threads(&profile);
        let mut window = Self { summary: profile.summary(), threads: Vec::new(), profile, all, series };
        // By the tenths of a percent that are shown, so that threads which look alike keep their order.
        threads.sort_by_key(|thread| Reverse((window.usage(thread.weight.on_cpu) * 10.0).round() as u64));
        window.threads = threads;
        window
    }

    pub fn has_several_series(&self) -> bool {
        !self.all.others.is_empty()
    }

    /// The series to begin with if the user names none. Of many, that is not known until one has samples.
    pub fn first_series(&self) -> Option<SeriesId> {
        self.all.series_ids().find(|&series| self.is_worth_a_look(series))
    }

    fn is_worth_a_look(&self, series: SeriesId) -> bool {
        self.all.series_ids().len() <= FEW_SERIES || !self.all.totals_of(series).is_empty()
    }

    /// The series after this one or before it, going round. It is `None` if there is no other that is worth a look.
    pub fn series_beside(&self, direction: Direction) -> Option<SeriesId> {
        let mut others: Vec<_> = self.all.series_ids().collect();
        others.rotate_left(self.series.0.into());
        others.remove(0);
        if direction == Direction::Back {
            others.reverse();
        }
        others.into_iter().find(|&series| self.is_worth_a_look(series))
    }

    /// The other series that have samples, by their events and their numbers of samples, the most first.
    pub fn other_series(&self) -> Vec<(&str, u64)> {
        let traces = &self.all.tables.traces;
        let mut others = Vec::new();
        for (series, event) in self.all.series_ids().zip(self.all.events()) {
            let sampled = self.all.totals_of(series).into_iter().filter(|&(id, _)| traces[id].state == State::Running);
            let samples: u64 = sampled.map(|(_, total)| total.entries).sum();
            if series != self.series && samples > 0 {
                others.push((event, samples));
            }
        }
        others.sort_by_key(|&(_, samples)| Reverse(samples));
        others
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
        } else if self.has_several_series() {
            whole_weight(&self.profile, summary.weight)
        } else {
            format!("{} {}", count(summary.weight), meta.event)
        };
        let samples = counted(summary.samples, if meta.is_level() { "stack" } else { "sample" });
        let lost = count(self.profile.lost_samples());
        let mut text = format!("last {:.1} s", meta.duration.as_secs_f64());
        if self.has_several_series() {
            text += &format!(" of {} ({}/{})", meta.event, self.series.0 + 1, self.all.events().count());
        }
        text += &format!(": {amount}, {samples}, {lost} lost");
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
