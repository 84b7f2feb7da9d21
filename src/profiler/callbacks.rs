//! The thread that hands slow spans' samples to their callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use nperf_sampler::spawn_thread;

use super::link::{Link, Request};
use super::snapshot::Snapshot;
use crate::analysis::path::{MARGIN, Shown, Threads, Walker};
use crate::base::text::percent;
use crate::base::{Error, Notice, Result, Tid, Vocabulary, nanoseconds};
use crate::instrument::{SlowSpan, Watch};
use crate::profile::marks::{FutureId, Instance, Mark, Marks, Wakers};
use crate::profile::tables::Thread;
use crate::profile::{Profile, Unit};

/// How long stopping waits for callbacks.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Rule {
    pub name: String,
    pub limit: Duration,
    pub callback: Box<dyn FnMut(Profile) + Send>,
}

pub(super) struct Callbacks {
    watch: Watch,
    /// The thread sends one for each callback that fails, and hangs up when it is done.
    notices: Receiver<Notice>,
    is_given_up: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Callbacks {
    pub fn start(rules: Vec<Rule>, link: Link) -> Result<Self> {
        let (watch, slow_spans) = Watch::new(rules.iter().map(|rule| (rule.name.clone(), rule.limit)).collect());
        let (notify, notices) = unbounded();
        let is_given_up = Arc::new(AtomicBool::new(false));
        let caller = Caller { rules, link: link.clone(), slow_spans, notify, is_given_up: is_given_up.clone() };
        // It starts on the caller's CPU, and would never get to leave it if that is a real-time thread which spins.
        // `spawn_thread` lets it run first.
        let (thread, tid) =
            spawn_thread("slow", move || caller.run()).map_err(|cause| Error::io("start a thread", &cause))?;
        link.send(Request::Place(tid));
        Ok(Self { watch, notices, is_given_up, thread })
    }

    /// Lets the callbacks that are due run, and returns what went wrong.
    pub fn finish(self) -> Vec<Notice> {
        let mut notices = Vec::new();
        if self.watch.missed() > 0 {
            notices.push(Notice::SlowSpansDropped(self.watch.missed()));
        }
        drop(self.watch);
        loop {
            match self.notices.recv_timeout(PATIENCE) {
                Ok(notice) => notices.push(notice),
                Err(RecvTimeoutError::Disconnected) => {
                    let _ = self.thread.join();
                    return notices;
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.is_given_up.store(true, Ordering::Relaxed);
                    notices.push(Notice::CallbackStillRunning);
                    return notices;
                }
            }
        }
    }
}

/// What the thread owns.
struct Caller {
    rules: Vec<Rule>,
    link: Link,
    slow_spans: Receiver<SlowSpan>,
    notify: Sender<Notice>,
    is_given_up: Arc<AtomicBool>,
}

impl Caller {
    fn run(mut self) {
        let mut snapshot: Option<Arc<Snapshot>> = None;
        let mut has_failed = vec![false; self.rules.len()];
        for span in &self.slow_spans {
            if self.is_given_up.load(Ordering::Relaxed) {
                return;
            }
            // One snapshot serves all the spans that had ended by then.
            if snapshot.as_ref().is_none_or(|snapshot| snapshot.end < span.instance.end) {
                snapshot = self.link.snapshot().ok();
            }
            let name = &self.rules[span.rule].name;
            let profile = snapshot.as_ref().and_then(|snapshot| profile_of(name, &span, snapshot).ok());
            if self.slow_spans.is_empty() {
                snapshot = None;
            }
            let Rule { name, callback, .. } = &mut self.rules[span.rule];
            let has_succeeded =
                profile.is_some_and(|profile| catch_unwind(AssertUnwindSafe(|| callback(profile))).is_ok());
            if !has_succeeded && !has_failed[span.rule] {
                has_failed[span.rule] = true;
                let _ = self.notify.send(Notice::CallbackFailed { span: name.clone() });
            }
        }
    }
}

fn profile_of(name: &str, span: &SlowSpan, snapshot: &Snapshot) -> Result<Profile> {
    let instance = Instance {
        name: name.into(),
        value: span.instance.value,
        tid: span.stretches.last().map_or(Tid::NONE, |last| last.tid),
        during: span.instance.start..span.instance.end,
        future: span.instance.future,
        skipped: 0,
    };
    if snapshot.raw.current.meta.wakers != Wakers::NotRecorded && instance.future != Some(FutureId::NOT_FOLLOWED) {
        return path_of(instance, snapshot);
    }
    let mut profile = samples_of(span, snapshot)?;
    profile.marks = Marks::default();
    profile.marks.push(Mark::Instance(instance));
    profile.marks.seal();
    Ok(profile)
}

fn path_of(mut instance: Instance, snapshot: &Snapshot) -> Result<Profile> {
    // What the history has forgotten would pass for time on a CPU.
    instance.during.start = instance.during.start.max(snapshot.oldest()).min(instance.during.end);
    let around = snapshot.between(instance.during.start - MARGIN..instance.during.end + MARGIN)?;
    let subjects = [instance];
    let threads = Threads::load(&around, &subjects).map_err(|cause| Error::io("read the samples back", &cause))?;
    Ok(around.of_paths(&[Walker::new(&threads).path_of(&subjects[0])], Shown::OnFirstThread))
}

fn samples_of(span: &SlowSpan, snapshot: &Snapshot) -> Result<Profile> {
    let during = span.instance.start..span.instance.end;
    let mut stretches = span.stretches.clone();
    stretches.sort_unstable_by_key(|stretch| (stretch.tid, stretch.start));
    let mut profile = snapshot.cut(during.clone(), &|thread: &Thread, time| {
        let next = stretches.partition_point(|stretch| (stretch.tid, stretch.end) <= (thread.tid, time));
        stretches.get(next).filter(|stretch| stretch.tid == thread.tid).map(|stretch| stretch.start..stretch.end)
    })?;
    // One instance of a span is a whole piece of work, whatever the recording around it.
    profile.meta.is_stretch = false;
    if let Some(notice) = why_nearly_empty(&profile, during.end.since(during.start)) {
        profile.quality.warn(notice.words(Vocabulary::default()));
    }
    Ok(profile)
}

/// For the profile of a span that lasted `length`, if it explains hardly any of that.
fn why_nearly_empty(profile: &Profile, length: Duration) -> Option<Notice> {
    const NEARLY_EMPTY_PERCENT: f64 = 10.0;
    let summary = profile.summary();
    let is_nearly_empty =
        profile.unit() == Unit::Nanoseconds && percent(summary.weight, nanoseconds(length)) < NEARLY_EMPTY_PERCENT;
    let could_have_been_sampled = profile.lost_samples() == 0 && nanoseconds(length) >= 2 * profile.meta.period;
    (is_nearly_empty && could_have_been_sampled).then(|| Notice::SpanOnlyWaited {
        length,
        on_cpu: Duration::from_nanos(summary.on_cpu_ns),
        has_waits: profile.meta.off_cpu,
    })
}
