//! `nperf diff`: what got slower or faster between two profiles, and a gate for CI.

mod compare;
mod folded_counts;
mod graph;
mod names;
mod tables;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::filters::{FilterArgs, Filters};
use super::vocabulary::FLAGS;
use super::{Console, inputs, summary, table};
use crate::analysis::merge::measure;
use crate::base::text::percent;
use crate::format::file::{Destination, Earlier};
use crate::format::{GroupBy, Style, SvgStyle};
use crate::{Error, ErrorKind, Profile, Result};
use compare::Comparison;
use tables::Report;

#[derive(Args, Debug)]
pub(super) struct DiffArgs {
    /// The profile from before
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The profile from after
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Exit with 1 if a function's share grows by more than this many points, beyond noise, and its time grows too
    #[arg(long, value_name = "PERCENT", value_parser = threshold)]
    fail_above: Option<f64>,
    /// Compare weights, not shares; a point is then 1% of all of A
    #[arg(long)]
    absolute: bool,
    /// List at most this many functions
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
    /// A file to write besides the table; repeatable. .svg is a differential flame graph, .md Markdown, .txt the table
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format for stdout, or for files whose ending names none
    #[arg(long, value_enum)]
    format: Option<Kind>,
    /// The title of the graph and of the Markdown
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Draw the graph's root at the top
    #[arg(long)]
    inverted: bool,
    /// The graph's root frames
    #[arg(long, value_enum, default_value_t, value_name = "WHAT")]
    group_by: GroupBy,
    /// Drop inlined frames
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Kind {
    #[value(alias = "text")]
    Table,
    #[value(alias = "md")]
    Markdown,
    Svg,
}

impl Kind {
    fn of_ending(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "txt" => Some(Self::Table),
            "md" | "markdown" => Some(Self::Markdown),
            "svg" => Some(Self::Svg),
            _ => None,
        }
    }
}

fn threshold(text: &str) -> Result<f64, String> {
    let points = text.trim_end_matches('%').parse().ok().filter(|points: &f64| points.is_finite() && *points >= 0.0);
    points.ok_or_else(|| "give a percentage, as in 5%".into())
}

/// Every error exits with 2, so that a script can take 1 to mean a regression.
pub(super) fn run(args: DiffArgs, console: Console) -> ExitCode {
    match diff(&args, console) {
        Ok(exceeded) => ExitCode::from(u8::from(exceeded)),
        Err(error) => {
            console.error(error);
            ExitCode::from(2)
        }
    }
}

/// Returns whether the threshold was exceeded.
fn diff(args: &DiffArgs, console: Console) -> Result<bool> {
    let filter = args.filters.build()?;
    let (files, on_stdout) = plan(args)?;
    let mut profiles = [load(&args.before, &filter, args, console)?, load(&args.after, &filter, args, console)?];
    let labels = [&args.before, &args.after].map(|path| path.display().to_string());
    check_comparable(&profiles, &labels, console)?;
    names::unify(&mut profiles);
    let comparison = compare::compare(&profiles, args.absolute)?;
    if args.fail_above.is_some() {
        profiles.iter().zip(&labels).try_for_each(|(profile, label)| check_count_is_known(profile, label))?;
        warn_of_unmatched(&comparison, console);
    }

    let report = Report::new(&comparison, &profiles, &labels, args);
    let svg = SvgStyle { inverted: args.inverted, ..SvgStyle::default() };
    let style =
        Style { title: args.title.clone(), group_by: args.group_by, svg, vocabulary: FLAGS, ..Style::default() };
    let write = |kind, width, out: &mut dyn Write| match kind {
        Kind::Table => out.write_all(report.plain(width).as_bytes()),
        Kind::Markdown => out.write_all(report.markdown().as_bytes()),
        Kind::Svg => graph::write(&profiles, &comparison, &labels, &style, args.absolute, out),
    };
    table::stream(|out| write(on_stdout, table::terminal_size(&std::io::stdout()).map(|(width, _)| width), out))?;
    let outcomes = files.iter().map(|(path, kind)| {
        let written = Destination::of(path).and_then(|to| to.replace(Earlier::Discard, |out| write(*kind, None, out)));
        written.map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))?;
        console.say(format_args!("wrote {}", path.display()));
        Ok(())
    });
    // Every file is tried before the first failure is returned.
    outcomes.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
    Ok(report.failures > 0)
}

/// The files to write, and what goes to stdout.
fn plan(args: &DiffArgs) -> Result<(Vec<(&Path, Kind)>, Kind)> {
    let mut files = Vec::new();
    let mut on_stdout = args.format;
    for path in args.output.iter().filter(|&path| path != "-") {
        let kind = Kind::of_ending(path).or_else(|| on_stdout.take().or(args.format)).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("the ending of {} names no format for a diff", path.display()))
                .with_cure("end it in .svg, .md or .txt, or give --format")
        })?;
        let checked = Destination::of(path).and_then(|to| to.check(Earlier::Discard));
        checked.map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause))?;
        inputs::refuse_to_replace(&[args.before.clone(), args.after.clone()], path)?;
        files.push((&**path, kind));
    }
    let on_stdout = if args.output.iter().any(|path| path == "-") { args.format } else { on_stdout };
    Ok((files, on_stdout.unwrap_or(Kind::Table)))
}

fn load(path: &Path, filter: &Filters, args: &DiffArgs, console: Console) -> Result<Profile> {
    let whole = inputs::open(path)?;
    let profile = filter.apply(&whole, console)?;
    summary::warn_of_all(&profile, &format!("{}: ", path.display()), console);
    if profile.summary().weight == 0 {
        let why = if filter.is_empty() { "it has no samples" } else { "the filter leaves no samples" };
        return Err(Error::new(ErrorKind::InvalidData, format!("cannot compare {}: {why}", path.display())));
    }
    if args.no_inline { profile.without_inlined_frames() } else { Ok(profile.into_owned()) }
}

fn check_comparable([a, b]: &[Profile; 2], [name_a, name_b]: &[String; 2], console: Console) -> Result<()> {
    let (ours, theirs) = (measure(&a.meta), measure(&b.meta));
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
    /// A round divisor that leaves fewer samples than this is more likely chance than the period.
    const FEWEST_ESTIMATED: u64 = 100;
    let is_known = |period: u64| !period.is_multiple_of(1000) || profile.summary().weight / period >= FEWEST_ESTIMATED;
    if profile.meta.has_times() || folded_counts::period(profile).is_some_and(is_known) {
        return Ok(());
    }
    let message = format!("cannot judge {label}: its weights are no counts, and do not show how many samples it holds");
    Err(Error::new(ErrorKind::InvalidData, message)
        .with_cure("compare native files, or write the folded stacks with `--weight samples`"))
}

fn warn_of_unmatched(comparison: &Comparison, console: Console) {
    let unmatched = comparison.rows.iter().filter(|row| row.name.ends_with(names::UNMATCHED));
    let share = |side: usize| {
        percent(unmatched.clone().map(|row| row.own.parts[side].weight).sum(), comparison.wholes[side].weight)
    };
    let share = share(0).max(share(1));
    if share >= 5.0 {
        console.warn(format_args!(
            "{share:.0}% of a profile is in unnamed functions, which cannot be matched across builds and are not judged\n  \
             name them first: nperf report -i FILE --debug-dir FOLDER -o named.data"
        ));
    }
}
