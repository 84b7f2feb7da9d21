//! The flags of `record`, and a recording from its start to its outputs.

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::dumps::Dumps;
use super::status_line::StatusLine;
use crate::base::lock;
use crate::cli::args::filters::{self, FrameFilterArgs};
use crate::cli::args::outputs::OutputArgs;
use crate::cli::args::sampling::SamplingArgs;
use crate::cli::args::show::ShowArgs;
use crate::cli::args::values;
use crate::cli::os::called_as_perf;
use crate::cli::outputs::{Contents, Outputs};
use crate::cli::recording::{Outcome, Recording};
use crate::cli::ui::stdout::TerminalSize;
use crate::cli::ui::{Console, summary, table, waits, warnings};
use crate::profile::SeriesId;
use crate::profiler::{SinkThread, Snapshot};
use crate::{Filter, Profile, Result};

/// How long a warning may wait to be printed, while samples come and while none do.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const IDLE_SLEEP: Duration = Duration::from_secs(5);
/// How many functions and places of idling the closing summary lists, and how wide it is where stderr is no terminal.
const HOTTEST: usize = 5;
const IDLE_PLACES: usize = 2;
const WIDTH_WITHOUT_TERMINAL: usize = 120;

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct RecordArgs {
    #[command(flatten)]
    sampling: SamplingArgs,
    /// Keep only the last stretch, and write the outputs on each SIGUSR1 too, under a name with the time in it
    #[arg(long, value_name = "TIME", value_parser = values::seconds, help_heading = "Sampling")]
    history: Option<Duration>,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten, next_help_heading = "Outputs")]
    show: ShowArgs,
    #[command(flatten)]
    filters: FrameFilterArgs,
}

/// The native output that is written as the recording goes, so that it survives a crash.
struct Stream {
    name: String,
    sink: SinkThread,
}

pub(crate) fn run(args: RecordArgs, console: Console) -> Result<ExitCode> {
    let mut builder = args.sampling.builder(console)?;
    let filter = Filter { grouping: args.outputs.style().group_by.grouping(), ..args.filters.build()? };
    let series = args.show.series_of(&builder)?;
    let defaults: &[&str] = if called_as_perf() { &["perf.data"] } else { &["nperf.data", "nperf.html"] };
    let mut outputs = args.outputs.request().plan(defaults)?;
    if args.history.is_some() {
        outputs.set_has_history();
    }
    builder.options.history = args.history;
    let mut recording = Recording::start(&args.sampling, builder, console, |command| {
        if outputs.uses_stdout() {
            command.stdout(io::stderr());
        }
    })?;
    let pid = if args.sampling.attaches() { args.sampling.first_pid() } else { recording.child_pid() };
    if let Some(pid) = pid
        && let Err(error) = outputs.set_pid(pid)
    {
        console.error(error);
        recording.end();
        return Ok(recording.exit_code(Outcome::Failed, console));
    }
    let stream = start_stream(&mut outputs, &recording, console)?;
    let outputs = Arc::new(outputs);
    let mut dumps = Dumps::new(outputs.clone(), series, filter.clone());

    wait_until_over(&mut recording, stream.as_ref(), &mut dumps, console);

    let last = recording.stop();
    console.warn_of_each(recording.new_warnings());
    if let Some(steps) = summary::steps(&lock(&recording.link.shared.steps)) {
        console.detail(steps);
    }
    let finished = last.and_then(|last| finish(&last, stream, series, &filter, &outputs, console));
    let outcome = finished.unwrap_or_else(|error| {
        console.error(error);
        Outcome::Failed
    });
    dumps.finish(console);
    Ok(recording.exit_code(outcome, console))
}

fn start_stream(outputs: &mut Outputs, recording: &Recording, console: Console) -> Result<Option<Stream>> {
    let file = match outputs.open_stream(console) {
        Ok(Some(file)) => file,
        Ok(None) => return Ok(None),
        Err(error) => {
            // It is tried again at the end, with the other outputs.
            console.warn(error);
            return Ok(None);
        }
    };
    let name = file.name.clone();
    let sink = SinkThread::start(file)?;
    recording.link.add_sink(&sink);
    Ok(Some(Stream { name, sink }))
}

/// Shows progress and warnings, and answers SIGUSR1.
fn wait_until_over(recording: &mut Recording, stream: Option<&Stream>, dumps: &mut Dumps, console: Console) {
    let status = StatusLine::new(console);
    let mut samples_seen = None;
    loop {
        let is_over = recording.is_over();
        status.clear();
        console.warn_of_each(recording.new_warnings());
        if is_over {
            return;
        }
        if let Some(stream) = stream
            && let Some(failure) = stream.sink.take_failure()
        {
            console.warn(failure);
        }
        dumps.poll(recording, console);
        status.show(&recording.link.shared);
        let samples = Some(recording.link.shared.sample_count());
        let sleep = if samples == samples_seen { IDLE_SLEEP } else { LONGEST_SLEEP };
        samples_seen = samples;
        recording.signals.wait(status.refresh_interval().unwrap_or(sleep));
    }
}

/// Writes the outputs, and sums the recording up.
fn finish(
    last: &Snapshot,
    stream: Option<Stream>,
    series: Option<SeriesId>,
    filter: &Filter,
    outputs: &Outputs,
    console: Console,
) -> Result<Outcome> {
    if let Some(stream) = &stream {
        stream.sink.begin_to_finish(last);
    }
    let whole = last.whole()?;
    let profile = whole.showing(series);
    let filtered = filters::apply(&profile, filter)?;
    console.warn_of_each(&filtered.warnings);
    let mut written = outputs.write(Contents { whole: &whole, filtered: &filtered.profile }, console);
    if let Some(stream) = stream {
        match stream.sink.wait() {
            Ok(()) => written.files.insert(0, stream.name),
            Err(error) => {
                console.error(error);
                written.failed = true;
            }
        }
    }
    if filter.signatures {
        print_summary(&profile.with_signatures()?, &written.files, console);
    } else {
        print_summary(&profile, &written.files, console);
    }

    // Freeing these piece by piece would only keep the user waiting.
    std::mem::forget(filtered);
    std::mem::forget(profile);
    std::mem::forget(whole);
    Ok(if written.failed { Outcome::Failed } else { Outcome::Succeeded })
}

fn print_summary(profile: &Profile, files: &[String], console: Console) {
    let summary = profile.summary();
    warnings::warn_of_loss(profile, &summary, console);
    warnings::warn_if_empty(profile, &summary, console);
    if console.quiet {
        return;
    }
    let mut text = summary::overview(profile, &summary, None);
    if summary.weight > 0 {
        let mut hottest = profile.function_weights();
        hottest.retain(|row| row.own > 0);
        hottest.truncate(HOTTEST);
        let width = TerminalSize::of(&io::stderr()).map_or(WIDTH_WITHOUT_TERMINAL, |size| size.columns);
        let limits = waits::Limits { working: HOTTEST, idle: IDLE_PLACES };
        text += "\n";
        text += &waits::tables(profile, summary.weight, limits, Some(width));
        text += &table::functions(&hottest, summary.weight, profile.unit(), &[], Some(width));
    }
    if !files.is_empty() {
        text = format!("{text}\nwrote {}", files.join(", "));
    }
    console.say(text.trim_end());
}
