//! The profiler's main thread: feeds batches to the pipeline, keeps time, and answers requests.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use nperf_sampler::{Batch, Body, Pace, Role, Sampler, Waker, procfs, sys};

use super::builder::Options;
use super::children::Children;
use super::launch::Gate;
use super::losses::Losses;
use super::placement::Placement;
use super::plan::Plan;
use super::repeats::Repeats;
use super::scope_clock::ScopeClock;
use super::store::Store;
use super::{Parts, Shared, Stream, lock};
use crate::Result;
use crate::pipeline::{Depth, MILLISECOND, Pipeline, Ticket, is_due};

pub(super) enum Request {
    Snapshot(Sender<Arc<Parts>>),
    /// Answered by hanging up, once the last parts are in [`Shared`].
    Stop {
        _reply: Sender<Arc<Parts>>,
    },
    /// End at once; nobody wants the profile.
    Abandon,
    /// Another thread of the profiler's has started, and needs its CPUs.
    Place(u32),
}

/// The session's ends of its ties to the [`Profiler`](super::Profiler).
pub(super) struct Ends {
    pub inbox: Receiver<Request>,
    pub report: Sender<Result<Waker>>,
    pub shared: Arc<Shared>,
    pub on_end: Option<Box<dyn FnOnce() + Send>>,
    pub stream: Option<Receiver<Stream>>,
}

/// How often the stored profile is brought up to date. With the journal's hold, this is what `kill -9` can cost.
const STORE_INTERVAL: u64 = 400 * MILLISECOND;
/// When behind, this many batches are handled at once, so that their samples can be shared among threads.
const MOST_BATCHES_AT_ONCE: usize = 32;

/// A snapshot that waits for the records up to its time, and then for their names and verdicts.
struct Pending {
    time: u64,
    ticket: Option<Ticket>,
    reply: Sender<Arc<Parts>>,
}

struct Session {
    plan: Plan,
    sampler: Sampler,
    pipeline: Pipeline,
    store: Store,
    placement: Placement,
    repeats: Option<Repeats>,
    losses: Losses,
    children: Children,
    scope_clock: ScopeClock,
    shared: Arc<Shared>,
    pending: Vec<Pending>,
    horizon: u64,
    /// When each chore was last done.
    stored: u64,
    checked_targets: u64,
    clocks_read: u64,
    last_exit: u64,
}

pub(super) fn run(options: Options, gate: Option<Gate>, ends: Ends) {
    sys::become_background_thread();
    let Ends { inbox, report, shared, on_end, stream } = ends;
    let (plan, mut sampler, mut placement) = match Plan::open(options, gate) {
        Ok(opened) => opened,
        Err(error) => return drop(report.send(Err(error))),
    };
    placement.add_drain(sampler.drain_thread());
    let (waker, mut stops) = (sampler.waker(), Vec::new());
    let mut report = Some(report);
    if !plan.options.delay.is_zero() {
        *lock(&shared.warnings) = plan.warnings.clone();
        report.take().map(|report| report.send(Ok(waker.clone())));
        wait_out_delay(&plan, &mut sampler, &inbox, &mut stops);
    }
    let mut session = match Session::begin(plan, sampler, placement, shared.clone(), stream) {
        Ok(session) => session,
        Err(error) => return drop(report.map(|report| report.send(Err(error)))),
    };
    report.map(|report| report.send(Ok(waker)));
    if session.sample(&inbox, &mut stops) {
        session.read_clocks(Depth::Last);
        session.sampler.set_enabled(false);
        let end = sys::now();
        if session.wait_for_stream(&inbox, &mut stops) {
            session.conclude(end);
        }
    }
    // Whoever waits for an answer now takes the last parts, while the events and files are still being closed.
    drop((inbox, stops, std::mem::take(&mut session.pending)));
    on_end.into_iter().for_each(|on_end| on_end());
    if session.plan.options.owns_process {
        // The process is about to exit, which frees all that was parsed at no cost.
        std::mem::forget(session.pipeline);
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Any request cuts the delay short, and is then among `early`.
fn wait_out_delay(plan: &Plan, sampler: &mut Sampler, inbox: &Receiver<Request>, early: &mut Vec<Request>) {
    let end = sys::now().saturating_add(nanoseconds(plan.options.delay));
    let pace = Duration::from_millis(100);
    sampler.set_pace(Pace { poll: pace, tick: pace });
    while sys::now() < end
        && plan.targets.any_is_left()
        && early.iter().all(|request| matches!(request, Request::Snapshot(_) | Request::Place(_)))
    {
        if let Some(batch) = sampler.next_batch(end) {
            sampler.recycle(batch);
        }
        early.extend(inbox.try_iter());
    }
}

impl Session {
    fn begin(
        mut plan: Plan,
        sampler: Sampler,
        mut placement: Placement,
        shared: Arc<Shared>,
        stream: Option<Receiver<Stream>>,
    ) -> Result<Self> {
        let mut pipeline = plan.begin(&sampler)?;
        placement.add(pipeline.naming_thread());
        let start = pipeline.profile().meta.start;
        shared.start.store(start, Ordering::Relaxed);
        *lock(&shared.warnings) = pipeline.profile().quality.all_texts().map(String::from).collect();
        Ok(Self {
            store: Store::new(plan.options.history.map(nanoseconds), plan.options.turnover, start, stream),
            repeats: sampler.may_repeat().then(Repeats::default),
            losses: Losses::new(start),
            children: Children::new(std::mem::take(&mut plan.targets.children_left_out)),
            scope_clock: ScopeClock::start(&plan.targets, &sampler),
            plan,
            sampler,
            pipeline,
            placement,
            shared,
            pending: Vec::new(),
            horizon: start,
            stored: start,
            checked_targets: start,
            clocks_read: start,
            last_exit: 0,
        })
    }

    /// Returns when it is time to end, with whether the profile is wanted. `held` has the requests that came
    /// early, and gets those that are answered by the end.
    fn sample(&mut self, inbox: &Receiver<Request>, held: &mut Vec<Request>) -> bool {
        let start = self.horizon;
        let deadline =
            self.plan.options.duration.map_or(u64::MAX, |duration| start.saturating_add(nanoseconds(duration)));
        loop {
            for request in std::mem::take(held).into_iter().chain(inbox.try_iter()) {
                match request {
                    Request::Snapshot(reply) => {
                        self.read_clocks(Depth::Full);
                        self.pending.push(Pending { time: sys::now(), ticket: None, reply });
                        self.sampler.waker().wake();
                    }
                    Request::Stop { .. } => held.push(request),
                    Request::Abandon => return false,
                    Request::Place(tid) => self.placement.add(tid),
                }
            }
            if !held.is_empty() || self.targets_are_gone() || sys::now() >= deadline {
                return true;
            }
            let soon = Duration::from_millis(2);
            let pace = self.pipeline.pace(self.sampler.granted.expected_frequency());
            self.sampler.set_pace(if self.pending.is_empty() {
                pace
            } else {
                Pace { poll: pace.poll.min(soon), tick: soon }
            });
            if !self.take_batches(deadline) {
                let warning = "the recording ended early, as its draining thread died; this is a bug in nperf";
                self.pipeline.profile().quality.warn(warning);
                return true;
            }
            self.pipeline.tick();
            if is_due(&mut self.clocks_read, self.pipeline.reading_interval(), self.horizon) {
                self.read_clocks(Depth::Routine);
            }
            self.shared.samples.store(self.pipeline.sample_count(), Ordering::Relaxed);
            self.answer_snapshots();
            if is_due(&mut self.stored, STORE_INTERVAL, self.horizon) {
                self.do_chores();
            }
        }
    }

    fn read_clocks(&mut self, depth: Depth) {
        self.pipeline.read_clocks(depth, || self.scope_clock.read(&self.sampler));
        self.children.count(&mut self.pipeline.profile().quality);
    }

    /// An exit record comes a moment before /proc shows the exit, and may be lost.
    fn targets_are_gone(&mut self) -> bool {
        let interval = MILLISECOND * if self.checked_targets < self.last_exit + 300 * MILLISECOND { 20 } else { 900 };
        is_due(&mut self.checked_targets, interval, self.horizon) && !self.plan.targets.any_is_left()
    }

    /// Waits for a batch, though not past `deadline`, and handles all that are waiting. False if none will come.
    fn take_batches(&mut self, deadline: u64) -> bool {
        let Some(first) = self.sampler.next_batch(deadline) else { return false };
        let waiting = std::iter::from_fn(|| self.sampler.waiting_batch());
        // Memory is given back only after the whole lot, so leave the drain most of it unless threads can help.
        let most = if self.plan.workers > 1 { MOST_BATCHES_AT_ONCE.min(4 * self.plan.workers) } else { 1 };
        let batches: Vec<_> = [first].into_iter().chain(waiting).take(most).collect();
        let mut inputs = Vec::with_capacity(128);
        for record in batches.iter().flat_map(Batch::records) {
            self.losses.observe(&record);
            let (role, cpu) = self.sampler.role_and_cpu(record.event).unwrap_or((Role::Tracker, 0));
            if !self.repeats.as_mut().is_some_and(|repeats| repeats.is_repeat(&record, cpu, role)) {
                inputs.push((record, role));
            }
        }
        self.horizon = batches.iter().fold(self.horizon, |horizon, batch| horizon.max(batch.horizon));
        let exit = inputs.iter().rfind(|(record, _)| matches!(record.body, Body::Exit));
        self.last_exit = exit.map_or(self.last_exit, |(record, _)| record.time);
        self.pipeline.handle(&inputs, self.horizon);
        self.pipeline.stack_tops.drain(..).for_each(|(tid, top)| self.sampler.set_stack_top(tid, top));
        batches.into_iter().rev().for_each(|batch| self.sampler.recycle(batch));
        true
    }

    fn answer_snapshots(&mut self) {
        for mut pending in std::mem::take(&mut self.pending) {
            if pending.ticket.is_none() && self.horizon >= pending.time {
                self.count_losses();
                pending.ticket = Some(self.pipeline.flush());
            }
            if pending.ticket.is_some_and(|ticket| self.pipeline.has_caught_up(ticket)) {
                let _ = pending.reply.send(Arc::new(self.store.snapshot(pending.time, &mut self.pipeline)));
            } else {
                self.pending.push(pending);
            }
        }
    }

    fn do_chores(&mut self) {
        self.check_cpus();
        self.count_losses();
        if self.plan.options.off_cpu && self.plan.targets.cgroup.is_some() {
            self.pipeline.end_waits_outside(&self.plan.targets.processes());
        }
        self.store.update(self.horizon, &mut self.pipeline);
        self.publish();
        if self.placement.is_due(self.horizon, self.pipeline.sample_count()) {
            self.placement.avoid(&self.pipeline.sampled_tids());
        }
    }

    /// A new CPU has no events, and the kernel ends those on a whole CPU for good when that goes offline.
    fn check_cpus(&mut self) {
        let Some(online) = procfs::online_cpus().ok().filter(|online| *online != self.sampler.cpus) else { return };
        let first_missing =
            |all: &[u32], from: &[u32]| all.iter().copied().find(|cpu| from.binary_search(cpu).is_err());
        if let Some(cpu) = first_missing(&online, &self.sampler.cpus) {
            self.pipeline.lack_a_cpu();
            let warning = format!("CPU {cpu} came online during the recording, and nothing was sampled on it");
            self.pipeline.profile().quality.warn(warning);
        }
        if self.plan.targets.is_system_wide()
            && let Some(cpu) = first_missing(&self.sampler.cpus, &online)
        {
            let warning = format!("CPU {cpu} went offline, and nothing was sampled on it from then on");
            self.pipeline.profile().quality.warn(warning);
        }
    }

    fn count_losses(&mut self) {
        self.losses.count(&self.sampler, &mut self.pipeline);
        self.shared.lost_samples.store(self.losses.samples(), Ordering::Relaxed);
    }

    fn publish(&mut self) {
        let texts = self.pipeline.profile().quality.all_texts();
        *lock(&self.shared.warnings) = texts.map(String::from).collect();
        if let Some(failure) = self.store.failure.take() {
            *lock(&self.shared.stream_failure) = Some(failure);
        }
    }

    /// A very short recording can end before its file is open. Returns whether the profile is still wanted.
    fn wait_for_stream(&mut self, inbox: &Receiver<Request>, held: &mut Vec<Request>) -> bool {
        while self.store.awaits_stream() {
            match inbox.recv_timeout(Duration::from_millis(5)) {
                Ok(Request::Abandon) => return false,
                request => held.extend(request),
            }
        }
        true
    }

    fn conclude(&mut self, end: u64) {
        while self.horizon < end && self.take_batches(0) {}
        self.losses.conclude(end, &self.sampler, &mut self.pipeline);
        self.count_losses();
        self.check_cpus();
        self.pipeline.conclude(end);
        self.publish();
        let (parts, written) = self.store.close(end, &mut self.pipeline);
        *lock(&self.shared.last_stream_failure) = written.err();
        *lock(&self.shared.last_parts) = Some(Arc::new(parts));
    }
}
