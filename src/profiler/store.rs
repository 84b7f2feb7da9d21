//! Where a recording goes as it grows: to its file, to a temporary one, or out of a bounded history.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use super::Parts;
use super::stream::{Contents, Stream, Streamer};
use crate::pipeline::{Pipeline, SECOND};
use crate::{Error, Profile, Result};

/// When a bounded history starts its tables afresh. That means naming everything again, so it waits until they
/// have both this many rows and this age, however short the history.
#[derive(Clone, Copy)]
pub(crate) struct Turnover {
    rows: usize,
    age: u64,
    /// If naming is never done, the tables start afresh this much later all the same.
    patience_for_names: u64,
}

impl Default for Turnover {
    fn default() -> Self {
        Self { rows: 20_000, age: 20 * SECOND, patience_for_names: 60 * SECOND }
    }
}

pub(super) struct Store {
    history: Option<u64>,
    turnover: Turnover,
    /// The tables before the present ones, and when they were put aside.
    earlier: Option<Arc<Profile>>,
    fresh_since: u64,
    waiting_for_names_since: Option<u64>,
    awaited_stream: Option<Receiver<Stream>>,
    /// It has come, and nothing is written yet.
    new_stream: Option<Stream>,
    streamer: Option<Streamer>,
    /// When the file was last written afresh.
    renewed: u64,
    pub failure: Option<Error>,
}

impl Store {
    pub fn new(history: Option<u64>, turnover: Turnover, start: u64, stream: Option<Receiver<Stream>>) -> Self {
        Self {
            history,
            turnover,
            earlier: None,
            fresh_since: start,
            waiting_for_names_since: None,
            awaited_stream: stream,
            new_stream: None,
            streamer: None,
            renewed: start,
            failure: None,
        }
    }

    /// Brings the file up to date and frees what need not stay in memory.
    pub fn update(&mut self, now: u64, pipeline: &mut Pipeline) {
        let has_new_tables = self.history.is_some_and(|history| self.forget_old(history, now, pipeline));
        if let Err(cause) = self.write(now, has_new_tables, pipeline) {
            self.failure = self.streamer.as_ref().map(|streamer| streamer.error(&cause));
        }
        if self.history.is_none()
            && let Err(cause) = pipeline.profile().log.spill()
        {
            let warning =
                format!("samples pile up in memory, as no temporary file can be written ({cause}); set TMPDIR");
            pipeline.profile().quality.warn(warning);
        }
    }

    /// Returns whether the tables have started afresh.
    fn forget_old(&mut self, history: u64, now: u64, pipeline: &mut Pipeline) -> bool {
        // A snapshot looks a little further back than its window, for stretches that reach into it.
        let oldest = now.saturating_sub(history.saturating_add(2 * SECOND));
        pipeline.profile().log.forget_before(oldest);
        // A file's writer goes by the number of counts that it has seen, so those go when it is replaced.
        if self.streamer.as_ref().is_none_or(Streamer::has_failed) {
            pipeline.profile().quality.forget_before(oldest);
        }
        self.earlier.take_if(|_| self.fresh_since < now.saturating_sub(history));
        let tables = &pipeline.profile().tables;
        let rows = tables.stacks.len() + tables.traces.len() + tables.locations.len();
        let age = now.saturating_sub(self.fresh_since);
        if rows < self.turnover.rows || age < history.max(self.turnover.age) || self.earlier.is_some() {
            return false;
        }
        if !pipeline.finish_naming() {
            if now < *self.waiting_for_names_since.get_or_insert(now) + self.turnover.patience_for_names {
                return false;
            }
            pipeline.give_up_naming(self.fresh_since);
        }
        self.earlier = Some(Arc::new(pipeline.take_profile()));
        self.fresh_since = now;
        self.waiting_for_names_since = None;
        true
    }

    /// Takes up the stream if it has come. Returns whether it may still come.
    pub fn awaits_stream(&mut self) -> bool {
        match self.awaited_stream.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return true,
            Some(Ok(stream)) => self.new_stream = Some(stream),
            Some(Err(TryRecvError::Disconnected)) | None => {}
        }
        self.awaited_stream = None;
        false
    }

    fn write(&mut self, now: u64, has_new_tables: bool, pipeline: &mut Pipeline) -> io::Result<()> {
        let (renamed, chunks) = pipeline.take_news();
        self.awaits_stream();
        let since = self.history.map_or(0, |history| now.saturating_sub(history));
        let profile = pipeline.profile();
        if let Some(stream) = self.new_stream.take() {
            let contents = Contents { earlier: self.earlier.as_deref(), current: profile, since };
            return self.streamer.insert(Streamer::new(stream)).begin(&contents);
        }
        let Some(streamer) = self.streamer.as_mut().filter(|streamer| !streamer.has_failed()) else { return Ok(()) };
        // So the file holds between one history and two.
        let has_outgrown = self.history.is_some_and(|history| now - self.renewed >= (history / 4 * 3).max(SECOND));
        if !(has_new_tables || has_outgrown || streamer.was_disturbed()) {
            return streamer.append(profile, &renamed, &chunks);
        }
        self.renewed = now;
        profile.quality.forget_before(since);
        streamer.renew(&Contents { earlier: self.earlier.as_deref(), current: profile, since })
    }

    fn parts(&self, current: Profile, is_finished: bool, end: u64) -> Parts {
        Parts { earlier: self.earlier.clone(), current, is_finished, history: self.history, end }
    }

    pub fn snapshot(&self, end: u64, pipeline: &mut Pipeline) -> Parts {
        self.parts(pipeline.profile().clone(), false, end)
    }

    /// The pipeline has concluded. Also returns whether the file is whole, if there is one.
    pub fn close(&mut self, end: u64, pipeline: &mut Pipeline) -> (Parts, Result<()>) {
        let appended = if self.history.is_none() { self.write(end, false, pipeline) } else { Ok(()) };
        let parts = self.parts(pipeline.take_profile(), true, end + 1);
        let Some(mut streamer) = self.streamer.take().or(self.new_stream.take().map(Streamer::new)) else {
            return (parts, Ok(()));
        };
        let written = match appended {
            Err(cause) if !streamer.is_regular_file() => Err(cause),
            _ if self.history.is_none() && !streamer.has_failed() && !streamer.was_disturbed() => {
                streamer.finish(&parts.current)
            }
            _ if self.history.is_none() => write_afresh(&mut streamer, &parts.current),
            _ => parts.whole().map_err(io::Error::other).and_then(|whole| write_afresh(&mut streamer, &whole)),
        };
        (parts, written.map_err(|cause| streamer.error(&cause)))
    }
}

fn write_afresh(streamer: &mut Streamer, profile: &Profile) -> io::Result<()> {
    streamer.renew(&Contents { earlier: None, current: profile, since: 0 })?;
    streamer.finish(profile)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use super::{SECOND, Turnover};
    use crate::{Builder, Profiler};

    fn with_quick_turnover(mut builder: Builder) -> Builder {
        builder.options.turnover = Turnover { rows: 2, age: SECOND / 10, patience_for_names: SECOND };
        builder
    }

    /// Samples a busy shell, which has no debug info, so that naming its frames calls `fetch`.
    fn with_fetch(mut builder: Builder, fetch: impl Fn() + Send + Sync + 'static, test: impl FnOnce(Profiler)) {
        builder.options.search.fetch = Some(Arc::new(move |_| {
            fetch();
            None
        }));
        let mut shell = Command::new("sh");
        shell.args(["-c", "i=0; while [ $i -lt 20000000 ]; do i=$((i+1)); done"]);
        let (profiler, mut child) = builder.spawn(shell).unwrap();
        test(profiler);
        child.kill().unwrap();
        child.wait().unwrap();
    }

    #[test]
    fn tables_start_afresh_even_if_naming_is_never_done() {
        let server = Arc::new(Mutex::new(()));
        let stall = server.lock().unwrap();
        let stalled = server.clone();
        let builder = with_quick_turnover(Profiler::builder()).history(Duration::from_millis(200));
        with_fetch(
            builder,
            move || drop(stalled.lock()),
            |profiler| {
                let has_given_up = || {
                    std::thread::sleep(Duration::from_millis(100));
                    let warnings = crate::profiler::lock(&profiler.link().unwrap().shared.warnings);
                    warnings.iter().any(|warning| warning.contains("could not keep up"))
                };
                let has_given_up = std::iter::repeat_with(has_given_up).take(100).any(|has| has);
                drop(stall);
                assert!(has_given_up && profiler.stop().unwrap().sample_count() > 0);
            },
        );
    }

    #[test]
    fn a_panic_while_naming_is_reported() {
        with_fetch(
            Profiler::builder(),
            || panic!("on purpose"),
            |profiler| {
                std::thread::sleep(Duration::from_millis(300));
                let profile = profiler.stop().unwrap();
                assert!(profile.warnings().any(|warning| warning.contains("panicked")), "{profile:?}");
            },
        );
    }

    #[test]
    fn tables_start_afresh_and_the_history_has_no_seam() {
        let (wake, asleep) = std::sync::mpsc::channel::<()>();
        let (announce, tid) = std::sync::mpsc::channel();
        let sleeper =
            std::thread::spawn(move || announce.send(nperf_sampler::sys::thread_id()).map(|()| asleep.recv()));
        let builder = with_quick_turnover(Profiler::builder()).thread(tid.recv().unwrap()).off_cpu(true);
        let profiler = builder.history(Duration::from_millis(500)).start().unwrap();
        let mut starts = Vec::new();
        std::thread::sleep(Duration::from_millis(500));
        for _ in 0..12 {
            std::thread::sleep(Duration::from_millis(200));
            let parts = profiler.parts().unwrap();
            starts.extend(parts.earlier.as_ref().map(|earlier| earlier.meta.duration));
            let profile = parts.whole().unwrap();
            let in_place =
                profile.stacks().filter(|stack| stack.frames().any(|frame| frame.function().contains("recv")));
            let time = in_place.map(|stack| stack.weight()).sum::<u64>();
            assert!((475_000_000..=500_000_000).contains(&time), "{time} ns of 500 ms");
        }
        starts.dedup();
        assert!(starts.len() >= 2, "the tables were put aside at {starts:?}");
        drop(wake);
        sleeper.join().unwrap().unwrap().unwrap_err();
    }
}
