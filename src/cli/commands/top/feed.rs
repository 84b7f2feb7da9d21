//! Fetches a fresh window at each interval and saves profiles, each on a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nperf_sampler::sys::thread_cpu_time;

use super::window::Window;
use crate::base::Pid;
use crate::cli::args::filters;
use crate::cli::outputs::{names, parallel, series_left_out};
use crate::cli::recording::{Recording, Worker};
use crate::cli::ui::Console;
use crate::profile::SeriesId;
use crate::profiler::{Link, Snapshot};
use crate::{Filter, Format, Profile, Result};

/// The first window comes this soon after sampling begins, whatever the interval.
const FIRST_WAIT: Duration = Duration::from_millis(400);
/// During a delay, how often to look whether sampling has begun.
const START_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// The pause after cutting a window is at least this many times its CPU time, which keeps that to a tenth of a CPU.
const PAUSE_FOR_COST: u32 = 10;

pub(super) enum News {
    Window(Box<Window>),
    /// What was saved, or why nothing was.
    Saved(Result<String>),
}

struct Cut {
    snapshot: Arc<Snapshot>,
    window: Box<Window>,
    cpu_time: Duration,
}

pub(super) struct Feed {
    cutter: Worker<Result<Cut>>,
    /// A save to a pipe can stall, and must not hold up the windows.
    saver: Worker<Result<String>>,
    interval: Duration,
    /// When to fetch next. Unset during a delay.
    due: Option<Instant>,
    /// What the last window was cut from.
    snapshot: Option<Arc<Snapshot>>,
    files: Vec<PathBuf>,
    pid: Pid,
    /// How stacks are shown.
    pub filter: Filter,
    pub wants_save: bool,
    /// A window is to be cut at once.
    pub wants_cut: bool,
    /// Keeps to the samples that it has.
    pub is_frozen: bool,
    /// The one that is shown, which is what a format of one series gets.
    pub series: Option<SeriesId>,
    has_ended: bool,
    has_asked_for_last: bool,
}

impl Feed {
    /// `files` are the patterns to save to, and `pid` is their `%p`.
    pub fn start(recording: &Recording, interval: Duration, files: Vec<PathBuf>, pid: Pid) -> Result<Self> {
        Ok(Self {
            cutter: Worker::start("top", recording)?,
            saver: Worker::start("save", recording)?,
            interval,
            due: None,
            snapshot: None,
            files,
            pid,
            filter: Filter::new(),
            wants_save: false,
            wants_cut: false,
            is_frozen: false,
            series: None,
            has_ended: false,
            has_asked_for_last: false,
        })
    }

    /// Sampling has ended, so there is one more window to come.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Whether the last window has been delivered, and all that was asked for is done.
    pub fn is_finished(&self) -> bool {
        self.has_asked_for_last && !self.cutter.is_busy() && !self.is_saving()
    }

    pub fn is_saving(&self) -> bool {
        self.wants_save || self.saver.is_busy()
    }

    /// How long the caller may sleep on the recording's signals.
    pub fn longest_sleep(&self) -> Duration {
        if self.cutter.is_busy() || self.is_frozen || self.has_ended {
            return LONGEST_SLEEP;
        }
        match self.due {
            Some(due) => due.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP),
            None => START_CHECK_INTERVAL,
        }
    }

    /// Takes what is ready, and begins what is due. Windows reach `length` back.
    pub fn poll(&mut self, recording: &Recording, length: Duration) -> Result<Vec<News>> {
        let mut news = Vec::new();
        if let Some(cut) = self.cutter.take()? {
            news.extend(self.accept(cut?));
        }
        if self.due.is_none() && recording.link.shared.start().is_some() {
            self.due = Some(Instant::now() + FIRST_WAIT.min(self.interval));
        }
        if self.is_past_delay() && !self.cutter.is_busy() {
            self.begin_cut_if_due(length);
        }
        news.extend(self.poll_saves(recording)?.map(News::Saved));
        Ok(news)
    }

    /// As [`Feed::poll`], but cuts no windows.
    pub fn poll_saves(&mut self, recording: &Recording) -> Result<Option<Result<String>>> {
        let saved = self.saver.take()?;
        self.wants_save |= recording.signals.take_dump();
        if self.wants_save && self.is_past_delay() && !self.saver.is_busy() {
            self.wants_save = false;
            let kept = if self.is_frozen { self.snapshot.clone() } else { None };
            let series = self.series;
            let files = self.files.clone();
            let pid = self.pid;
            let filter = self.filter.clone();
            self.saver.begin(move |link| save(link, kept, series, &files, pid, &filter));
        }
        Ok(saved)
    }

    fn is_past_delay(&self) -> bool {
        self.due.is_some() || self.has_ended
    }

    fn accept(&mut self, cut: Cut) -> Option<News> {
        self.due = self.due.max(Some(Instant::now() + cut.cpu_time * PAUSE_FOR_COST));
        // One that was on its way when the user paused would replace what they paused to read.
        let has_new_samples = self.snapshot.as_ref().is_some_and(|shown| !Arc::ptr_eq(shown, &cut.snapshot));
        if self.is_frozen && has_new_samples {
            self.has_asked_for_last = false;
            return None;
        }
        self.snapshot = Some(cut.snapshot);
        Some(News::Window(cut.window))
    }

    fn begin_cut_if_due(&mut self, length: Duration) {
        let kept = if self.is_frozen || self.has_asked_for_last { self.snapshot.clone() } else { None };
        let is_due = kept.is_none() && (self.has_ended || self.due.is_some_and(|due| due <= Instant::now()));
        if self.wants_cut || is_due {
            self.wants_cut = false;
            if self.has_ended && kept.is_none() {
                self.has_asked_for_last = true;
            }
            self.due = Some(Instant::now() + self.interval);
            let filter = self.filter.clone();
            self.cutter.begin(move |link| cut(link, kept, length, &filter));
        }
    }
}

fn kept_or_fresh(link: &Link, kept: Option<Arc<Snapshot>>) -> Result<Arc<Snapshot>> {
    match kept {
        Some(snapshot) => Ok(snapshot),
        None => link.snapshot(),
    }
}

fn as_shown(profile: &Profile, filter: &Filter) -> Result<Profile> {
    Ok(filters::apply(profile, filter)?.profile.into_owned())
}

fn cut(link: &Link, kept: Option<Arc<Snapshot>>, length: Duration, filter: &Filter) -> Result<Cut> {
    let snapshot = kept_or_fresh(link, kept)?;
    // On a busy machine the wall clock would overstate the cost.
    let began = thread_cpu_time();
    let profile = as_shown(&snapshot.since(snapshot.end - length)?, filter)?;
    let window = Box::new(Window::new(profile));
    Ok(Cut { snapshot, window, cpu_time: thread_cpu_time().saturating_sub(began) })
}

/// One file that fails or stalls does not cost the others.
fn save(
    link: &Link,
    kept: Option<Arc<Snapshot>>,
    series: Option<SeriesId>,
    patterns: &[PathBuf],
    pid: Pid,
    filter: &Filter,
) -> Result<String> {
    let profile = kept_or_fresh(link, kept)?.whole()?;
    let now = SystemTime::now();
    let paths: Vec<_> = patterns.iter().map(|pattern| names::expand(pattern, now, pid)).collect();
    let shown = as_shown(&profile, filter)?.showing(series);
    // A native file keeps both spellings, and every frame.
    let save = |path: &PathBuf| match Format::of_path(path)? {
        Format::Native => profile.save(path),
        _ => shown.save(path),
    };
    for outcome in parallel::write_all(&paths, save) {
        outcome?;
    }
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let saved = format!("saved the last {:.1} s to {}", profile.meta.duration.as_secs_f64(), names.join(", "));
    let of_one_series =
        paths.iter().filter(|path| Format::of_path(path).is_ok_and(|format| !format.holds_all_series()));
    let of_one_series: Vec<_> = of_one_series.map(|path| path.display().to_string()).collect();
    Ok(match series_left_out(&of_one_series, &shown) {
        Some(note) => format!("{saved}; {note}"),
        None => saved,
    })
}

/// Prints what a [`News::Saved`] holds.
pub(super) fn report_save(outcome: Result<String>, console: Console) {
    match outcome {
        Ok(saved) => console.say(saved),
        Err(error) => console.error(error),
    }
}
