//! The flags of `nperf script`, and the choice between text, a script and a page.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::interpreter::Script;
use crate::base::text::printable;
use crate::cli::args::filters::FilterArgs;
use crate::cli::args::inputs::InputArgs;
use crate::cli::outputs::Contents;
use crate::cli::outputs::{OutputRequest, Outputs};
use crate::cli::ui::{Console, dates, stdout, warnings};
use crate::format::script::{self, Field, Layout};
use crate::profile::SeriesId;
use crate::{Error, ErrorKind, Format, Profile, Result};

#[derive(Args, Debug)]
pub(crate) struct ScriptArgs {
    /// The arguments of the script that -s names. Without one, `report flamegraph` writes flamegraph.html
    #[arg(value_name = "WORD")]
    words: Vec<OsString>,
    /// Run a Python script that was written for `perf script -s`, in place of printing the text
    #[arg(short, long, value_name = "[py:]FILE", conflicts_with = "output")]
    script: Option<String>,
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
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub(crate) fn run(args: ScriptArgs, console: Console) -> Result<ExitCode> {
    let draws = args.script.is_none() && args.words == ["report", "flamegraph"];
    let script = match &args.script {
        Some(script) => Some(Script::find(script, args.words)?),
        None if draws || args.words.is_empty() => None,
        None => return Err(unknown_script(&args.words)),
    };
    let layout = Layout { fields: fields(&args.fields)?, nanoseconds: args.ns, relative_time: args.reltime };
    let mut filter = args.filters.build()?;
    let defaults: &[&str] = if draws { &["flamegraph.html"] } else { &[] };
    let outputs = plan(args.output, defaults)?;

    let mut whole = args.inputs.load(&outputs, &mut filter.time, console)?;
    if args.inputs.show.show.is_some() && !draws {
        whole = whole.alone(SeriesId::SHOWN);
    }
    let mut profile = filter.apply(&whole, console)?;
    console.warn_of_each(warnings::of_stored(&profile, &profile.summary()));
    if args.no_inline {
        profile = Cow::Owned(profile.without_inlined_frames()?);
    }
    if draws {
        return Ok(outputs.write_and_report(Contents::of(&profile), console));
    }
    if let Some(script) = script {
        return script.run(&profile, console);
    }
    stdout::stream(|out| {
        if args.header {
            out.write_all(header(&profile).as_bytes())?;
        }
        script::write(&profile, &layout, out)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn unknown_script(words: &[OsString]) -> Error {
    let message =
        format!("cannot run `{}`: nperf does not come with perf's scripts", words.join(" ".as_ref()).display());
    let cure = "name a Python file with -s; `nperf script report flamegraph` writes flamegraph.html";
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

fn plan(output: Option<PathBuf>, defaults: &[&str]) -> Result<Outputs> {
    let mut request = OutputRequest::new(output.into_iter().collect());
    if request.patterns.iter().any(|path| path == "-") {
        request.format = Some(Format::Html);
    }
    request.plan(defaults)
}

fn header(profile: &Profile) -> String {
    let meta = &profile.meta;
    let captured = if meta.started_at.is_none() { String::new() } else { dates::utc(dates::start_of(meta)) };
    let mut facts = vec![("captured on", &*captured), ("hostname", &meta.host), ("target", &meta.target)];
    facts.extend(profile.events().map(|event| ("event", event)));
    let mut text = String::from("# ========\n");
    for (key, value) in facts {
        if !value.is_empty() {
            text += &format!("# {key} : {}\n", printable(value));
        }
    }
    text + "# ========\n#\n"
}

/// A list of plain names replaces the fields so far; a name after `+` or `-` changes them.
fn fields(lists: &[String]) -> Result<Vec<Field>> {
    let mut fields = Field::DEFAULT.to_vec();
    // perf takes a list for each type of event. Here one list holds for all, and a tracepoint has no fields to print.
    for list in lists.iter().filter(|list| !list.starts_with("trace:")) {
        let list = list.strip_prefix("sw:").or(list.strip_prefix("hw:")).unwrap_or(list);
        let words: Vec<_> = list.split(',').map(str::trim).filter(|word| !word.is_empty()).collect();
        if words.iter().any(|word| !word.starts_with(['+', '-'])) {
            fields.clear();
        }
        for word in words {
            let name = word.trim_start_matches(['+', '-']);
            match Field::NAMES.iter().find(|(known, _)| *known == name) {
                Some(&(_, field)) if word.starts_with('-') => fields.retain(|&other| other != field),
                Some(&(_, field)) => fields.push(field),
                None if name == "trace" || word.starts_with('-') => {}
                None => {
                    return Err(Error::new(ErrorKind::InvalidInput, format!("nperf has no field `{name}`"))
                        .with_cure(format!("-F takes {}", Field::NAMES.map(|(name, _)| name).join(", "))));
                }
            }
        }
    }
    Ok(fields)
}
