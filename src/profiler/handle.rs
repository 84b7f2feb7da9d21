//! The handle on a running profiler.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use nperf_sampler::{THREAD_PREFIX, Waker};

use super::callbacks::{Callbacks, Rule};
use super::gate::Gate;
use super::link::{Link, Request, Shared, session_died};
use super::options::Options;
use super::session::{self, Ties};
use crate::base::{Error, ErrorKind, Pid, Result, Vocabulary, lock};
use crate::profile::Profile;

/// Samples until it is stopped or dropped, or its targets have exited.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("work.folded");
/// let profiler = nperf::Profiler::builder().frequency(997).start()?;
/// let sum: u64 = (0..10_000_000).map(std::hint::black_box).sum();
/// profiler.stop()?.save(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Several can run at once. In a child made by `fork`, an inherited profiler is inert: it gives errors, and
/// dropping it leaves the parent's recording alone.
#[must_use = "sampling stops when this is dropped"]
pub struct Profiler {
    /// Nothing in here may be touched after a `fork`.
    running: Option<Running>,
    pid: Pid,
}

struct Running {
    link: Link,
    thread: JoinHandle<()>,
    callbacks: Option<Callbacks>,
}

/// The caller's code that a profiler runs.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(super) rules: Vec<Rule>,
    /// Runs on the profiler's thread when the recording has ended.
    pub on_end: Option<Box<dyn FnOnce() + Send>>,
}

/// A profiler whose thread is setting up.
pub(super) struct Starting {
    requests: Sender<Request>,
    shared: Arc<Shared>,
    outcome: Receiver<Result<Waker>>,
    thread: JoinHandle<()>,
    rules: Vec<Rule>,
}

impl Starting {
    pub fn begin(options: Options, Hooks { rules, on_end }: Hooks, gate: Option<Gate>) -> Result<Self> {
        let (requests, inbox) = channel();
        let (report, outcome) = channel();
        let shared = Arc::<Shared>::default();
        let ties = Ties { inbox, report, shared: shared.clone(), on_end };
        let thread = thread::Builder::new()
            .name(format!("{THREAD_PREFIX}unwind"))
            .spawn(move || session::run(options, gate, ties))
            .map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self { requests, shared, outcome, thread, rules })
    }

    pub fn wait(self) -> Result<Profiler> {
        let Self { requests, shared, outcome, thread, rules } = self;
        let link = match outcome.recv().unwrap_or_else(|_| Err(session_died())) {
            Ok(waker) => Link { requests, waker, shared },
            Err(error) => {
                let _ = thread.join();
                return Err(error);
            }
        };
        // If the callbacks cannot start, dropping this ends the session.
        let mut profiler = Profiler { running: Some(Running { link, thread, callbacks: None }), pid: Pid::own() };
        if !rules.is_empty()
            && let Some(running) = &mut profiler.running
        {
            running.callbacks = Some(Callbacks::start(rules, running.link.clone())?);
        }
        Ok(profiler)
    }
}

impl Profiler {
    /// The way to its session, which other threads can have a clone of.
    pub(crate) fn link(&self) -> Result<&Link> {
        match &self.running {
            Some(running) if self.pid == Pid::own() => Ok(&running.link),
            _ => Err(Error::new(ErrorKind::Unsupported, "this profiler belongs to the process that forked this one")
                .with_cure("start another in this process")),
        }
    }

    /// The profile so far, or its last stretch with [`history`](crate::Builder::history). Sampling goes on.
    pub fn snapshot(&self) -> Result<Profile> {
        self.link()?.snapshot()?.whole()
    }

    /// Whether it is still sampling, which ends by itself when the last target has exited.
    pub fn is_running(&self) -> bool {
        self.link().is_ok_and(|link| lock(&link.shared.last_snapshot).is_none())
            && self.running.as_ref().is_some_and(|running| !running.thread.is_finished())
    }

    /// Ends sampling and returns the profile. No thread, ring or event is left when it returns.
    pub fn stop(mut self) -> Result<Profile> {
        let last = self.link()?.stop()?;
        let callbacks = self.running.as_mut().and_then(|running| running.callbacks.take());
        let notices = callbacks.map(Callbacks::finish).unwrap_or_default();
        let mut profile = last.whole()?;
        for notice in notices {
            profile.quality.warn(notice.words(Vocabulary::default()));
        }
        Ok(profile)
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let Some(running) = self.running.take() else { return };
        if self.pid != Pid::own() {
            // The threads are not in this process, and the events are the parent's to end.
            return std::mem::forget(running);
        }
        match running.callbacks {
            // Callbacks that are due still need the samples.
            Some(callbacks) => {
                running.link.begin_to_stop();
                callbacks.finish();
            }
            None => running.link.send(Request::Abandon),
        }
        let _ = running.thread.join();
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples = self.link().map_or(0, |link| link.shared.sample_count());
        out.debug_struct("Profiler").field("samples", &samples).finish_non_exhaustive()
    }
}
