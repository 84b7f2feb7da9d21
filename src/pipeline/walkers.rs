//! Walks a run of samples, on more threads when there are many.

use std::hash::BuildHasher;
use std::ops::Range;
use std::thread;

use nperf_sampler::{Sample, THREAD_PREFIX};
use nperf_unwind::{End, Frame, Method, Reason, Registers, StackCopy, Walker};
use rustc_hash::FxBuildHasher;

use super::process::{CodeAt, Process};
use super::space::Mapping;
use crate::profile::Cut;

/// Starting a thread costs about as much as walking 30 samples.
const SAMPLES_WORTH_A_THREAD: usize = 256;

pub(super) struct Job<'a> {
    pub code: CodeAt<'a>,
    pub sample: &'a Sample<'a>,
}

struct Lane {
    walker: Walker,
    frames: Vec<Frame>,
    /// For each job, its part of `frames`. A sample without user registers has no end.
    walks: Vec<(Range<usize>, Option<End>)>,
}

impl Lane {
    fn walk(&mut self, jobs: &[Job<'_>]) {
        self.frames.clear();
        self.walks.clear();
        for Job { code, sample } in jobs {
            self.walker.follow(FxBuildHasher.hash_one((code.process.pid, code.tid, code.process.space.version)));
            // The drain wrote these bytes on another CPU. A walk would wait for each line in turn; this fetches
            // the innermost frames' lines all at once.
            std::hint::black_box(sample.stack.iter().step_by(64).take(24).fold(0, |all, byte| all | byte));
            let first = self.frames.len();
            // For most of `execve` the registers are still the old program's, whose code and stack are gone.
            let is_outdated = |registers: &Registers| {
                sample.in_kernel && sample.stack.is_empty() && code.process.space.find(registers.pc()).is_none()
            };
            let registers = Registers::from_perf(sample.register_mask, sample.registers);
            let end = registers.filter(|registers| !is_outdated(registers)).map(|registers| {
                self.walker.walk(code, &registers, &mut StackCopy::new(registers.sp(), sample.stack), &mut self.frames)
            });
            self.walks.push((first..self.frames.len(), end));
        }
    }
}

pub(super) struct Walkers {
    method: Method,
    lanes: Vec<Lane>,
    jobs_per_lane: usize,
    /// The most threads to use, the calling one included.
    pub limit: usize,
}

impl Walkers {
    pub fn new(method: Method, limit: usize) -> Self {
        Self { method, lanes: Vec::new(), jobs_per_lane: 1, limit }
    }

    /// For walks outside a run.
    pub fn walker(&mut self) -> &mut Walker {
        self.add_lanes(1);
        &mut self.lanes[0].walker
    }

    fn add_lanes(&mut self, count: usize) {
        while self.lanes.len() < count {
            self.lanes.push(Lane { walker: Walker::new(self.method), frames: Vec::new(), walks: Vec::new() });
        }
    }

    /// A run is long only when unwinding has fallen behind, so that is when more threads are used.
    pub fn walk(&mut self, jobs: &[Job<'_>]) {
        let count = (jobs.len() / SAMPLES_WORTH_A_THREAD).min(self.limit).max(1);
        self.add_lanes(count);
        self.jobs_per_lane = jobs.len().div_ceil(count).max(1);
        let (own, others) = self.lanes.split_at_mut(1);
        let (own_jobs, other_jobs) = jobs.split_at(self.jobs_per_lane.min(jobs.len()));
        if other_jobs.is_empty() {
            return own[0].walk(own_jobs);
        }
        others.iter_mut().for_each(|lane| lane.walks.clear());
        thread::scope(|scope| {
            for (lane, jobs) in others.iter_mut().zip(other_jobs.chunks(self.jobs_per_lane)) {
                let _ =
                    thread::Builder::new().name(format!("{THREAD_PREFIX}walk")).spawn_scoped(scope, || lane.walk(jobs));
            }
            own[0].walk(own_jobs);
        });
        // A thread may have failed to start.
        for (lane, jobs) in others.iter_mut().zip(other_jobs.chunks(self.jobs_per_lane)) {
            if lane.walks.is_empty() {
                lane.walk(jobs);
            }
        }
    }

    /// The walk of the latest run's job with that number.
    pub fn result(&self, job: usize) -> (&[Frame], Option<&End>) {
        let lane = &self.lanes[job / self.jobs_per_lane];
        let (frames, end) = &lane.walks[job % self.jobs_per_lane];
        (&lane.frames[frames.clone()], end.as_ref())
    }
}

/// Why a walk that ended like this did not reach the root. The process keeps count, for its advice.
pub(super) fn cut_of(end: &End, method: Method, frames: &[Frame], process: &mut Process) -> Option<Cut> {
    process.jit.walks += 1;
    let is_generated = |frame: &Frame| process.space.find(frame.address).is_some_and(Mapping::is_generated);
    Some(match end {
        End::Root => return None,
        End::OutOfStack(_) => Cut::CopyTooShort,
        End::Cut(Reason::TooDeep) => Cut::TooDeep,
        End::Cut(Reason::UnreadableFile) => Cut::UnreadableFile,
        End::Cut(_) if frames.last().is_some_and(is_generated) => {
            process.jit.cut_walks += 1;
            Cut::GeneratedCode
        }
        End::Cut(_) if matches!(method, Method::FramePointers) => Cut::FramePointerChain,
        End::Cut(Reason::NoUnwindInfo) => Cut::NoUnwindInfo,
        End::Cut(Reason::BadUnwindInfo) => Cut::BadUnwindInfo,
        End::Cut(Reason::UnknownCode) => Cut::UnknownCode,
        End::Cut(Reason::MissingRegister) => Cut::MissingRegister,
    })
}
