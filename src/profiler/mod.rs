//! The running profiler: a handle on the thread that joins the sampler to the pipeline.

mod builder;
mod callbacks;
mod children;
pub(crate) mod explain;
mod launch;
mod losses;
mod parts;
mod placement;
pub(crate) mod plan;
mod repeats;
mod scope_clock;
mod session;
mod store;
mod stream;
pub(crate) mod targets;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nperf_sampler::{THREAD_PREFIX, Waker};

use crate::{Error, ErrorKind, Profile, Result};
pub use builder::Builder;
use callbacks::{Callbacks, Rule};
use launch::Gate;
pub(crate) use parts::Parts;
use session::Request;
pub(crate) use stream::Stream;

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
    pid: u32,
}

struct Running {
    link: Link,
    thread: JoinHandle<()>,
    callbacks: Option<Callbacks>,
}

/// The way to the session's thread, from any other.
#[derive(Clone)]
struct Link {
    requests: Sender<Request>,
    waker: Waker,
    shared: Arc<Shared>,
}

/// What the session's thread tells without being asked.
#[derive(Default)]
pub(crate) struct Shared {
    pub samples: AtomicU64,
    pub lost_samples: AtomicU64,
    /// When sampling began, or 0 during a delay.
    pub start: AtomicU64,
    pub warnings: Mutex<Vec<String>>,
    /// Why the profile could not be streamed to its file, and why that is not whole in the end.
    pub stream_failure: Mutex<Option<Error>>,
    pub last_stream_failure: Mutex<Option<Error>>,
    /// There from when the recording has ended.
    last_parts: Mutex<Option<Arc<Parts>>>,
}

/// Whatever a panic leaves in these is still usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn died() -> Error {
    Error::new(ErrorKind::Other, "the profiler's thread has died").with_cure("this is a bug in nperf; please report it")
}

impl Link {
    fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        self.waker.wake();
    }

    /// Sends a request that is answered with the profile so far. A session that has ended has left its last.
    fn ask(&self, request: fn(Sender<Arc<Parts>>) -> Request) -> Result<Arc<Parts>> {
        let (reply, answer) = channel();
        self.send(request(reply));
        answer.recv().or_else(|_| lock(&self.shared.last_parts).clone().ok_or_else(died))
    }
}

/// A profiler whose thread is setting up.
struct Starting {
    requests: Sender<Request>,
    shared: Arc<Shared>,
    outcome: Receiver<Result<Waker>>,
    thread: JoinHandle<()>,
    rules: Vec<Rule>,
}

impl Starting {
    fn wait(self) -> Result<Profiler> {
        let Self { requests, shared, outcome, thread, rules } = self;
        let link = match outcome.recv().unwrap_or_else(|_| Err(died())) {
            Ok(waker) => Link { requests, waker, shared },
            Err(error) => {
                let _ = thread.join();
                return Err(error);
            }
        };
        let running = Running { link: link.clone(), thread, callbacks: None };
        let mut profiler = Profiler { running: Some(running), pid: std::process::id() };
        if let Some(running) = profiler.running.as_mut().filter(|_| !rules.is_empty()) {
            running.callbacks = Some(Callbacks::start(rules, link)?);
        }
        Ok(profiler)
    }
}

impl Profiler {
    /// The settings, at their defaults.
    pub fn builder() -> Builder {
        Builder::new()
    }

    fn begin(Builder { options, rules, on_end, stream }: Builder, gate: Option<Gate>) -> Result<Starting> {
        let ((requests, inbox), (report, outcome)) = (channel(), channel());
        let shared = Arc::<Shared>::default();
        let ends = session::Ends { inbox, report, shared: shared.clone(), on_end, stream };
        let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}unwind"));
        let thread = thread.spawn(move || session::run(options, gate, ends));
        Ok(Starting {
            requests,
            shared,
            outcome,
            rules,
            thread: thread.map_err(|cause| Error::io("start a thread", &cause))?,
        })
    }

    fn link(&self) -> Result<&Link> {
        let link = self.running.as_ref().filter(|_| self.pid == std::process::id()).map(|running| &running.link);
        link.ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "this profiler belongs to the process that forked this one")
                .with_cure("start another in this process")
        })
    }

    /// The profile so far, or its last stretch with [`history`](Builder::history). Sampling goes on.
    pub fn snapshot(&self) -> Result<Profile> {
        self.parts()?.whole()
    }

    /// Whether it is still sampling, which ends by itself when the last target has exited.
    pub fn is_running(&self) -> bool {
        let is_alive = |running: &Running| !running.thread.is_finished();
        self.link().is_ok_and(|link| lock(&link.shared.last_parts).is_none())
            && self.running.as_ref().is_some_and(is_alive)
    }

    /// Ends sampling and returns the profile. No thread, ring or event is left when it returns.
    pub fn stop(mut self) -> Result<Profile> {
        self.finish()
    }

    /// The profile so far, from which any stretch of time can be cut.
    pub(crate) fn parts(&self) -> Result<Arc<Parts>> {
        self.link()?.ask(Request::Snapshot)
    }

    /// Ends sampling and returns the profile, without waiting for what the session holds to be freed.
    pub(crate) fn finish(&mut self) -> Result<Profile> {
        let link = self.link()?.clone();
        let parts = link.ask(|_reply| Request::Stop { _reply })?;
        let warnings = self.running.as_mut().and_then(|running| running.callbacks.take()).map(Callbacks::finish);
        lock(&link.shared.last_parts).take();
        let mut profile = Arc::try_unwrap(parts).map_or_else(|shared| shared.whole(), Parts::into_whole)?;
        warnings.into_iter().flatten().for_each(|warning| profile.quality.warn(warning));
        Ok(profile)
    }
}

#[cfg(feature = "cli")]
impl Profiler {
    pub(crate) fn shared(&self) -> Result<Arc<Shared>> {
        Ok(self.link()?.shared.clone())
    }

    pub(crate) fn tap(&self) -> Result<Tap> {
        Ok(Tap(self.link()?.clone()))
    }
}

/// Reaches a profiler from a thread that does not own it.
#[cfg(feature = "cli")]
pub(crate) struct Tap(Link);

#[cfg(feature = "cli")]
impl Tap {
    /// Waits for names, and for the end of any delay.
    pub fn parts(&self) -> Result<Arc<Parts>> {
        self.0.ask(Request::Snapshot)
    }

    /// Ends sampling without waiting. [`Tap::parts`] then gives the last parts.
    pub fn end(&self) {
        self.0.send(Request::Stop { _reply: channel().0 });
    }

    /// Gives the calling thread the CPUs that the profiler's own have.
    pub fn place_thread(&self) {
        self.0.send(Request::Place(nperf_sampler::sys::thread_id()));
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let Some(running) = self.running.take() else { return };
        if self.pid != std::process::id() {
            // The threads are not in this process, and the events are the parent's to end.
            return std::mem::forget(running);
        }
        // Callbacks that are due still need the samples.
        running.link.send(if running.callbacks.is_some() {
            Request::Stop { _reply: channel().0 }
        } else {
            Request::Abandon
        });
        running.callbacks.map(Callbacks::finish);
        let _ = running.thread.join();
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples = self.link().map_or(0, |link| link.shared.samples.load(Ordering::Relaxed));
        out.debug_struct("Profiler").field("samples", &samples).finish_non_exhaustive()
    }
}
