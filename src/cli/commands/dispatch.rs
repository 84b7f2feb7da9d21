//! Parses the command line, and runs the command that it names.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::{
    agent, annotate, completions, diff, doctor, index, inject, list, record, report, script, serve, stat, top, why,
};
use crate::cli::args::perf_line;
use crate::cli::os::inherited;
use crate::cli::ui::Console;
use crate::{Error, ErrorKind, Result};

/// The status for a wrong command line, as clap has it.
const USAGE_ERROR: u8 = 2;

/// A sampling profiler for Linux: whole, rightly named stacks from binaries nobody prepared
#[derive(Parser)]
#[command(name = "nperf", version, max_term_width = 110)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
}

#[derive(Subcommand)]
enum Command {
    // The help lists the commands in this order.
    /// Sample a command, processes, threads, CPUs or a cgroup, and write the outputs
    Record(Box<record::RecordArgs>),
    /// Show the hottest functions and threads of the same targets, live
    Top(Box<top::TopArgs>),
    /// Record the same targets without end, to a folder with a file for each minute
    Agent(Box<agent::AgentArgs>),
    /// Count events of the same targets, as `perf stat` does
    Stat(Box<stat::StatArgs>),
    /// Filter a stored profile; print its hottest functions or write any format
    Report(report::ReportArgs),
    /// Explain a slow span, function or thread: follow each wait to the thread that ended it
    Why(why::WhyArgs),
    /// Show a function's instructions between its source lines, with the time of each
    Annotate(annotate::AnnotateArgs),
    /// Show what got slower or faster between two profiles; a gate for CI
    Diff(diff::DiffArgs),
    /// Make a static site of a folder of profiles: a page for each, and an index
    Index(index::IndexArgs),
    /// Answer GET /debug/pprof/profile?seconds=N for the same targets, as Go services do
    Serve(Box<serve::ServeArgs>),
    /// Print every sample, as `perf script` does, or hand each to a Python script
    Script(script::ScriptArgs),
    /// Pass a profile through, for scripts that call `perf inject --jit`
    Inject(inject::InjectArgs),
    /// Show the events that open on this machine
    List(list::ListArgs),
    /// Show what this user can do here, and the command that lifts each limit
    Doctor(doctor::DoctorArgs),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::CompletionsArgs),
    /// Print a man page, or install them all
    Man(completions::ManArgs),
}

fn run(command: Command, console: Console) -> Result<ExitCode> {
    let samples = matches!(
        command,
        Command::Record(_) | Command::Agent(_) | Command::Top(_) | Command::Serve(_) | Command::Doctor(_)
    );
    let looks_up_events = matches!(command, Command::Stat(_) | Command::List(_));
    if !samples && !looks_up_events {
        inherited::read_only_as_the_user().map_err(|cause| Error::io("give up a capability", &cause))?;
    }
    match command {
        Command::Record(args) => record::run(*args, console),
        Command::Top(args) => top::run(*args, console),
        Command::Agent(args) => agent::run(*args, console),
        Command::Stat(args) => stat::run(*args, console),
        Command::Annotate(args) => annotate::run(args, console),
        Command::Serve(args) => serve::run(*args, console),
        Command::Doctor(args) => doctor::run(args, console),
        Command::List(args) => list::run(args, console),
        Command::Report(args) => report::run(args, console),
        Command::Why(args) => why::run(args, console),
        Command::Diff(args) => Ok(diff::run(args, console)),
        Command::Index(args) => index::run(args, console),
        Command::Script(args) => script::run(args, console),
        Command::Inject(args) => inject::run(args, console),
        Command::Completions(args) => completions::completions(args, Cli::command()),
        Command::Man(args) => completions::man(args, Cli::command()),
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, console } = perf_line::parse();
    run(command, console).unwrap_or_else(|error| {
        console.error(&error);
        if error.kind() == ErrorKind::InvalidInput { ExitCode::from(USAGE_ERROR) } else { ExitCode::FAILURE }
    })
}
