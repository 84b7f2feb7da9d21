//! Picks samples and frames out of a profile.

use std::ops::{Bound, Range, RangeBounds};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashSet;

use super::groups::Grouping;
use super::pattern::{FrameMatches, Pattern, spans_within};
use super::reshape;
use super::stretches::ALWAYS;
use crate::base::{Error, ErrorKind, Glob, Pid, Result, Tid, Time};
use crate::profile::log::Entry;
use crate::profile::marks::Wakers;
use crate::profile::tables::{Table, Thread, TraceId};
use crate::profile::{Copier, FrameChoice, Gap, Meta, Profile, ProfileBuilder, State, Tally, is_heap_series};

/// Says which samples and frames [`Profile::filter`] keeps.
///
/// A sample has to meet every kind of condition that is set. Repeating a kind widens it: two calls of
/// [`tid`](Self::tid) keep both threads.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.folded");
/// # std::fs::write(&path, "verify:0;run;hash 30\nverify:1;run;hash 20\nnet;run;poll 50\n")?;
/// let profile = nperf::Profile::open(&path)?;
/// let verifiers = profile.filter(&nperf::Filter::new().thread("verify:*")?)?;
/// assert_eq!(verifiers.stacks().map(|stack| stack.weight()).sum::<u64>(), 50);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    pub(crate) threads: Vec<Glob>,
    pub(crate) tids: FxHashSet<Tid>,
    pub(crate) pids: FxHashSet<Pid>,
    pub(crate) cpus: FxHashSet<u32>,
    pub(crate) spans: Vec<String>,
    pub(crate) states: Vec<State>,
    pub(crate) time: Option<(Option<Moment>, Option<Moment>)>,
    pub(crate) focus: Vec<Pattern>,
    pub(crate) ignore: Vec<Pattern>,
    pub(crate) focus_threads: Vec<Pattern>,
    pub(crate) hide: Vec<Pattern>,
    pub(crate) roots: Vec<Pattern>,
    pub(crate) tidy: bool,
    pub(crate) signatures: bool,
    pub(crate) grouping: Option<Grouping>,
}

/// One end of a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    SinceStart(Duration),
    SinceEpoch(Duration),
}

impl Filter {
    /// A filter that keeps everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the threads whose whole name matches a pattern of `*`, `?` and `[a-z]`. Fails if that is malformed.
    pub fn thread(mut self, glob: &str) -> Result<Self> {
        self.threads.push(Glob::new(glob)?);
        Ok(self)
    }

    /// Keeps the thread with this id.
    pub fn tid(mut self, tid: u32) -> Self {
        self.tids.insert(Tid(tid));
        self
    }

    /// Keeps the process with this id.
    pub fn pid(mut self, pid: u32) -> Self {
        self.pids.insert(Pid(pid));
        self
    }

    /// Keeps the samples taken on this CPU.
    pub fn cpu(mut self, cpu: u32) -> Self {
        self.cpus.insert(cpu);
        self
    }

    /// Keeps the samples inside a span of this name, however deeply nested.
    pub fn span(mut self, name: &str) -> Self {
        self.spans.push(name.to_owned());
        self
    }

    /// Keeps the time spent in this state.
    pub fn state(mut self, state: State) -> Self {
        self.states.push(state);
        self
    }

    /// Spells C++ names with their parameters, as in `encode(int)`, so that overloads are apart. The conditions on
    /// frames see them that way too.
    pub fn signatures(mut self, signatures: bool) -> Self {
        self.signatures = signatures;
        self
    }

    /// Takes out the frames of thread start-up, of the standard library's adapters and of async runtimes. What the
    /// program's innermost function called in a library stays, and so does every sample.
    pub fn tidy(mut self, tidy: bool) -> Self {
        self.tidy = tidy;
        self
    }

    /// Keeps one stretch of time, counted from the start of the recording, in place of any set before.
    /// A wait that crosses either end is clipped to it, and `live-bytes` becomes what lived at its end.
    pub fn time(self, range: impl RangeBounds<Duration>) -> Self {
        self.range(range.start_bound().cloned(), range.end_bound().cloned(), Moment::SinceStart)
    }

    /// As [`time`](Self::time), but by the wall clock.
    pub fn wall_time(self, range: impl RangeBounds<SystemTime>) -> Self {
        let since_epoch = |time: &SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.range(range.start_bound().map(since_epoch), range.end_bound().map(since_epoch), Moment::SinceEpoch)
    }

    fn range(mut self, start: Bound<Duration>, end: Bound<Duration>, moment: fn(Duration) -> Moment) -> Self {
        // The stored range includes its start and excludes its end.
        let just_after = |time: Duration| time.saturating_add(Duration::from_nanos(1));
        let start = match start {
            Bound::Included(time) => Some(time),
            Bound::Excluded(time) => Some(just_after(time)),
            Bound::Unbounded => None,
        };
        let end = match end {
            Bound::Included(time) => Some(just_after(time)),
            Bound::Excluded(time) => Some(time),
            Bound::Unbounded => None,
        };
        self.time = Some((start.map(moment), end.map(moment)));
        self
    }

    /// Whether it changes nothing but the spelling of names.
    pub(crate) fn is_empty(&self) -> bool {
        self.keeps_all_samples() && self.hide.is_empty() && !self.tidy && self.grouping.is_none()
    }

    pub(crate) fn keeps_all_samples(&self) -> bool {
        [&self.focus, &self.ignore, &self.focus_threads, &self.roots].iter().all(|patterns| patterns.is_empty())
            && !self.picks_threads()
            && self.cpus.is_empty()
            && self.spans.is_empty()
            && self.states.is_empty()
            && self.time.is_none()
    }

    pub(crate) fn picks_threads(&self) -> bool {
        !(self.threads.is_empty() && self.tids.is_empty() && self.pids.is_empty())
    }

    pub(crate) fn keeps_thread(&self, thread: &Thread) -> bool {
        (self.threads.is_empty() || self.threads.iter().any(|glob| glob.matches(&thread.name)))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.pids.is_empty() || self.pids.contains(&thread.pid))
    }

    /// Settles every condition but time and CPU, once for each trace.
    fn kept_traces(&self, profile: &Profile) -> Table<TraceId, bool> {
        let tables = &profile.tables;
        let matches = |patterns: &[Pattern]| (!patterns.is_empty()).then(|| FrameMatches::new(tables, patterns));
        let focus = matches(&self.focus);
        let ignore = matches(&self.ignore);
        let focused_threads = matches(&self.focus_threads).map(|matches| {
            // A block's allocation and its free are in different series, which have to keep the same threads.
            let takes_all = is_heap_series(profile.event());
            let traces = tables.traces.iter().filter(|&(id, _)| takes_all || profile.totals[id].entries > 0);
            let traces = traces.filter(|(_, trace)| matches.trace(trace));
            traces.map(|(_, trace)| identity(&tables.threads[trace.thread])).collect::<FxHashSet<_>>()
        });
        let threads = tables.threads.map(|thread| {
            self.keeps_thread(thread) && focused_threads.as_ref().is_none_or(|set| set.contains(&identity(thread)))
        });
        let spans = spans_within(tables, |name| self.spans.iter().any(|wanted| wanted == name));
        tables.traces.map(|trace| {
            threads[trace.thread]
                && (self.spans.is_empty() || spans[trace.span])
                && (self.states.is_empty() || self.states.contains(&trace.state))
                && focus.as_ref().is_none_or(|focus| focus.trace(trace))
                && ignore.as_ref().is_none_or(|ignore| !ignore.trace(trace))
        })
    }

    /// The profile with the stacks that the filter asks for. Traces that have no root are taken off `keeps_trace`.
    fn reshape(&self, profile: &Profile, keeps_trace: &mut Table<TraceId, bool>) -> Profile {
        let mut reshaped = profile.clone();
        let tables = &mut reshaped.tables;
        // Groups are told by frames that the other steps drop.
        if let Some(grouping) = self.grouping {
            grouping.apply(tables);
        }
        if !self.roots.is_empty() {
            let has_root = reshape::cut_at_roots(tables, &self.roots);
            for trace in tables.traces.ids() {
                keeps_trace[trace] &= has_root[trace];
            }
        }
        if self.tidy {
            reshape::tidy(tables);
        }
        reshaped
    }

    /// The stretch to keep, on the samples' clock.
    pub(crate) fn window(&self, meta: &Meta) -> Result<Option<Range<Time>>> {
        let Some((from, to)) = self.time else { return Ok(None) };
        if !meta.has_times() {
            return Err(Error::new(ErrorKind::InvalidInput, "cannot filter by time: the samples have no times")
                .with_cure("folded text holds none; read the native file instead"));
        }
        let place = |moment: Option<Moment>, open| moment.map_or(Ok(open), |moment| moment.on_clock(meta));
        Ok(Some(place(from, Time::ZERO)?..place(to, Time::MAX)?))
    }
}

/// Conditions on frames. Each takes a regular expression, which may match anywhere in a function's name, and fails
/// if that is malformed. All but [`hide`](Self::hide) and [`root`](Self::root) also see the markers, such as
/// `[off-cpu]`, `[truncated]` and `[span:NAME]`.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.folded");
/// # std::fs::write(&path, "main;run;execute;memcpy 30\nmain;run;commit 20\n")?;
/// let filter = nperf::Filter::new().focus("^execute$")?.hide("memcpy")?;
/// let profile = nperf::Profile::open(&path)?.filter(&filter)?;
/// let functions: Vec<_> = profile.stacks().flat_map(|stack| stack.frames()).map(|frame| frame.function()).collect();
/// assert_eq!(functions, ["execute", "run", "main"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[cfg(feature = "regex")]
impl Filter {
    /// Keeps the stacks with a matching frame.
    pub fn focus(mut self, regex: &str) -> Result<Self> {
        self.focus.push(Pattern::new(regex)?);
        Ok(self)
    }

    /// Drops the stacks with a matching frame.
    pub fn ignore(mut self, regex: &str) -> Result<Self> {
        self.ignore.push(Pattern::new(regex)?);
        Ok(self)
    }

    /// Keeps everything from the threads that had a matching frame at any time in the profile.
    pub fn focus_threads(mut self, regex: &str) -> Result<Self> {
        self.focus_threads.push(Pattern::new(regex)?);
        Ok(self)
    }

    /// Takes the matching frames out of every stack. The other conditions still see them.
    pub fn hide(mut self, regex: &str) -> Result<Self> {
        self.hide.push(Pattern::new(regex)?);
        Ok(self)
    }

    /// Makes each stack begin at its outermost matching frame, and drops those that have none.
    pub fn root(mut self, regex: &str) -> Result<Self> {
        self.roots.push(Pattern::new(regex)?);
        Ok(self)
    }
}

/// A thread stays itself when it is renamed, unless its name is all that is known of it.
fn identity(thread: &Thread) -> (Pid, Tid, &str) {
    (thread.pid, thread.tid, if thread.tid == Tid::NONE { &thread.name } else { "" })
}

impl Moment {
    fn on_clock(self, meta: &Meta) -> Result<Time> {
        match (self, meta.started_at) {
            (Self::SinceStart(time), _) => Ok(meta.start + time),
            (Self::SinceEpoch(time), Some(started_at)) => {
                let start = started_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                Ok(if time >= start { meta.start + (time - start) } else { meta.start - (start - time) })
            }
            (Self::SinceEpoch(_), None) => {
                Err(Error::new(ErrorKind::InvalidInput, "the profile does not say when it was recorded")
                    .with_cure("count from its start instead, as in 0.5s..1.5s"))
            }
        }
    }
}

impl Profile {
    /// A profile of only what `filter` keeps. Its warnings and its lost samples are those of that part.
    ///
    /// Fails if the filter asks for times that the profile does not have.
    pub fn filter(&self, filter: &Filter) -> Result<Profile> {
        if filter.signatures && self.has_signatures() {
            return self.with_signatures()?.filter(filter);
        }
        let failed = |error| Error::io("read the samples", &error);
        let start = filter.window(&self.meta)?.map_or(Time::ZERO, |window| window.start);
        let mut part = self.carrying_to(start).map_err(failed)?.map_series(|series| series.filter_series(filter))?;
        part.settle_live_heap().map_err(failed)?;
        Ok(part)
    }

    fn filter_series(&self, filter: &Filter) -> Result<Profile> {
        let window = filter.window(&self.meta)?;
        let mut keeps_trace = filter.kept_traces(self);
        let reshaped = filter.reshape(self, &mut keeps_trace);
        let is_hidden = self.tables.functions.map(|name| filter.hide.iter().any(|pattern| pattern.matches(name)));
        let meta = match &window {
            Some(window) => Meta { is_stretch: true, ..self.meta.within(window) },
            None => self.meta.clone(),
        };
        let mut part = reshaped.copy(meta, &|frame| !is_hidden[frame.function], |entry| {
            let is_on_cpus = filter.cpus.is_empty() || entry.cpu.is_some_and(|cpu| filter.cpus.contains(&cpu));
            if !(keeps_trace[entry.trace] && is_on_cpus) {
                return None;
            }
            window.as_ref().map_or(Some(entry), |window| self.clip(entry, window))
        })?;
        let window = window.unwrap_or(ALWAYS);
        // A path through what is left would take the gaps for time on a CPU.
        if !(Filter { time: None, ..filter.clone() }).keeps_all_samples() {
            part.meta.wakers = Wakers::NotRecorded;
        }
        part.marks = self.marks.within(&window, false).map_err(|error| Error::io("read the marks", &error))?;
        part.quality = self.quality.within(&window);
        part.quality.drop_foreign_warnings(&part.tables);
        if filter.picks_threads() && self.quality.total(Tally::Lost) > 0 {
            let lost = self.lost_time(filter, &window)?;
            part.quality.keep_share_of_losses(lost.of_kept_threads, lost.of_all);
        }
        Ok(part)
    }

    fn lost_time(&self, filter: &Filter, window: &Range<Time>) -> Result<LostTime> {
        let mut lost = LostTime::default();
        let replayed = self.log.replay(|entry| {
            let trace = &self.tables.traces[entry.trace];
            if trace.gap == Some(Gap::Lost)
                && let Some(entry) = self.clip(entry, window)
            {
                lost.of_all += entry.weight;
                if filter.keeps_thread(&self.tables.threads[trace.thread]) {
                    lost.of_kept_threads += entry.weight;
                }
            }
            Ok(())
        });
        replayed.map_err(|error| Error::io("read the samples", &error))?;
        Ok(lost)
    }

    pub(crate) fn without_inlined_frames(&self) -> Result<Profile> {
        self.map_series(|series| series.copy(series.meta.clone(), &|frame| !frame.is_inlined, Some))
    }

    fn copy(
        &self,
        meta: Meta,
        keeps_frame: &dyn Fn(FrameChoice) -> bool,
        wanted: impl Fn(Entry) -> Option<Entry>,
    ) -> Result<Profile> {
        let mut builder = ProfileBuilder::new(meta, self.quality.clone());
        builder.profile.marks = self.marks.clone();
        let copied = Copier::new(self, &mut builder).keeping(keeps_frame).replay(Time::ZERO, |entry, copier| {
            if let Some(entry) = wanted(entry) {
                copier.push(entry);
            }
        });
        copied.map_err(|error| Error::io("read the samples", &error))?;
        Ok(builder.finish())
    }
}

/// CPU time whose samples were lost.
#[derive(Default)]
struct LostTime {
    of_kept_threads: u64,
    of_all: u64,
}
