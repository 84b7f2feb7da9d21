//! The stage itself: takes samples from the channels, hands them out in time order, and follows their blocks.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::books::{Block, Books};
use super::programs::{Program, Programs};
use super::source::{Origin, Source};
use crate::account::outer_tids::OuterTids;
use crate::account::spans::Exposure;
use crate::base::{HeapObstacle, Notice, Pid, Task, Time, Timer};
use crate::instrument::{Allocation, HeapReader, Refusal};
use crate::machine::{Machine, Proc};
use crate::profile::marks::Mark;
use crate::profile::tables::TraceId;
use crate::profile::{Copier, Profile, ProfileBuilder, Quality, Subject, heap_measures};

/// How often the resident size is read, and a busy channel is tried again.
const LOOKING_INTERVAL: Duration = Duration::from_millis(200);
/// How long reading stays prompt after many samples came at once.
const HURRY: Duration = Duration::from_secs(1);
/// With a history, how long the blocks of a process outlive it. A recording that ends with it still shows them.
const AFTERLIFE: Duration = Duration::from_secs(2);

pub(crate) struct HeapSettings {
    pub interval: u64,
    /// The readers of a launched command and of the profiler's own process.
    pub launch: Option<HeapReader>,
    pub own: Option<HeapReader>,
    pub has_history: bool,
    /// Each target was named, so it is worth a warning if one has no samples to give.
    pub expects_samples: bool,
}

/// An allocation that is yet to be entered or passed over.
pub(crate) struct HeapSample {
    origin: Origin,
    allocation: Allocation,
    /// `None` if the thread was gone before its id was known.
    pub task: Option<Task>,
    pub time: Time,
}

pub(crate) struct Heap {
    interval: u64,
    expects_samples: bool,
    sources: FxHashMap<Origin, Source>,
    /// Processes whose channel another profiler has.
    awaited: Vec<Exposure>,
    /// In time order.
    pending: VecDeque<HeapSample>,
    books: Books,
    programs: Programs,
    /// The blocks of processes that have ended, with the time to free them at. Without a history, they stay.
    orphans: Option<VecDeque<(Time, Block)>>,
    /// Everything before this time has been entered, so what comes late is put at it.
    settled: Time,
    lost: u64,
    hurries_until: Time,
    looking: Timer,
    /// Those of the sample that was handed out last.
    pub registers: Vec<u8>,
    pub stack: Vec<u8>,
}

pub(crate) fn obstacle_of(refusal: Refusal) -> HeapObstacle {
    match refusal {
        Refusal::NoHeap => HeapObstacle::NoHeap,
        Refusal::Busy => HeapObstacle::Busy,
        Refusal::Failed(cause) if cause.kind() == io::ErrorKind::PermissionDenied => HeapObstacle::Denied,
        Refusal::Failed(cause) => HeapObstacle::Unreadable(cause.to_string()),
    }
}

impl Heap {
    /// Adds its series to the profile, which must have all others by now.
    pub fn new(settings: HeapSettings, builder: &mut ProfileBuilder) -> io::Result<Self> {
        let HeapSettings { interval, launch, own, has_history, expects_samples } = settings;
        for measure in heap_measures(interval) {
            builder.add_series(measure, Quality::default())?;
        }
        let start = builder.profile.meta.start;
        let mut sources = FxHashMap::default();
        for (origin, reader) in [(Origin::Launch, launch), (Origin::Process(Pid::own()), own)] {
            let Some(mut reader) = reader else { continue };
            reader.skip_the_past();
            sources.insert(origin, Source::new(reader, OuterTids::unchanged(Pid::own())));
        }
        Ok(Self {
            interval,
            expects_samples,
            sources,
            awaited: Vec::new(),
            pending: VecDeque::new(),
            books: Books::new(builder.profile.ledgers().ok_or(io::ErrorKind::InvalidInput)?),
            programs: Programs::default(),
            orphans: has_history.then(VecDeque::new),
            settled: start,
            lost: 0,
            hurries_until: start + HURRY,
            looking: Timer::default(),
            registers: Vec::new(),
            stack: Vec::new(),
        })
    }

    /// Whether some channel is read.
    pub fn is_active(&self) -> bool {
        !self.sources.is_empty()
    }

    pub fn is_hurried(&self, now: Time) -> bool {
        self.is_active() && now < self.hurries_until
    }

    /// One of the targets whose samples cannot be had, and why.
    pub fn first_obstacle(&self) -> Option<(String, HeapObstacle)> {
        self.programs.first_obstacle()
    }

    /// Takes in a process that is running when sampling begins.
    pub fn adopt(&mut self, pid: Pid, name: &str, machine: &Machine) {
        if self.expects_samples && !self.sources.contains_key(&Origin::Process(pid)) {
            let path = machine.files.link_to_program(pid.main_thread()).and_then(|link| link.read_link().ok());
            self.programs.add(pid, Program::running(name, path), self.settled);
        }
    }

    /// Begins to read a process that has called `expose`.
    pub fn attach(&mut self, exposure @ Exposure { task, descriptor, .. }: Exposure, machine: &Machine) {
        let origin = Origin::Process(task.pid);
        // A launched program sends its samples to the launcher by itself.
        if self.sources.contains_key(&origin) || self.sources.contains_key(&Origin::Launch) {
            return;
        }
        let open = |descriptor| machine.files.shared_memory(machine.files.live_thread(task), descriptor);
        let outcome = HeapReader::of_other_process(open, descriptor, self.interval).map(|reader| {
            self.sources.insert(origin, Source::new(reader, OuterTids::of(task.pid, &*machine.proc)));
        });
        if matches!(outcome, Err(Refusal::Busy)) && self.awaited.iter().all(|other| other.task.pid != task.pid) {
            self.awaited.push(exposure);
        }
        self.programs.attached(task.pid, outcome.map_err(obstacle_of));
    }

    pub fn map(&mut self, pid: Pid, path: &Path) {
        self.programs.map(pid, path);
    }

    /// The process begins another program, and its memory is gone.
    pub fn exec(&mut self, pid: Pid, name: &str, time: Time, builder: &mut ProfileBuilder) {
        for block in self.forget_process(pid, builder) {
            self.books.free(block, time, builder);
        }
        if self.expects_samples {
            self.programs.add(pid, Program::new(name, time), time);
        }
    }

    /// The process has exited, or else the recording ends. What it has not freed counts as live, as a leak would.
    pub fn end_process(&mut self, pid: Pid, has_exited: bool, now: Time, builder: &mut ProfileBuilder) {
        if !has_exited {
            self.programs.excuse_if_young(pid, now);
        }
        let blocks = self.forget_process(pid, builder);
        if let Some(orphans) = &mut self.orphans {
            orphans.extend(blocks.into_iter().map(|block| (now + AFTERLIFE, block)));
        }
    }

    fn forget_process(&mut self, pid: Pid, builder: &mut ProfileBuilder) -> Vec<Block> {
        self.programs.judge(pid, self.sources.get(&Origin::Launch).map(|source| &source.reader), builder);
        self.awaited.retain(|exposure| exposure.task.pid != pid);
        match self.sources.get_mut(&Origin::Launch) {
            Some(source) => source.take_all_of(pid),
            None => self.close_source(Origin::Process(pid)),
        }
    }

    fn close_source(&mut self, origin: Origin) -> Vec<Block> {
        let Some(mut source) = self.sources.remove(&origin) else { return Vec::new() };
        self.pending.retain(|sample| sample.origin != origin);
        source.blocks().map(|block| *block).collect()
    }

    /// Reads the channels. Frees after `end` are no part of the recording.
    pub fn collect(&mut self, end: Time, proc: &dyn Proc, builder: &mut ProfileBuilder) {
        let mut taken_over = Vec::new();
        for (&origin, source) in &mut self.sources {
            if !source.reader.renew_lease() {
                taken_over.push(origin);
                continue;
            }
            let allocations = source.reader.new_allocations();
            let frees = source.reader.new_frees();
            let now = proc.now().max(self.settled);
            if HeapReader::are_many(&allocations) {
                self.hurries_until = now + HURRY;
            }
            if allocations.iter().any(|allocation| source.outer_tids.get(allocation.task.tid).is_none()) {
                source.outer_tids.refresh(proc);
            }
            for allocation in allocations {
                let task = match origin {
                    Origin::Launch => Some(allocation.task),
                    Origin::Process(pid) => source.outer_tids.get(allocation.task.tid).map(|tid| Task { pid, tid }),
                };
                let time = allocation.time.clamp(self.settled, now);
                self.pending.push_back(HeapSample { origin, allocation, task, time });
            }
            for ticket in frees {
                if let Some(time) = source.reader.freed_at(ticket).map(|time| time.clamp(self.settled, now))
                    && time <= end
                    && let Some(block) = source.take(ticket)
                {
                    self.books.free(block, time, builder);
                }
            }
            self.lost = self.lost.saturating_add(source.reader.newly_dropped());
        }
        self.pending.make_contiguous().sort_by_key(|sample| sample.time);

        // Their frees will go unseen, which must not look like a leak.
        for origin in taken_over {
            for block in self.close_source(origin) {
                self.books.free(block, self.settled, builder);
            }
            builder.notify(Subject::Recording, Notice::HeapTakenOver);
        }
    }

    pub fn has_samples_until(&self, time: Time) -> bool {
        self.pending.front().is_some_and(|sample| sample.time <= time)
    }

    /// The next sample up to that time. Its registers and stack are then in this stage's fields.
    pub fn next_until(&mut self, time: Time) -> Option<HeapSample> {
        let sample = self.pending.pop_front_if(|sample| sample.time <= time)?;
        let source = self.sources.get_mut(&sample.origin)?;
        source.reader.vacate(&sample.allocation, &mut self.registers, &mut self.stack);
        Some(sample)
    }

    /// Enters a sample of that process. Frees after `end` are no part of the recording.
    pub fn enter(
        &mut self,
        sample: &HeapSample,
        pid: Pid,
        trace: TraceId,
        end: Time,
        proc: &dyn Proc,
        builder: &mut ProfileBuilder,
    ) {
        let Some(source) = self.sources.get_mut(&sample.origin) else { return };
        let Allocation { ticket, size, interval, .. } = sample.allocation;
        let block = self.books.weigh(trace, sample.time, size, interval);
        self.books.allocate(block, builder);
        source.keep(ticket, pid, block);
        // The news of this free may have come, and been passed over, while the sample waited.
        if let Some(time) = source.reader.freed_at(ticket).filter(|&time| time <= end) {
            source.take(ticket);
            self.books.free(block, time.min(proc.now()), builder);
        }
    }

    /// The sample does not belong in the profile.
    pub fn pass_over(&mut self, sample: &HeapSample) {
        if let Some(source) = self.sources.get_mut(&sample.origin) {
            source.reader.give_back(sample.allocation.ticket);
        }
    }

    /// Its thread is not known.
    pub fn lose(&mut self, sample: &HeapSample) {
        self.lost = self.lost.saturating_add(1);
        self.pass_over(sample);
    }

    /// All samples up to `now` have been handed out.
    pub fn tick(&mut self, now: Time, machine: &Machine, builder: &mut ProfileBuilder) {
        if self.lost > 0 {
            self.books.count_lost(std::mem::take(&mut self.lost), &(self.settled..now), builder);
            builder.notify(Subject::Recording, Notice::HeapSamplesLost);
        }
        self.settled = self.settled.max(now);
        while let Some((time, block)) = self.orphans.as_mut().and_then(|all| all.pop_front_if(|(due, _)| *due <= now)) {
            self.books.free(block, time, builder);
        }
        if !self.looking.is_due(LOOKING_INTERVAL, now) {
            return;
        }
        for exposure in std::mem::take(&mut self.awaited) {
            self.attach(exposure, machine);
        }
        self.programs.judge_due(now, self.sources.get(&Origin::Launch).map(|source| &source.reader), builder);
        let processes = self.sources.values().flat_map(Source::processes);
        let bytes = processes.filter_map(|pid| machine.proc.resident_bytes(pid)).sum();
        if bytes > 0 {
            builder.profile.marks.push(Mark::Resident { time: now, bytes });
        }
    }

    /// Waits for the last verdicts on programs.
    pub fn finish(&mut self, builder: &mut ProfileBuilder) {
        self.sources.clear();
        self.programs.finish(builder);
    }

    fn live_blocks(&mut self) -> Vec<&mut Block> {
        let orphans = self.orphans.iter_mut().flatten().map(|(_, block)| block);
        self.sources.values_mut().flat_map(Source::blocks).chain(orphans).collect()
    }

    pub fn live_traces(&mut self) -> Vec<TraceId> {
        let mut traces: Vec<_> = self.live_blocks().into_iter().map(|block| block.trace).collect();
        traces.sort_unstable();
        traces.dedup();
        traces
    }

    /// The tables are about to be put aside.
    pub fn close_books(&mut self, now: Time, builder: &mut ProfileBuilder) {
        let books = self.books.clone();
        books.close(self.live_blocks().into_iter().map(|block| &*block), now, builder);
    }

    /// Copies the stacks of the live blocks from the tables that were put aside.
    pub fn reopen_books(&mut self, now: Time, earlier: &Profile, builder: &mut ProfileBuilder) {
        let books = self.books.clone();
        let mut blocks = self.live_blocks();
        let mut copier = Copier::new(earlier, builder);
        for block in &mut blocks {
            block.trace = copier.trace_id(block.trace);
        }
        books.carry(blocks.into_iter().map(|block| &*block), now, builder);
    }
}
