//! `nperf record`: samples the targets and writes the outputs.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use nperf_sampler::sys;

use super::filters::{self, FrameFilterArgs};
use super::outputs::{OutputArgs, Outputs, Written};
use super::recording::Recording;
use super::sampling::SamplingArgs;
use super::{Console, called_as_perf, summary, values};
use crate::base::text::count;
use crate::profiler::{Shared, SinkThread};
use crate::{Filter, Profile, Result};

#[derive(Args)]
#[command(args_override_self = true)]
pub(super) struct RecordArgs {
    #[command(flatten)]
    sampling: SamplingArgs,
    /// Keep only the last stretch, and write the outputs on each SIGUSR1 too, under a name with the time in it
    #[arg(long, value_name = "TIME", value_parser = values::seconds, help_heading = "Sampling")]
    history: Option<Duration>,
    #[command(flatten)]
    outputs: OutputArgs,
    #[command(flatten)]
    filters: FrameFilterArgs,
}

pub(super) fn run(args: RecordArgs, console: Console) -> Result<ExitCode> {
    let mut builder = args.sampling.builder(console)?;
    let filter = args.filters.build()?;
    let mut outputs =
        args.outputs.plan(if called_as_perf() { &["perf.data"] } else { &["nperf.data", "nperf.html"] })?;
    builder.options.history = args.history;
    let mut recording = Recording::start(&args.sampling, builder, console, |command| {
        if outputs.uses_stdout() {
            command.stdout(io::stderr());
        }
    })?;
    let pid = recording.child_id().filter(|_| !args.sampling.attaches()).or(args.sampling.first_pid());
    if let Some(Err(error)) = pid.map(|pid| outputs.set_pid(pid)) {
        console.error(error);
        recording.end();
        return Ok(recording.exit_code(true, console));
    }
    // It is stored as it comes, so that it survives a crash. If it cannot be opened now, the end tries again.
    let stream = outputs.open_stream(args.history.is_some(), console).unwrap_or_else(|error| {
        console.warn(error);
        None
    });
    let mut files = Vec::from_iter(stream.as_ref().map(|stream| stream.name.clone()));
    let sink = stream.map(SinkThread::start).transpose()?;
    if let Some(sink) = &sink {
        recording.link.add_sink(sink);
    }

    let status = StatusLine { is_shown: !console.quiet && io::stderr().is_terminal() };
    loop {
        let is_over = recording.is_over();
        status.clear();
        recording.new_warnings().iter().for_each(|warning| console.warn(warning));
        if is_over {
            break;
        }
        if let Some(failure) = sink.as_ref().and_then(SinkThread::take_failure) {
            console.warn(failure);
        }
        if recording.signals.take_dump() {
            let dumped =
                recording.profiler.snapshot().and_then(|profile| write(&profile, &filter, &outputs, true, console));
            match dumped {
                Ok(written) if written.files.is_empty() => {
                    console.warn("SIGUSR1 wrote nothing; add --history or another output")
                }
                Ok(written) => console.say(format_args!("wrote {}", written.files.join(", "))),
                Err(error) => console.error(error),
            }
        }
        status.show(&recording.link.shared);
        recording.signals.wait(Duration::from_millis(if status.is_shown { 250 } else { 1000 }));
    }

    let last = recording.stop();
    recording.new_warnings().iter().for_each(|warning| console.warn(warning));
    let mut failed = false;
    let written = last.and_then(|last| {
        if let Some(sink) = &sink {
            sink.begin_to_finish(&last);
        }
        let profile = last.whole()?;
        let written = write(&profile, &filter, &outputs, false, console)?;
        if let Some(Err(error)) = sink.map(SinkThread::wait) {
            console.error(error);
            failed = true;
            files.clear();
        }
        files.extend(written.files);
        summary::closing(&profile, &files, console);
        // Freeing it piece by piece would only keep the user waiting.
        std::mem::forget(profile);
        Ok(written.failed)
    });
    failed |= written.inspect_err(|error| console.error(error)).unwrap_or(true);
    Ok(recording.exit_code(failed, console))
}

fn write(profile: &Profile, filter: &Filter, outputs: &Outputs, stamp: bool, console: Console) -> Result<Written> {
    Ok(outputs.write(profile, &*filters::apply(profile, filter, console)?, stamp, console))
}

/// One line on a terminal that shows how the recording goes.
struct StatusLine {
    is_shown: bool,
}

impl StatusLine {
    fn show(&self, shared: &Shared) {
        let line = match shared.start() {
            None => "waiting to sample".into(),
            Some(start) => format!(
                "recording: {:.1} s, {} samples, {} lost; Ctrl-C stops",
                sys::now().since(start).as_secs_f64(),
                count(shared.samples.load(Ordering::Relaxed)),
                count(shared.lost_samples.load(Ordering::Relaxed)),
            ),
        };
        // The cursor goes back to the margin, so that what a launched command prints starts there.
        self.print(&format!("{line}\x1b[K\r"));
    }

    fn clear(&self) {
        self.print("\x1b[K");
    }

    fn print(&self, text: &str) {
        if self.is_shown {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}
