//! Follows waits from thread to thread.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::infer::Inference;
use super::pieces::{Doing, Doubt, Link, Path, Piece, Waiter};
use super::sleeps::{Call, Sleeps};
use super::threads::{Future, Sample, Threads, Timeline, Wait};
use crate::base::{Tid, Time};
use crate::profile::Ending;
use crate::profile::marks::{Instance, WakeSource, Wakers};
use crate::profile::quality::overlap;
use crate::profile::tables::TraceId;

/// The most waits in one chain.
const MAX_DEPTH: usize = 16;
/// A sample stands for the running time within this many periods of it. For a run that is too brief to have one of its
/// own, it may be this many away: on the clock, or in the time that the thread has run for the same wait on this path.
const SAMPLE_REACH: u32 = 2;
const BRIEF_RUN_REACH: u32 = 10;
/// An executor that was parked for less only looked for events.
const LEAST_PARKING: Duration = Duration::from_micros(200);
/// A poll this soon after its thread woke is probably what that woke for.
const PROMPT_POLL: Duration = Duration::from_millis(1);

/// What ended a wait.
#[derive(Clone, Copy)]
enum End {
    Thread { tid: Tid, is_inferred: bool },
    Other(Ending),
    Unknown(Doubt),
}

type Chain = Option<Arc<Link>>;

/// The latest sample in a thread's brief runs on the path, and how long those have lasted since.
struct LastSample {
    trace: TraceId,
    run_since: Duration,
}

pub(crate) struct Walker<'a> {
    threads: &'a Threads<'a>,
    sleeps: Sleeps<'a>,
    inference: Inference<'a>,
    /// Equal links are shared.
    links: FxHashSet<Arc<Link>>,
    pieces: Vec<Piece>,
    /// For each thread, and each chain that has led to it.
    last_samples: FxHashMap<(Tid, Option<*const Link>), LastSample>,
}

impl<'a> Walker<'a> {
    pub fn new(threads: &'a Threads<'a>) -> Self {
        Self {
            threads,
            sleeps: Sleeps::new(&threads.profile.tables),
            inference: Inference::new(threads, threads.profile.meta.wakers != Wakers::Inferred),
            links: FxHashSet::default(),
            pieces: Vec::new(),
            last_samples: FxHashMap::default(),
        }
    }

    /// The subject must be among those that the threads were loaded for.
    pub fn path_of(&mut self, subject: &Instance) -> Path {
        let during = subject.during.clone();
        let mut tid = subject.tid;
        self.last_samples.clear();
        match subject.future.and_then(|id| self.threads.futures.get(&id)) {
            Some(future) if !future.polls.is_empty() => {
                tid = future.polls[0].1;
                self.follow_future(future, during.clone());
            }
            Some(_) => self.add(during.clone(), &None, tid, Doing::Unknown(None, Doubt::NotRecorded)),
            None => self.follow(tid, during.clone(), &None, 0),
        }
        let thread = self.threads.row_at(tid, during.end);
        Path { subject: subject.clone(), thread, pieces: std::mem::take(&mut self.pieces) }
    }

    fn add(&mut self, during: Range<Time>, chain: &Chain, tid: Tid, doing: Doing) {
        if !during.is_empty() {
            self.pieces.push(Piece { during, link: chain.clone(), tid, doing });
        }
    }

    /// `chain` with one more wait, for `tid` until `time`.
    fn link(&mut self, chain: &Chain, waiter: Waiter, (tid, time): (Tid, Time), is_inferred: bool) -> Chain {
        let link = Link { outer: chain.clone(), waiter, awaited: self.threads.row_at(tid, time), is_inferred };
        if let Some(known) = self.links.get(&link) {
            return Some(known.clone());
        }
        let link = Arc::new(link);
        self.links.insert(link.clone());
        Some(link)
    }

    /// Adds what a thread did in that time. `depth` counts the threads that led here.
    fn follow(&mut self, tid: Tid, mut during: Range<Time>, chain: &Chain, depth: usize) {
        if during.is_empty() {
            return;
        }
        let Some(timeline) = self.threads.timelines.get(&tid) else {
            let doubt = if self.threads.profile.meta.off_cpu { Doubt::Outsider } else { Doubt::NotRecorded };
            return self.add(during, chain, tid, Doing::Unknown(None, doubt));
        };
        if let Some((born, parent)) = timeline.birth
            && during.start < born
        {
            self.follow_parent(parent, during.start..born.min(during.end), chain, depth);
            during.start = born.min(during.end);
        }
        for wait in timeline.waits_in(&during) {
            let Some(part) = overlap(&wait.during, &during) else { continue };
            self.add_run(tid, timeline, during.start..part.start, chain);
            during.start = part.end;
            if wait.is_blocked {
                self.follow_wait(tid, wait, part, chain, depth);
            } else {
                self.add(part, chain, tid, Doing::Preempted(wait.trace));
            }
        }
        self.add_run(tid, timeline, during, chain);
    }

    /// Before a thread began, whoever waits for it waited for the one that was to start it.
    fn follow_parent(&mut self, parent: Tid, during: Range<Time>, chain: &Chain, depth: usize) {
        match chain {
            Some(link) if depth < MAX_DEPTH && !self.is_waiting_in(chain, parent) => {
                let chain = self.link(&link.outer, link.waiter.clone(), (parent, during.end), link.is_inferred);
                self.follow(parent, during, &chain, depth + 1);
            }
            _ => self.add(during, chain, parent, Doing::Unknown(None, Doubt::TooDeep)),
        }
    }

    fn is_waiting_in(&self, chain: &Chain, tid: Tid) -> bool {
        let mut links = chain.iter().flat_map(|link| link.chain());
        links.any(|link| matches!(link.waiter, Waiter::Thread(trace) if self.threads.tid_of(trace) == tid))
    }

    /// Shares a stretch on a CPU out among the samples that are nearest.
    fn add_run(&mut self, tid: Tid, timeline: &Timeline, mut during: Range<Time>, chain: &Chain) {
        if during.is_empty() {
            return;
        }
        let period = self.threads.period();
        let reach = SAMPLE_REACH * period;
        let has_waits = self.threads.profile.meta.off_cpu;
        let samples = timeline.samples.during(&during);
        let is_brief = has_waits && during.end.since(during.start) <= reach;
        if is_brief && samples.is_empty() {
            let trace = self.sample_for_brief_run(tid, timeline, &during, chain);
            return self.add(during, chain, tid, Doing::Running(trace));
        }
        if is_brief && let Some(last) = samples.last() {
            let last = LastSample { trace: last.trace, run_since: Duration::ZERO };
            self.last_samples.insert((tid, chain.as_ref().map(Arc::as_ptr)), last);
        }
        let without_sample = if has_waits { Doing::Running(None) } else { Doing::Unknown(None, Doubt::NotRecorded) };
        for (at, sample) in samples.iter().enumerate() {
            let halfway = samples.get(at + 1).map_or(during.end, |next| sample.time + next.time.since(sample.time) / 2);
            let own = during.start.max(sample.time - reach)..halfway.min(sample.time + reach);
            self.add(during.start..own.start, chain, tid, without_sample);
            during.start = own.end;
            self.add(own, chain, tid, Doing::Running(Some(sample.trace)));
        }
        self.add(during, chain, tid, without_sample);
    }

    /// A pool's worker may run for microseconds and then sleep for long, so that few of its runs have a sample near.
    fn sample_for_brief_run(
        &mut self,
        tid: Tid,
        timeline: &Timeline,
        during: &Range<Time>,
        chain: &Chain,
    ) -> Option<TraceId> {
        let reach = BRIEF_RUN_REACH * self.threads.period();
        let earlier_on_path = self.last_samples.get_mut(&(tid, chain.as_ref().map(Arc::as_ptr))).and_then(|last| {
            last.run_since += during.end.since(during.start);
            (last.run_since <= reach).then_some(last.trace)
        });
        let distance = |sample: &&Sample| sample.time.since(during.end).max(during.start.since(sample.time));
        let nearest = timeline.samples.during(&(during.start - reach..during.end + reach)).iter().min_by_key(distance);
        nearest.map(|sample| sample.trace).or(earlier_on_path)
    }

    /// Explains `during` by what ended `wait`.
    fn follow_wait(&mut self, tid: Tid, wait: &Wait, during: Range<Time>, chain: &Chain, depth: usize) {
        let (end, woken) = self.end_of(tid, wait);
        let woken = woken.clamp(during.start, during.end);
        let asleep = during.start..woken;
        match end {
            _ if asleep.is_empty() => {}
            End::Thread { tid: waker, .. }
                if depth >= MAX_DEPTH || waker == tid || self.is_waiting_in(chain, waker) =>
            {
                self.add(asleep, chain, tid, Doing::Unknown(Some(wait.trace), Doubt::TooDeep));
            }
            End::Thread { tid: waker, is_inferred } => {
                let chain = self.link(chain, Waiter::Thread(wait.trace), (waker, woken), is_inferred);
                self.follow(waker, asleep, &chain, depth + 1);
            }
            End::Other(ending) => self.add(asleep, chain, tid, Doing::Waiting(wait.trace, ending)),
            End::Unknown(doubt) => self.add(asleep, chain, tid, Doing::Unknown(Some(wait.trace), doubt)),
        }
        self.add(woken..during.end, chain, tid, Doing::Waiting(wait.trace, Ending::Runnable));
    }

    /// What ended a wait, and when. From then on the thread lacked only a CPU.
    fn end_of(&mut self, tid: Tid, wait: &Wait) -> (End, Time) {
        let profile = self.threads.profile;
        let call = self.sleeps.of(wait.trace).call;
        let without_thread = match call {
            Call::Epoll if wait.watched_sockets => Some(Ending::Network),
            // A thread that is not recorded is as likely as the timeout.
            Call::Timed if profile.meta.has_single_threads => None,
            _ => call.ending_without_thread(),
        };
        let by_call = |doubt| without_thread.map_or(End::Unknown(doubt), End::Other);
        let at_end = |end| (end, wait.during.end);
        if profile.tables.traces[wait.trace].wait.is_uncertain {
            return at_end(End::Unknown(Doubt::RecordsLost));
        }
        if let Some((time, source)) = wait.wake {
            let end = match source {
                // Whichever of the kernel's threads finishes a request, it is the disk that took the time.
                _ if call == Call::Disk => End::Other(Ending::Disk),
                WakeSource::Thread(tid) | WakeSource::Parent(tid) => End::Thread { tid, is_inferred: false },
                WakeSource::Outsider => End::Unknown(Doubt::Outsider),
                WakeSource::Interrupt if call == Call::Other => End::Unknown(Doubt::NoThread),
                WakeSource::Interrupt => End::Other(Ending::Timer),
                WakeSource::SoftInterrupt if matches!(call, Call::Epoll | Call::Poll) => End::Other(Ending::Network),
                WakeSource::SoftInterrupt => by_call(Doubt::NoThread),
            };
            return (end, time);
        }
        if let (Call::Epoll, Some(time)) = (call, wait.timed_out) {
            return (End::Other(Ending::Timer), time);
        }
        let inferred = |(tid, time)| (End::Thread { tid, is_inferred: true }, time);
        match profile.meta.wakers {
            _ if matches!(call, Call::Sleep | Call::Disk) => at_end(by_call(Doubt::NoThread)),
            Wakers::NotRecorded => at_end(End::Unknown(Doubt::NotRecorded)),
            _ if wait.during.end >= profile.meta.end() => at_end(End::Unknown(Doubt::NotOver)),
            Wakers::Seen => {
                self.inference.exit_that_ended(tid, wait).map_or(at_end(by_call(Doubt::NoThread)), inferred)
            }
            Wakers::Inferred => {
                self.inference.waker_of(tid, wait, call).map_or(at_end(by_call(Doubt::NotInferred)), inferred)
            }
        }
    }

    fn follow_future(&mut self, future: &Future, mut during: Range<Time>) {
        let mut last_poll = during.start;
        let mut last_tid = Tid::NONE;
        for (poll, tid) in &future.polls {
            let Some(poll) = overlap(poll, &during) else { continue };
            self.follow_pending(future, last_poll, during.start..poll.start, *tid);
            (last_poll, last_tid) = (poll.start, *tid);
            during.start = poll.end;
            self.follow(*tid, poll, &None, 0);
        }
        // It was dropped, or this is the moment between its last poll and its end.
        self.add(during, &None, last_tid, Doing::Pending);
    }

    /// Explains the time between the poll that began at `last_poll` and the next, which `poller` made.
    fn follow_pending(&mut self, future: &Future, last_poll: Time, during: Range<Time>, poller: Tid) {
        if during.is_empty() {
            return;
        }
        let later = &future.wakes[future.wakes.partition_point(|wake| wake.time < last_poll)..];
        let Some(wake) = later.first().filter(|wake| wake.time <= during.end) else {
            let waiter = Waiter::Future { awaited_in: None, is_woken: false };
            return match self.last_parking(poller, &during) {
                Some(parking) if during.end.since(parking.during.end) <= PROMPT_POLL => {
                    self.follow_executor(poller, during, waiter);
                }
                _ => self.add(during, &None, poller, Doing::Pending),
            };
        };
        let woken = wake.time.max(during.start);
        let waiter = |is_woken| Waiter::Future { awaited_in: Some(wake.awaited_in.clone()), is_woken };
        if self.threads.executors.contains(&wake.tid) {
            self.follow_executor(wake.tid, during.start..woken, waiter(false));
        } else {
            let chain = self.link(&None, waiter(false), (wake.tid, woken), false);
            self.follow(wake.tid, during.start..woken, &chain, 1);
        }
        let chain = self.link(&None, waiter(true), (poller, during.end), false);
        self.follow(poller, woken..during.end, &chain, 1);
    }

    /// An executor runs many tasks, so what it ran before a wake is only probably the cause. What it ran before it last
    /// had nothing to do is none: until then, the future waited for whatever ended that.
    fn follow_executor(&mut self, tid: Tid, mut during: Range<Time>, waiter: Waiter) {
        let chain = self.link(&None, waiter, (tid, during.end), true);
        if let Some(parking) = self.last_parking(tid, &during) {
            let end = parking.during.end.min(during.end);
            self.follow_wait(tid, parking, during.start..end, &chain, 1);
            during.start = end;
        }
        self.follow(tid, during, &chain, 1);
    }

    fn last_parking(&mut self, tid: Tid, during: &Range<Time>) -> Option<&'a Wait> {
        let mut waits = self.threads.timelines.get(&tid)?.waits_in(during).iter().rev();
        let is_long = |wait: &Wait| wait.during.end.since(wait.during.start) >= LEAST_PARKING;
        waits.find(|wait| wait.is_blocked && is_long(wait) && self.sleeps.of(wait.trace).is_parked)
    }
}
