//! Lays rows out as perf does: as a table, as fields or as JSON. Scripts cut these apart, so every space counts.

use std::time::Duration;

use nperf_sampler::Place;

use super::metrics::Metric;
use super::rows::{Amount, Row};
use super::tally::Tally;
use crate::base::text::{count, printable};

const AMOUNT_WIDTH: usize = 18;
const LEAST_UNIT_WIDTH: usize = 4;
const LABEL_WIDTH: usize = 32;
const LABEL_WIDTH_WITHOUT_AMOUNT: usize = 25;
const METRIC_WIDTH: usize = 35;
/// Where a row's second metric begins, on a line of its own.
const METRIC_INDENT: usize = 49;

pub(super) enum Style {
    Table { groups_thousands: bool },
    Fields { separator: String },
    Json,
}

pub(super) struct Layout {
    pub style: Style,
    pub cgroup: Option<String>,
}

impl Layout {
    /// The counts of whole runs.
    pub fn summary(&self, title: &str, rows: &[Row], tally: &Tally, lists_runs: bool) -> String {
        let body = self.body(rows, None);
        if !matches!(self.style, Style::Table { .. }) {
            return body;
        }
        let runs = if tally.runs() > 1 { format!(" ({} runs)", tally.runs()) } else { String::new() };
        let gap = if rows.is_empty() { "" } else { "\n" };
        let times = if tally.runs() > 1 { mean_time(tally, lists_runs) } else { times(tally) };
        format!("\n Performance counter stats for {}{runs}:\n\n{body}{gap}{times}\n\n", printable(title))
    }

    /// The counts of the interval that ended at `time`, after so many others.
    pub fn interval(&self, rows: &[Row], time: Duration, earlier_intervals: u64) -> String {
        const INTERVALS_A_HEADING: u64 = 25;
        let body = self.body(rows, Some(time));
        if !matches!(self.style, Style::Table { .. }) || !earlier_intervals.is_multiple_of(INTERVALS_A_HEADING) {
            return body;
        }
        let columns = match rows.first().and_then(|row| row.place) {
            Some(Place::Thread(_)) => "             comm-pid                  counts",
            Some(Place::Cpu(_)) => " CPU                    counts",
            None => "             counts",
        };
        format!("#           time{columns} {:>width$} events\n{body}", "unit", width = unit_width(rows))
    }

    fn body(&self, rows: &[Row], time: Option<Duration>) -> String {
        let unit_width = unit_width(rows);
        let lay_out = |row| match &self.style {
            Style::Table { groups_thousands } => self.table_row(row, time, unit_width, *groups_thousands),
            Style::Fields { separator } => self.fields(row, time, separator),
            Style::Json => self.json(row, time),
        };
        rows.iter().map(lay_out).collect()
    }

    fn table_row(&self, row: &Row, time: Option<Duration>, unit_width: usize, groups_thousands: bool) -> String {
        let mut start = time.map_or(String::new(), |time| stamp(time) + " ");
        match row.place {
            Some(Place::Thread(task)) => start += &format!("{:>16}-{:<8} ", printable(row.thread_name), task.tid),
            Some(Place::Cpu(cpu)) => start += &format!("CPU{cpu:<7} "),
            None => {}
        }
        let is_counted = matches!(row.amount, Amount::Counted(_));
        let mut amount = amount(row, row.decimals);
        if groups_thousands {
            amount = with_thousands_apart(amount);
        }
        let label_width = if is_counted { LABEL_WIDTH } else { LABEL_WIDTH_WITHOUT_AMOUNT };
        let unit = printable(row.unit);
        let label = printable(row.label);
        let mut text = format!("{start}{amount:>AMOUNT_WIDTH$} {unit:<unit_width$} {label:<label_width$}");
        if let Some(cgroup) = &self.cgroup {
            text += &format!(" {}", printable(cgroup));
        }
        text += &format!("{:<METRIC_WIDTH$}", row.metrics.first().map(table_metric).unwrap_or_default());
        for metric in row.metrics.iter().skip(1) {
            text += &format!("\n{start}{:METRIC_INDENT$}{:<METRIC_WIDTH$}", "", table_metric(metric));
        }
        text += &table_noise(row.noise.unwrap_or(0.0));
        if let Some(share) = row.running_share {
            text += &format!("  ({share:.2}%)");
        }
        text + "\n"
    }

    fn fields(&self, row: &Row, time: Option<Duration>, separator: &str) -> String {
        let mut start = Vec::from_iter(time.map(stamp));
        match row.place {
            Some(Place::Thread(task)) => start.push(format!("{}-{}", one_field(row.thread_name, separator), task.tid)),
            Some(Place::Cpu(cpu)) => start.push(format!("CPU{cpu}")),
            None => {}
        }
        let mut middle = vec![amount(row, row.decimals), one_field(row.unit, separator), printable(row.label).into()];
        middle.extend(self.cgroup.as_ref().map(|cgroup| one_field(cgroup, separator)));
        middle.extend(row.noise.map(|noise| format!("{noise:.2}%")));
        middle.push(format!("{:.0}", row.running_nanoseconds));
        middle.push(format!("{:.2}", row.running_share.unwrap_or(100.0)));

        let line = |middle: &[String], metric: Option<&Metric>| {
            let end = metric.map(|metric| [format!("{:.*}", metric.decimals, metric.value), metric.unit.into()]);
            [&start, middle, &end.unwrap_or_default()].concat().join(separator) + "\n"
        };
        let mut text = line(&middle, row.metrics.first());
        for metric in row.metrics.iter().skip(1) {
            text += &line(&vec![String::new(); middle.len()], Some(metric));
        }
        text
    }

    fn json(&self, row: &Row, time: Option<Duration>) -> String {
        const DECIMALS: usize = 6;
        let string = |key: &str, text: &str| format!("\"{key}\" : {}", serde_json::Value::from(printable(text)));
        let mut start = Vec::from_iter(time.map(|time| format!("\"interval\" : {}", stamp(time).trim_start())));
        match row.place {
            Some(Place::Thread(task)) => start.push(string("thread", &format!("{}-{}", row.thread_name, task.tid))),
            Some(Place::Cpu(cpu)) => start.push(string("cpu", &cpu.to_string())),
            None => {}
        }
        let mut middle =
            vec![string("counter-value", &amount(row, DECIMALS)), string("unit", row.unit), string("event", row.label)];
        middle.extend(self.cgroup.as_ref().map(|cgroup| string("cgroup", cgroup)));
        middle.extend(row.noise.map(|noise| format!("\"variance\" : {noise:.2}")));
        middle.push(format!("\"event-runtime\" : {:.0}", row.running_nanoseconds));
        middle.push(format!("\"pcnt-running\" : {:.2}", row.running_share.unwrap_or(100.0)));

        let line = |middle: &[String], metric: Option<&Metric>| {
            let (value, unit) = metric.map_or((0.0, ""), |metric| (metric.value, metric.unit));
            let end = [format!("\"metric-value\" : {value:.DECIMALS$}"), string("metric-unit", unit)];
            format!("{{{}}}\n", [&start, middle, &end].concat().join(", "))
        };
        let mut text = line(&middle, row.metrics.first());
        for metric in row.metrics.iter().skip(1) {
            text += &line(&[], Some(metric));
        }
        text
    }
}

fn unit_width(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.unit.len()).fold(LEAST_UNIT_WIDTH, usize::max)
}

fn stamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}

fn amount(row: &Row, decimals: usize) -> String {
    match row.amount {
        Amount::Counted(amount) => format!("{amount:.decimals$}"),
        Amount::NotCounted => "<not counted>".into(),
        Amount::NotSupported => "<not supported>".into(),
    }
}

fn with_thousands_apart(amount: String) -> String {
    let (whole, fraction) = amount.split_at(amount.find('.').unwrap_or(amount.len()));
    match whole.parse() {
        Ok(whole) => count(whole) + fraction,
        Err(_) => amount,
    }
}

/// A name must neither end its field, nor begin a quoted one that swallows the next.
fn one_field(name: &str, separator: &str) -> String {
    let stand_in = if separator.contains('?') { "_" } else { "?" };
    printable(name).replace(|character| character == '"' || separator.contains(character), stand_in)
}

fn table_metric(metric: &Metric) -> String {
    let &Metric { value, decimals, suffix, unit } = metric;
    let width = decimals + 5;
    format!(" # {value:width$.decimals$}{suffix} {unit}")
}

fn table_noise(percent: f64) -> String {
    if percent == 0.0 { String::new() } else { format!("  ( +-{percent:6.2}% )") }
}

fn times(tally: &Tally) -> String {
    let mut text = format!(" {:17.9} seconds time elapsed", tally.elapsed.value);
    if let Some(usage) = tally.usage {
        text += &format!("\n\n {:17.9} seconds user\n", usage.user.as_secs_f64());
        text += &format!(" {:17.9} seconds sys\n", usage.system.as_secs_f64());
    }
    text
}

fn mean_time(tally: &Tally, lists_runs: bool) -> String {
    /// Each `#` beyond the first stands for so many percent off the mean.
    const PERCENT_A_MARK: f64 = 5.0;
    const MOST_MARKS: usize = 200;
    let mean = tally.elapsed.value;
    let error = tally.elapsed.standard_error();
    // Two digits more than the first that is in doubt, down to nanoseconds.
    let decimals = 2 + (-error.log10()).ceil().clamp(0.0, 7.0) as usize;
    let mean_text = format!(" {mean:17.decimals$}");
    let mut text = String::new();
    if lists_runs {
        let indent = &mean_text[..mean_text.len() - mean_text.trim_start().len()];
        text += &format!("{indent}# Table of individual measurements:\n");
        for run in &tally.each_elapsed {
            let marks = ((100.0 * (run - mean) / run / PERCENT_A_MARK).abs() as usize).min(MOST_MARKS);
            text += &format!(" {run:17.decimals$} ({:+.decimals$}) #{}\n", run - mean, "#".repeat(marks));
        }
        text += &format!("\n{indent}# Final result:\n");
    }
    format!("{text}{mean_text} +- {error:.decimals$} seconds time elapsed{}", table_noise(tally.elapsed.noise()))
}

#[cfg(test)]
mod tests {
    use nperf_sampler::{Event, Reading};

    use super::super::lines::{Line, Source};
    use super::super::rows::rows;
    use super::super::tally::{Measurement, RowKey, Scaling};
    use super::*;

    /// Each event, its count, and for how many milliseconds of a second it had the PMU.
    const COUNTS: [(&str, u64, u64); 7] = [
        ("task-clock", 1_000_000_000, 1000),
        ("cycles", 1_500_000_000, 500),
        ("stalled-cycles-backend", 750_000_000, 1000),
        ("instructions", 1_500_000_000, 250),
        ("branches", 2_000_000, 1000),
        ("branch-misses", 50_000, 1000),
        ("cache-misses", 0, 0),
    ];

    fn printed(style: Style) -> Vec<String> {
        let mut lines = Vec::new();
        let mut measurement = Measurement { elapsed: Duration::from_secs(2), ..Measurement::default() };
        for (name, count, milliseconds) in COUNTS {
            let reading =
                Reading { count, enabled: Duration::from_secs(1), running: Duration::from_millis(milliseconds) };
            measurement.readings.insert(RowKey { line: lines.len(), place: None }, Some(reading));
            let source = Source::Events(vec![Event::named(name).unwrap()]);
            lines.push(Line { label: name.into(), user_label: String::new(), source });
        }
        let mut tally = Tally::default();
        tally.add(measurement, Scaling::ToWholeTime);
        let text = Layout { style, cgroup: None }.body(&rows(&lines, &tally), None);
        text.lines().map(|line| line.trim_end().into()).collect()
    }

    #[test]
    fn counters_that_took_turns_are_scaled_and_marked_and_make_ratios() {
        let table = [
            "          1,000.00 msec task-clock                       #    0.500 CPUs utilized",
            "     3,000,000,000      cycles                           #    3.000 GHz                      (50.00%)",
            "       750,000,000      stalled-cycles-backend           #   25.00% backend cycles idle",
            "     6,000,000,000      instructions                     #    2.00  insn per cycle",
            "                                                  #    0.12  stalled cycles per insn  (25.00%)",
            "         2,000,000      branches                         #    2.000 M/sec",
            "            50,000      branch-misses                    #    2.50% of all branches",
            "     <not counted>      cache-misses                                                  (0.00%)",
        ];
        assert_eq!(printed(Style::Table { groups_thousands: true }), table);

        let fields = printed(Style::Fields { separator: ";".into() });
        assert_eq!(fields[3], "6000000000;;instructions;250000000;25.00;2.00;insn per cycle");
        assert_eq!(fields[4], ";;;;;0.12;stalled cycles per insn");
        assert_eq!(fields[7], "<not counted>;;cache-misses;0;0.00;;");
    }

    #[test]
    fn no_name_can_leave_its_field() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let name: String =
                (0..15).map(|_| random.choice("a,;?\t\n\"\x1b é".chars().collect::<Vec<_>>()).unwrap()).collect();
            let separator = random.choice([",", ";", "\t", " ", "?", ",;"]).unwrap();
            let field = one_field(&name, separator);
            assert!(!field.contains(separator) && !field.contains(['\n', '"', '\x1b']), "{field:?}");
            assert_eq!(field.chars().count(), 15);
        }
    }
}
