//! Repeats the runs, and prints their counts at the end or interval by interval.

use std::ffi::OsStr;
use std::process::{Command, ExitCode};
use std::time::Duration;

use super::flags::StatArgs;
use super::layout::{Layout, Style};
use super::lines::{Line, lines_for};
use super::output::Output;
use super::rows::{Amount, Row, rows};
use super::run::{Run, Wake};
use super::tally::{Measurement, Scaling, Tally};
use crate::cli::os::{Signals, inherited};
use crate::cli::recording::child::exit_like;
use crate::cli::ui::Console;
use crate::{Error, ErrorKind, Result};

pub(crate) fn run(args: StatArgs, console: Console) -> Result<ExitCode> {
    let targets = args.targets()?;
    let lines = lines_for(&args)?;
    let mut printer = Printer::new(&args, &lines)?;
    let signals = Signals::install()?;

    let repeats_forever = args.repeat == 0;
    let mut tally = Tally::default();
    let mut status = None;
    let mut is_first = true;
    let mut was_signalled = false;
    while !was_signalled && (is_first || repeats_forever || tally.runs() < args.repeat as usize) {
        if args.sync {
            rustix::fs::sync();
        }
        run_script("--pre", args.pre.as_deref())?;
        let mut run = Run::begin(&args, &targets, &lines, &signals)?;
        if std::mem::take(&mut is_first) && !args.names_no_target() {
            console.warn_of_each(run.warnings());
        }
        let counted = count(&mut run, &args, &mut printer);
        status = run.end(console);
        let (measurement, wake) = counted?;
        was_signalled = wake == Wake::Signalled || signals.take_stop();
        run_script("--post", args.post.as_deref())?;

        // A run that was cut short would spoil the mean of the whole ones.
        if wake != Wake::Signalled || tally.runs() == 0 {
            tally.add(measurement, printer.scaling);
        }
        if repeats_forever {
            printer.summary(&std::mem::take(&mut tally))?;
        }
    }
    if args.interval.is_none() && !repeats_forever {
        printer.summary(&tally)?;
    }
    Ok(match status {
        Some(status) if !was_signalled => exit_like(status),
        _ => ExitCode::SUCCESS,
    })
}

/// Counts until the run is over, and prints its intervals if there are any.
fn count(run: &mut Run, args: &StatArgs, printer: &mut Printer) -> Result<(Measurement, Wake)> {
    let timeout = args.timeout.unwrap_or(Duration::MAX);
    let mut wake = run.wait_out_delay()?;
    let mut earlier = Measurement::default();
    let mut intervals = 0;
    loop {
        if wake == Wake::TimeIsUp {
            let next_print = args.interval.map_or(Duration::MAX, |length| next_multiple(earlier.elapsed, length));
            wake = run.wait_until(next_print.min(timeout));
        }
        let measurement = run.measure();
        if args.interval.is_some() {
            printer.interval(measurement.since(&earlier), measurement.elapsed, intervals)?;
        }
        intervals += 1;
        let has_all_intervals = args.interval_count.is_some_and(|wanted| intervals >= wanted.get());
        if wake != Wake::TimeIsUp || measurement.elapsed >= timeout || has_all_intervals {
            return Ok((measurement, wake));
        }
        earlier = measurement;
    }
}

/// Intervals end at multiples of their length, so that the time spent printing does not add up.
fn next_multiple(time: Duration, length: Duration) -> Duration {
    time + length - Duration::from_nanos((time.as_nanos() % length.as_nanos()) as u64)
}

fn run_script(flag: &str, script: Option<&OsStr>) -> Result<()> {
    let Some(script) = script else { return Ok(()) };
    let mut command = Command::new("/bin/sh");
    inherited::pass_on(command.arg("-c").arg(script));
    let status = command.status().map_err(|cause| Error::io("run /bin/sh", &cause))?;
    if !status.success() {
        let message = format!("the command of {flag} failed ({status})");
        return Err(Error::new(ErrorKind::Other, message).with_cure("add `|| true` to it if that does not matter"));
    }
    Ok(())
}

struct Printer<'a> {
    args: &'a StatArgs,
    lines: &'a [Line],
    layout: Layout,
    scaling: Scaling,
    output: Output,
}

impl<'a> Printer<'a> {
    fn new(args: &'a StatArgs, lines: &'a [Line]) -> Result<Self> {
        let style = match args.field_separator.as_deref() {
            Some("\\t") => Style::Fields { separator: "\t".into() },
            Some(separator) => Style::Fields { separator: separator.into() },
            None if args.json_output => Style::Json,
            None => Style::Table { groups_thousands: !args.no_big_num && locale_is_english() },
        };
        let layout = Layout { style, cgroup: args.cgroup.clone() };
        let scaling = if args.no_scale { Scaling::None } else { Scaling::ToWholeTime };
        Ok(Self { args, lines, layout, scaling, output: Output::plan(args)? })
    }

    fn summary(&mut self, tally: &Tally) -> Result<()> {
        let text = self.layout.summary(&self.args.title(), &self.rows(tally), tally, self.args.table);
        self.output.write(&text)
    }

    fn interval(&mut self, measurement: Measurement, time: Duration, earlier_intervals: u64) -> Result<()> {
        let mut tally = Tally::default();
        tally.add(measurement, self.scaling);
        let text = self.layout.interval(&self.rows(&tally), time, earlier_intervals);
        self.output.write(&text)
    }

    /// Of all the threads of a machine, most have nothing to show.
    fn rows(&self, tally: &'a Tally) -> Vec<Row<'a>> {
        let mut rows = rows(self.lines, tally);
        if self.args.per_thread && self.args.names_no_target() {
            rows.retain(|row| matches!(row.amount, Amount::Counted(amount) if amount > 0.0));
        }
        rows
    }
}

/// perf sets thousands apart as the locale does. nperf knows the English way, and otherwise leaves numbers plain.
fn locale_is_english() -> bool {
    let mut values = ["LC_ALL", "LC_NUMERIC", "LANG"].into_iter().filter_map(|name| std::env::var(name).ok());
    values.find(|locale| !locale.is_empty()).is_some_and(|locale| locale.starts_with("en_"))
}
