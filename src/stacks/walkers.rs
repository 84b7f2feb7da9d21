//! Walks a run of samples, on more threads when there are many.

use std::hash::BuildHasher;
use std::ops::Range;

use nperf_sampler::Sample;
use nperf_unwind::{End, Frame, Method, Registers, StackCopy, StepCounts, Walker};
use rustc_hash::FxBuildHasher;

use super::pool::{Pool, Work};
use crate::base::ProcessAddress;
use crate::code::CodeAt;

/// Waking a thread and warming its caches costs about as much as walking 30 samples.
const SAMPLES_WORTH_A_THREAD: usize = 256;

pub(super) struct Job<'a> {
    pub code: CodeAt<'a>,
    pub sample: &'a Sample<'a>,
}

impl Job<'_> {
    /// Gives `None` if the sample has no user stack.
    fn registers(&self) -> Option<Registers> {
        let registers = Registers::from_perf(self.sample.register_mask, self.sample.registers)?;
        // For most of `execve` the registers are still the old program's, whose code and stack are gone.
        let is_outdated = self.sample.in_kernel
            && self.sample.stack.is_empty()
            && self.code.code.space.find(ProcessAddress(registers.pc())).is_none();
        (!is_outdated).then_some(registers)
    }
}

/// One thread's walker and results.
struct Worker {
    walker: Walker,
    frames: Vec<Frame>,
    /// For each job, its part of `frames` and how it ended. A sample without a user stack has no end.
    walks: Vec<(Range<usize>, Option<End>)>,
}

impl Worker {
    fn walk(&mut self, jobs: &[Job<'_>]) {
        self.frames.clear();
        self.walks.clear();
        for job @ Job { code, sample } in jobs {
            self.walker.follow(FxBuildHasher.hash_one((code.task, code.code.space.version)));
            prefetch(sample.stack);
            let first_frame = self.frames.len();
            let end = job.registers().map(|registers| {
                self.walker.walk(code, &registers, &mut StackCopy::new(registers.sp(), sample.stack), &mut self.frames)
            });
            self.walks.push((first_frame..self.frames.len(), end));
        }
    }
}

/// The drain wrote these bytes on another CPU. A walk would wait for each cache line in turn, and this fetches those
/// of the innermost frames all at once.
fn prefetch(stack: &[u8]) {
    const LINE_BYTES: usize = 64;
    const LINES: usize = 24;
    std::hint::black_box(stack.iter().step_by(LINE_BYTES).take(LINES).fold(0, |all, byte| all | byte));
}

pub(super) struct Walkers {
    method: Method,
    /// The first is the calling thread's.
    workers: Vec<Worker>,
    most_workers: usize,
    jobs_per_worker: usize,
    pub pool: Pool,
}

impl Walkers {
    pub fn new(method: Method, most_workers: usize) -> Self {
        Self { method, workers: Vec::new(), most_workers, jobs_per_worker: 1, pool: Pool::default() }
    }

    /// For walks outside a run.
    pub fn walker(&mut self) -> &mut Walker {
        self.add_workers(1);
        &mut self.workers[0].walker
    }

    pub fn step_counts(&self) -> StepCounts {
        self.workers.iter().map(|worker| worker.walker.step_counts()).sum()
    }

    fn add_workers(&mut self, count: usize) {
        while self.workers.len() < count {
            self.workers.push(Worker { walker: Walker::new(self.method), frames: Vec::new(), walks: Vec::new() });
        }
    }

    /// A run is long only when unwinding has fallen behind, so that is when more threads are used.
    pub fn walk(&mut self, jobs: &[Job<'_>]) {
        let wanted = (jobs.len() / SAMPLES_WORTH_A_THREAD).min(self.most_workers).max(1);
        let count = 1 + self.pool.grow_to(wanted - 1);
        self.add_workers(count);
        self.jobs_per_worker = jobs.len().div_ceil(count).max(1);
        let (own, others) = self.workers.split_at_mut(1);
        let (own_jobs, other_jobs) = jobs.split_at(self.jobs_per_worker.min(jobs.len()));
        if other_jobs.is_empty() {
            return own[0].walk(own_jobs);
        }
        let mut shares: Vec<Work<'_>> = Vec::new();
        for (worker, jobs) in others.iter_mut().zip(other_jobs.chunks(self.jobs_per_worker)) {
            shares.push(Box::new(|| worker.walk(jobs)));
        }
        self.pool.run(shares, || own[0].walk(own_jobs));
    }

    /// The walk of the latest run's job with that number.
    pub fn result(&self, job: usize) -> (&[Frame], Option<&End>) {
        let worker = &self.workers[job / self.jobs_per_worker];
        let (frames, end) = &worker.walks[job % self.jobs_per_worker];
        (&worker.frames[frames.clone()], end.as_ref())
    }
}
