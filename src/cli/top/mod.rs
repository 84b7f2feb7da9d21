//! `nperf top`: the hottest functions and threads, live.

mod capture;
mod draw;
mod feed;
mod keys;
mod model;
mod plain;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod window;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use nperf_sampler::sys;

use super::outputs::{OutputArgs, Outputs};
use super::recording::Recording;
use super::sampling::SamplingArgs;
use super::{Console, values};
use crate::{Error, ErrorKind, Result};
use capture::Capture;
use feed::{Feed, News};
use model::Model;

#[derive(Args)]
#[command(args_override_self = true)]
pub(super) struct TopArgs {
    /// How far back the figures reach
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = stretch)]
    window: Duration,
    /// The time between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = stretch)]
    interval: Duration,
    /// How much is kept in memory, and so how far back a saved profile reaches
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = stretch)]
    history: Duration,
    /// Save to this file, in the format of its ending, on `w` and also at the end; repeatable
    /// [default: nperf-%t.data, on `w` only]
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    #[command(flatten)]
    sampling: SamplingArgs,
}

fn stretch(text: &str) -> Result<Duration, String> {
    let time = values::seconds(text)?;
    if time < Duration::from_millis(100) { Err("give 100ms or more".into()) } else { Ok(time) }
}

/// The files to save to. Those that the user named are checked, and claimed while the `Outputs` is held.
fn files(named: &[PathBuf]) -> Result<(Vec<PathBuf>, Option<Outputs>)> {
    if named.is_empty() {
        return Ok((vec!["nperf-%t.data".into()], None));
    }
    if named.iter().any(|path| *path == *"-" || *path == *"/dev/stdout") {
        let error = Error::new(ErrorKind::InvalidInput, "top cannot save to stdout, where its tables go");
        return Err(error.with_cure("name a file, or use `nperf record -o -`"));
    }
    let mut outputs = OutputArgs::default();
    outputs.output = named.to_vec();
    outputs.plan(&[]).map(|claimed| (outputs.output, Some(claimed)))
}

/// Tells why sampling is over, when no signal has ended it.
#[derive(Clone, Copy)]
struct Limits {
    duration: Option<Duration>,
    command_is_timer: bool,
}

impl Limits {
    fn is_time_up(self, recording: &Recording) -> bool {
        let elapsed = recording.link.shared.start().map(|start| sys::now().since(start));
        self.duration.zip(elapsed).is_some_and(|(duration, elapsed)| elapsed >= duration)
            || (self.command_is_timer && recording.child_has_exited())
    }
}

const EXITED: &str = "the target has exited";

pub(super) fn run(args: TopArgs, console: Console) -> Result<ExitCode> {
    // The progress of a download would be printed over the screen.
    let quiet = Console { quiet: console.quiet || io::IsTerminal::is_terminal(&io::stdout()), ..console };
    let mut builder = args.sampling.builder(quiet)?;
    let (files, _claimed) = files(&args.output)?;
    let history = args.history.max(args.window);
    builder.options.history = Some(history);
    let limits = Limits { duration: builder.options.duration, command_is_timer: args.sampling.attaches() };
    let keyboard = terminal::keyboard();
    let mut capture = match keyboard.is_some() && !args.sampling.command.is_empty() {
        true => Capture::start().map_err(|cause| Error::io("take the command's output", &cause))?,
        false => Capture::default(),
    };
    let mut recording = Recording::start(&args.sampling, builder, console, |command| {
        capture.redirect(command.stdout(io::stderr()));
    })?;
    let pid = args.sampling.first_pid().or(recording.child_id()).unwrap_or(std::process::id());

    let outcome = Feed::start(&recording, args.interval, files, pid).and_then(|mut feed| {
        if let Some(keyboard) = keyboard {
            let model = Model::new(args.window, history);
            screen::run(keyboard, model, &mut recording, &mut feed, &capture, limits, console)?;
        } else {
            plain::run(&mut recording, &mut feed, args.window, limits, console)?;
        }
        recording.end();
        feed.wants_save |= !args.output.is_empty();
        finish_saving(&recording, &mut feed, args.window, console)
    });
    recording.end();
    recording.new_warnings().iter().for_each(|warning| console.warn(warning));
    Ok(recording.exit_code(outcome.inspect_err(|error| console.error(error)).is_err(), console))
}

fn finish_saving(recording: &Recording, feed: &mut Feed, length: Duration, console: Console) -> Result<()> {
    feed.end();
    feed.is_frozen = false;
    while feed.is_saving() {
        match feed.poll(recording, length)? {
            Some(News::Saved(outcome)) => console.say(outcome?),
            _ => recording.signals.wait(feed.patience()),
        }
    }
    Ok(())
}

fn report_save(outcome: Result<String>, console: Console) {
    outcome.map_or_else(|error| console.error(error), |saved| console.say(saved));
}
