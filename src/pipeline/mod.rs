//! Records in time order in, a profile out. Live sampling, `perf.data` and replays all pass through here.

mod accounting;
mod books;
mod jit;
mod journal;
mod live_stack;
mod naming;
mod objects;
mod process;
#[cfg(feature = "perf-data")]
mod recorded;
#[cfg(test)]
mod replay;
mod roots;
mod samples;
mod space;
mod stack_top;
mod stacks;
mod stitch;
mod tasks;
mod upkeep;
mod waits;
mod walkers;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use nperf_sampler::{Body, Record, Role, Task};
use nperf_symbolize::Search;
use nperf_unwind::{Frame, Method};

use crate::profile::log::Chunk;
use crate::profile::tables::{LocationId, SpanId};
use crate::profile::{Meta, Profile, ProfileBuilder, Quality, State, Subject};
use crate::span::SpanReader;
pub(crate) use books::{Basis, Depth, STALENESS, Terms};
use books::{Books, Reading};
use journal::{Draft, Journal};
use live_stack::LiveStack;
use naming::Namer;
use objects::Objects;
use stacks::Stacks;
pub(crate) use tasks::Selection;
use tasks::Tasks;
pub(crate) use upkeep::{Ticket, is_due};
use walkers::Walkers;

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

/// How records are to be read.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The records are of this machine, as they happen, so /proc and the targets' memory can be asked.
    pub is_live: bool,
    /// Kernel addresses are those of the running kernel.
    pub same_kernel: bool,
    /// A folder that lasts until the next boot, to keep the kernel's symbols in.
    pub cache: Option<PathBuf>,
    pub method: Method,
    pub stitch: bool,
    /// The events pass from thread to thread, and do not sit on CPUs.
    pub follows_threads: bool,
    /// The events see threads that are outside this PID namespace.
    pub sees_outsiders: bool,
    /// Processes go by their command lines.
    pub reads_titles: bool,
    /// What the samples are compared with.
    pub terms: Terms,
    pub selection: Selection,
    /// Where to look for debug info.
    pub search: Search,
    /// The most threads to unwind on.
    pub workers: usize,
}

/// A record, and the role of the event that wrote it.
pub(crate) type Input<'a> = (Record<'a>, Role);

pub(crate) struct Pipeline {
    settings: Settings,
    tasks: Tasks,
    stacks: Stacks,
    journal: Journal,
    books: Books,
    /// What the kernel said of CPU time at moments that the records have yet to reach.
    readings: VecDeque<Reading>,
    walkers: Walkers,
    live_stack: LiveStack,
    spans: Option<SpanReader>,
    /// Every record up to this time has been handled, or is being handled.
    horizon: u64,
    /// When a stack last needed stitching.
    last_stitch: u64,
    /// The sum of what the kernel's loss records said.
    lost_records: u64,
    clocks: upkeep::Clocks,
    frames: Vec<Frame>,
    drafts: Vec<Draft>,
    /// Threads whose stacks were found to end at an address, or no longer to. The drain has yet to be told.
    pub stack_tops: Vec<(u32, Option<u64>)>,
    /// Whether a chain of frame pointers that ends at this address of an object is whole.
    #[cfg(feature = "perf-data")]
    roots: rustc_hash::FxHashMap<(u64, u64), bool>,
}

/// Whether samples after this record must not be walked before it is handled.
fn changes_tasks(body: &Body<'_>) -> bool {
    matches!(body, Body::Mmap(_) | Body::Comm { .. } | Body::Fork { .. } | Body::Lost(_))
}

impl Pipeline {
    pub fn new(settings: Settings, meta: Meta, spans: Option<SpanReader>) -> io::Result<Self> {
        Ok(Self {
            tasks: Tasks::new(Objects::new(settings.search.clone()), settings.selection.clone(), settings.is_live),
            horizon: meta.start,
            stacks: Stacks::new(
                ProfileBuilder::new(meta, Quality::default()),
                Namer::start(settings.same_kernel, settings.cache.clone())?,
            ),
            journal: Journal::default(),
            books: Books::new(settings.terms, accounting::unknown_owner("[unknown threads]", &settings.selection)),
            readings: VecDeque::new(),
            walkers: Walkers::new(settings.method, settings.workers),
            live_stack: LiveStack::default(),
            spans,
            last_stitch: 0,
            lost_records: 0,
            clocks: upkeep::Clocks::default(),
            frames: Vec::new(),
            drafts: Vec::new(),
            stack_tops: Vec::new(),
            #[cfg(feature = "perf-data")]
            roots: Default::default(),
            settings,
        })
    }

    /// The profile so far. Its newest entries and names may be missing.
    pub fn profile(&mut self) -> &mut Profile {
        &mut self.stacks.builder.profile
    }

    fn meta(&self) -> &Meta {
        &self.stacks.builder.profile.meta
    }

    pub fn sample_count(&self) -> u64 {
        self.journal.samples
    }

    /// The renamed locations and the chunks since the last call, which a stored profile lacks.
    pub fn take_news(&mut self) -> (Vec<LocationId>, Vec<Chunk>) {
        self.journal.seal(&mut self.stacks);
        (std::mem::take(&mut self.stacks.renamed), std::mem::take(&mut self.journal.sealed))
    }

    /// Takes in a thread that exists when sampling begins. `is_followed` is whether its process's new threads
    /// are sampled too.
    pub fn adopt(&mut self, task: Task, is_sampled: bool, is_followed: bool) {
        let stat = self.tasks.meet(task).filter(|stat| !stat.has_ended());
        let (start, off_cpu) = (self.meta().start, self.meta().off_cpu);
        let Some((thread, process)) = self.tasks.get(task.tid) else { return };
        (thread.is_sampled, process.is_followed) = (is_sampled, is_followed);
        match stat.map(|stat| stat.state) {
            Some(b'R') if off_cpu && is_sampled => thread.waits.runnable_since = Some(start),
            Some(_) if off_cpu && is_sampled => thread.waits.leave(start, State::Blocked, SpanId::NONE, None),
            Some(_) => {}
            None => return thread.exited = Some(start),
        }
        self.refresh(task);
    }

    /// Takes in a child that has yet to call `exec`, and whose present mappings are only ours.
    pub fn adopt_unborn(&mut self, pid: u32) {
        self.tasks.meet(Task { pid, tid: pid });
        if let Some((thread, process)) = self.tasks.get(pid) {
            (thread.is_sampled, process.is_followed, process.is_stale) = (true, true, false);
        }
        if let Some(owner) = self.tasks.owner(pid) {
            self.books.adopt_launched(owner);
        }
    }

    fn refresh(&mut self, task: Task) {
        if !self.tasks.refresh(task.tid) {
            self.stacks.warn_about(
                Subject::Process(task.pid),
                format!(
                    "the mappings of some processes may not be read, so their frames have no names\n  {}",
                    crate::advice::gain("SYS_PTRACE", None)
                ),
            );
        }
    }

    /// Handles records that are in time order, and are all that there are up to `horizon`.
    pub fn handle(&mut self, mut inputs: &[Input<'_>], horizon: u64) {
        self.horizon = self.horizon.max(horizon);
        self.live_stack.forget();
        self.spans.iter_mut().for_each(SpanReader::find_new_threads);
        while let Some(reading) = self.readings.pop_front_if(|reading| reading.ended <= horizon) {
            let earlier = inputs.partition_point(|(record, _)| record.time <= reading.ended);
            self.handle_first(earlier, inputs);
            self.settle_books(&reading);
            inputs = &inputs[earlier..];
        }
        self.handle_first(inputs.len(), inputs);
    }

    /// Handles that many of the records. The others are only looked at.
    fn handle_first(&mut self, count: usize, inputs: &[Input<'_>]) {
        let mut handled = 0;
        for run in inputs[..count].split_inclusive(|(record, _)| changes_tasks(&record.body)) {
            let walked = self.walk_samples(run);
            let mut jobs = walked.into_iter().enumerate().peekable();
            for (at, (record, role)) in run.iter().enumerate() {
                match (&record.body, jobs.next_if(|&(_, walked)| walked == at)) {
                    (Body::Sample(sample), Some((job, _))) => {
                        self.add_sample(record, sample, *role, job, &inputs[handled + at + 1..])
                    }
                    (Body::Sample(sample), None) => self.count_sample(record, sample, *role),
                    _ => self.apply(record),
                }
            }
            handled += run.len();
        }
    }

    fn apply(&mut self, record: &Record<'_>) {
        let (task, time) = (Task { pid: record.pid, tid: record.tid }, record.time);
        if changes_tasks(&record.body) {
            self.clocks.last_change = time;
        }
        match record.body {
            Body::Lost(records) => {
                self.lost_records = self.lost_records.saturating_add(records);
                // The mappings that follow an `exec` may be among them.
                self.tasks.processes.values_mut().for_each(|process| process.is_between_programs = false);
                return self.make_up_for_loss();
            }
            Body::Throttle => return self.books.throttle(time),
            _ if !is_real(task) => return,
            Body::Fork { parent_pid, parent_tid } => {
                let parent = Task { pid: parent_pid, tid: parent_tid };
                self.retire(task.tid);
                if is_real(parent) {
                    self.tasks.meet(parent);
                    self.refresh(parent);
                    self.tasks.fork(task, parent);
                    self.begin_thread(task, parent, time);
                }
            }
            Body::Mmap(map) => {
                self.tasks.meet(task);
                self.refresh(task);
                if let Some(process) = self.tasks.processes.get_mut(&task.pid) {
                    process.is_between_programs = false;
                    process.map(&map, self.settings.is_live.then_some(task.tid), Some(time), &mut self.tasks.objects);
                }
            }
            Body::Comm { name, exec } => {
                self.tasks.meet(task);
                if exec {
                    self.exec(task);
                }
                self.tasks.rename(task.tid, name);
                if let Some(owner) = self.tasks.owner(task.tid) {
                    self.books.rename(owner);
                }
            }
            Body::SwitchOut { preempted } => {
                self.tasks.meet(task);
                let span = self.span_at(task, time);
                let Some((thread, _)) = self.tasks.get(task.tid).filter(|found| found.0.exited.is_none()) else {
                    return;
                };
                thread.is_sampled = true;
                thread.waits.leave(time, if preempted { State::Preempted } else { State::Blocked }, span, record.cpu);
            }
            Body::SwitchIn => {
                let Some((thread, _)) = self.tasks.get(task.tid) else { return };
                thread.waits.switch_in(time, &mut self.drafts);
            }
            Body::Exit => {
                self.books.exit(task, time);
                self.check_for_gained_privileges(task);
                let Some((thread, _)) = self.tasks.get(task.tid) else { return };
                thread.waits.end(time, &mut self.drafts);
                thread.exited = Some(time);
            }
            Body::Sample(_) | Body::Other => {}
        }
        self.log_drafts(task.tid);
    }

    fn begin_thread(&mut self, task: Task, parent: Task, time: u64) {
        let Some((thread, _)) = self.tasks.get(task.tid) else { return };
        thread.waits.born = time;
        if thread.is_sampled
            && let Some(owner) = self.tasks.owner(task.tid)
        {
            self.books.fork(owner, parent, time);
        }
    }

    /// The process's other threads are gone, and the one that called `exec` has taken the main thread's id.
    fn exec(&mut self, task: Task) {
        self.finish_jit(task.pid, task.tid);
        self.books.exec(task);
        let Some((thread, process)) = self.tasks.get(task.tid) else { return };
        (thread.exited, process.is_stale, process.maps_read, process.is_kernel_thread) = (None, false, 0, false);
        thread.stack_top = Default::default();
        self.stack_tops.extend(self.settings.is_live.then_some((task.tid, None)));
        process.space.clear();
        process.is_between_programs = true;
        process.title = None;
        process.title_due = 0;
        process.jit = Default::default();
        if process.threads > 1 {
            let others =
                self.tasks.threads.iter_mut().filter(|(tid, thread)| thread.pid == task.pid && **tid != task.tid);
            others.for_each(|(_, thread)| _ = thread.exited.get_or_insert(self.horizon));
        }
    }

    fn span_at(&mut self, task: Task, time: u64) -> SpanId {
        self.spans.as_mut().map_or(SpanId::NONE, |spans| self.stacks.span(spans.path_at(task.tid, time)))
    }

    /// Passes the drafts that have built up, which are all of one thread, to the journal.
    fn log_drafts(&mut self, tid: u32) {
        if !self.drafts.is_empty()
            && let Some((thread, process)) = self.tasks.get(tid).filter(|found| found.0.is_wanted)
        {
            if self.settings.reads_titles {
                process.refresh_title(self.horizon);
            }
            let row = thread.row(tid, process, &mut self.stacks);
            self.drafts.iter().for_each(|&draft| self.journal.add(row, draft, &mut self.stacks));
        }
        self.drafts.clear();
    }
}

/// The idle task and those outside this PID namespace have id 0, and one that has been reaped has -1.
fn is_real(task: Task) -> bool {
    task.pid as i32 > 0 && task.tid as i32 > 0
}
