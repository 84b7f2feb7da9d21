//! Loads the runs of both sides, checks that they can be compared, and writes the comparison.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::flags::{DiffArgs, Kind, Output};
use super::tables::Report;
use super::{graph, json};
use crate::analysis::diff::{Comparison, compare, names, side_by_side};
use crate::analysis::folded_counts;
use crate::analysis::merge::measure;
use crate::base::text::percent;
use crate::cli::args::filters::Filters;
use crate::cli::args::inputs;
use crate::cli::outputs::parallel;
use crate::cli::ui::summary::estimated_waits;
use crate::cli::ui::{Console, stdout, warnings};
use crate::format::file::{Destination, Earlier};
use crate::format::html;
use crate::profile::SeriesId;
use crate::{Error, ErrorKind, Profile, Result};

/// Every error exits with 2, so that a script can take 1 to mean a regression.
const REGRESSION_STATUS: u8 = 1;
const ERROR_STATUS: u8 = 2;
/// A smaller share of functions that cannot be judged is not worth a warning.
const LEAST_PERCENT_UNMATCHED: f64 = 5.0;

pub(crate) fn run(args: DiffArgs, console: Console) -> ExitCode {
    diff(&args, console).unwrap_or_else(|error| {
        console.error(error);
        ExitCode::from(ERROR_STATUS)
    })
}

fn diff(args: &DiffArgs, console: Console) -> Result<ExitCode> {
    let filter = args.filters.build()?.for_roots(args.group_by);
    let outputs = args.outputs()?;
    let times = args.times()?;
    let mut profiles = Vec::new();
    let mut labels = Vec::new();
    for (paths, time) in args.sides().into_iter().zip(times) {
        for path in paths {
            let mut filter = filter.clone();
            filter.time = time;
            profiles.push(load(path, filter, args, console)?);
            labels.push(path.display().to_string());
        }
    }
    check_comparable(&profiles, &labels, console)?;
    names::unify(&mut profiles);
    let first_new = args.sides()[0].len();
    let sides = [&profiles[..first_new], &profiles[first_new..]];
    refuse_repeated_runs(sides[0], &labels)?;
    refuse_repeated_runs(sides[1], &labels[first_new..])?;
    let comparison = compare(sides, args.basis(&profiles[0]))?;
    if args.fail_above.is_some() || args.fail_total_above.is_some() {
        for (profile, label) in profiles.iter().zip(&labels) {
            check_count_is_known(profile, label)?;
        }
    }
    if args.fail_above.is_some() {
        warn_of_unmatched(&comparison, console);
    }

    let report = Report::new(&comparison, sides, args);
    let fill = |output: &Output, out: &mut dyn Write| match output.kind {
        Kind::Table if output.path.is_none() => out.write_all(report.plain(stdout::width()).as_bytes()),
        Kind::Table => out.write_all(report.plain(None).as_bytes()),
        Kind::Markdown => out.write_all(report.markdown().as_bytes()),
        Kind::Json => writeln!(out, "{:#}", json::table(&report)),
        Kind::Svg => graph::write(sides, &comparison, &report.labels, &args.style(), out),
        Kind::Html => {
            let mut style = args.style();
            style.title.get_or_insert_with(|| report.labels.join(" → "));
            style.page.comparison = Some(json::for_page(&report));
            html::write(&side_by_side(sides)?, &style, out)
        }
    };
    write_all(&outputs, fill, console)?;
    Ok(if report.has_failed() { ExitCode::from(REGRESSION_STATUS) } else { ExitCode::SUCCESS })
}

/// A run that stands twice would make the spread look smaller than it is.
fn refuse_repeated_runs(runs: &[Profile], labels: &[String]) -> Result<()> {
    let mut seen = HashMap::new();
    for (run, label) in runs.iter().zip(labels) {
        let path = if run.started_at().is_some() { None } else { Some(label) };
        if let Some(first) = seen.insert((path, run.started_at(), &run.meta.host, run.summary().weight), label) {
            let error = Error::new(ErrorKind::InvalidInput, format!("{first} and {label} are the same run"));
            return Err(error.with_cure("give each run once"));
        }
    }
    Ok(())
}

/// Tries every output, and returns the first failure.
fn write_all(
    outputs: &[Output],
    fill: impl Fn(&Output, &mut dyn Write) -> io::Result<()> + Sync,
    console: Console,
) -> Result<()> {
    let write = |output: &Output| {
        let Some(path) = output.path else { return stdout::stream(|out| fill(output, out)) };
        let cannot_write = |cause| Error::io(format_args!("write {}", path.display()), &cause);
        let destination = Destination::of(path).map_err(cannot_write)?;
        destination.replace(Earlier::Discard, |out| fill(output, out)).map_err(cannot_write)?;
        Ok(())
    };
    let outcomes = parallel::write_all(outputs, write);
    for (output, outcome) in outputs.iter().zip(&outcomes) {
        if outcome.is_ok()
            && let Some(path) = output.path
        {
            console.say(format_args!("wrote {}", path.display()));
        }
    }
    outcomes.into_iter().collect()
}

fn load(path: &Path, mut filter: Filters, args: &DiffArgs, console: Console) -> Result<Profile> {
    let mut whole = inputs::open_during(path, &mut filter.time)?;
    args.show.apply(&mut whole, &path.display().to_string())?;
    // What lives at the end of a stretch follows from other series.
    if !whole.meta.is_level() {
        whole.others.clear();
    }
    let profile = filter.apply(&whole, console)?.alone(SeriesId::SHOWN);
    let summary = profile.summary();
    for warning in warnings::of_stored(&profile, &summary) {
        console.warn(format_args!("{}: {warning}", path.display()));
    }
    if let Some(estimated) = estimated_waits(&summary) {
        console.say(format_args!("{}: {estimated}", path.display()));
    }
    if summary.weight == 0 {
        let why = if filter.keep_all_samples() { "it has no samples" } else { "the filter leaves no samples" };
        return Err(Error::new(ErrorKind::InvalidData, format!("cannot compare {}: {why}", path.display())));
    }
    if args.no_inline { profile.without_inlined_frames() } else { Ok(profile) }
}

fn check_comparable(profiles: &[Profile], labels: &[String], console: Console) -> Result<()> {
    let ours = measure(&profiles[0].meta);
    for (profile, label) in profiles.iter().zip(labels) {
        let theirs = measure(&profile.meta);
        if ours != theirs {
            let first = &labels[0];
            let message = format!(
                "cannot compare profiles in different units: {first} counts {ours}, and {label} counts {theirs}"
            );
            return Err(Error::new(ErrorKind::InvalidData, message).with_cure(
                "record the same event for both, or turn both into folded stacks with `nperf report --weight samples`",
            ));
        }
    }
    let has_waits = |profile: &&Profile| profile.stacks().any(|stack| !stack.state().is_on_cpu());
    let with_waits = profiles.iter().filter(has_waits).count();
    if with_waits > 0 && with_waits < profiles.len() {
        let some = if with_waits == 1 { "one of the profiles has" } else { "some of the profiles have" };
        console.warn(format_args!("only {some} off-CPU time\n  --state running compares CPU time alone"));
    }
    Ok(())
}

/// Noise cannot be told from change without the number of samples.
fn check_count_is_known(profile: &Profile, label: &str) -> Result<()> {
    if folded_counts::is_sample_count_known(profile) {
        return Ok(());
    }
    let message = format!("cannot judge {label}: its weights are no counts, and do not show how many samples it holds");
    Err(Error::new(ErrorKind::InvalidData, message)
        .with_cure("compare native files, or write the folded stacks with `--weight samples`"))
}

fn warn_of_unmatched(comparison: &Comparison, console: Console) {
    let share_of_side = |side: usize| {
        let unmatched = comparison.rows.iter().filter(|row| !row.is_judged());
        let weight = unmatched.map(|row| row.own.parts[side].weight).sum();
        percent(weight, comparison.wholes[side].weight)
    };
    let share = share_of_side(0).max(share_of_side(1));
    if share >= LEAST_PERCENT_UNMATCHED {
        console.warn(format_args!(
            "{share:.0}% of a profile is in unnamed functions, which cannot be matched across builds \
             and are not judged\n  \
             name them first: nperf report -i FILE --debug-dir FOLDER -o named.data"
        ));
    }
}
