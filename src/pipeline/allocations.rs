//! Walks the samples of allocations, between the kernel's records of their time.

use nperf_sampler::Sample;

use super::stages::Pipeline;
use crate::account::Heap;
use crate::base::{Task, Time};
use crate::instrument::REGISTER_MASK;
use crate::profile::tables::{Id, TraceId};
use crate::profile::{Cut, State, Trace};
use crate::stacks::SampleAt;

impl Pipeline {
    pub(super) fn add_allocations_until(&mut self, time: Time) {
        let Some(mut heap) = self.heap.take_if(|heap| heap.has_samples_until(time)) else { return };
        while let Some(sample) = heap.next_until(time) {
            let Some(task) = sample.task.filter(|&task| self.knows(task)) else {
                heap.lose(&sample);
                continue;
            };
            match self.trace_of_allocation(task, sample.time, &heap) {
                Some(trace) => {
                    heap.enter(&sample, task.pid, trace, self.clock.end, &*self.tasks.machine.proc, &mut self.builder)
                }
                None => heap.pass_over(&sample),
            }
        }
        self.heap = Some(heap);
    }

    /// Whether that thread is one of a known process. The ids come from the target.
    fn knows(&self, task: Task) -> bool {
        let Some(process) = self.tasks.process(task.pid) else { return false };
        let is_left_out = !process.is_followed && self.tasks.selection.has_single_threads;
        is_left_out
            || self.tasks.thread(task.tid).is_some_and(|thread| thread.pid == task.pid)
            || self.tasks.machine.proc.stat(task).is_some()
    }

    /// Gives `None` for one that does not belong in the profile.
    fn trace_of_allocation(&mut self, task: Task, time: Time, heap: &Heap) -> Option<TraceId> {
        let now = self.clock.horizon;
        let takes_all_threads = self.tasks.process(task.pid)?.is_followed || !self.tasks.selection.has_single_threads;
        if time > self.clock.end || !(takes_all_threads || self.tasks.thread(task.tid)?.is_sampled) {
            return None;
        }
        self.tasks.prepare_walk(task, time, now, &mut self.builder);
        if !self.tasks.wants(task) {
            return None;
        }
        let sample = Sample {
            register_mask: REGISTER_MASK,
            registers: &heap.registers,
            stack: &heap.stack,
            ..Sample::default()
        };
        let at = SampleAt { task, time, sample: &sample };
        let mut stack = self.stacks.copied_stack(at, self.tasks.process_mut(task.pid)?, &mut self.builder);
        if stack.cut == Some(Cut::UnknownCode) && self.tasks.look_for_code(task, now) {
            stack = self.stacks.copied_stack(at, self.tasks.process_mut(task.pid)?, &mut self.builder);
        }
        let thread = self.tasks.row_id(task.tid, now, &mut self.builder)?;
        let span = self.spans.at(task, time, &mut self.builder);
        Some(self.builder.trace(Trace { span, cut: stack.cut, ..Trace::new(thread, stack.id, State::Running) }))
    }

    /// Whether the stacks of all live blocks end before that many locations. Only those with names can be copied.
    pub fn live_blocks_are_within(&mut self, locations: usize) -> bool {
        let tables = &self.builder.profile.tables;
        let is_within = |trace| tables.locations_of(tables.traces[trace].stack).all(|id| id.index() < locations);
        self.heap.as_mut().is_none_or(|heap| heap.live_traces().into_iter().all(is_within))
    }
}
