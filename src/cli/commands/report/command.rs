//! The flags of `report`, and its steps from the inputs to what it prints.

use std::borrow::Cow;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::Value;

use super::hottest::{Ranking, Sort};
use super::tree::Query;
use super::{json, lines};
use crate::analysis::Summary;
use crate::analysis::call_tree::Direction;
use crate::analysis::pattern::Pattern;
use crate::analysis::threads::process_share;
use crate::cli::args::debug_search::with_debug_names;
use crate::cli::args::filters::FilterArgs;
use crate::cli::args::inputs::InputArgs;
use crate::cli::args::outputs::OutputArgs;
use crate::cli::args::values::percentage;
use crate::cli::outputs::Contents;
use crate::cli::ui::{Console, stdout, summary, warnings};
use crate::format::frames::Scale;
use crate::{Error, ErrorKind, Profile, Result};

#[derive(Args, Debug)]
pub(crate) struct ReportArgs {
    /// Print the profile's figures as JSON
    #[arg(long, group = "view")]
    summary: bool,
    /// Print a function's weight by source line
    #[arg(long, value_name = "FUNCTION", group = "view")]
    lines: Option<String>,
    /// Print the tree of what calls the matching functions
    #[arg(long, value_name = "REGEX", group = "view")]
    callers: Option<String>,
    /// Print the tree of what the matching functions call
    #[arg(long, value_name = "REGEX", group = "view")]
    callees: Option<String>,
    /// Print the tables or the tree as JSON
    #[arg(long, conflicts_with = "lines")]
    json: bool,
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

impl ReportArgs {
    fn tree_query(&self) -> Result<Option<Query>> {
        let (regex, direction) = match (&self.callers, &self.callees) {
            (Some(regex), _) => (regex, Direction::Callers),
            (None, Some(regex)) => (regex, Direction::Callees),
            (None, None) => return Ok(None),
        };
        Ok(Some(Query {
            pattern: Pattern::new(regex)?,
            direction,
            least_percent: self.percent_limit,
            limit: self.limit,
        }))
    }

    fn ranking(&self, lines_above: usize) -> Ranking {
        let sort = if self.perf.children { Sort::Total } else { self.sort };
        Ranking { sort, limit: self.limit, least_percent: self.percent_limit, lines_above }
    }
}

pub(crate) fn run(mut args: ReportArgs, console: Console) -> Result<ExitCode> {
    let mut filter = args.filters.build()?;
    let query = args.tree_query()?;
    args.outputs.debug_dirs.clone_from(&args.debug_dir);
    let style = args.outputs.style();
    let mut request = args.outputs.request();
    // Here it applies to the native format too, so it is done before any output sees the profile.
    let no_inline = std::mem::take(&mut request.no_inline);
    let outputs = request.plan(&[])?;
    if outputs.uses_stdout() && (args.summary || args.json || args.lines.is_some() || query.is_some()) {
        let message = "--summary, --json, --lines, --callers and --callees need stdout, and so does an output";
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure("name a file with -o"));
    }
    args.inputs.debug_dirs.clone_from(&args.debug_dir);
    let whole = with_debug_names(args.inputs.load(&outputs, &mut filter.time, console)?, &args.debug_dir, console)?;

    let mut profile = filter.for_roots(style.group_by).apply(&whole, console)?;
    let summary = profile.summary();
    let unfiltered = if filter.keep_all_samples() { None } else { Some(whole.summary()) };
    console.warn_of_each(warnings::of_stored(&profile, &summary));
    if let Some(unfiltered) = &unfiltered
        && !outputs.is_empty()
    {
        console.say(format_args!("the filters keep {}", summary::part_of(&summary, unfiltered)));
    }
    if filter.chooses_threads()
        && let Some(share) = process_share(&profile, &whole)
    {
        console.say(format_args!("over the whole recording, {}", summary::share_of_process(share)));
    }
    if no_inline {
        // This changes no figure of the summary.
        profile = Cow::Owned(profile.without_inlined_frames()?);
    }

    // A native file has no root frames, and keeps the frames above a task.
    let mut ungrouped = None;
    if style.group_by.grouping().is_some() && outputs.has_native() {
        let filtered = filter.apply(&whole, Console { quiet: true, ..console })?;
        ungrouped = Some(if no_inline { filtered.without_inlined_frames()? } else { filtered.into_owned() });
    }
    let contents = Contents { whole: ungrouped.as_ref().unwrap_or(&profile), filtered: &profile };
    let status = outputs.write_and_report(contents, console);

    let scale = Scale::new(&profile, &style);
    let json = |value: Value| format!("{value:#}\n");
    let text = if args.summary {
        json(json::summary(&profile, &summary, unfiltered.as_ref()))
    } else if let Some(function) = &args.lines {
        console.warn_of_each(lines::stale_sources(&profile, function));
        lines::render(&profile, &summary, function, stdout::width())?
    } else if let Some(query) = &query {
        if args.json {
            json(json::tree(&profile, &query.rows(&profile, scale)?, scale))
        } else {
            query.render(&profile, scale, stdout::width())?
        }
    } else if args.json {
        json(json::tables(&profile, &args.ranking(0), &style))
    } else if outputs.is_empty() && (filter.keep_all_samples() || profile.stacks().next().is_some()) {
        tables(&profile, &summary, unfiltered.as_ref(), &args, console)
    } else {
        return Ok(status);
    };
    stdout::print(&text)?;
    Ok(status)
}

/// The overview, and the tables of waits, functions and threads.
fn tables(
    profile: &Profile,
    summary: &Summary,
    unfiltered: Option<&Summary>,
    args: &ReportArgs,
    console: Console,
) -> String {
    let overview = if console.quiet { String::new() } else { summary::overview(profile, summary, unfiltered) + "\n" };
    let ranking = args.ranking(overview.lines().count());
    overview + &ranking.render(profile, &args.outputs.style())
}
