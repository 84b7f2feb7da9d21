//! The flags of `top`, and a view from its start to its last save.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::capture::Capture;
use super::ending::Limits;
use super::feed::Feed;
use super::model::Model;
use super::screen::Screen;
use super::{plain, terminal};
use crate::base::Pid;
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::args::show::ShowArgs;
use crate::cli::args::values;
use crate::cli::outputs::{OutputRequest, Outputs};
use crate::cli::recording::{Outcome, Recording};
use crate::cli::ui::Console;
use crate::{Error, ErrorKind, Filter, Result};

const DEFAULT_FILE: &str = "nperf-%t.data";
const SHORTEST_STRETCH: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct TopArgs {
    /// How far back the figures reach
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = stretch)]
    window: Duration,
    /// The time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = stretch)]
    interval: Duration,
    /// How much is kept in memory, and so how far back a saved profile reaches
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = stretch)]
    history: Duration,
    #[command(flatten)]
    show: ShowArgs,
    /// Save to this file, in the format of its ending, on `w` and also at the end; repeatable
    /// [default: nperf-%t.data, on `w` only]
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Show C++ names with their parameters, as in encode(int), so that overloads are apart
    #[arg(long)]
    signatures: bool,
    /// Take out the frames of thread start-up, of the standard library's adapters and of async runtimes
    #[arg(long)]
    tidy: bool,
    #[command(flatten)]
    sampling: SamplingArgs,
}

fn stretch(text: &str) -> Result<Duration, String> {
    let time = values::seconds(text)?;
    if time < SHORTEST_STRETCH { Err("give 100ms or more".into()) } else { Ok(time) }
}

/// Checks the files that the user named. Other recorders are kept from them while the result is held.
fn claim(named: &[PathBuf]) -> Result<Outputs> {
    if named.iter().any(|path| *path == *"-" || *path == *"/dev/stdout") {
        let error = Error::new(ErrorKind::InvalidInput, "top cannot save to stdout, where its tables go");
        return Err(error.with_cure("name a file, or use `nperf record -o -`"));
    }
    OutputRequest::new(named.to_vec()).plan(&[])
}

pub(crate) fn run(args: TopArgs, console: Console) -> Result<ExitCode> {
    // The progress of a download would be printed over the screen.
    let quiet = Console { quiet: console.quiet || io::stdout().is_terminal(), ..console };
    let mut builder = args.sampling.builder(quiet)?;
    let series = args.show.series_of(&builder)?;
    let _claimed = claim(&args.output)?;
    let history = args.history.max(args.window);
    builder.options.history = Some(history);
    let limits = Limits { duration: builder.options.duration, command_is_timer: args.sampling.attaches() };
    let keyboard = terminal::keyboard();
    let mut capture = if keyboard.is_some() && !args.sampling.command.is_empty() {
        Capture::start().map_err(|cause| Error::io("take the command's output", &cause))?
    } else {
        Capture::default()
    };
    let mut recording = Recording::start(&args.sampling, builder, console, |command| {
        capture.redirect(command.stdout(io::stderr()));
    })?;

    let shown = start_feed(&args, &recording).and_then(|mut feed| {
        feed.series = series;
        match keyboard {
            Some(keyboard) => {
                let model = Model::new(args.window, history, series);
                Screen::new(model, &mut recording, &mut feed, &capture, limits).run(keyboard, console)?;
            }
            None => plain::run(&mut recording, &mut feed, args.window, limits, console)?,
        }
        recording.end();
        if !args.output.is_empty() {
            feed.wants_save = true;
        }
        finish_saving(&recording, &mut feed, console)
    });
    recording.end();
    console.warn_of_each(recording.new_warnings());
    Ok(recording.exit_code(Outcome::report(shown, console), console))
}

fn start_feed(args: &TopArgs, recording: &Recording) -> Result<Feed> {
    let files = if args.output.is_empty() { vec![DEFAULT_FILE.into()] } else { args.output.clone() };
    let pid = args.sampling.first_pid().or(recording.child_pid()).unwrap_or(Pid::own());
    let mut feed = Feed::start(recording, args.interval, files, pid)?;
    feed.filter = Filter::new().signatures(args.signatures).tidy(args.tidy);
    Ok(feed)
}

fn finish_saving(recording: &Recording, feed: &mut Feed, console: Console) -> Result<()> {
    feed.end();
    feed.is_frozen = false;
    while feed.is_saving() {
        match feed.poll_saves(recording)? {
            Some(outcome) => console.say(outcome?),
            None => recording.signals.wait(feed.longest_sleep()),
        }
    }
    Ok(())
}
