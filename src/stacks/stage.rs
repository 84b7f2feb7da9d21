//! The stage itself: what it keeps of each thread, and the way of a sample through walking, stitching and interning.

use std::io;

use nperf_sampler::{Record, Sample};
use nperf_unwind::{Chain, ChainEnd, Cursor, End, Frame, Method, Reason, Registers, StackCopy, StepCounts};
use rustc_hash::FxHashMap;

#[cfg(feature = "perf-data")]
use super::chain::Chains;
use super::goroutines::{GoEnd, GoWalk, Goroutines};
use super::interner::{Interner, KernelFrames, LastStack};
use super::judge::Judge;
use super::learner::Interned;
use super::live_stack::LiveStack;
use super::stack::Stack;
use super::stack_top::StackTop;
use super::stitch::{Stitcher, has_returned};
use super::thread_base::ThreadBase;
use super::walkers::{Job, Walkers};
use crate::base::{ProcessAddress, Task, Tid, Time};
use crate::code::{CodeAt, Locations, ProcessCode};
use crate::machine::Machine;
use crate::profile::tables::{StackId, Tables, TraceId};
use crate::profile::{Cut, ProfileBuilder, Trace};
use crate::tasks::{Process, Tasks, ThreadState};

/// How to get stacks.
#[derive(Clone, Copy)]
pub(crate) struct Unwinding {
    pub method: Method,
    /// Complete deep stacks from the live ones.
    pub stitches: bool,
    /// A sample without registers has the chain of frame pointers that the kernel followed, as in a `perf.data`.
    #[cfg_attr(not(feature = "perf-data"), allow(dead_code))]
    pub reads_chains: bool,
    /// The most threads to walk on.
    pub workers: usize,
}

/// A sample, and whose and when it is.
#[derive(Clone, Copy)]
pub(crate) struct SampleAt<'a> {
    pub task: Task,
    pub time: Time,
    pub sample: &'a Sample<'a>,
}

impl SampleAt<'_> {
    fn interned<'a>(
        &self,
        frames: &'a [Frame],
        id: StackId,
        interner: &'a Interner,
        builder: &'a ProfileBuilder,
    ) -> Interned<'a> {
        Interned { task: self.task, time: self.time, frames, id, interner, tables: &builder.profile.tables }
    }
}

/// A sample whose walk ran out of the kernel's copy.
#[derive(Clone, Copy)]
struct DeepSample<'a> {
    at: SampleAt<'a>,
    thread_name: &'a str,
    cursor: &'a Cursor,
    /// The thread is known to have left the frame where the copy ends.
    has_left: bool,
}

/// What the sample at every context switch tells, which has no copy of the stack.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SwitchPlace {
    /// `leaf` is a stack of the innermost user frame alone.
    User { registers: Registers, leaf: StackId, kernel: KernelFrames },
    /// There is no user stack. Unless the thread is one of the kernel's, `cut` says why.
    Kernel { cut: Option<Cut>, kernel: KernelFrames },
}

/// The stack of a thread, read between two times. It is right if the thread was off its CPU all that while.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub began: Time,
    pub ended: Time,
    pub stack: Stack,
    /// Those that the walk began with.
    pub registers: Option<Registers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeFailure {
    /// The thread is running, or gone.
    NotAsleep,
    Denied,
}

#[derive(Default)]
struct ThreadStacks {
    last: LastStack,
    top: StackTop,
    /// Only with [`Method::FramePointers`].
    base: ThreadBase,
}

pub(crate) struct Stacks {
    unwinding: Unwinding,
    machine: Machine,
    walkers: Walkers,
    /// For the samples of allocations. Their hooks keep no frame pointers, so this always uses the tables.
    heap_walkers: Walkers,
    stitcher: Stitcher,
    judge: Judge,
    goroutines: Goroutines,
    live_stack: LiveStack,
    interner: Interner,
    #[cfg(feature = "perf-data")]
    chains: Chains,
    threads: FxHashMap<Tid, ThreadStacks>,
    /// For a walk outside a run.
    frames: Vec<Frame>,
    /// Threads whose stacks were found to end at an address, or no longer to. The drain has yet to be told.
    pub new_tops: Vec<(Tid, Option<ProcessAddress>)>,
    /// When a stack last needed stitching.
    pub last_stitch: Option<Time>,
}

impl Stacks {
    pub fn new(unwinding: Unwinding, machine: Machine, locations: Locations) -> Self {
        Self {
            unwinding,
            walkers: Walkers::new(unwinding.method, unwinding.workers),
            heap_walkers: Walkers::new(Method::Auto, 1),
            stitcher: Stitcher::default(),
            judge: Judge::default(),
            goroutines: Goroutines::default(),
            live_stack: LiveStack::new(machine.memory.clone()),
            interner: Interner::new(locations),
            #[cfg(feature = "perf-data")]
            chains: Chains::default(),
            threads: FxHashMap::default(),
            frames: Vec::new(),
            new_tops: Vec::new(),
            last_stitch: None,
            machine,
        }
    }

    pub fn locations(&mut self) -> &mut Locations {
        &mut self.interner.locations
    }

    /// Who has made the steps that were computed so far.
    pub fn step_counts(&self) -> StepCounts {
        self.walkers.step_counts()
    }

    /// New records have come, so what was read of live stacks is older than they are.
    pub fn begin_batch(&mut self) {
        self.live_stack.forget();
        self.judge.learner.begin_batch();
        self.goroutines.callers_of_c.begin_batch();
    }

    /// Walks the kernel's copies. Each sample's process is in `tasks`, and its place in `samples` is its job's number.
    pub fn walk<'a>(&mut self, samples: impl Iterator<Item = SampleAt<'a>>, tasks: &Tasks) {
        let job = |SampleAt { task, time, sample }| {
            let code = &tasks.process(task.pid)?.code;
            Some(Job { code: CodeAt { code, task, time, memory: &*self.machine.memory }, sample })
        };
        let jobs: Vec<_> = samples.map_while(job).collect();
        self.walkers.walk(&jobs);
    }

    /// Whether the walk of that job began in no known code, or came to some.
    pub fn met_unknown_code(&self, job: usize) -> bool {
        matches!(self.walkers.result(job).1, Some(End::Cut(Reason::UnknownCode)))
    }

    /// The threads that have been started to help since the last call.
    pub fn take_new_threads(&mut self) -> Vec<Tid> {
        std::mem::take(&mut self.walkers.pool.new_threads)
    }

    /// The user frames of a sample that has been walked as that `job`. `later` are the records after it.
    pub fn user_stack<'a>(
        &mut self,
        job: usize,
        at: SampleAt<'_>,
        later: impl Iterator<Item = &'a Record<'a>>,
        (state, process): (&ThreadState, &mut Process),
        builder: &mut ProfileBuilder,
    ) -> Stack {
        #[cfg(feature = "perf-data")]
        if self.unwinding.reads_chains && at.sample.registers.is_empty() {
            return self.chained_stack(at, &mut process.code, builder);
        }
        if state.is_kernel_thread {
            return Stack::default();
        }
        let thread_name = &*state.name;
        let is_in_go = self.ran_out_in_go(job, at, &process.code);
        let (frames, Some(end)) = self.walkers.result(job) else { return Stack::unknown(Cut::NoUserStack) };
        let tid = at.task.tid;
        let thread = self.threads.entry(tid).or_default();

        let top_before = thread.top.get();
        match end {
            End::Root => thread.top.observe(frames.last().map(|root| ProcessAddress(root.sp))),
            End::OutOfStack(_) => thread.top.observe(None),
            End::Cut(_) => {}
        }
        if thread.top.get() != top_before {
            self.new_tops.push((tid, thread.top.get()));
        }

        if is_in_go && let &End::OutOfStack(cursor) = end {
            frames.clone_into(&mut self.frames);
            let deep = DeepSample { at, thread_name, cursor: &cursor, has_left: false };
            return self.go_stack(deep, later, &mut process.code, builder);
        }
        let follows_chain = self.unwinding.method == Method::FramePointers;
        if let &End::OutOfStack(cursor) = end
            && (self.unwinding.stitches || follows_chain)
        {
            frames.clone_into(&mut self.frames);
            if follows_chain && let Some(stack) = self.stack_by_chain(at, &cursor, &mut process.code, builder) {
                return stack;
            }
            let has_left = has_returned(tid, &cursor, later);
            let deep = DeepSample { at, thread_name, cursor: &cursor, has_left };
            let stack = self.stitched_stack(deep, &mut process.code, builder);
            self.look_at_live_stack(at, &mut process.code, builder);
            return stack;
        }
        if follows_chain && matches!(end, End::Root) {
            thread.base.learn(frames);
        }
        let id = self.interner.user_stack(frames, &mut process.code, at.time, &mut thread.last, builder);
        let stack = Stack::new(id, cut_of(end, self.unwinding.method, frames, &mut process.code));
        if self.unwinding.stitches {
            let walk = at.interned(frames, id, &self.interner, builder);
            self.judge.copied(walk, stack.cut.is_none(), thread_name);
            self.look_at_live_stack(at, &mut process.code, builder);
        }
        stack
    }

    /// The stack of a sample that a thread took of itself. It has gone on since, so there is only the copy.
    pub fn copied_stack(&mut self, at: SampleAt<'_>, process: &mut Process, builder: &mut ProfileBuilder) -> Stack {
        let SampleAt { task, time, sample } = at;
        let Some(registers) = Registers::from_perf(sample.register_mask, sample.registers) else {
            return Stack::unknown(Cut::NoUserStack);
        };
        let code = CodeAt { code: &process.code, task, time, memory: &*self.machine.memory };
        self.frames.clear();
        let mut copy = StackCopy::new(registers.sp(), sample.stack);
        let cut = match self.heap_walkers.walker().walk(&code, &registers, &mut copy, &mut self.frames) {
            End::OutOfStack(_) => Some(Cut::HeapCopyTooShort),
            end => cut_of(&end, Method::Auto, &self.frames, &mut process.code),
        };
        Stack::new(self.intern_frames(task.tid, &mut process.code, time, builder), cut)
    }

    fn ran_out_in_go(&mut self, job: usize, SampleAt { task, time, .. }: SampleAt<'_>, code: &ProcessCode) -> bool {
        let Some(&End::OutOfStack(cursor)) = self.walkers.result(job).1 else { return false };
        self.walkers.walker().is_in_go(&CodeAt { code, task, time, memory: &*self.machine.memory }, &cursor)
    }

    /// Goes on from the last of `self.frames`, which is in Go code: by the kernel's chain, and then by stitching.
    fn go_stack<'a>(
        &mut self,
        deep: DeepSample<'_>,
        later: impl Iterator<Item = &'a Record<'a>>,
        code: &mut ProcessCode,
        builder: &mut ProfileBuilder,
    ) -> Stack {
        let SampleAt { task, time, sample } = deep.at;
        let space = CodeAt { code, task, time, memory: &*self.machine.memory };
        let walk = GoWalk { sample, code: &space, cursor: *deep.cursor, stitches: self.unwinding.stitches };
        let end = self.goroutines.resume(walk, &mut self.frames, self.walkers.walker(), &mut self.live_stack);
        if matches!(end, GoEnd::Learned | GoEnd::Cut(_)) && self.unwinding.stitches && !self.live_stack.was_denied {
            self.last_stitch = Some(time);
        }
        let cut = match end {
            GoEnd::Whole | GoEnd::Learned => None,
            GoEnd::Cut(cut) => Some(cut),
            GoEnd::OutOfStack(_) if !self.unwinding.stitches => Some(Cut::CopyTooShort),
            GoEnd::OutOfStack(cursor) => {
                let deep = DeepSample { cursor: &cursor, has_left: has_returned(task.tid, &cursor, later), ..deep };
                // One goroutine after another gets the same stack, so a place on it says nothing of its callers.
                return Stack { copy_ends_at: None, ..self.stitched_stack(deep, code, builder) };
            }
        };
        let id = self.intern_frames(task.tid, code, time, builder);
        Stack { is_learned: matches!(end, GoEnd::Learned), ..Stack::new(id, cut) }
    }

    /// Goes on from the last of `self.frames` by the kernel's chain. Gives `None`, and leaves those frames as they were, if
    /// that does not reach the root and stitching may.
    fn stack_by_chain(
        &mut self,
        SampleAt { task, time, sample }: SampleAt<'_>,
        cursor: &Cursor,
        code: &mut ProcessCode,
        builder: &mut ProfileBuilder,
    ) -> Option<Stack> {
        let registers = Registers::from_perf(sample.register_mask, sample.registers)?;
        let chain = Chain { registers: &registers, addresses: sample.user_chain().map(|address| address.0) };
        let space = CodeAt { code, task, time, memory: &*self.machine.memory };
        let mut copy = StackCopy::new(registers.sp(), sample.stack);
        let copied = self.frames.len();
        let is_whole = match self.walkers.walker().resume_by_chain(&space, cursor, chain, &mut copy, &mut self.frames) {
            ChainEnd::Root => true,
            ChainEnd::NoFramePointer => self.threads.entry(task.tid).or_default().base.complete(&mut self.frames),
            ChainEnd::Broken => false,
        };
        if !is_whole && self.unwinding.stitches {
            self.frames.truncate(copied);
            return None;
        }
        let id = self.intern_frames(task.tid, code, time, builder);
        Some(Stack::new(id, (!is_whole).then_some(Cut::FramePointerChain)))
    }

    /// Goes on from the last of `self.frames`.
    fn stitched_stack(&mut self, deep: DeepSample<'_>, code: &mut ProcessCode, builder: &mut ProfileBuilder) -> Stack {
        let DeepSample { at: SampleAt { task, time, .. }, cursor, .. } = deep;
        let copied = self.frames.len();
        let outcome = if deep.has_left {
            Err(Cut::StackChanged)
        } else {
            let code = CodeAt { code, task, time, memory: &*self.machine.memory };
            let now = self.machine.proc.now();
            self.stitcher.join(&mut self.frames, cursor, &code, now, self.walkers.walker(), &mut self.live_stack)
        };
        if !matches!(outcome, Err(Cut::StackUnreadable)) {
            self.last_stitch = Some(time);
        }
        let id = self.intern_frames(task.tid, code, time, builder);
        let walk = deep.at.interned(&self.frames, id, &self.interner, builder);
        match outcome {
            Ok(end) => {
                let cut = cut_of(&end, self.unwinding.method, &self.frames, code);
                if cut.is_none() && self.unwinding.method == Method::FramePointers {
                    self.threads.entry(task.tid).or_default().base.learn(&self.frames);
                }
                self.judge.joined(walk, copied, &self.stitcher.verdicts, cut, deep.thread_name)
            }
            Err(why) => {
                let code = CodeAt { code, task, time, memory: &*self.machine.memory };
                self.judge.not_joined(walk, why, cursor, self.walkers.walker().return_slot(&code, cursor))
            }
        }
    }

    /// Sees which callers are now beyond the frame where the thread's latest join failed, if such a look is due.
    fn look_at_live_stack(&mut self, at: SampleAt<'_>, code: &mut ProcessCode, builder: &mut ProfileBuilder) {
        let SampleAt { task, time, .. } = at;
        let Some(watch) = self.judge.learner.next_look(task.tid, time) else { return };
        self.frames.clear();
        self.frames.push(watch.frame);
        let code_at = CodeAt { code, task, time, memory: &*self.machine.memory };
        let walker = self.walkers.walker();
        if self.stitcher.look(&mut self.frames, &watch.cursor, &code_at, walker, &mut self.live_stack) {
            let id = self.intern_frames(task.tid, code, time, builder);
            self.judge.learner.glimpse(at.interned(&self.frames, id, &self.interner, builder), &self.stitcher.verdicts);
        }
    }

    #[cfg(feature = "perf-data")]
    fn chained_stack(&mut self, at: SampleAt<'_>, code: &mut ProcessCode, builder: &mut ProfileBuilder) -> Stack {
        let code_at = CodeAt { code, task: at.task, time: at.time, memory: &*self.machine.memory };
        let cut = self.chains.read(at.sample, &code_at, self.walkers.walker(), &mut self.frames);
        Stack::new(self.intern_frames(at.task.tid, code, at.time, builder), cut)
    }

    fn intern_frames(&mut self, tid: Tid, code: &mut ProcessCode, time: Time, builder: &mut ProfileBuilder) -> StackId {
        let last = &mut self.threads.entry(tid).or_default().last;
        self.interner.user_stack(&self.frames, code, time, last, builder)
    }

    /// Adds the sample's kernel frames on top of its user frames.
    pub fn with_kernel_of(&mut self, user: Stack, sample: &Sample<'_>, builder: &mut ProfileBuilder) -> Stack {
        Stack { id: self.interner.with_kernel_of(user.id, sample, builder), ..user }
    }

    pub fn switch_place(
        &mut self,
        at: SampleAt<'_>,
        (state, process): (&ThreadState, &mut Process),
        builder: &mut ProfileBuilder,
    ) -> SwitchPlace {
        let kernel = self.interner.kernel_frames_of(at.sample);
        match Registers::from_perf(at.sample.register_mask, at.sample.registers) {
            _ if state.is_kernel_thread => SwitchPlace::Kernel { cut: None, kernel },
            // During `execve` the registers are still the old program's.
            Some(registers) if !process.is_between_programs => {
                let leaf = self.interner.leaf(ProcessAddress(registers.pc()), &mut process.code, at.time, builder);
                SwitchPlace::User { registers, leaf, kernel }
            }
            _ => SwitchPlace::Kernel { cut: Some(Cut::NoUserStack), kernel },
        }
    }

    /// Reads the stack of a thread that is thought to be off its CPU: from the registers that it left with, or else
    /// from the few that /proc shows while it is asleep.
    pub fn probe(
        &mut self,
        tid: Tid,
        registers: Option<Registers>,
        (state, process): (&ThreadState, &mut Process),
        builder: &mut ProfileBuilder,
    ) -> Result<Probe, ProbeFailure> {
        let task = Task { pid: process.pid, tid };
        let began = self.machine.proc.now();
        if state.is_kernel_thread {
            return Ok(Probe { began, ended: began, stack: Stack::default(), registers: None });
        }
        let registers = match registers {
            Some(registers) => registers,
            None => match self.machine.proc.blocked_at(task) {
                Ok(Some(place)) => {
                    let registers = Registers::from_pc_sp(place.pc.0, place.sp.0);
                    place.arguments.map_or(registers, |arguments| registers.with_arguments(arguments))
                }
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => return Err(ProbeFailure::Denied),
                Ok(None) | Err(_) => return Err(ProbeFailure::NotAsleep),
            },
        };
        self.frames.clear();
        self.live_stack.select(tid);
        self.live_stack.forget();
        let code = CodeAt { code: &process.code, task, time: began, memory: &*self.machine.memory };
        let end = self.walkers.walker().walk(&code, &registers, &mut self.live_stack, &mut self.frames);
        let ended = self.machine.proc.now();
        let cut = match end {
            _ if self.live_stack.was_denied => return Err(ProbeFailure::Denied),
            End::OutOfStack(_) => Some(Cut::StackUnreadable),
            end => cut_of(&end, self.unwinding.method, &self.frames, &mut process.code),
        };
        let id = self.intern_frames(tid, &mut process.code, began, builder);
        Ok(Probe { began, ended, stack: Stack::new(id, cut), registers: Some(registers) })
    }

    /// A stack as it enters the profile: less its joined frames unless they are believed, and with its kernel frames.
    pub fn settle(&mut self, stack: Stack, kernel: KernelFrames, builder: &mut ProfileBuilder) -> Stack {
        let stack = self.judge.settle(stack, &mut self.interner, builder);
        Stack { id: self.interner.with_kernel(stack.id, kernel, builder), ..stack }
    }

    /// The row for a trace with a stack that has been settled.
    pub fn row(&mut self, trace: Trace, stack: Stack, builder: &mut ProfileBuilder) -> TraceId {
        self.judge.row(trace, stack, &mut self.interner, builder)
    }

    /// Completes the stacks that can now be completed from what was learned, and cuts again those that no longer can.
    pub fn revise(&mut self, builder: &mut ProfileBuilder) {
        self.judge.learner.continuations.revise(&mut self.interner, builder);
    }

    /// The thread has ended, or has begun another program.
    pub fn forget_thread(&mut self, tid: Tid) {
        self.judge.learner.forget_thread(tid);
        if self.threads.remove(&tid).is_some_and(|thread| thread.top.get().is_some()) {
            self.new_tops.push((tid, None));
        }
    }

    pub fn forget_old_joins(&mut self, now: Time) {
        self.judge.joins.forget_old(now);
    }

    /// The profile's tables have started afresh, and hold at most stacks that were copied from the earlier ones.
    pub fn start_afresh(&mut self, tables: &Tables) {
        self.interner.start_afresh(tables);
        self.judge = Judge::default();
        for thread in self.threads.values_mut() {
            thread.last = LastStack::default();
        }
    }
}

/// Why a walk that ended like this did not reach the root. The process keeps count, for its advice.
fn cut_of(end: &End, method: Method, frames: &[Frame], code: &mut ProcessCode) -> Option<Cut> {
    code.jit.walks += 1;
    let is_generated =
        |frame: &Frame| code.space.find(ProcessAddress(frame.address)).is_some_and(|at| at.is_generated());
    Some(match end {
        End::Root => return None,
        End::OutOfStack(_) => Cut::CopyTooShort,
        End::Cut(Reason::TooDeep) => Cut::TooDeep,
        End::Cut(Reason::UnreadableFile) => Cut::UnreadableFile,
        End::Cut(_) if frames.last().is_some_and(is_generated) => {
            code.jit.cut_walks += 1;
            Cut::GeneratedCode
        }
        End::Cut(_) if method == Method::FramePointers => Cut::FramePointerChain,
        End::Cut(Reason::NoUnwindInfo) => Cut::NoUnwindInfo,
        End::Cut(Reason::BadUnwindInfo) => Cut::BadUnwindInfo,
        End::Cut(Reason::UnknownCode) => Cut::UnknownCode,
        End::Cut(Reason::MissingRegister) => Cut::MissingRegister,
    })
}
