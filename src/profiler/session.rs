//! The profiler's main thread: feeds batches to the pipeline, keeps time, and answers requests.
//!
//! Whatever delays this thread delays the samples, so it writes no file, waits for no name and copies no table.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use nperf_sampler::{EventLayout, Pace, Waker, sys};

use super::children::Children;
use super::follow::Follower;
use super::gate::Gate;
use super::history::History;
use super::layout::describe;
use super::link::{Reply, Request, Shared};
use super::options::Options;
use super::pace::{Pacer, tasks_are_changing};
use super::plan::Plan;
use super::repeats::Repeats;
use super::scope_clock::ScopeClock;
use super::sink::{Mailbox, Update};
use super::snapshot::Snapshot;
use super::spool::{Spool, Storage};
use super::watch::{Watch, check_cpus};
use crate::account::{Depth, PROBE_AFTER};
use crate::base::{Notice, Result, Time, Timer, lock};
use crate::pipeline::{FlushTicket, Input, Pipeline};
use crate::profile::{Packing, Subject};

/// How often sinks get an update. With the journal's hold, this is what `kill -9` can cost.
const UPDATE_INTERVAL: Duration = Duration::from_millis(400);
/// When behind, up to this many batches for each worker are handled at once, so that the workers can share them.
const BATCHES_FOR_A_WORKER: usize = 4;
const MOST_BATCHES_AT_ONCE: usize = 32;

/// The session's ends of its ties to the profiler's handle.
pub(super) struct Ties {
    pub inbox: Receiver<Request>,
    /// Told once, when sampling or its delay has begun or has failed to.
    pub report: Sender<Result<Waker>>,
    pub shared: Arc<Shared>,
    pub on_end: Option<Box<dyn FnOnce() + Send>>,
}

pub(super) fn run(options: Options, gate: Option<Gate>, Ties { inbox, report, shared, on_end }: Ties) {
    sys::become_background_thread();
    let mut plan = match Plan::open(options, gate) {
        Ok(plan) => plan,
        Err(error) => return drop(report.send(Err(error))),
    };
    let _ = shared.layout.set(describe(&plan.sampler.choice));
    let _ = shared.target.set(plan.targets.description.clone());
    let waker = plan.sampler.waker();
    let mut early_requests = Vec::new();
    if !plan.options.delay.is_zero() {
        *lock(&shared.warnings) = plan.notices.iter().map(|notice| notice.words(plan.options.vocabulary)).collect();
        let _ = report.send(Ok(waker.clone()));
        early_requests = wait_out_delay(&mut plan, &inbox);
    }
    // After a delay, nobody listens for this second report.
    let mut session = match Session::begin(plan, shared) {
        Ok(session) => session,
        Err(error) => return drop(report.send(Err(error))),
    };
    let _ = report.send(Ok(waker));

    if session.sample(early_requests, &inbox) == Ending::Wanted {
        session.conclude();
    }
    // Whoever waits for an answer now takes the last snapshot, while the events and files are still being closed.
    drop(inbox);
    session.stops.clear();
    session.pending.clear();
    if let Some(on_end) = on_end {
        on_end();
    }
    if session.plan.options.owns_process && !session.plan.options.is_for_an_agent {
        // The process is about to exit, which frees all that was parsed at no cost.
        std::mem::forget(session.pipeline);
    }
}

/// Returns the requests that came meanwhile. One to end cuts the delay short.
fn wait_out_delay(plan: &mut Plan, inbox: &Receiver<Request>) -> Vec<Request> {
    const CHECK_INTERVAL: Duration = Duration::from_millis(100);
    let end = sys::now() + plan.options.delay;
    plan.sampler.set_pace(Pace { poll: CHECK_INTERVAL, tick: CHECK_INTERVAL });
    let mut requests = Vec::new();
    let is_to_end = |request: &Request| matches!(request, Request::Stop(_) | Request::Abandon);
    while sys::now() < end && plan.targets.any_is_left() && !requests.iter().any(is_to_end) {
        if let Some(batch) = plan.sampler.next_batch(end) {
            plan.sampler.recycle(batch);
        }
        requests.extend(inbox.try_iter());
    }
    requests
}

#[derive(PartialEq)]
enum Ending {
    Wanted,
    Abandoned,
}

/// A snapshot that waits for the records up to its time, and then for their names and verdicts.
struct PendingSnapshot {
    time: Time,
    ticket: Option<FlushTicket>,
    reply: Reply,
}

struct Session {
    plan: Plan,
    pipeline: Pipeline,
    shared: Arc<Shared>,

    repeats: Option<Repeats>,
    follower: Follower,
    pacer: Pacer,
    watch: Watch,
    children: Children,
    scope_clock: ScopeClock,
    reading: Timer,

    /// One for each series.
    spools: Vec<Spool>,
    spool_of_marks: Spool,
    history: Option<History>,
    sinks: Vec<Arc<Mailbox>>,
    updating: Timer,
    pending: Vec<PendingSnapshot>,
    /// Those who have asked it to stop.
    stops: Vec<Reply>,
}

impl Session {
    fn begin(mut plan: Plan, shared: Arc<Shared>) -> Result<Self> {
        let mut pipeline = plan.begin()?;
        pipeline.builder.packing = Packing::LargeOnesElsewhere;
        let start = pipeline.builder.profile.meta.start;
        *lock(&shared.start) = Some(start);
        let history = plan.options.history.map(|length| History::new(length, plan.options.turnover, start));
        let attaches_threads = plan.sampler.choice.layout == EventLayout::PerThread
            && pipeline.tasks.processes().any(|process| process.is_followed);
        let storage = if history.is_some() { Storage::Memory } else { Storage::TemporaryFile };
        let staleness = pipeline.tasks.machine.proc.staleness();
        let session = Self {
            repeats: plan.sampler.may_repeat().then(Repeats::default),
            follower: Follower::default(),
            pacer: Pacer::new(plan.sampler.granted().main.expected_frequency(), &plan.options, attaches_threads, start),
            watch: Watch::new(start),
            children: Children::new(&plan.targets.children_left_out),
            scope_clock: ScopeClock::start(&plan.targets, &plan.sampler, staleness),
            reading: Timer::starting_at(start),
            spools: pipeline.builder.profile.all_series_ids().map(|_| Spool::new(storage)).collect(),
            spool_of_marks: Spool::new(storage),
            history,
            sinks: Vec::new(),
            updating: Timer::starting_at(start),
            pending: Vec::new(),
            stops: Vec::new(),
            plan,
            pipeline,
            shared,
        };
        session.publish_warnings();
        Ok(session)
    }

    /// Returns when it is time to end.
    fn sample(&mut self, mut requests: Vec<Request>, inbox: &Receiver<Request>) -> Ending {
        let start = self.pipeline.builder.profile.meta.start;
        let deadline = self.plan.options.duration.map_or(Time::MAX, |duration| start + duration);
        loop {
            for request in requests.drain(..).chain(inbox.try_iter()) {
                match request {
                    Request::Snapshot(reply) => self.begin_snapshot(reply),
                    Request::Stop(reply) => self.stops.push(reply),
                    Request::Abandon => return Ending::Abandoned,
                    Request::Place(tid) => self.plan.placement.add(tid),
                    Request::AddSink(mailbox) => {
                        self.sinks.push(mailbox);
                        self.pipeline.builder.packing = Packing::Elsewhere;
                    }
                }
            }
            if !self.stops.is_empty()
                || sys::now() >= deadline
                || self.watch.targets_are_gone(&self.plan.targets, &self.pipeline)
            {
                return Ending::Wanted;
            }

            self.plan.sampler.set_pace(self.pacer.pace(&self.pipeline, !self.pending.is_empty()));
            if !self.take_batches(deadline) {
                self.pipeline.builder.notify(Subject::Recording, Notice::DrainDied);
                return Ending::Wanted;
            }
            self.pipeline.tick();
            self.follower.follow(&mut self.plan.sampler, &mut self.pipeline);
            self.shared.samples.store(self.pipeline.journal.samples, Ordering::Relaxed);

            let now = self.pipeline.clock.horizon;
            if self.reading.is_due(self.pipeline.cpu_time.reading_interval(tasks_are_changing(&self.pipeline)), now) {
                self.read_cpu_time(Depth::Routine);
            }
            self.answer_snapshots();
            if self.updating.is_due(UPDATE_INTERVAL, now) {
                self.do_periodic_work();
            }
        }
    }

    /// Waits for a batch, though not past `deadline`, and handles those that are waiting. False if none will come.
    fn take_batches(&mut self, deadline: Time) -> bool {
        let sampler = &mut self.plan.sampler;
        let Some(first) = sampler.next_batch(deadline) else { return false };
        // Memory is given back only after all of them, so leave the drain most of it unless other threads can help.
        let workers = self.plan.workers;
        let most = if workers > 1 { MOST_BATCHES_AT_ONCE.min(BATCHES_FOR_A_WORKER * workers) } else { 1 };
        let waiting = std::iter::from_fn(|| sampler.waiting_batch());
        let batches: Vec<_> = [first].into_iter().chain(waiting).take(most).collect();

        let mut inputs = Vec::with_capacity(128);
        for (record, role, cpu) in batches.iter().flat_map(|batch| sampler.records(batch)) {
            if !self.repeats.as_mut().is_some_and(|repeats| repeats.is_repeat(&record, cpu, role)) {
                inputs.push(Input { record, role: self.plan.series.for_pipeline(role) });
            }
        }
        let horizon = batches.iter().map(|batch| batch.horizon).max().unwrap_or_default();
        self.pipeline.handle(&inputs, horizon);
        if let Some(last) = inputs.last() {
            self.pacer.last_record = last.record.time;
        }
        if sampler.choice.layout == EventLayout::PerThread {
            self.follower.observe(&inputs);
        }
        self.plan.placement.observe(&inputs);
        for (tid, top) in self.pipeline.stacks.new_tops.drain(..) {
            sampler.set_stack_top(tid, top);
        }
        for batch in batches.into_iter().rev() {
            sampler.recycle(batch);
        }
        true
    }

    fn read_cpu_time(&mut self, depth: Depth) {
        self.pipeline.cpu_time.read(depth, || self.scope_clock.read(&self.plan.sampler, depth));
        self.children.count(&mut self.pipeline.builder.profile.quality);
    }

    fn count_losses(&mut self) {
        let Pipeline { losses, builder, cpu_time, clock, .. } = &mut self.pipeline;
        let events_count = |series| self.plan.lost_samples(series);
        let short_of_room = self.plan.sampler.last_short_of_room();
        cpu_time.books.causes.lose(losses.count(events_count, builder));
        cpu_time.books.causes.lose(losses.count_unreported(events_count, short_of_room, clock.horizon, builder));
        self.shared.lost_samples.store(losses.samples(), Ordering::Relaxed);
    }

    fn begin_snapshot(&mut self, reply: Reply) {
        self.read_cpu_time(Depth::Full);
        self.pending.push(PendingSnapshot { time: sys::now(), ticket: None, reply });
        self.plan.sampler.waker().wake();
    }

    fn answer_snapshots(&mut self) {
        // By then, a wait that was open at the snapshot's time has ended or has had its stack read.
        let grace = if self.pipeline.waits.is_some() { 2 * PROBE_AFTER } else { Duration::ZERO };
        for mut pending in std::mem::take(&mut self.pending) {
            if pending.ticket.is_none() && self.pipeline.clock.horizon >= pending.time + grace {
                self.count_losses();
                pending.ticket = Some(self.pipeline.flush());
            }
            if pending.ticket.is_some_and(|ticket| self.pipeline.has_caught_up(ticket)) {
                let raw = self.pipeline.snapshot();
                let snapshot = Snapshot { raw, is_last: false, history: self.plan.options.history, end: pending.time };
                let _ = pending.reply.send(Arc::new(snapshot));
            } else {
                self.pending.push(pending);
            }
        }
    }

    fn do_periodic_work(&mut self) {
        check_cpus(&self.plan.sampler, &mut self.pipeline);
        self.count_losses();
        if self.pipeline.waits.is_some() && self.plan.targets.cgroup.is_some() {
            self.watch.end_waits_outside_cgroup(&self.plan.targets, &mut self.pipeline);
        }
        self.spool_logs();
        if let Some(history) = &mut self.history {
            history.forget_old(&mut self.pipeline);
        }
        self.update_sinks();
        self.publish_warnings();
        for tid in self.pipeline.stacks.take_new_threads() {
            self.plan.placement.add(tid);
        }
        self.plan.placement.review(&self.pipeline);
    }

    fn spool_logs(&mut self) {
        let builder = &mut self.pipeline.builder;
        builder.seal();
        let mut place = |tid| self.plan.placement.add(tid);
        let mut outcome = self.spool_of_marks.update(&mut builder.profile.marks.log, &mut place);
        for (series, spool) in builder.profile.all_series_ids().zip(&mut self.spools) {
            outcome = outcome.and(spool.update(builder.profile.log_of(series), &mut place));
        }
        if let Err(cause) = outcome {
            builder.notify(Subject::Recording, Notice::NoTemporaryFile { why: cause.to_string() });
        }
    }

    fn update_sinks(&mut self) {
        let renamed = self.pipeline.stacks.locations().take_renamed();
        // Shorter waits would change the list of open ones at every update.
        self.pipeline.list_open_waits(UPDATE_INTERVAL);
        if self.sinks.is_empty() {
            return;
        }
        let raw = self.pipeline.progress();
        let mut update = Update { raw, renamed, edition: 0, since: Time::ZERO };
        if let Some(history) = &self.history {
            update.edition = history.edition(&self.pipeline);
            update.since = self.pipeline.clock.horizon - history.length;
        }
        for sink in &self.sinks {
            sink.post(update.clone());
        }
    }

    fn publish_warnings(&self) {
        *lock(&self.shared.warnings) = self.pipeline.builder.profile.quality.all_texts().map(String::from).collect();
    }

    fn conclude(&mut self) {
        self.read_cpu_time(Depth::Last);
        // The events are disabled one by one, so the records from here on are incomplete.
        let end = sys::now();
        self.pipeline.clock.end = end;
        self.plan.sampler.set_enabled(false);
        let disabled = sys::now();
        while self.pipeline.clock.horizon < disabled && self.take_batches(Time::ZERO) {}

        self.count_losses();
        let sampler = &self.plan.sampler;
        let Pipeline { losses, builder, cpu_time, .. } = &mut self.pipeline;
        let rings_were_full = sampler.last_short_of_room().is_some();
        let unreported = losses.conclude(|series| self.plan.lost_samples(series), rings_were_full, end, builder);
        cpu_time.books.causes.lose(unreported);
        check_cpus(sampler, &mut self.pipeline);
        if self.plan.targets.cgroup.as_ref().is_some_and(|folder| !folder.exists()) {
            self.pipeline.builder.notify(Subject::Recording, Notice::CgroupRemoved);
        }
        self.pipeline.conclude(end);
        *lock(&self.shared.steps) = self.pipeline.stacks.step_counts();

        // The last names may wait for a download, and the samples need not.
        if self.plan.options.search.fetch.is_some() {
            self.update_sinks();
        }
        let raw = self.pipeline.finish();
        self.update_sinks();
        self.publish_warnings();
        let last =
            Snapshot { raw, is_last: true, history: self.plan.options.history, end: end + Duration::from_nanos(1) };
        *lock(&self.shared.last_snapshot) = Some(Arc::new(last));
    }
}
