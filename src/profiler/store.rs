//! Where a recording goes as it grows: to its file, to a temporary one, or out of a bounded history.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use super::Parts;
use crate::format::native::Writer;
use crate::pipeline::{Pipeline, SECOND};
use crate::profile::log::Chunk;
use crate::profile::tables::LocationId;
use crate::{Error, Profile};

/// A file's name, and the way to write to it.
pub(crate) type Stream = (String, Box<dyn Write + Send>);

/// Starting the tables afresh means naming everything again, so it waits until they have this many rows
/// and this age, however short the history.
const ROWS_WORTH_DROPPING: usize = if cfg!(test) { 2 } else { 20_000 };
const AGE_WORTH_DROPPING: u64 = if cfg!(test) { SECOND / 10 } else { 20 * SECOND };
/// If naming is never done, the tables start afresh this much later all the same.
const PATIENCE_FOR_NAMES: u64 = if cfg!(test) { SECOND } else { 60 * SECOND };

pub(super) struct Store {
    history: Option<u64>,
    /// The tables before the present ones, and when they were put aside.
    earlier: Option<Arc<Profile>>,
    fresh_since: u64,
    waiting_for_names_since: Option<u64>,
    awaited_stream: Option<Receiver<Stream>>,
    stream: Option<(String, Writer<Box<dyn Write + Send>>)>,
    /// What the stream lacks.
    renamed: Vec<LocationId>,
    chunks: Vec<Chunk>,
    pub failure: Option<Error>,
}

impl Store {
    pub fn new(history: Option<u64>, start: u64, stream: Option<Receiver<Stream>>) -> Self {
        Self {
            history,
            earlier: None,
            fresh_since: start,
            waiting_for_names_since: None,
            awaited_stream: stream,
            stream: None,
            renamed: Vec::new(),
            chunks: Vec::new(),
            failure: None,
        }
    }

    /// Brings the file up to date and frees what need not stay in memory.
    pub fn update(&mut self, now: u64, pipeline: &mut Pipeline) {
        self.write(pipeline, false);
        let Some(history) = self.history else {
            if let Err(cause) = pipeline.profile().log.spill() {
                pipeline.profile().quality.warn(format!(
                    "samples pile up in memory, as no temporary file can be written ({cause}); set TMPDIR"
                ));
            }
            return;
        };
        // A snapshot looks a little further back than its window, for stretches that reach into it.
        let oldest = now.saturating_sub(history.saturating_add(2 * SECOND));
        pipeline.profile().log.forget_before(oldest);
        pipeline.profile().quality.forget_before(oldest);
        self.earlier.take_if(|_| self.fresh_since < now.saturating_sub(history));
        let tables = &pipeline.profile().tables;
        let rows = tables.stacks.len() + tables.traces.len() + tables.locations.len();
        let age = now.saturating_sub(self.fresh_since);
        if rows < ROWS_WORTH_DROPPING || age < history.max(AGE_WORTH_DROPPING) || self.earlier.is_some() {
            return;
        }
        if !pipeline.finish_naming() {
            if now < *self.waiting_for_names_since.get_or_insert(now) + PATIENCE_FOR_NAMES {
                return;
            }
            pipeline.give_up_naming(self.fresh_since);
        }
        self.earlier = Some(Arc::new(pipeline.take_profile()));
        self.fresh_since = now;
        self.waiting_for_names_since = None;
    }

    /// Takes up the stream if it has come. Returns whether it may still come.
    pub fn awaits_stream(&mut self) -> bool {
        match self.awaited_stream.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return true,
            Some(Ok((name, out))) => {
                self.stream =
                    Writer::new(out).map_err(|cause| self.fail(&name, &cause)).ok().map(|writer| (name, writer));
            }
            Some(Err(TryRecvError::Disconnected)) | None => {}
        }
        self.awaited_stream = None;
        false
    }

    fn write(&mut self, pipeline: &mut Pipeline, last: bool) {
        let (renamed, chunks) = pipeline.take_news();
        if !self.awaits_stream() && self.stream.is_none() {
            return;
        }
        self.renamed.extend(renamed);
        self.chunks.extend(chunks);
        let Some((name, mut writer)) = self.stream.take() else { return };
        let written =
            writer.append(pipeline.profile(), &std::mem::take(&mut self.renamed), &std::mem::take(&mut self.chunks));
        match written {
            Ok(()) if last => writer.finish(pipeline.profile()).unwrap_or_else(|cause| self.fail(&name, &cause)),
            Ok(()) => self.stream = Some((name, writer)),
            Err(cause) => self.fail(&name, &cause),
        }
    }

    fn fail(&mut self, name: &str, cause: &io::Error) {
        let error = Error::io(format_args!("write {name}"), cause);
        self.failure =
            Some(error.with_cure("what was written before that still opens, and the other outputs are not affected"));
    }

    fn parts(&self, current: Profile, is_finished: bool, end: u64) -> Parts {
        Parts { earlier: self.earlier.clone(), current, is_finished, history: self.history, end }
    }

    pub fn snapshot(&self, end: u64, pipeline: &mut Pipeline) -> Parts {
        self.parts(pipeline.profile().clone(), false, end)
    }

    /// The pipeline has concluded.
    pub fn close(&mut self, end: u64, pipeline: &mut Pipeline) -> Parts {
        self.write(pipeline, true);
        self.parts(pipeline.take_profile(), true, end + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::sync::{Arc, Mutex};
    use std::time::Duration;

    use crate::{Builder, Profiler};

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
        let builder = Profiler::builder().history(Duration::from_millis(200));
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
        let builder = Profiler::builder().thread(tid.recv().unwrap()).off_cpu(true);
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
