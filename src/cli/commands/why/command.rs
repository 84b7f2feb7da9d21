//! The flags of `why`, and its steps from the inputs to the verdict.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::json;
use super::subjects::SubjectArgs;
use super::verdict::{self, Verdict};
use crate::analysis::path::causes::Causes;
use crate::analysis::path::{Shown, Threads, Walker};
use crate::analysis::pattern::Pattern;
use crate::cli::args::filters::apply;
use crate::cli::args::inputs::InputArgs;
use crate::cli::args::outputs::OutputArgs;
use crate::cli::outputs::Contents;
use crate::cli::ui::{Console, stdout};
use crate::{Error, ErrorKind, Filter, Profile, Result, Unit};

/// An instance may begin before the time that is asked for, and end after it.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(Args, Debug)]
pub(crate) struct WhyArgs {
    #[command(flatten)]
    subjects: SubjectArgs,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    /// Take no matching function for a cause, and leave it out of the outputs
    #[arg(long, visible_alias = "hide", value_name = "REGEX")]
    skip: Vec<String>,
    /// Leave the frames of thread start-up, of adapters and of async runtimes out of the outputs
    #[arg(long)]
    tidy: bool,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    outputs: OutputArgs,
}

pub(crate) fn run(mut args: WhyArgs, console: Console) -> Result<ExitCode> {
    let skipped: Vec<Pattern> = args.skip.iter().map(|regex| Pattern::new(regex)).collect::<Result<_>>()?;
    let mut question = args.subjects.question()?;
    let outputs = args.outputs.request().plan(&[])?;
    if outputs.uses_stdout() && args.json {
        let message = "--json needs stdout, and so does an output";
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure("name a file with -o"));
    }
    args.inputs.margin = MARGIN;
    let profile = in_time(args.inputs.load(&outputs, &mut question.time, console)?)?;
    console.warn_of_each(profile.warnings());

    let subjects = question.subjects(&profile, console)?;
    let threads = Threads::load(&profile, &subjects.chosen).map_err(|cause| Error::io("read the samples", &cause))?;
    let mut walker = Walker::new(&threads);
    let paths: Vec<_> = subjects.chosen.iter().map(|subject| walker.path_of(subject)).collect();

    let mut status = ExitCode::SUCCESS;
    if !outputs.is_empty() {
        let filter = Filter { hide: skipped.clone(), ..Filter::new().tidy(args.tidy) };
        let whole = profile.of_paths(&paths, Shown::OnFirstThread);
        let filtered = apply(&whole, &filter)?;
        console.warn_of_each(filtered.warnings);
        status = outputs.write_and_report(Contents::of(&filtered.profile), console);
    }

    let mut causes = Causes::new(&threads, &skipped);
    let verdicts: Vec<_> = paths.iter().map(|path| Verdict::new(path, &mut causes)).collect();
    if args.json {
        stdout::print(&format!("{:#}\n", json::verdicts(&profile, &subjects, &verdicts)))?;
    } else if !outputs.uses_stdout() {
        stdout::print(&verdict::render(&profile, &subjects, &verdicts, stdout::width()))?;
    }
    for advice in verdict::advice(&verdicts) {
        console.say(advice);
    }
    Ok(status)
}

/// The profile, showing its series of time.
fn in_time(mut profile: Profile) -> Result<Profile> {
    let is_time = |&id: &_| profile.alone(id).unit() == Unit::Nanoseconds;
    match profile.series_ids().find(is_time) {
        Some(id) if profile.meta.has_times() => {
            profile.show(id);
            Ok(profile)
        }
        _ => Err(Error::new(ErrorKind::InvalidInput, "the profile does not say when its threads ran and waited")
            .with_cure("record with `nperf record --wakers`, and read the native file")),
    }
}
