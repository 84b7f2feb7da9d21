//! Lays out the values of pprof's samples: a count of the shown series' samples, and then the weights of each series.

use super::rows::signed;
use crate::format::frames::{DistinctNames, Scale, event_name};
use crate::format::style::Style;
use crate::profile::tables::{Table, TraceId};
use crate::profile::{ALLOC_COUNT, Profile, SeriesId, Total, Trace, Unit, without_modifiers};

/// What pprof calls a sample type.
pub(super) struct Column {
    pub name: String,
    pub unit: &'static str,
    pub series: SeriesId,
    amount: Amount,
}

/// What a column takes from a trace's total.
#[derive(Clone, Copy)]
enum Amount {
    Samples(Scale),
    OnCpu,
    WithWaits,
}

impl Amount {
    fn of(self, trace: &Trace, total: Total) -> u64 {
        match self {
            Self::Samples(scale) => scale.round(scale.weigh(trace.state, total)),
            Self::OnCpu if !trace.state.is_on_cpu() => 0,
            Self::OnCpu | Self::WithWaits => total.weight,
        }
    }
}

/// Those of the shown series come first. A series without samples has its columns too, since pprof merges and
/// compares profiles by the columns that they share.
pub(super) fn columns(profile: &Profile) -> Vec<Column> {
    let mut columns = Vec::new();
    let mut names = DistinctNames::default();
    let mut has_clock = false;
    for (id, series) in profile.series_ids().zip(profile.each_series()) {
        let mut add = |name: &str, unit, amount| {
            columns.push(Column { name: names.take(name), unit, series: id, amount });
        };
        if id == SeriesId::SHOWN {
            let scale = Scale::new(&series, &Style { count_samples: true, ..Style::default() });
            add("samples", "count", Amount::Samples(scale));
        }
        match series.unit() {
            Unit::Nanoseconds => {
                // Go's name for it is the one that Pyroscope and Parca know.
                add(if has_clock { short_name(&series, profile) } else { "cpu" }, "nanoseconds", Amount::OnCpu);
                if series.meta.off_cpu {
                    add("wall", "nanoseconds", Amount::WithWaits);
                }
                has_clock = true;
            }
            // These too are Go's names.
            Unit::Bytes if series.meta.is_level() => add("inuse_space", "bytes", Amount::OnCpu),
            Unit::Bytes => add("alloc_space", "bytes", Amount::OnCpu),
            Unit::Events if series.event() == ALLOC_COUNT => add("alloc_objects", "count", Amount::OnCpu),
            Unit::Samples if id == SeriesId::SHOWN => {}
            Unit::Events | Unit::Samples => add(short_name(&series, profile), "count", Amount::OnCpu),
        }
    }
    if let Some([_, blocks]) = profile.ledgers() {
        columns.push(Column {
            name: names.take("inuse_objects"),
            unit: "count",
            series: blocks.live,
            amount: Amount::OnCpu,
        });
    }
    columns
}

/// The name of a series' event, with its modifiers only if they tell it from another in `all`.
fn short_name<'a>(series: &'a Profile, all: &Profile) -> &'a str {
    let name = event_name(series);
    let namesakes = all.events().filter(|event| without_modifiers(event) == name).count();
    if namesakes > 1 { series.event() } else { name }
}

/// For each trace, the index and the value of each column whose series has entries of it.
pub(super) fn values(profile: &Profile, columns: &[Column]) -> Table<TraceId, Vec<(usize, u64)>> {
    let traces = &profile.tables.traces;
    let mut values = traces.map(|_| Vec::new());
    for (index, column) in columns.iter().enumerate() {
        for (trace, total) in profile.totals_of(column.series) {
            values[trace].push((index, column.amount.of(&traces[trace], total)));
        }
    }
    values
}

/// A trace's values with the zeros filled in.
pub(super) fn row(values: &[(usize, u64)], width: usize) -> Vec<i64> {
    let mut row = vec![0; width];
    for &(column, value) in values {
        row[column] = signed(value);
    }
    row
}
