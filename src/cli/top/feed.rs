//! Fetches a fresh window at each interval and saves profiles, both off the main thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nperf_sampler::sys::thread_cpu_time;

use super::window::Window;
use crate::Result;
use crate::cli::output_names::expand;
use crate::cli::recording::Recording;
use crate::cli::worker::Worker;
use crate::profiler::Snapshot;

const FIRST_WAIT: Duration = Duration::from_millis(400);
/// A window that is slow to cut is cut less often, to keep that below one part in this many of a CPU.
const THRIFT: u32 = 10;

pub(super) enum News {
    Window(Box<Window>),
    /// What was saved, or why nothing was.
    Saved(Result<String>),
}

enum Done {
    Cut(Result<(Arc<Snapshot>, Box<Window>, Duration)>),
    Saved(Result<String>),
}

pub(super) struct Feed {
    worker: Worker<Done>,
    interval: Duration,
    /// When to fetch next. Unset during a delay.
    due: Option<Instant>,
    /// What the last window was cut from.
    parts: Option<Arc<Snapshot>>,
    files: Vec<PathBuf>,
    pid: u32,
    pub wants_save: bool,
    /// A window is to be cut at once.
    pub wants_cut: bool,
    /// Keeps to the samples that it has.
    pub is_frozen: bool,
    has_begun_save: bool,
    has_ended: bool,
    has_asked_for_last: bool,
}

impl Feed {
    /// `files` are the patterns to save to, and `pid` is their `%p`.
    pub fn start(recording: &Recording, interval: Duration, files: Vec<PathBuf>, pid: u32) -> Result<Self> {
        Ok(Self {
            worker: Worker::start("top", recording)?,
            interval,
            due: None,
            parts: None,
            files,
            pid,
            wants_save: false,
            wants_cut: false,
            is_frozen: false,
            has_begun_save: false,
            has_ended: false,
            has_asked_for_last: false,
        })
    }

    /// Sampling has ended, so there is one more window to come.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Whether the last window has been delivered, and all that was asked for is done.
    pub fn is_spent(&self) -> bool {
        self.has_asked_for_last && !self.wants_save && !self.worker.is_busy()
    }

    pub fn is_saving(&self) -> bool {
        self.wants_save || self.has_begun_save
    }

    /// How long the caller may sleep on the recording's signals.
    pub fn patience(&self) -> Duration {
        let most = Duration::from_secs(1);
        match self.due {
            _ if self.worker.is_busy() || self.is_frozen || self.has_ended => most,
            Some(due) => due.saturating_duration_since(Instant::now()).min(most),
            None => FIRST_WAIT / 4,
        }
    }

    /// Takes what is ready, and begins what is due. Windows reach `length` back.
    pub fn poll(&mut self, recording: &Recording, length: Duration) -> Result<Option<News>> {
        let news = match self.worker.take()? {
            Some(Done::Cut(outcome)) => {
                let (parts, window, cost) = outcome?;
                self.due = self.due.max(Some(Instant::now() + cost * THRIFT));
                // One that was on its way when the user paused would replace what they paused to read.
                let is_late = self.is_frozen && self.parts.as_ref().is_some_and(|old| !Arc::ptr_eq(old, &parts));
                self.has_asked_for_last &= !is_late;
                (!is_late).then(|| {
                    self.parts = Some(parts);
                    News::Window(window)
                })
            }
            Some(Done::Saved(outcome)) => {
                self.has_begun_save = false;
                Some(News::Saved(outcome))
            }
            None => None,
        };
        if self.due.is_none() && recording.link.shared.start().is_some() {
            self.due = Some(Instant::now() + FIRST_WAIT.min(self.interval));
        }
        self.wants_save |= recording.signals.take_dump();
        if !self.worker.is_busy() && (self.due.is_some() || self.has_ended) {
            self.begin_next(recording, length);
        }
        Ok(news)
    }

    fn begin_next(&mut self, recording: &Recording, length: Duration) {
        let kept = self.parts.clone().filter(|_| self.is_frozen || self.has_asked_for_last);
        let is_due = kept.is_none() && (self.has_ended || self.due.is_some_and(|due| due <= Instant::now()));
        if std::mem::take(&mut self.wants_save) {
            self.has_begun_save = true;
            let (files, pid) = (self.files.clone(), self.pid);
            self.worker.begin(&recording.signals, move |link| {
                Done::Saved(kept.map_or_else(|| link.snapshot(), Ok).and_then(|parts| save(&parts, &files, pid)))
            });
        } else if std::mem::take(&mut self.wants_cut) || is_due {
            self.has_asked_for_last |= self.has_ended && kept.is_none();
            self.due = Some(Instant::now() + self.interval);
            self.worker.begin(&recording.signals, move |link| {
                Done::Cut(kept.map_or_else(|| link.snapshot(), Ok).and_then(|parts| {
                    // On a busy machine the wall clock would overstate the cost.
                    let began = thread_cpu_time();
                    let window = Window::new(parts.since(parts.end - length)?);
                    Ok((parts, Box::new(window), thread_cpu_time().saturating_sub(began)))
                }))
            });
        }
    }
}

/// One file that fails does not cost the others.
fn save(parts: &Snapshot, patterns: &[PathBuf], pid: u32) -> Result<String> {
    let (profile, now) = (parts.whole()?, SystemTime::now());
    let paths: Vec<_> = patterns.iter().map(|pattern| expand(pattern, now, pid, false)).collect();
    paths.iter().map(|path| profile.save(path)).fold(Ok(()), Result::and)?;
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Ok(format!("saved the last {:.1} s to {}", profile.meta.duration.as_secs_f64(), names.join(", ")))
}
