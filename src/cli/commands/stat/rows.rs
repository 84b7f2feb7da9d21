//! Turns a tally into the rows that are printed, whatever their layout.

use nperf_sampler::Place;

use super::lines::Line;
use super::metrics::{Divisors, Meaning, Metric};
use super::tally::{RowKey, Tally};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Amount {
    /// In the row's unit.
    Counted(f64),
    NotCounted,
    NotSupported,
}

pub(super) struct Row<'a> {
    pub place: Option<Place>,
    /// If the place is a thread. It is the target's own text.
    pub thread_name: &'a str,
    pub amount: Amount,
    pub decimals: usize,
    pub unit: &'a str,
    pub label: &'a str,
    /// The standard error in percent, if there were several runs.
    pub noise: Option<f64>,
    pub running_nanoseconds: f64,
    /// For how much of the time it was counted, in percent, unless that was all of it.
    pub running_share: Option<f64>,
    pub metrics: Vec<Metric>,
}

/// In the order of the lines, and within each the busiest thread first.
pub(super) fn rows<'a>(lines: &'a [Line], tally: &'a Tally) -> Vec<Row<'a>> {
    let meanings: Vec<_> =
        lines.iter().map(|line| line.events().first().map(Meaning::of).unwrap_or_default()).collect();
    let mut divisors = Divisors::new(tally.elapsed.value);
    for (key, counted) in &tally.rows {
        divisors.note(&meanings[key.line], key.place, counted.count.value);
    }
    let mut ordered: Vec<_> = tally.rows.iter().collect();
    let rank = |key: &RowKey, count: f64| if matches!(key.place, Some(Place::Thread(_))) { count as u64 } else { 0 };
    ordered.sort_by_key(|(key, counted)| (key.line, std::cmp::Reverse(rank(key, counted.count.value))));

    let mut rows = Vec::new();
    for (key, counted) in ordered {
        let line = &lines[key.line];
        let (scale, unit) = line.scale_and_unit();
        let count = counted.count.value;
        let running = counted.running.value;
        let enabled = counted.enabled.value;
        let (amount, metrics) = if running > 0.0 {
            (Amount::Counted(count * scale), divisors.metrics(&meanings[key.line], key.place, count, count * scale))
        } else if counted.is_supported {
            (Amount::NotCounted, Vec::new())
        } else {
            (Amount::NotSupported, Vec::new())
        };
        let thread_name = match key.place {
            Some(Place::Thread(task)) => tally.thread_names.get(&task).map_or("", String::as_str),
            _ => "",
        };
        let lacks_kernel = tally.lacks_kernel && line.events().iter().any(|event| event.kernel);
        rows.push(Row {
            place: key.place,
            thread_name,
            amount,
            decimals: if scale.fract() == 0.0 { 0 } else { 2 },
            unit,
            label: if lacks_kernel { &line.user_label } else { &line.label },
            noise: (tally.runs() > 1).then(|| counted.count.noise()),
            running_nanoseconds: running,
            running_share: (running < enabled).then(|| 100.0 * running / enabled),
            metrics,
        });
    }
    rows
}
