//! Writes the outputs on SIGUSR1, off the main thread, so that a pipe which nobody reads cannot keep that from signals.
//!
//! Only the main thread prints, since that is the one which SIGTERM can free from a stalled stderr.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use nperf_sampler::spawn_thread;

use crate::cli::args::filters;
use crate::cli::outputs::{Contents, Outputs, Written};
use crate::cli::recording::Recording;
use crate::cli::ui::Console;
use crate::profile::SeriesId;
use crate::profiler::Link;
use crate::{Error, Filter, Result};

/// What a dump's thread tells the main thread.
enum Report {
    Warning(String),
    OutputFailed(Error),
    Done(Result<Written>),
}

pub(super) struct Dumps {
    outputs: Arc<Outputs>,
    series: Option<SeriesId>,
    filter: Filter,
    sender: Sender<Report>,
    reports: Receiver<Report>,
    running: usize,
}

impl Dumps {
    pub fn new(outputs: Arc<Outputs>, series: Option<SeriesId>, filter: Filter) -> Self {
        let (sender, reports) = channel();
        Self { outputs, series, filter, sender, reports, running: 0 }
    }

    /// Prints what the dumps have come to, and begins another if SIGUSR1 has asked for one.
    pub fn poll(&mut self, recording: &Recording, console: Console) {
        while let Ok(report) = self.reports.try_recv() {
            if matches!(report, Report::Done(_)) {
                self.running -= 1;
            }
            print(report, console);
        }
        // Each pipe can stall one dump. Beyond that many, one is making progress, and the signal waits for it.
        let has_room = self.running == 0 || self.running <= self.outputs.pipe_count();
        if has_room
            && recording.signals.take_dump()
            && let Err(error) = self.begin(recording)
        {
            console.error(error);
        }
    }

    fn begin(&mut self, recording: &Recording) -> Result<()> {
        let link = recording.link.clone();
        let outputs = self.outputs.clone();
        let series = self.series;
        let filter = self.filter.clone();
        let sender = self.sender.clone();
        let wakeup = recording.signals.wakeup();
        let work = move || {
            let send = |report| {
                let _ = sender.send(report);
                wakeup.wake();
            };
            send(Report::Done(dump(&link, series, &filter, &outputs, send)));
        };
        // It inherits this thread's CPUs, which are those of the profiler's own threads.
        spawn_thread("dump", work).map_err(|cause| Error::io("start a thread", &cause))?;
        self.running += 1;
        Ok(())
    }

    /// Waits for the dumps that are still being written.
    pub fn finish(self, console: Console) {
        drop(self.sender);
        for report in self.reports {
            print(report, console);
        }
    }
}

fn dump(
    link: &Link,
    series: Option<SeriesId>,
    filter: &Filter,
    outputs: &Outputs,
    send: impl Fn(Report),
) -> Result<Written> {
    let whole = link.snapshot()?.whole()?;
    let shown = whole.showing(series);
    let filtered = filters::apply(&shown, filter)?;
    for warning in filtered.warnings {
        send(Report::Warning(warning));
    }
    let contents = Contents { whole: &whole, filtered: &filtered.profile };
    Ok(outputs.dump(contents, |error| send(Report::OutputFailed(error))))
}

fn print(report: Report, console: Console) {
    match report {
        Report::Warning(warning) => console.warn(warning),
        Report::OutputFailed(error) | Report::Done(Err(error)) => console.error(error),
        Report::Done(Ok(written)) => {
            if let Some(note) = written.note {
                console.say(note);
            }
            if written.files.is_empty() {
                console.warn("SIGUSR1 wrote nothing; add --history or another output");
            } else {
                console.say(format_args!("wrote {}", written.files.join(", ")));
            }
        }
    }
}
