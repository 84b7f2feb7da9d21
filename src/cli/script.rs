//! `nperf script`: prints every sample as `perf script` does.

use std::borrow::Cow;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::filters::FilterArgs;
use super::inputs::InputArgs;
use super::outputs::OutputArgs;
use super::{Console, report, summary, table};
use crate::format::script::{self, Field, Layout};
use crate::{Error, ErrorKind, Profile, Result};

#[derive(Args, Debug)]
pub(super) struct ScriptArgs {
    /// `report flamegraph` writes flamegraph.html in place of the text
    #[arg(value_name = "report flamegraph")]
    words: Vec<String>,
    /// The fields to print, or +FIELD and -FIELD to change the default: comm, pid, tid, cpu, time, period, event, ip,
    /// sym, symoff, dso, srcline
    #[arg(short = 'F', long, value_name = "FIELD,…", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Print times to the nanosecond
    #[arg(long)]
    ns: bool,
    /// Count times from the start of the recording
    #[arg(long)]
    reltime: bool,
    /// Begin with comments on the recording
    #[arg(long)]
    header: bool,
    /// Drop inlined frames
    #[arg(long)]
    no_inline: bool,
    /// The file that `report flamegraph` writes [default: flamegraph.html]
    #[arg(short, long, value_name = "FILE", requires = "words")]
    output: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    script: Option<String>,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub(super) fn run(args: ScriptArgs, console: Console) -> Result<ExitCode> {
    let draws = args.words == ["report", "flamegraph"];
    if let Some(script) = args.script.or((!draws && !args.words.is_empty()).then(|| args.words.join(" "))) {
        let message = format!("cannot run `{script}`: nperf has no `script -s`, and runs no Python or Perl");
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure(
            "`nperf script report flamegraph` writes flamegraph.html; other scripts can read this command's text",
        ));
    }
    let layout = Layout { fields: fields(&args.fields)?, nanoseconds: args.ns, relative_time: args.reltime };
    let filter = args.filters.build()?;
    let mut outputs = OutputArgs::default();
    outputs.output.extend(args.output);
    outputs.format = outputs.output.iter().any(|path| path == "-").then_some(crate::Format::Html);
    let outputs = outputs.plan(if draws { &["flamegraph.html"] } else { &[] })?;

    let whole = args.inputs.load(&outputs, console)?;
    let mut profile = filter.apply(&whole, console)?;
    summary::warn_of_all(&profile, "", console);
    if args.no_inline {
        profile = Cow::Owned(profile.without_inlined_frames()?);
    }
    if draws {
        return Ok(report::write(&outputs, &profile, console));
    }
    table::stream(|out| {
        if args.header {
            out.write_all(header(&profile).as_bytes())?;
        }
        script::write(&profile, &layout, out)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn header(profile: &Profile) -> String {
    let meta = &profile.meta;
    let captured = if meta.started_at.is_none() { String::new() } else { super::time_range::utc(meta.unix_start()) };
    let facts =
        [("captured on", &captured), ("hostname", &meta.host), ("target", &meta.target), ("event", &meta.event)];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let lines: String =
        known.map(|(key, value)| format!("# {key} : {}\n", crate::base::text::printable(value))).collect();
    format!("# ========\n{lines}# ========\n#\n")
}

/// A list of plain names replaces the fields so far; a name after `+` or `-` changes them.
fn fields(lists: &[String]) -> Result<Vec<Field>> {
    let mut fields = Field::DEFAULT.to_vec();
    // perf takes a list for each type of event, and nperf has no tracepoints.
    for list in lists.iter().filter(|list| !list.starts_with("trace:")) {
        let list = list.strip_prefix("sw:").or(list.strip_prefix("hw:")).unwrap_or(list);
        let words = || list.split(',').map(str::trim).filter(|word| !word.is_empty());
        if words().any(|word| !word.starts_with(['+', '-'])) {
            fields.clear();
        }
        for word in words() {
            let name = word.trim_start_matches(['+', '-']);
            match Field::NAMES.iter().find(|row| row.0 == name) {
                Some(&(_, field)) if word.starts_with('-') => fields.retain(|&other| other != field),
                Some(&(_, field)) => fields.push(field),
                None if name == "trace" || word.starts_with('-') => {}
                None => {
                    return Err(Error::new(ErrorKind::InvalidInput, format!("nperf has no field `{name}`"))
                        .with_cure(format!("-F takes {}", Field::NAMES.map(|row| row.0).join(", "))));
                }
            }
        }
    }
    Ok(fields)
}
