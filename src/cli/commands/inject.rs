//! `nperf inject`: passes a profile through, since the names that `perf inject --jit` would add are in it already.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use crate::cli::args::inputs::InputArgs;
use crate::cli::outputs::Contents;
use crate::cli::outputs::OutputRequest;
use crate::cli::ui::{Console, warnings};
use crate::{Format, Result};

#[derive(Args, Debug)]
pub(super) struct InjectArgs {
    /// The file to write, or - for stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Changes nothing: generated code is named while it is recorded
    #[arg(short, long)]
    jit: bool,
    /// Changes nothing: build ids are always kept
    #[arg(short, long, alias = "buildid-all", overrides_with = "build_ids")]
    build_ids: bool,
    #[command(flatten)]
    inputs: InputArgs,
}

pub(super) fn run(args: InjectArgs, console: Console) -> Result<ExitCode> {
    let format = (args.output == *"-").then_some(Format::Native);
    let outputs = OutputRequest { format, ..OutputRequest::new(vec![args.output]) }.plan(&[])?;
    let profile = args.inputs.load(&outputs, &mut None, console)?;
    console.warn_of_each(warnings::of_stored(&profile, &profile.summary()));
    Ok(outputs.write_and_report(Contents::of(&profile), Console { quiet: true, ..console }))
}
