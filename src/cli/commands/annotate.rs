//! `nperf annotate`: a function's instructions between its source lines, with the weight of each.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::analysis::annotate::{Annotator, Block, Lack, Row};
use crate::analysis::lines::functions_named;
use crate::analysis::ranking::FunctionWeight;
use crate::analysis::source::stale_sources;
use crate::base::text::{counted, printable};
use crate::cli::args::debug_search::with_debug_names;
use crate::cli::args::filters::FilterArgs;
use crate::cli::args::inputs::InputArgs;
use crate::cli::outputs::OutputRequest;
use crate::cli::ui::mismatch::no_such_function;
use crate::cli::ui::shorten::{clip, shorten};
use crate::cli::ui::table::{amount, share};
use crate::cli::ui::{Console, stdout, warnings};
use crate::profile::tables::FunctionId;
use crate::{Error, ErrorKind, Profile, Result};

const MOST_CANDIDATES: usize = 20;
/// The columns of an instruction's percentage, and of an inlined function's name on a terminal.
const SHARE_WIDTH: usize = 6;
const INLINED_NAME_WIDTH: usize = 40;

#[derive(Args)]
pub(super) struct AnnotateArgs {
    /// A function's name, the end of its path, or a part that no other name has
    #[arg(value_name = "FUNCTION")]
    function: String,
    /// Of the places that the function is inlined in, show at most this many
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    limit: usize,
    /// Look for the binary, its debug file or a jitdump in this folder too; repeatable
    #[arg(long, value_name = "FOLDER")]
    debug_dir: Vec<PathBuf>,
    /// Accepted for perf's sake
    #[arg(long, hide = true)]
    stdio: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub(super) fn run(mut args: AnnotateArgs, console: Console) -> Result<ExitCode> {
    let mut filter = args.filters.build()?;
    args.inputs.debug_dirs.clone_from(&args.debug_dir);
    let whole = args.inputs.load(&OutputRequest::new(Vec::new()).plan(&[])?, &mut filter.time, console)?;
    let whole = with_debug_names(whole, &args.debug_dir, console)?;
    let profile = filter.apply(&whole, console)?;
    let summary = profile.summary();
    console.warn_of_each(warnings::of_stored(&profile, &summary));

    let (id, function) = the_one_named(&profile, &args.function, summary.weight)?;
    let (blocks, left_out) = Annotator::new(&profile, &args.debug_dir).blocks(id, args.limit);
    report_lacks(&blocks, console)?;
    console.warn_of_each(stale_sources(&profile, &[id]));

    let figure = |weight| format!("{} ({})", share(weight, summary.weight), amount(weight, profile.unit()));
    let mut text =
        format!("{}: {} self, {} total\n", printable(function.name), figure(function.own), figure(function.total));
    for block in &blocks {
        text += &listing(block, function.total, stdout::width());
    }
    if left_out > 0 {
        text += &format!("\nIt is also in {}; raise --limit to see them.\n", counted(left_out as u64, "lighter place"));
    }
    stdout::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

fn the_one_named<'a>(profile: &'a Profile, wanted: &str, whole: u64) -> Result<(FunctionId, FunctionWeight<'a>)> {
    match functions_named(profile, wanted)[..] {
        [] => Err(no_such_function(profile, wanted)),
        [row @ FunctionWeight { function: Some(id), .. }] => Ok((id, row)),
        ref several => {
            let mut cure = String::from("give more of one's name:");
            for row in several.iter().take(MOST_CANDIDATES) {
                cure += &format!("\n  {:>SHARE_WIDTH$}  {}", share(row.total, whole), printable(row.name));
            }
            let message = format!("`{wanted}` matches {}", counted(several.len() as u64, "function"));
            Err(Error::new(ErrorKind::InvalidInput, message).with_cure(cure))
        }
    }
}

/// Another build's instructions would be wrong ones. Without any, the lines and weights are still worth showing.
fn report_lacks(blocks: &[Block], console: Console) -> Result<()> {
    let mut lacks: Vec<_> = blocks.iter().filter_map(|block| block.lack.as_ref()).collect();
    lacks.dedup();
    for lack in lacks {
        match lack {
            Lack::Missing(why) => console.warn(format_args!("only the sampled addresses are shown, because {why}")),
            Lack::OtherBuild(path) => {
                let error =
                    Error::new(ErrorKind::InvalidData, format!("{path} is no longer the build that was recorded"));
                return Err(error.with_cure("give --debug-dir a folder that has that build, or use `report --lines`"));
            }
        }
    }
    Ok(())
}

/// Percentages are of the function's `total`.
fn listing(block: &Block, total: u64, width: Option<usize>) -> String {
    let host = block.host.map_or(String::new(), |host| format!("inlined into {host} "));
    let mut lines =
        vec![String::new(), format!("{host}in {}, {} of its total", block.module, share(block.weight, total))];
    let address_width = block.rows.last().map_or(0, |row| format!("{:x}", row.address).len());
    for row in &block.rows {
        lines.extend(source_line(row, width));
        let percentage = if row.weight > 0 { share(row.weight, total) } else { String::new() };
        let mark = if row.is_jump_target { '→' } else { ' ' };
        lines.push(format!("{percentage:>SHARE_WIDTH$}   {mark} {:>address_width$x}  {}", row.address, row.text));
    }
    lines.iter().map(|line| format!("{}\n", clip(line.trim_end(), width.unwrap_or(usize::MAX)))).collect()
}

fn source_line(row: &Row, width: Option<usize>) -> Option<String> {
    let source = row.source.as_ref()?;
    let mut line = format!("{:SHARE_WIDTH$} {}  {}", "", source.place, source.text);
    if !source.inlined.is_empty() {
        let room = if width.is_some() { INLINED_NAME_WIDTH } else { usize::MAX };
        let names: Vec<_> = source.inlined.iter().map(|name| shorten(name, room)).collect();
        line = format!("{}  [inlined {}]", line.trim_end(), names.join(" > "));
    }
    Some(line)
}
