//! What the stages do as time passes, and how the profile is handed over.

use std::sync::Arc;
use std::time::Duration;

use super::stages::{Events, Pipeline};
use crate::account::{Draft, Journal, JournalTicket, OpenWaits, PROBE_AFTER, ProbeRequest};
use crate::analysis::RawProfile;
use crate::base::{Pid, Task, Time};
use crate::code::NamingTicket;
use crate::profile::Cut;
use crate::profile::log::Entry;
use crate::stacks::{Probe, ProbeFailure};
use crate::tasks::Tasks;

/// How often new locations are sent to be named. Larger batches share more of their debug info, and of the
/// processor's caches.
const NAMING_INTERVAL: Duration = Duration::from_millis(350);
/// How often held waits are logged, and old state is dropped.
const SETTLING_INTERVAL: Duration = Duration::from_millis(250);
/// How often /proc is searched for threads whose exit was not seen.
const SWEEPING_INTERVAL: Duration = Duration::from_secs(30);
/// With events on CPUs, a thread's last samples come up to this long after its exit record.
const AFTERLIFE: Duration = Duration::from_millis(50);

/// Stands for all that a flush began.
#[derive(Clone, Copy)]
pub(crate) struct FlushTicket {
    names: NamingTicket,
    entries: JournalTicket,
}

impl Pipeline {
    /// Call this after each [`Pipeline::handle`].
    pub fn tick(&mut self) {
        let now = self.clock.horizon;
        self.builder.profile.meta.set_end(now);
        self.tasks.ended_processes.clear();
        self.recover_from_loss(now);
        if self.clock.probing.is_due(PROBE_AFTER / 2, now) {
            self.probe_waiting_threads();
        }
        while let Some(tid) = self.tasks.next_exited_before(now - AFTERLIFE) {
            self.retire(tid);
        }
        if self.clock.naming.is_due(NAMING_INTERVAL, now) {
            self.stacks.locations().namer.send();
        }
        if self.clock.settling.is_due(SETTLING_INTERVAL, now) {
            // CPU time without a sample is known only a reading later, so the newest sums stay to make room for it.
            self.release_waits(now, now - SETTLING_INTERVAL);
            self.settle(now);
        }
        self.look_for_unseen_exits(now);
        if let Some(heap) = &mut self.heap {
            heap.tick(now, &self.tasks.machine, &mut self.builder);
        }
        self.spans.catch_up(now, &mut self.builder);
        self.cpu_time.log_shortfalls(now, &mut self.builder);
        self.journal.release(now, &mut self.stacks, &mut self.builder);
        if self.stacks.locations().collect_names(&mut self.builder, self.earlier.as_mut()) {
            self.clock.earlier_changes += 1;
        }
    }

    /// An exit goes unseen if its record is lost, or if its thread has left the cgroup.
    fn look_for_unseen_exits(&mut self, now: Time) {
        let may_have_left = matches!(self.events, Events::OnCpus { in_cgroup: true, .. })
            && self.clock.last_change.is_some_and(|change| now < change + SWEEPING_INTERVAL);
        let has_new_losses = self.clock.swept_losses != self.losses.records;
        if (may_have_left || has_new_losses) && self.clock.sweeping.is_due(SWEEPING_INTERVAL, now) {
            self.clock.swept_losses = self.losses.records;
            self.tasks.find_unseen_exits(now);
        }
    }

    fn probe_waiting_threads(&mut self) {
        let Some(mut waits) = self.waits.take() else { return };
        let proc = self.tasks.machine.proc.clone();
        let began = proc.now();
        waits.begin_round_of_probes(began);
        while let Some(request) = waits.next_probe(self.clock.horizon, proc.now().since(began)) {
            waits.finish_probe(request, self.probe(request));
        }
        self.waits = Some(waits);
    }

    fn probe(&mut self, ProbeRequest { tid, registers, .. }: ProbeRequest) -> Result<Probe, ProbeFailure> {
        let thread = self.tasks.thread(tid).filter(|thread| thread.is_wanted).ok_or(ProbeFailure::NotAsleep)?;
        let task = Task { pid: thread.pid, tid };
        let now = self.clock.horizon;
        self.tasks.prepare_walk(task, now, now, &mut self.builder);
        let mut read = |tasks: &mut Tasks| {
            let owner = tasks.thread_and_process(task).ok_or(ProbeFailure::NotAsleep)?;
            self.stacks.probe(tid, registers, owner, &mut self.builder)
        };
        let probe = read(&mut self.tasks)?;
        if probe.stack.cut == Some(Cut::UnknownCode) && self.tasks.look_for_code(task, now) {
            return read(&mut self.tasks);
        }
        Ok(probe)
    }

    /// Logs the waits that have ended, but for the sums of brief ones that began after `until`.
    fn release_waits(&mut self, now: Time, until: Time) {
        if let Some(waits) = &mut self.waits {
            let task_of = |tid| self.tasks.thread(tid).map(|thread| Task { pid: thread.pid, tid });
            let cpu_time = |tid| task_of(tid).map_or(Duration::ZERO, |task| self.cpu_time.books.logged(task));
            waits.release(now, until, cpu_time);
        }
        self.log_ended_waits();
    }

    fn settle(&mut self, now: Time) {
        for process in self.tasks.processes_mut() {
            if process.code.jit.is_due_for_renaming(now) {
                process.code.jit.rename(process.pid, self.stacks.locations(), &mut self.builder);
            }
        }
        self.stacks.forget_old_joins(now);
        if self.clock.reviewed_samples != self.journal.samples {
            self.clock.reviewed_samples = self.journal.samples;
            self.tasks.objects.review();
        }
    }

    /// Forgets the processes that `has_left` picks, as if they had exited.
    pub fn retire_processes(&mut self, has_left: impl Fn(Pid) -> bool) {
        let tids: Vec<_> =
            self.tasks.threads().filter(|(task, _)| has_left(task.pid)).map(|(task, _)| task.tid).collect();
        for tid in tids {
            self.retire(tid);
        }
    }

    /// Starts to log everything up to the horizon. Names, and stitched stacks that are held, take a little longer.
    pub fn flush(&mut self) -> FlushTicket {
        for process in self.tasks.processes_mut() {
            process.code.jit.rename(process.pid, self.stacks.locations(), &mut self.builder);
        }
        self.cpu_time.log_shortfalls(Time::MAX, &mut self.builder);
        self.spans.catch_up(self.clock.horizon, &mut self.builder);
        self.spans.warn(&mut self.builder);
        // Making their entries has their kernel frames named too.
        self.unlogged_waits();
        FlushTicket { names: self.stacks.locations().namer.send(), entries: self.journal.ticket() }
    }

    /// Whether all that the flush began is now in the profile, with the names that need no download.
    pub fn has_caught_up(&mut self, ticket: FlushTicket) -> bool {
        self.journal.has_released(ticket.entries) && self.stacks.locations().namer.has_answered(ticket.names)
    }

    /// All that has been recorded so far. This copies next to nothing, and changes no entry of the profile.
    pub fn snapshot(&mut self) -> RawProfile {
        let open_waits = self.unlogged_waits();
        self.raw_profile(open_waits.into())
    }

    /// Brings the list of the waits that have lasted `min_length` up to date, for [`Pipeline::progress`].
    pub fn list_open_waits(&mut self, min_length: Duration) {
        let now = self.clock.horizon;
        let Some(waits) = &mut self.waits else { return };
        let mut tids = waits.take_changed();
        tids.append(&mut self.open_waits.young);
        tids.sort_unstable();
        tids.dedup();
        let drafts: Vec<_> = tids.into_iter().map(|tid| (tid, waits.open_wait_of(tid, now))).collect();
        for (tid, draft) in drafts {
            let mut entry = None;
            match draft {
                Some(wait) if wait.time + min_length <= now => entry = self.entries_of(vec![wait]).pop(),
                Some(_) => self.open_waits.young.push(tid),
                None => {}
            }
            self.open_waits.set(tid, entry);
        }
    }

    /// As [`Pipeline::snapshot`], but of the waits that are not logged it has only those that were last listed. Their
    /// lengths are out of date.
    pub fn progress(&mut self) -> RawProfile {
        let open_waits = self.open_waits.list();
        self.raw_profile(open_waits)
    }

    fn raw_profile(&mut self, open_waits: Arc<[Entry]>) -> RawProfile {
        self.stacks.revise(&mut self.builder);
        self.builder.seal();
        let earlier = self.earlier.as_ref().map(|earlier| earlier.profile.clone());
        RawProfile { earlier, current: self.builder.profile.clone(), open_waits }
    }

    fn unlogged_waits(&mut self) -> Vec<Entry> {
        let Some(waits) = &mut self.waits else { return Vec::new() };
        let mut drafts: Vec<_> = waits.open(self.clock.horizon).collect();
        drafts.extend(waits.held());
        let mut entries = self.entries_of(drafts);
        for (thread, draft) in self.journal.held_waits() {
            entries.push(Journal::entry(thread, draft, &mut self.stacks, &mut self.builder));
        }
        entries
    }

    fn entries_of(&mut self, drafts: Vec<Draft>) -> Vec<Entry> {
        let mut entries = Vec::new();
        for draft in drafts {
            if let Some(thread) = self.tasks.row_id(draft.tid, self.clock.horizon, &mut self.builder) {
                entries.push(Journal::entry(thread, draft, &mut self.stacks, &mut self.builder));
            }
        }
        entries
    }

    /// Puts the tables aside as `earlier`, and goes on with empty ones. Held stacks are judged by what has been seen.
    pub fn start_afresh(&mut self) {
        let now = self.clock.horizon;
        if let Some(waits) = &mut self.waits {
            waits.split_for_new_tables(now);
        }
        self.release_waits(now, Time::MAX);
        self.settle(now);
        self.flush();
        self.journal.release(Time::MAX, &mut self.stacks, &mut self.builder);
        self.stacks.revise(&mut self.builder);

        if let Some(heap) = &mut self.heap {
            heap.close_books(now, &mut self.builder);
        }
        let earlier = self.earlier.insert(self.builder.start_afresh());
        if let Some(heap) = &mut self.heap {
            heap.reopen_books(now, &earlier.profile, &mut self.builder);
        }
        self.clock.earlier_changes += 1;
        self.stacks.start_afresh(&self.builder.profile.tables);
        self.tasks.start_afresh(now);
        self.spans.start_afresh();
        self.open_waits = OpenWaits::default();
        if let Some(waits) = &mut self.waits {
            let task_of = |tid| Task { pid: self.tasks.thread(tid).map_or(Pid::NONE, |thread| thread.pid), tid };
            waits.set_spans(|tid| self.spans.at(task_of(tid), now, &mut self.builder));
        }
    }

    /// Drops the tables that were put aside.
    pub fn forget_earlier(&mut self) {
        if self.earlier.take().is_some() {
            self.stacks.locations().forget_earlier();
        }
    }

    /// Closes all accounts at `end`. Some names may still be to come.
    pub fn conclude(&mut self, end: Time) {
        // Naming can go on meanwhile.
        self.stacks.locations().namer.send();
        self.clock.end = end;
        self.handle(&[], Time::MAX);
        self.clock.horizon = end;
        self.builder.profile.meta.set_end(end);
        if let Some(heap) = &mut self.heap {
            heap.tick(end, &self.tasks.machine, &mut self.builder);
        }
        self.retire_processes(|_| true);
        self.flush();
        self.journal.release(Time::MAX, &mut self.stacks, &mut self.builder);
    }

    /// Waits for the last names, and for any downloads that they need. The pipeline has concluded.
    pub fn finish(&mut self) -> RawProfile {
        self.stacks.locations().wait_for_names(&mut self.builder, self.earlier.as_mut());
        self.builder.add_stand_ins();
        if let Some(mut heap) = self.heap.take() {
            heap.finish(&mut self.builder);
        }
        self.raw_profile(Arc::default())
    }
}
