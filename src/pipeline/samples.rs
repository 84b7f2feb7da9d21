//! What becomes of a sample: it is walked, stitched if need be, interned and logged.

use nperf_sampler::{Body, Record, Role, Sample, Task, procfs, sys};
use nperf_unwind::{Cursor, End, Registers};

use super::journal::Draft;
use super::process::CodeAt;
use super::stacks::Stack;
use super::walkers::{Job, cut_of};
use super::{Input, MILLISECOND, Pipeline, is_real, stitch};
use crate::profile::{Cut, State};

impl Pipeline {
    /// Walks the samples that belong in the profile, and returns their places in `run`.
    pub(super) fn walk_samples(&mut self, run: &[Input<'_>]) -> Vec<usize> {
        let samples = || {
            run.iter().enumerate().filter_map(|(at, (record, _))| match &record.body {
                Body::Sample(sample) => Some((at, record, sample)),
                _ => None,
            })
        };
        samples().for_each(|(_, record, sample)| self.prepare(record, sample));
        let job = |(at, record, sample): (_, &Record<'_>, _)| {
            self.tasks.threads.get(&record.tid).filter(|thread| thread.is_wanted)?;
            let (process, tid) = (self.tasks.processes.get(&record.pid)?, self.settings.is_live.then_some(record.tid));
            Some((at, Job { code: CodeAt { process, time: record.time, tid }, sample }))
        };
        let (places, jobs): (_, Vec<_>) = samples().filter_map(job).unzip();
        self.walkers.walk(&jobs);
        places
    }

    /// Makes sure that the sampled thread and its code are known.
    fn prepare(&mut self, record: &Record<'_>, sample: &Sample<'_>) {
        let task = Task { pid: record.pid, tid: record.tid };
        if !is_real(task) {
            return;
        }
        self.tasks.meet(task);
        self.refresh(task);
        let Some(process) = self.tasks.processes.get_mut(&task.pid) else { return };
        // `mremap` moves code without a record, and so does a thread that no event follows.
        if self.settings.is_live
            && !sample.in_kernel
            && process.space.find(sample.ip).is_none()
            && record.time > process.maps_read + 200 * MILLISECOND
        {
            process.read_maps(task.tid, &mut self.tasks.objects);
        }
        process.jit.refresh(process.owner(task.tid), process.status, self.horizon, false);
    }

    /// `job` is the number of its walk, and `later` the records after it that are at hand.
    pub(super) fn add_sample(
        &mut self,
        record: &Record<'_>,
        sample: &Sample<'_>,
        role: Role,
        job: usize,
        later: &[Input<'_>],
    ) {
        let (task, time) = (Task { pid: record.pid, tid: record.tid }, record.time);
        let (span, weight) = (self.span_at(task, time), sample.period.unwrap_or(self.meta().period));
        let user = match () {
            #[cfg(feature = "perf-data")]
            _ if !self.settings.is_live && sample.registers.is_empty() => self.chained_stack(task, time, sample),
            _ => self.user_stack(task, time, job, later),
        };
        let stack = Stack { id: self.stacks.with_kernel(user.id, sample), ..user };
        let Some((thread, _)) = self.tasks.get(task.tid) else { return };
        if role == Role::SwitchStacks {
            return thread.waits.switch_sample = Some((stack, weight.max(1)));
        }
        // The wait is still open only if its end was lost.
        thread.waits.end(time, &mut self.drafts);
        thread.waits.last_running = Some(user);
        self.drafts.push(Draft { time, cpu: record.cpu, weight, span, stack, state: State::Running });
        self.count_sample(record, sample, role);
        self.log_drafts(task.tid);
    }

    /// Counts a sample's time as accounted for, whether or not it is wanted.
    pub(super) fn count_sample(&mut self, record: &Record<'_>, sample: &Sample<'_>, role: Role) {
        let (task, period) = (Task { pid: record.pid, tid: record.tid }, self.meta().period);
        if role != Role::Main {
            return;
        }
        if task.pid == 0 && self.settings.sees_outsiders {
            return self.add_outsider(record, sample.period.unwrap_or(period));
        }
        let Some((thread, _)) = self.tasks.get(task.tid) else { return };
        thread.is_sampled = true;
        thread.sampled_time = thread.sampled_time.saturating_add(period);
        if self.books.lacks(task) {
            self.open_account(task, record.time);
        }
        self.books.sample(task);
    }

    fn user_stack(&mut self, task: Task, time: u64, job: usize, later: &[Input<'_>]) -> Stack {
        let Some((thread, process)) = self.tasks.get(task.tid) else { return Stack::unknown(Cut::NoUserStack) };
        let walk = self.walkers.result(job);
        let root = match walk {
            ([.., root], Some(End::Root)) => Some(Some(root.sp)),
            (_, Some(End::OutOfStack(_))) => Some(None),
            _ => None,
        };
        let top = root.filter(|_| self.settings.is_live).and_then(|root| thread.stack_top.observe(root));
        self.stack_tops.extend(top.map(|top| (task.tid, top)));
        let (frames, cursor) = match walk {
            _ if process.is_kernel_thread => return Stack::default(),
            (_, None) => return Stack::unknown(Cut::NoUserStack),
            (frames, Some(End::OutOfStack(cursor))) if self.settings.stitch => (frames, *cursor),
            (frames, Some(end)) => {
                let id = self.stacks.user_stack(frames, process, time, &mut thread.last_stack);
                self.journal.joins.compare(task.tid, frames, self.stacks.function_hashes(id));
                return Stack { id, cut: cut_of(end, self.settings.method, frames, process), doubt: None };
            }
        };
        frames.clone_into(&mut self.frames);
        let (copied, code) = (self.frames.len(), CodeAt { process, time, tid: Some(task.tid) });
        let joined = match has_returned(task.tid, &cursor, later) {
            true => Err(Cut::StackChanged),
            false => stitch::join(
                &mut self.frames,
                &cursor,
                &code,
                self.walkers.walker(),
                &mut self.live_stack,
                &mut self.journal.joins,
            ),
        };
        if !matches!(joined, Err(Cut::StackUnreadable)) {
            self.last_stitch = time;
        }
        let id = self.stacks.user_stack(&self.frames, process, time, &mut thread.last_stack);
        self.journal.joins.compare(task.tid, &self.frames, self.stacks.function_hashes(id));
        match joined {
            Ok(end) => {
                let doubt =
                    self.journal.joins.note(task.tid, time, &self.frames, copied, self.stacks.function_hashes(id));
                Stack { id, cut: cut_of(&end, self.settings.method, &self.frames, process), doubt: Some(doubt) }
            }
            Err(cut) => Stack { id, cut: Some(cut), doubt: None },
        }
    }

    /// Reads the stack of a thread if it is asleep. Later switch records will tell whether it stayed so.
    pub(super) fn probe(&mut self, tid: u32) {
        let Some(pid) = self.tasks.threads.get(&tid).map(|thread| thread.pid) else { return };
        self.refresh(Task { pid, tid });
        let Some((thread, process)) = self.tasks.get(tid) else { return };
        let time = sys::now();
        thread.waits.last_probed = time;
        if process.is_kernel_thread {
            return thread.waits.probed(time, time, Stack::default());
        }
        let (pc, sp) = match procfs::blocked_at(pid, tid) {
            Ok(Some(registers)) => registers,
            Ok(None) => return,
            Err(cause) => return thread.waits.probe_denied = cause.kind() == std::io::ErrorKind::PermissionDenied,
        };
        process.jit.refresh(process.owner(tid), process.status, self.horizon, false);
        self.frames.clear();
        self.live_stack.select(tid);
        self.live_stack.forget();
        let code = CodeAt { process, time, tid: Some(tid) };
        let end =
            self.walkers.walker().walk(&code, &Registers::from_pc_sp(pc, sp), &mut self.live_stack, &mut self.frames);
        let after = sys::now();
        let cut = match end {
            End::OutOfStack(_) => Some(Cut::StackUnreadable),
            end => cut_of(&end, self.settings.method, &self.frames, process),
        };
        let id = self.stacks.user_stack(&self.frames, process, time, &mut thread.last_stack);
        thread.waits.probed(time, after, Stack { id, cut, doubt: None });
    }
}

/// Whether a later sample shows that the thread has since left the frame where the copy ends. The live stack
/// there would then hold leftovers, or a later call's frames.
fn has_returned(tid: u32, cursor: &Cursor, later: &[Input<'_>]) -> bool {
    /// Any further up is another stack.
    const SAME_STACK: u64 = 8 << 20;
    later.iter().take(256).any(|(record, _)| match &record.body {
        Body::Sample(sample) if record.tid == tid => Registers::from_perf(sample.register_mask, sample.registers)
            .is_some_and(|registers| (1..SAME_STACK).contains(&registers.sp().wrapping_sub(cursor.sp()))),
        _ => false,
    })
}
