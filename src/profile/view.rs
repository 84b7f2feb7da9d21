//! Walks a profile: its stacks with their totals, or its samples in time order.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use super::data::Profile;
use super::kinds::{State, Unit};
use super::log::Entry;
use super::marks::{Instance, Mark, SpanInstance};
use super::quality::Tally;
use super::tables::{self, FileId, Location, Tables, Thread, TraceId};
use super::trace::{StackSource, Trace};
use crate::base::{Error, Result};

/// One call stack of one thread in one state, with the weight of all its samples.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    profile: &'a Profile,
    id: TraceId,
}

/// One function call in a [`Stack`].
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    tables: &'a Tables,
    location: &'a Location,
    /// How many frames it is inlined into.
    depth: usize,
}

/// One sample, or one measured stretch of time such as a wait.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    stack: Stack<'a>,
    entry: Entry,
}

impl Profile {
    /// What the weights measure.
    pub fn unit(&self) -> Unit {
        self.meta.unit
    }

    /// perf's name for the sampled event, such as `task-clock`, with `:u` when the kernel was left out.
    pub fn event(&self) -> &str {
        &self.meta.event
    }

    /// How long the recording lasted. Folded text does not say.
    pub fn duration(&self) -> Option<Duration> {
        self.meta.has_times().then_some(self.meta.duration)
    }

    /// When the recording began, if that is known.
    pub fn started_at(&self) -> Option<SystemTime> {
        self.meta.started_at
    }

    /// The number of samples of running threads. Waits are measured, not sampled, and do not count.
    pub fn sample_count(&self) -> u64 {
        self.traces().fold(0, |sum, (_, trace, total)| sum.saturating_add(self.samples_of(trace, total)))
    }

    /// The number of samples that were taken but dropped, by the kernel or by nperf.
    pub fn lost_samples(&self) -> u64 {
        self.quality.total(Tally::Lost)
    }

    /// What went wrong while recording or reading, a sentence each.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.quality.texts().into_iter()
    }

    /// Every stack, in no set order. Two may name the same functions, at different addresses in them.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("run.folded");
    /// # std::fs::write(&path, "bank;run;execute 30\nbank;run;commit 20\n")?;
    /// let profile = nperf::Profile::open(&path)?;
    /// let heaviest = profile.stacks().max_by_key(|stack| stack.weight()).unwrap();
    /// assert_eq!(heaviest.thread_name(), "bank");
    /// assert_eq!(heaviest.frames().next().unwrap().function(), "execute");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        self.traces().map(|(id, ..)| Stack { profile: self, id })
    }

    /// Visits every sample and wait in time order. Fails if those kept in a temporary file cannot be read back.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("run.folded");
    /// # std::fs::write(&path, "bank;run;execute 30\nbank;run;[off-cpu] 20\n")?;
    /// let mut waited = 0;
    /// nperf::Profile::open(&path)?.for_each_sample(|sample| {
    ///     if !sample.stack().state().is_on_cpu() {
    ///         waited += sample.weight();
    ///     }
    /// })?;
    /// assert_eq!(waited, 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn for_each_sample<'a>(&'a self, mut visit: impl FnMut(Sample<'a>)) -> Result<()> {
        let replayed = self.log.replay_in_order(|entry| {
            visit(Sample { stack: Stack { profile: self, id: entry.trace }, entry });
            Ok(())
        });
        replayed.map_err(|error| Error::io("read the samples", &error))
    }

    /// The instances of spans that lie within the profile, in the order of their starts. Of those under 10 ms, each
    /// thread keeps one of a name in a millisecond. Any that cannot be read back from a temporary file are missing.
    pub fn span_instances(&self) -> impl Iterator<Item = SpanInstance> + use<> {
        let origin = self.meta.start;
        let instances = self.instances().unwrap_or_default().into_iter();
        instances.map(move |instance| SpanInstance { start: instance.during.start.since(origin), instance })
    }

    pub(crate) fn instances(&self) -> io::Result<Vec<Instance>> {
        let whole = self.meta.start..self.meta.end();
        let mut instances = Vec::new();
        self.marks.replay(&whole, |mark| match mark {
            Mark::Instance(instance) if whole.start <= instance.during.start && instance.during.end <= whole.end => {
                instances.push(instance);
            }
            _ => {}
        })?;
        instances.sort_by_key(|instance| instance.during.start);
        Ok(instances)
    }
}

impl<'a> Stack<'a> {
    fn trace(&self) -> &'a Trace {
        &self.profile.tables.traces[self.id]
    }

    fn thread(&self) -> &'a Thread {
        &self.profile.tables.threads[self.trace().thread]
    }

    /// The name that the thread had at the time.
    pub fn thread_name(&self) -> &'a str {
        &self.thread().name
    }

    /// The id of the process, or 0 if that is not known.
    pub fn pid(&self) -> u32 {
        self.thread().pid.0
    }

    /// The id of the thread, or 0 if that is not known.
    pub fn tid(&self) -> u32 {
        self.thread().tid.0
    }

    /// The names of the spans that were open, innermost first.
    pub fn spans(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.profile.tables.spans_of(self.trace().span)
    }

    /// The calls, inlined ones included, innermost first. Markers such as `[off-cpu]` are not among them.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let tables = &self.profile.tables;
        tables.locations_of(self.trace().stack).flat_map(move |id| {
            let location = &tables.locations[id];
            (0..location.frames.len()).rev().map(move |depth| Frame { tables, location, depth })
        })
    }

    /// What the thread was doing.
    pub fn state(&self) -> State {
        self.trace().state
    }

    /// The sum of its samples' weights, in the profile's [`unit`](Profile::unit).
    pub fn weight(&self) -> u64 {
        self.profile.totals[self.id].weight
    }

    /// Whether there are outer frames that are not known.
    pub fn is_truncated(&self) -> bool {
        self.trace().cut.is_some()
    }

    /// Whether these are waits whose own stack was not read, so that they have the frames of a similar one.
    pub fn is_borrowed(&self) -> bool {
        self.trace().wait.source == StackSource::Borrowed
    }

    /// Whether these are waits during which records were lost, so that the thread may have run in between.
    pub fn is_uncertain(&self) -> bool {
        self.trace().wait.is_uncertain
    }
}

impl<'a> Frame<'a> {
    fn row(&self) -> &'a tables::Frame {
        &self.location.frames[self.depth]
    }

    /// The demangled name, or `FILE+0xSTART` for a function that has none.
    pub fn function(&self) -> &'a str {
        &self.tables.functions[self.row().function]
    }

    /// The path of the source file, as the debug info has it.
    pub fn file(&self) -> Option<&'a str> {
        (self.row().file != FileId::UNKNOWN).then(|| &*self.tables.files[self.row().file])
    }

    /// The line that was running, or that made the next call.
    pub fn line(&self) -> Option<u32> {
        Some(self.row().line).filter(|&line| line != 0)
    }

    /// Whether the compiler inlined it into its caller.
    pub fn is_inlined(&self) -> bool {
        self.depth > 0
    }
}

impl<'a> Sample<'a> {
    /// When it was taken, or when the stretch began, counted from the start of the recording.
    pub fn time(&self) -> Option<Duration> {
        let meta = &self.stack.profile.meta;
        meta.has_times().then(|| self.entry.time.since(meta.start))
    }

    /// The CPU that it was taken on, if that is known.
    pub fn cpu(&self) -> Option<u32> {
        self.entry.cpu
    }

    /// Its own weight, in the profile's [`unit`](Profile::unit).
    pub fn weight(&self) -> u64 {
        self.entry.weight
    }

    /// Its thread, state and frames.
    pub fn stack(&self) -> Stack<'a> {
        self.stack
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stack")
            .field("thread", &self.thread_name())
            .field("state", &self.state())
            .field("weight", &self.weight())
            .field("frames", &self.frames().map(|frame| frame.function()).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Frame")
            .field("function", &self.function())
            .field("file", &self.file())
            .field("line", &self.line())
            .finish_non_exhaustive()
    }
}
