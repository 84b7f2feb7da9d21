//! The command line: one file a command. This is no part of the library's API.

mod browser;
mod completions;
mod console;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod diff;
mod doctor;
mod filters;
mod index;
mod inherited;
mod inject;
mod inputs;
mod lines;
mod list;
mod output_names;
mod outputs;
mod perf_flags;
mod perf_line;
mod record;
mod recording;
mod report;
mod sampling;
mod script;
mod serve;
mod signals;
mod summary;
mod table;
mod termination;
mod time_range;
mod top;
mod values;
mod vocabulary;
mod worker;

use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{Error, ErrorKind, Result};
use console::Console;

/// A sampling profiler for Linux: whole, rightly named stacks from binaries nobody prepared
#[derive(Parser)]
#[command(name = "nperf", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
}

#[derive(Subcommand)]
enum Command {
    // One variant a command, in the order of the help: record, top, report, diff, index, serve, script, inject, list, doctor.
    /// Sample a command, processes, threads, CPUs or a cgroup, and write the outputs
    Record(Box<record::RecordArgs>),
    /// Show the hottest functions and threads of the same targets, live
    Top(Box<top::TopArgs>),
    /// Filter a stored profile; print its hottest functions or write any format
    Report(report::ReportArgs),
    /// Show what got slower or faster between two profiles; a gate for CI
    Diff(diff::DiffArgs),
    /// Make a static site of a folder of profiles: a page for each, and an index
    Index(index::IndexArgs),
    /// Answer GET /debug/pprof/profile?seconds=N for the same targets, as Go services do
    Serve(Box<serve::ServeArgs>),
    /// Print every sample, as `perf script` does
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

/// Whether the program was called through a link named `perf`, and so takes perf's defaults.
fn called_as_perf() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_name() == Some("perf".as_ref()))
}

/// Where to look for debug files.
fn debug_search(folders: &[std::path::PathBuf], console: Console) -> nperf_symbolize::Search {
    #[cfg(feature = "debuginfod")]
    let fetch = debuginfod::fetcher(console);
    #[cfg(not(feature = "debuginfod"))]
    let fetch = std::env::var_os("DEBUGINFOD_URLS").and_then(|_| {
        console.detail("DEBUGINFOD_URLS is not used: this nperf was built without the `debuginfod` feature");
        None
    });
    nperf_symbolize::Search { debug_dirs: folders.to_vec(), fetch, ..Default::default() }
}

fn run(command: Command, console: Console) -> Result<ExitCode> {
    if !matches!(command, Command::Record(_) | Command::Top(_) | Command::Serve(_) | Command::Doctor(_)) {
        inherited::read_only_as_the_user().map_err(|cause| Error::io("give up a capability", &cause))?;
    }
    match command {
        Command::Record(args) => record::run(*args, console),
        Command::Top(args) => top::run(*args, console),
        Command::Serve(args) => serve::run(*args, console),
        Command::Doctor(args) => doctor::run(args, console),
        Command::List(args) => list::run(args, console),
        Command::Report(args) => report::run(args, console),
        Command::Diff(args) => Ok(diff::run(args, console)),
        Command::Index(args) => index::run(args, console),
        Command::Script(args) => script::run(args, console),
        Command::Inject(args) => inject::run(args, console),
        Command::Completions(args) => completions::completions(args),
        Command::Man(args) => completions::man(args),
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, console } = perf_line::parse();
    run(command, console).unwrap_or_else(|error| {
        console.error(&error);
        ExitCode::from(if error.kind() == ErrorKind::InvalidInput { 2 } else { 1 })
    })
}
