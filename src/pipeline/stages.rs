//! The stages, and how they are set up.

use std::io;
use std::time::Duration;

use nperf_symbolize::Search;

use crate::account::{
    CpuTime, Draft, EpollEnd, EventLoops, Exposure, Heap, Journal, Losses, OpenWaits, Rings, Spans, Terms, Waits, Wakes,
};
use crate::base::{Pid, Task, Tid, Time, Timer, Vocabulary};
use crate::code::{KernelNames, Locations, Namer};
use crate::instrument::SpanReader;
use crate::machine::Machine;
use crate::profile::marks::{Mark, Wakers};
use crate::profile::{Meta, ProfileBuilder, Quality};
use crate::stacks::{Stacks, Unwinding};
use crate::tasks::{Selection, Tasks};

/// How records are to be read.
pub(crate) struct Settings {
    pub machine: Machine,
    pub events: Events,
    pub selection: Selection,
    pub unwinding: Unwinding,
    /// Where to look for debug info.
    pub search: Search,
    pub kernel_names: KernelNames,
    /// Only a profiler inside the process has one.
    pub spans: Option<SpanReader>,
    /// What the samples are compared with.
    pub terms: Terms,
    pub vocabulary: Vocabulary,
}

/// What the events that write the records are attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Events {
    /// They pass from thread to thread.
    Inherited,
    /// Each thread has its own, and its own ring. See [`Pipeline::attach_late`].
    OnEachThread,
    /// They are on CPUs, and only the records of some processes are kept.
    OnCpusForTasks,
    /// They see whatever runs there. In a PID namespace that includes threads which have no id in it.
    OnCpus { see_outsiders: bool, in_cgroup: bool },
    /// They were another program's, in the past.
    #[cfg_attr(not(any(test, feature = "perf-data")), allow(dead_code))]
    Recorded,
}

pub(crate) struct Pipeline {
    pub tasks: Tasks,
    pub stacks: Stacks,
    pub spans: Spans,
    /// Only if time off the CPU is recorded.
    pub waits: Option<Waits>,
    /// Only if the kernel reports wakes.
    pub wakes: Option<Wakes>,
    /// Only if allocations are sampled.
    pub heap: Option<Box<Heap>>,
    pub cpu_time: CpuTime,
    pub losses: Losses,
    pub journal: Journal,
    /// The profile so far. Its newest entries and names may be missing.
    pub builder: ProfileBuilder,
    /// What it held when its tables last started afresh, while that is kept.
    pub earlier: Option<ProfileBuilder>,
    pub clock: Clock,
    /// The events follow threads, and some are tracepoints.
    pub hears_of_strangers: bool,
    pub(super) events: Events,
    pub(super) open_waits: OpenWaits,
    /// Only if every wake from within a process is seen. Else any wait in an event loop may be for an unseen one.
    event_loops: Option<EventLoops>,
}

/// How far the records have come, and when the periodic work was last done.
pub(crate) struct Clock {
    /// Every record up to this time has been handled, or is being handled.
    pub horizon: Time,
    /// Later records are no part of the recording.
    pub end: Time,
    /// When a thread or a mapping last came, and when a thread last exited.
    pub last_change: Option<Time>,
    pub last_exit: Option<Time>,
    /// How often the tables that were put aside have changed, or been replaced.
    pub earlier_changes: u64,
    pub(super) probing: Timer,
    pub(super) naming: Timer,
    pub(super) settling: Timer,
    pub(super) sweeping: Timer,
    pub(super) recovering: Timer,
    /// The number of lost records at the last recovery, and of samples when the mapped files were last checked.
    pub(super) recovered_losses: u64,
    pub(super) reviewed_samples: u64,
    /// The number of lost records when exits were last looked for.
    pub(super) swept_losses: u64,
}

impl Pipeline {
    pub fn new(settings: Settings, meta: Meta) -> io::Result<Self> {
        let tasks = Tasks::new(settings.selection, settings.machine.clone(), settings.search);
        let locations = Locations::new(Namer::start(settings.kernel_names)?);
        let clock = Clock {
            horizon: meta.start,
            end: Time::MAX,
            last_change: None,
            last_exit: None,
            earlier_changes: 0,
            probing: Timer::default(),
            naming: Timer::default(),
            settling: Timer::default(),
            sweeping: Timer::default(),
            recovering: Timer::default(),
            recovered_losses: 0,
            reviewed_samples: 0,
            swept_losses: 0,
        };
        let rings = if settings.events == Events::OnEachThread { Rings::ForEachThread } else { Rings::ForEachCpu };
        let has_wakers = meta.wakers != Wakers::NotRecorded;
        let mut pipeline = Self {
            stacks: Stacks::new(settings.unwinding, settings.machine, locations),
            spans: Spans::new(settings.spans, has_wakers),
            waits: meta.off_cpu.then(|| Waits::new(meta.start).keeping_each_wait(has_wakers)),
            wakes: None,
            event_loops: (meta.wakers == Wakers::Seen && !meta.has_single_threads).then(EventLoops::default),
            heap: None,
            cpu_time: CpuTime::new(settings.terms, &tasks),
            losses: Losses::new(meta.start, rings),
            journal: Journal::default(),
            builder: ProfileBuilder::new(meta, Quality::default()),
            earlier: None,
            clock,
            hears_of_strangers: false,
            events: settings.events,
            open_waits: OpenWaits::default(),
            tasks,
        };
        pipeline.builder.vocabulary = settings.vocabulary;
        Ok(pipeline)
    }

    /// Takes in a process that is running when sampling begins. If it `is_followed`, all its threads are sampled, and
    /// else those that `is_target` picks.
    pub fn adopt_running(&mut self, pid: Pid, is_followed: bool, is_target: impl Fn(Task) -> bool) {
        let misses_siblings = !is_followed && self.tasks.selection.misses_siblings;
        let mut tasks = self.tasks.machine.proc.threads(pid);
        // No record would tell of their exits.
        tasks.retain(|&task| !misses_siblings || is_target(task));
        for task in tasks {
            let stat = self.tasks.meet(task);
            let is_sampled = is_followed || is_target(task);
            if is_sampled {
                self.tasks.mark_sampled(task.tid);
            }
            if misses_siblings && let Some(process) = self.tasks.process_mut(pid) {
                process.code.watch_libraries();
            }
            match stat {
                Some(stat) if !stat.has_ended() => {
                    if is_sampled && let Some(waits) = &mut self.waits {
                        waits.adopt(task.tid, stat.is_runnable(), self.tasks.machine.proc.now());
                    }
                    self.tasks.refresh(task, &mut self.builder);
                }
                _ => self.tasks.exit(task.tid, self.builder.profile.meta.start),
            }
        }
        if let Some(process) = self.tasks.process_mut(pid) {
            process.is_followed = is_followed;
            if let Some(heap) = &mut self.heap {
                heap.adopt(pid, &process.name.clone(), &self.tasks.machine);
            }
        }
        self.cpu_time.adopt(pid, is_followed, &mut self.tasks);
        self.attach_to_exposed_spans();
    }

    /// For the processes whose mappings have shown that they share their spans.
    pub(super) fn attach_to_exposed_spans(&mut self) {
        while let Some((task, descriptor)) = self.tasks.exposed.pop() {
            self.attach(Exposure { task, descriptor, is_new: false });
        }
    }

    pub(super) fn attach(&mut self, exposure: Exposure) {
        self.spans.attach(exposure, &self.tasks.machine, &mut self.builder);
        if let Some(heap) = &mut self.heap {
            heap.attach(exposure, &self.tasks.machine);
        }
    }

    /// Takes in a child that has yet to call `exec`, and whose present mappings are only ours.
    pub fn adopt_launched(&mut self, pid: Pid) {
        self.tasks.meet(Task::main(pid));
        self.tasks.mark_sampled(pid.main_thread());
        if let Some(process) = self.tasks.process_mut(pid) {
            process.is_followed = true;
            process.code.is_stale = false;
        }
        if let Some(row) = self.tasks.row(pid.main_thread()) {
            self.cpu_time.books.adopt_launched(row);
        }
    }

    /// Events were enabled at `attached` on a thread that began at `born`, with [`Events::OnEachThread`].
    pub fn attach_late(&mut self, task: Task, born: Time, attached: Time) {
        self.tasks.catch_up_with(task, &mut self.builder);
        if let Some(row) = self.tasks.row(task.tid) {
            self.cpu_time.books.rename(row);
        }
        let proc = &self.tasks.machine.proc;
        if let Some(waits) = &mut self.waits {
            let is_runnable = proc.stat(task).is_none_or(|stat| stat.is_runnable());
            waits.adopt_late(task.tid, born, attached, proc.run_time(task).unwrap_or_default(), is_runnable);
        }
        self.log_ended_waits();
    }

    /// Passes a sample or a wait to the journal, if its thread belongs in the profile.
    pub(super) fn log(&mut self, draft: Draft) {
        if let Some(thread) = self.tasks.row_id(draft.tid, self.clock.horizon, &mut self.builder) {
            self.journal.add(thread, draft, &mut self.stacks, &mut self.builder);
        }
    }

    /// Keeps a mark that only serves to find out what ended a wait.
    pub(super) fn mark_for_wakers(&mut self, mark: Mark) {
        if self.builder.profile.meta.wakers != Wakers::NotRecorded {
            self.builder.profile.marks.push(mark);
        }
    }

    pub(super) fn log_ended_waits(&mut self) {
        while let Some(draft) = self.waits.as_mut().and_then(Waits::next_ended) {
            self.log(draft);
        }
        while let Some((tid, end)) = self.waits.as_mut().and_then(|waits| waits.epoll_ends.pop()) {
            match end {
                EpollEnd::TimedOut(time) => self.mark_for_wakers(Mark::TimedOut { time, tid }),
                EpollEnd::Ready { set, time } => self.mark_if_for_sockets(tid, set, time),
            }
        }
    }

    fn mark_if_for_sockets(&mut self, tid: Tid, set: u32, time: Time) {
        let Some(event_loops) = &mut self.event_loops else { return };
        let Some(thread) = self.tasks.thread(tid).filter(|thread| thread.is_wanted) else { return };
        if event_loops.watches_only_sockets(Task { pid: thread.pid, tid }, set, time, &*self.tasks.machine.proc) {
            self.mark_for_wakers(Mark::SocketsWatched { time, tid });
        }
    }

    /// Logs a thread's last waits and forgets it, and its process with the last.
    pub(super) fn retire(&mut self, tid: Tid) {
        let Some(thread) = self.tasks.thread(tid) else { return };
        let task = Task { pid: thread.pid, tid };
        let now = self.clock.horizon.min(self.clock.end);
        let has_exited = thread.exited.is_some();
        let end = thread.exited.map_or(now, |exited| exited.min(now));
        if let Some(waits) = &mut self.waits {
            waits.retire(tid, end, self.cpu_time.books.logged(task));
        }
        self.log_ended_waits();
        if self.tasks.is_last_thread(task) {
            self.tasks.finish_program(task, now, self.stacks.locations(), &mut self.builder);
            self.spans.detach(task.pid, now, &mut self.builder);
            if let Some(heap) = &mut self.heap {
                heap.end_process(task.pid, has_exited, now, &mut self.builder);
            }
        }
        self.stacks.forget_thread(tid);
        self.tasks.remove(tid);
    }

    /// Any record may have been among the lost ones, so /proc has the last word again. Reading it takes time that a
    /// pipeline which is losing records lacks, so this is not done for every loss.
    pub(super) fn recover_from_loss(&mut self, now: Time) {
        const INTERVAL: Duration = Duration::from_millis(500);
        if self.clock.recovered_losses != self.losses.records && self.clock.recovering.is_due(INTERVAL, now) {
            self.clock.recovered_losses = self.losses.records;
            self.recover_from_gap(now);
        }
    }

    /// Some records up to `now` are missing.
    pub fn recover_from_gap(&mut self, now: Time) {
        self.tasks.mark_all_stale();
        if let Some(waits) = &mut self.waits {
            waits.begin_anew_after_loss(now);
        }
        self.log_ended_waits();
    }
}
