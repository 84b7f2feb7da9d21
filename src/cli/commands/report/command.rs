//! The flags of `report`, and its steps from the inputs to what it prints.

use std::borrow::Cow;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use nperf_symbolize::Search;

use super::hottest::{Ranking, Sort};
use super::{json, lines};
use crate::analysis::Summary;
use crate::analysis::threads::process_share;
use crate::cli::args::debug_search::debug_search;
use crate::cli::args::filters::FilterArgs;
use crate::cli::args::inputs::InputArgs;
use crate::cli::args::outputs::OutputArgs;
use crate::cli::args::values::percentage;
use crate::cli::ui::{Console, stdout, summary, warnings};
use crate::{Error, ErrorKind, Filter, Profile, Result};

#[derive(Args, Debug)]
pub(crate) struct ReportArgs {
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

pub(crate) fn run(mut args: ReportArgs, console: Console) -> Result<ExitCode> {
    let filter = args.filters.build()?;
    let mut request = args.outputs.request();
    // Here it applies to the native format too, so it is done before any output sees the profile.
    let no_inline = std::mem::take(&mut request.no_inline);
    let outputs = request.plan(&[])?;
    if outputs.uses_stdout() && (args.summary || args.lines.is_some()) {
        return Err(Error::new(ErrorKind::InvalidInput, "--summary and --lines need stdout, and so does an output")
            .with_cure("name a file with -o"));
    }
    args.inputs.debug_dirs.clone_from(&args.debug_dir);
    let mut whole = args.inputs.load(&outputs, console)?;
    let search = debug_search(&args.debug_dir, console);
    if !search.debug_dirs.is_empty() || search.fetch.is_some() {
        whole = with_debug_names(whole, &search, console)?;
    }

    let mut profile = filter.apply(&whole, console)?;
    let summary = profile.summary();
    let unfiltered = if filter.is_empty() { None } else { Some(whole.summary()) };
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

    let status = outputs.write_and_report(&profile, console);
    if args.summary {
        stdout::print(&format!("{:#}\n", json::of(&profile, &summary, unfiltered.as_ref())))?;
    } else if let Some(function) = &args.lines {
        console.warn_of_each(lines::stale_sources(&profile, function));
        stdout::print(&lines::render(&profile, &summary, function, stdout::width())?)?;
    } else if outputs.is_empty() && (filter.is_empty() || profile.stacks().next().is_some()) {
        stdout::print(&tables(&profile, &summary, unfiltered.as_ref(), &args, console))?;
    }
    Ok(status)
}

/// The overview, the table of functions, and the table of threads.
fn tables(
    profile: &Profile,
    summary: &Summary,
    unfiltered: Option<&Summary>,
    args: &ReportArgs,
    console: Console,
) -> String {
    let overview = if console.quiet { String::new() } else { summary::overview(profile, summary, unfiltered) + "\n" };
    let ranking = Ranking {
        sort: if args.perf.children { Sort::Total } else { args.sort },
        limit: args.limit,
        least_percent: args.percent_limit,
        lines_above: overview.lines().count(),
    };
    overview + &ranking.render(profile, &args.outputs.style())
}

fn with_debug_names(mut profile: Profile, search: &Search, console: Console) -> Result<Profile> {
    for folder in &search.debug_dirs {
        std::fs::read_dir(folder).map_err(|cause| {
            Error::io(format_args!("read the folder {}", folder.display()), &cause)
                .with_cure("give --debug-dir a folder that holds debug files or unstripped binaries")
        })?;
    }
    let renamed = profile.name_from_debug_files(search);
    console.warn_of_each(&renamed.warnings);
    for &missing in &renamed.missing {
        let module = &profile.tables.modules[missing];
        let is_file = module.path.contains('/');
        if !is_file {
            continue;
        }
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
    profile.filter(&Filter::new())
}
