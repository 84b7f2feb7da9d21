//! What the pipeline does as time passes: probes, settles accounts, forgets the dead, and hands over the profile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nperf_sampler::{Pace, Task, procfs, sys};

use super::waits::PROBE_INTERVAL;
use super::{MILLISECOND, Pipeline, SECOND};
use crate::profile::{Profile, Subject};

/// When each chore was last done.
#[derive(Default)]
pub(super) struct Clocks {
    probed: u64,
    named: u64,
    settled: u64,
    pub books_settled: u64,
    swept: u64,
    reread: u64,
    /// The number of lost records when /proc was last read again.
    reread_at_loss: u64,
    /// The number of samples when the files were last reviewed.
    reviewed_at_sample: u64,
    last_busy: u64,
    /// When a thread or a mapping last came.
    pub last_change: u64,
    samples_seen: u64,
    /// The processes that were not in the cgroup when it was last listed.
    absent: BTreeSet<u32>,
}

/// How far a flush reached.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    names: u64,
    entries: u64,
}

/// Whether `interval` has passed since `last`, which then moves on to `now`.
pub(crate) fn is_due(last: &mut u64, interval: u64, now: u64) -> bool {
    let is_due = now >= last.saturating_add(interval);
    if is_due {
        *last = now;
    }
    is_due
}

/// The most time that one round of probes may take.
const PROBE_BUDGET: u64 = 2 * MILLISECOND;

impl Pipeline {
    /// Call this after each [`Pipeline::handle`].
    pub fn tick(&mut self) {
        let now = self.horizon;
        self.profile().meta.duration = now.saturating_sub(self.meta().start).max(1);
        if self.meta().off_cpu && self.settings.is_live && is_due(&mut self.clocks.probed, PROBE_INTERVAL / 2, now) {
            self.probe_sleepers();
        }
        self.make_up_for_loss();
        if is_due(&mut self.clocks.named, 150 * MILLISECOND, now) {
            self.stacks.namer.send();
            // With CPU-wide events, a thread's last samples come after its exit record.
            let dead = self.tids(|thread| thread.exited.is_some_and(|time| time + 50 * MILLISECOND < now));
            dead.into_iter().for_each(|tid| self.retire(tid));
        }
        if is_due(&mut self.clocks.settled, SECOND / 4, now) {
            self.settle(false);
            self.journal.joins.forget_old(now);
            if std::mem::replace(&mut self.clocks.reviewed_at_sample, self.journal.samples) != self.journal.samples {
                self.tasks.objects.review();
            }
        }
        if self.settings.is_live && is_due(&mut self.clocks.swept, 30 * SECOND, now) {
            self.sweep();
        }
        if std::mem::replace(&mut self.clocks.samples_seen, self.journal.samples) != self.journal.samples {
            self.clocks.last_busy = now;
        }
        self.spans.iter_mut().for_each(|spans| spans.catch_up(now));
        self.log_shortfalls(now);
        self.journal.release(now, &mut self.stacks);
        self.stacks.collect_names(Duration::ZERO);
    }

    /// Any record may have been among the lost ones, so /proc has the last word again. Reading it takes time that
    /// a pipeline which is losing records lacks, so that is not done more than twice a second.
    pub(super) fn make_up_for_loss(&mut self) {
        let Clocks { reread, reread_at_loss, .. } = &mut self.clocks;
        if self.settings.is_live && *reread_at_loss != self.lost_records && is_due(reread, SECOND / 2, self.horizon) {
            *reread_at_loss = self.lost_records;
            self.tasks.processes.values_mut().for_each(|process| process.is_stale = true);
            self.tasks.threads.values_mut().for_each(|thread| thread.is_stale = true);
        }
    }

    /// How eagerly the rings must be drained for now. Prompt wakes cost CPU time, so they need a reason.
    pub fn pace(&self, frequency: u64) -> Pace {
        let (now, start) = (self.horizon, self.meta().start);
        let is_busy = now < self.clocks.last_busy.max(start) + SECOND;
        let tick = match () {
            // Jitter keeps the probes out of step with a target that runs on a timer.
            _ if self.meta().off_cpu => PROBE_INTERVAL * 3 / 4 + now % (PROBE_INTERVAL / 2),
            // Files must be opened before they are gone, and the rings of spans read before they come round.
            _ if now < self.clocks.last_change + SECOND
                || self.spans.as_ref().is_some_and(|spans| spans.has_threads()) && is_busy =>
            {
                30 * MILLISECOND
            }
            _ if is_busy => 70 * MILLISECOND,
            _ => 200 * MILLISECOND,
        };
        let may_stitch = self.settings.stitch && now < self.last_stitch + 2 * SECOND;
        let spans_hurry = self.spans.as_ref().is_some_and(|spans| spans.is_hurried(now));
        let poll = match () {
            _ if may_stitch || spans_hurry => (SECOND / 2 / frequency).clamp(MILLISECOND / 2, 2 * MILLISECOND),
            // Find out soon whether the target has deep stacks.
            _ if now < start + 100 * MILLISECOND => tick.min(5 * MILLISECOND),
            _ => tick,
        };
        Pace { poll: Duration::from_nanos(poll), tick: Duration::from_nanos(if spans_hurry { poll } else { tick }) }
    }

    fn tids(&self, wanted: impl Fn(&super::tasks::ThreadState) -> bool) -> Vec<u32> {
        self.tasks.threads.iter().filter(|(_, thread)| wanted(thread)).map(|(&tid, _)| tid).collect()
    }

    /// The threads that are being sampled.
    pub fn sampled_tids(&self) -> Vec<u32> {
        self.tids(|thread| thread.is_sampled && thread.is_wanted && thread.exited.is_none())
    }

    /// The first few names that the sampled threads have.
    pub fn thread_names(&self) -> Vec<&str> {
        let sampled = self.tasks.threads.values().filter(|thread| thread.is_sampled);
        sampled.map(|thread| &*thread.name).collect::<BTreeSet<_>>().into_iter().take(30).collect()
    }

    fn probe_sleepers(&mut self) {
        let (now, began) = (self.horizon, sys::now());
        let mut sleepers = Vec::new();
        for (&tid, thread) in &mut self.tasks.threads {
            thread.waits.confirm_probe(now);
            if thread.is_wanted && thread.exited.is_none() && thread.waits.wants_probe(now) {
                sleepers.push((thread.waits.last_probed, tid));
            }
        }
        sleepers.sort_unstable();
        for (last_probed, tid) in sleepers {
            // A thread that was asleep from the start gets its turn at once, however many there are.
            if last_probed > 0 && sys::now() > began + PROBE_BUDGET {
                break;
            }
            self.probe(tid);
        }
    }

    /// Logs waits up to the horizon, and names generated code. Unless `all`, what may yet get a better answer is left.
    fn settle(&mut self, all: bool) {
        let now = self.horizon;
        for process in self.tasks.processes.values_mut() {
            process.jit.rename(process.pid, (!all).then_some(now), &mut self.stacks);
        }
        if self.meta().off_cpu {
            for tid in self.tids(|thread| thread.is_sampled) {
                self.settle_waits(tid, all);
            }
        }
    }

    fn settle_waits(&mut self, tid: u32, all: bool) {
        let (start, horizon) = (self.meta().start, self.horizon);
        if let Some((thread, _)) = self.tasks.get(tid) {
            let now = thread.exited.unwrap_or(horizon).min(horizon);
            let on_cpu = thread.sampled_time.max(self.books.logged(Task { pid: thread.pid, tid }));
            thread.waits.fit(on_cpu, start, now);
            thread.waits.flush(now, all, &mut self.drafts);
        }
        self.log_drafts(tid);
    }

    /// Logs a thread's last waits and forgets it, and its process with the last.
    pub(super) fn retire(&mut self, tid: u32) {
        let Some((_, process)) = self.tasks.get(tid) else { return };
        let (pid, is_last) = (process.pid, process.threads == 1);
        self.settle_waits(tid, true);
        if is_last {
            self.finish_jit(pid, tid);
        }
        self.stack_tops.extend(self.settings.is_live.then_some((tid, None)));
        self.tasks.remove_thread(tid);
    }

    pub(super) fn finish_jit(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.tasks.processes.get_mut(&pid) {
            process.jit.refresh(process.owner(tid), process.status, self.horizon, true);
            process.jit.rename(pid, None, &mut self.stacks);
            if process.jit.may_exist {
                process.jit.advise(pid, process.space.runtime(), &mut self.stacks);
            }
        }
    }

    /// No record tells when a sleeping thread leaves the cgroup, or when it wakes elsewhere. `members` is ahead of the
    /// records, so a process has to be missing from it twice.
    pub fn end_waits_outside(&mut self, members: &BTreeMap<u32, bool>) {
        let absent: BTreeSet<_> =
            self.tasks.processes.keys().copied().filter(|pid| !members.contains_key(pid)).collect();
        let were_absent = std::mem::replace(&mut self.clocks.absent, absent);
        let has_left = |pid| were_absent.contains(&pid) && self.clocks.absent.contains(&pid);
        for tid in self.tids(|thread| has_left(thread.pid)) {
            self.retire(tid);
        }
    }

    /// Finds the threads whose exit was not seen, because it was lost or they had left the cgroup.
    fn sweep(&mut self) {
        if self.lost_records > 0 || !self.settings.follows_threads {
            for (&tid, thread) in &mut self.tasks.threads {
                if thread.exited.is_none() && procfs::stat(thread.pid, tid).is_none() {
                    thread.exited = Some(self.horizon + SECOND);
                }
            }
        }
    }

    /// Starts to log everything up to the horizon. Names, and stitched stacks that are held, take a little longer.
    pub fn flush(&mut self) -> Ticket {
        self.settle(true);
        self.log_shortfalls(u64::MAX);
        self.spans.iter().filter_map(|spans| spans.warning()).for_each(|warning| self.stacks.warn(warning));
        self.journal.release(self.horizon, &mut self.stacks);
        Ticket { names: self.stacks.namer.send(), entries: self.journal.added }
    }

    /// Whether all that the flush began is now in the profile, with its names.
    pub fn has_caught_up(&mut self, ticket: Ticket) -> bool {
        let has_caught_up = self.journal.committed() >= ticket.entries && self.stacks.namer.has_answered(ticket.names);
        if has_caught_up {
            self.journal.seal(&mut self.stacks);
        }
        has_caught_up
    }

    /// Whether every location has its name, after a wait so short that it costs no sample.
    pub fn finish_naming(&mut self) -> bool {
        let ticket = self.stacks.namer.send();
        self.stacks.collect_names(Duration::from_millis(10));
        self.stacks.namer.has_answered(ticket)
    }

    /// Leaves the locations that have no name yet without one. They were sampled no earlier than `since`.
    pub fn give_up_naming(&mut self, since: u64) {
        self.stacks.namer.give_up();
        let warning =
            "some frames have no names, as naming could not keep up; `nperf report --debug-dir` can name them";
        self.stacks.warn_about(Subject::Stretch(since..self.horizon), warning);
    }

    /// The id of the thread that names locations.
    pub fn naming_thread(&self) -> u32 {
        self.stacks.namer.tid
    }

    /// Logs everything now, judging held stacks by what has been seen so far, and waits for the names.
    fn flush_and_wait(&mut self) {
        self.flush();
        self.journal.release(u64::MAX, &mut self.stacks);
        self.stacks.collect_names(Duration::MAX);
    }

    /// Closes all accounts at `end` and waits for the last names.
    pub fn conclude(&mut self, end: u64) {
        self.stacks.namer.send();
        self.handle(&[], end);
        self.horizon = end;
        self.profile().meta.duration = end.saturating_sub(self.meta().start).max(1);
        self.tids(|_| true).into_iter().for_each(|tid| self.retire(tid));
        self.flush_and_wait();
    }

    /// Hands over the profile and starts the tables afresh.
    pub fn take_profile(&mut self) -> Profile {
        self.flush_and_wait();
        let profile = self.stacks.take_profile();
        self.journal.sealed.clear();
        self.journal.joins = Default::default();
        self.tasks.processes.values_mut().for_each(|process| process.jit.forget_locations(self.horizon));
        for tid in self.tids(|_| true) {
            let pid = self.tasks.threads[&tid].pid;
            let span = self.span_at(Task { pid, tid }, self.horizon);
            if let Some((thread, _)) = self.tasks.get(tid) {
                (thread.row, thread.last_stack, thread.waits.last_probed) = Default::default();
                thread.waits.forget_stacks(span);
            }
        }
        profile
    }
}
