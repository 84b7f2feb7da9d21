//! Loads two profiles, checks that they can be compared, and writes the comparison.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use super::flags::{DiffArgs, Kind, Output};
use super::graph;
use super::tables::Report;
use crate::analysis::diff::{Comparison, compare, folded_counts, names};
use crate::analysis::merge::measure;
use crate::base::text::percent;
use crate::cli::args::filters::Filters;
use crate::cli::args::inputs;
use crate::cli::outputs::parallel;
use crate::cli::ui::summary::estimated_waits;
use crate::cli::ui::{Console, stdout, warnings};
use crate::format::file::{Destination, Earlier};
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
    let filter = args.filters.build()?;
    let outputs = args.outputs()?;
    let mut profiles = [load(&args.before, &filter, args, console)?, load(&args.after, &filter, args, console)?];
    let labels = [&args.before, &args.after].map(|path| path.display().to_string());
    check_comparable(&profiles, &labels, console)?;
    names::unify(&mut profiles);
    let comparison = compare(&profiles, args.basis())?;
    if args.fail_above.is_some() {
        for (profile, label) in profiles.iter().zip(&labels) {
            check_count_is_known(profile, label)?;
        }
        warn_of_unmatched(&comparison, console);
    }

    let report = Report::new(&comparison, &profiles, &labels, args);
    let fill = |output: &Output, out: &mut dyn Write| match output.kind {
        Kind::Table if output.path.is_none() => out.write_all(report.plain(stdout::width()).as_bytes()),
        Kind::Table => out.write_all(report.plain(None).as_bytes()),
        Kind::Markdown => out.write_all(report.markdown().as_bytes()),
        Kind::Svg => graph::write(&profiles, &comparison, &labels, &args.style(), out),
    };
    write_all(&outputs, fill, console)?;
    Ok(if report.failures > 0 { ExitCode::from(REGRESSION_STATUS) } else { ExitCode::SUCCESS })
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

fn load(path: &Path, filter: &Filters, args: &DiffArgs, console: Console) -> Result<Profile> {
    let mut whole = inputs::open(path)?;
    args.show.apply(&mut whole, &path.display().to_string())?;
    whole.others.clear();
    let profile = filter.apply(&whole, console)?;
    let summary = profile.summary();
    for warning in warnings::of_stored(&profile, &summary) {
        console.warn(format_args!("{}: {warning}", path.display()));
    }
    if let Some(estimated) = estimated_waits(&summary) {
        console.say(format_args!("{}: {estimated}", path.display()));
    }
    if summary.weight == 0 {
        let why = if filter.is_empty() { "it has no samples" } else { "the filter leaves no samples" };
        return Err(Error::new(ErrorKind::InvalidData, format!("cannot compare {}: {why}", path.display())));
    }
    if args.no_inline { profile.without_inlined_frames() } else { Ok(profile.into_owned()) }
}

fn check_comparable([a, b]: &[Profile; 2], [name_a, name_b]: &[String; 2], console: Console) -> Result<()> {
    let ours = measure(&a.meta);
    let theirs = measure(&b.meta);
    if ours != theirs {
        let message =
            format!("cannot compare profiles in different units: {name_a} counts {ours}, and {name_b} counts {theirs}");
        return Err(Error::new(ErrorKind::InvalidData, message).with_cure(
            "record the same event for both, or turn both into folded stacks with `nperf report --weight samples`",
        ));
    }
    let has_waits = |profile: &Profile| profile.stacks().any(|stack| !stack.state().is_on_cpu());
    if has_waits(a) != has_waits(b) {
        console.warn("only one of the profiles has off-CPU time\n  --state running compares CPU time alone");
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
