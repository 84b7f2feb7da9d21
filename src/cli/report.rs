//! `nperf report`: filters a stored profile, then prints its hottest functions or writes any format.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::filters::FilterArgs;
use super::inputs::InputArgs;
use super::outputs::{OutputArgs, Outputs, percentage};
use super::table::{self, print};
use super::{Console, lines, summary};
use crate::analysis::Summary;
use crate::analysis::ranking::function_weights;
use crate::analysis::weights::add;
use crate::base::text::percent;
use crate::format::frames::Scale;
use crate::format::{GroupBy, Style};
use crate::{Error, ErrorKind, Profile, Result};

/// The most threads or processes listed under the functions.
const MAX_GROUPS: usize = 8;

#[derive(Args, Debug)]
pub(super) struct ReportArgs {
    /// Print the profile's figures as JSON
    #[arg(long, conflicts_with = "lines")]
    summary: bool,
    /// Print a function's weight by source line
    #[arg(long, value_name = "FUNCTION")]
    lines: Option<String>,
    /// The column that ranks the functions
    #[arg(short, long, value_enum, default_value_t, value_name = "COLUMN")]
    sort: Sort,
    /// List at most this many functions [default: what fits the terminal, or all in a pipe]
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Leave out the functions under this share
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value_t, hide_default_value = true)]
    percent_limit: f64,
    /// Name frames from the debug files or unstripped binaries in this folder, by build id; repeatable
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    perf: PerfArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    outputs: OutputArgs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Sort {
    /// The function's own code
    #[default]
    #[value(name = "self", aliases = ["overhead", "sym", "symbol", "overhead,sym", "overhead,symbol"])]
    Own,
    /// The function and all that it calls
    #[value(alias = "overhead_children")]
    Total,
}

/// perf's spellings. All but `--children` ask for what the table shows anyway.
#[derive(Args, Debug)]
struct PerfArgs {
    #[arg(long, hide = true)]
    children: bool,
    #[arg(long, hide = true, overrides_with = "stdio")]
    #[arg(aliases = ["no-children", "header", "inline", "demangle", "show-total-period", "show-nr-samples"])]
    #[arg(short = 'n')]
    stdio: bool,
    #[arg(short = 'g', long, hide = true, value_parser = ["none"])]
    call_graph: Option<String>,
    #[arg(long, hide = true)]
    stdio_color: Option<String>,
}

pub(super) fn run(mut args: ReportArgs, console: Console) -> Result<ExitCode> {
    let filter = args.filters.build()?;
    // Here it applies to the native format too.
    let no_inline = std::mem::take(&mut args.outputs.no_inline);
    let outputs = args.outputs.plan(&[])?;
    if outputs.uses_stdout() && (args.summary || args.lines.is_some()) {
        return Err(Error::new(ErrorKind::InvalidInput, "--summary and --lines need stdout, and so does an output")
            .with_cure("name a file with -o"));
    }
    args.inputs.debug_dirs.clone_from(&args.debug_dir);
    let mut whole = args.inputs.load(&outputs, console)?;
    let search = super::debug_search(&args.debug_dir, console);
    if !search.debug_dirs.is_empty() || search.fetch.is_some() {
        whole = renamed(whole, &search, console)?;
    }
    let mut profile = filter.apply(&whole, console)?;
    let unfiltered = (!filter.is_empty()).then(|| whole.summary());
    summary::warn_of_all(&profile, "", console);
    if let Some(unfiltered) = &unfiltered
        && !outputs.is_empty()
    {
        console.say(format_args!("the filters keep {}", summary::part_of(&profile.summary(), unfiltered)));
    }
    if filter.chooses_threads()
        && let Some(share) = summary::share_of_threads(&profile, &whole)
    {
        console.say(share);
    }
    if no_inline {
        profile = Cow::Owned(profile.without_inlined_frames()?);
    }

    let status = write(&outputs, &profile, console);
    let screen = table::terminal_size(&std::io::stdout());
    if args.summary {
        print(&format!("{:#}\n", summary::json(&profile, unfiltered.as_ref())))?;
    } else if let Some(function) = &args.lines {
        lines::stale_sources(&profile, function).iter().for_each(|warning| console.warn(warning));
        print(&lines::render(&profile, function, screen.map(|(width, _)| width))?)?;
    } else if outputs.is_empty() && (filter.is_empty() || profile.stacks().next().is_some()) {
        print(&hottest(&profile, unfiltered.as_ref(), &args, screen, console))?;
    }
    Ok(status)
}

/// Writes `profile` to every output, and says so.
pub(super) fn write(outputs: &Outputs, profile: &Profile, console: Console) -> ExitCode {
    let written = outputs.write(profile, profile, false, console);
    if !written.files.is_empty() {
        console.say(format_args!("wrote {}", written.files.join(", ")));
    }
    if written.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn renamed(mut profile: Profile, search: &nperf_symbolize::Search, console: Console) -> Result<Profile> {
    for folder in &search.debug_dirs {
        std::fs::read_dir(folder).map_err(|cause| {
            Error::io(format_args!("read the folder {}", folder.display()), &cause)
                .with_cure("give --debug-dir a folder that holds debug files or unstripped binaries")
        })?;
    }
    let renamed = profile.name_from_debug_files(search);
    renamed.warnings.iter().for_each(|warning| console.warn(warning));
    for module in
        renamed.missing.iter().map(|&id| &profile.tables.modules[id]).filter(|module| module.path.contains('/'))
    {
        let id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let message = format!("no debug file has the build id of {}, {id}", module.path);
        // Once some file was named, the rest are most likely libraries that the user does not care for.
        if renamed.named == 0 && !search.debug_dirs.is_empty() {
            console.warn(message)
        } else {
            console.detail(message)
        }
    }
    // A copy leaves the stand-in names behind.
    profile.filter(&Default::default())
}

/// The overview, the table of functions, and the table of threads.
fn hottest(
    profile: &Profile,
    unfiltered: Option<&Summary>,
    args: &ReportArgs,
    screen: Option<(usize, usize)>,
    console: Console,
) -> String {
    let style = args.outputs.style();
    let scale = Scale::new(profile, &style);
    let weights = || profile.traces().map(|(_, trace, total)| (trace, scale.weigh(trace.state, total)));
    let whole = weights().fold(0u64, |sum, (_, weight)| sum.saturating_add(weight));
    let overview =
        if console.quiet { String::new() } else { summary::overview(profile, &profile.summary(), unfiltered) + "\n" };
    if whole == 0 {
        return overview;
    }
    let width = screen.map(|(width, _)| width);
    let groups = groups(profile, &style, width);

    let mut rows = function_weights(&profile.tables, weights());
    let by_total = args.sort == Sort::Total || args.perf.children;
    if by_total {
        rows.sort_by_key(|row| Reverse(row.total));
    }
    rows.retain(|row| percent(if by_total { row.total } else { row.own }, whole) >= args.percent_limit);
    // Besides these there are the heading, the line on what is left out, and the shell's prompt.
    let others = overview.lines().count() + groups.lines().count() + 4;
    let limit = args.limit.or(screen.map(|(_, height)| height.saturating_sub(others).max(10))).unwrap_or(usize::MAX);
    let left_out = rows.len().saturating_sub(limit);
    rows.truncate(limit);
    for row in &mut rows {
        [row.own, row.total, row.off_cpu] = [row.own, row.total, row.off_cpu].map(|weight| scale.round(weight));
    }
    let mut text = overview + &table::functions(&rows, scale.round(whole), scale.unit, width);
    if left_out > 0 && args.limit.is_none() {
        text += &format!("and {left_out} more; use --limit or a pipe to see them\n");
    }
    text + &groups
}

/// The weight of the root frames that have the most CPU time, if there are several.
fn groups(profile: &Profile, style: &Style, width: Option<usize>) -> String {
    let scale = Scale::new(profile, style);
    let roots = profile.tables.threads.map(|thread| style.group_by.root(thread));
    let mut groups = BTreeMap::<&str, (u64, u64)>::new();
    for (_, trace, total) in profile.traces() {
        if let Some(root) = &roots[trace.thread] {
            let (on_cpu, off_cpu) = groups.entry(root).or_default();
            add(if trace.state.is_on_cpu() { on_cpu } else { off_cpu }, scale.weigh(trace.state, total));
        }
    }
    if groups.len() < 2 {
        return String::new();
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|&(_, weights)| Reverse(weights));
    let has_waits = groups.iter().any(|(_, (_, off_cpu))| *off_cpu > 0);
    let titles: &[&str] = if has_waits { &["on CPU", "", "off CPU"] } else { &["total", ""] };
    let on_cpus = groups.iter().map(|(_, (on_cpu, _))| *on_cpu).fold(0, u64::saturating_add);
    let kind = if style.group_by == GroupBy::Process { "process" } else { "thread" };
    let heading =
        if groups.len() > MAX_GROUPS { format!("{kind}, the busiest of {}", groups.len()) } else { kind.into() };
    let mut rows = vec![(titles.iter().map(ToString::to_string).collect::<Vec<_>>(), &*heading)];
    for &(name, (on_cpu, off_cpu)) in groups.iter().take(MAX_GROUPS) {
        let amount = |weight| table::amount(scale.round(weight), scale.unit);
        let cells = [format!("{:.1}%", percent(on_cpu, on_cpus)), amount(on_cpu), amount(off_cpu)];
        rows.push((cells[..titles.len()].to_vec(), name));
    }
    format!("\n{}", table::columns(&rows, width, table::clip))
}
