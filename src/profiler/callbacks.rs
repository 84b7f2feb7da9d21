//! The thread that hands slow spans' samples to their callbacks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use nperf_sampler::{THREAD_PREFIX, sys};

use super::session::Request;
use super::{Link, Parts};
use crate::profile::tables::Thread;
use crate::span::{SlowSpan, Watch};
use crate::text::duration;
use crate::{Error, Profile, Result, Unit};

/// How long stopping waits for callbacks.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Rule {
    pub name: String,
    pub limit: Duration,
    pub callback: Box<dyn FnMut(Profile) + Send>,
}

pub(super) struct Callbacks {
    watch: Watch,
    /// The thread sends a warning for each kind of failure, and hangs up when it is done.
    warnings: Receiver<String>,
    given_up: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Callbacks {
    pub fn start(mut rules: Vec<Rule>, link: Link) -> Result<Self> {
        let limits = rules.iter().map(|rule| (rule.name.clone(), rule.limit.as_nanos().try_into().unwrap_or(u64::MAX)));
        let ((watch, slow_spans), (warn, warnings)) = (Watch::new(limits.collect()), unbounded());
        let given_up = Arc::new(AtomicBool::new(false));
        let is_given_up = given_up.clone();
        let (settled, has_settled) = unbounded::<()>();
        let work = move || {
            sys::become_background_thread();
            let (mut parts, mut has_failed) = (None::<Arc<Parts>>, vec![false; rules.len()]);
            link.send(Request::Place(sys::thread_id()));
            drop(settled);
            for span in slow_spans.iter().take_while(|_| !is_given_up.load(Ordering::Relaxed)) {
                // One snapshot serves all the spans that had ended by then.
                parts = parts.filter(|parts| parts.end >= span.end).or_else(|| link.ask(Request::Snapshot).ok());
                let profile = parts.as_ref().and_then(|parts| samples_of(&span, parts).ok());
                parts.take_if(|_| slow_spans.is_empty());
                let Rule { name, callback, .. } = &mut rules[span.rule];
                let succeeded =
                    profile.is_some_and(|profile| catch_unwind(AssertUnwindSafe(|| callback(profile))).is_ok());
                if !succeeded && !std::mem::replace(&mut has_failed[span.rule], true) {
                    let _ =
                        warn.send(format!("the callback for the slow span `{name}` panicked or could not be called"));
                }
            }
        };
        let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}slow")).spawn(work);
        let thread = thread.map_err(|cause| Error::io("start a thread", &cause))?;
        // It starts on the caller's CPU, and would never get to leave it if that is a real-time thread which spins.
        let _ = has_settled.recv();
        Ok(Self { watch, warnings, given_up, thread })
    }

    /// Lets the callbacks that are due run, and returns warnings for the profile.
    pub fn finish(self) -> Vec<String> {
        let Self { watch, warnings, given_up, thread } = self;
        let missed = Some(watch.missed()).filter(|&missed| missed > 0);
        let mut said: Vec<_> = missed
            .iter()
            .map(|missed| format!("{missed} slow spans were dropped while their callbacks were busy"))
            .collect();
        drop(watch);
        loop {
            match warnings.recv_timeout(PATIENCE) {
                Ok(warning) => said.push(warning),
                Err(RecvTimeoutError::Disconnected) => break drop(thread.join()),
                Err(RecvTimeoutError::Timeout) => {
                    given_up.store(true, Ordering::Relaxed);
                    break said
                        .push("a slow-span callback was still running at the end; those after it were dropped".into());
                }
            }
        }
        said
    }
}

fn samples_of(span: &SlowSpan, parts: &Parts) -> Result<Profile> {
    let mut stretches = span.stretches.clone();
    stretches.sort_unstable_by_key(|stretch| (stretch.tid, stretch.start));
    let mut profile = parts.cut(span.start..span.end, |thread: &Thread, time| {
        let at = stretches.partition_point(|stretch| (stretch.tid, stretch.end) <= (thread.tid, time));
        stretches.get(at).filter(|stretch| stretch.tid == thread.tid).map(|stretch| stretch.start..stretch.end)
    })?;
    // One instance of a span is a whole piece of work, whatever the recording around it.
    profile.meta.is_stretch = false;
    let (summary, length) = (profile.summary(), span.end - span.start);
    let only_waited = profile.unit() == Unit::Nanoseconds && summary.weight < length / 10;
    if only_waited && profile.lost_samples() == 0 && length >= 2 * profile.meta.period {
        let cure = match profile.meta.off_cpu {
            true => "it was a future, and no thread waits for one that is pending",
            false => "`Builder::off_cpu(true)` shows where its thread waited",
        };
        let (length, on_cpu) = (duration(length), duration(summary.on_cpu_ns));
        profile.quality.warn(format!("the span waited for nearly all of its {length}, and ran for {on_cpu}\n  {cure}"));
    }
    Ok(profile)
}
