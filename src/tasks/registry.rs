//! All known processes and threads, and how each record changes them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::Mmap;
use nperf_sampler::procfs::{Stat, Status};
use nperf_symbolize::Search;
use rustc_hash::FxHashMap;

use super::process::Process;
use super::selection::Selection;
use crate::base::{Notice, Pid, Task, Tid, Time, Timer};
use crate::code::{Locations, Objects, Owner, ProcessCode};
use crate::machine::Machine;
use crate::profile::tables::{Thread, ThreadId};
use crate::profile::{ProfileBuilder, Subject};

pub(crate) struct ThreadState {
    pub pid: Pid,
    pub name: Arc<str>,
    /// Events are open on it.
    pub is_sampled: bool,
    /// Its name is one that belongs in the profile.
    pub is_wanted: bool,
    /// It never runs user code.
    pub is_kernel_thread: bool,
    pub exited: Option<Time>,
    /// Records were lost, so its name must be read again.
    is_stale: bool,
    /// Paces reading its name, if no record would tell that another thread has changed it.
    naming: Timer,
    /// Its row under its present name, once it has one.
    row: Option<ThreadId>,
}

/// Under which row of the profile some time belongs.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub thread: Thread,
    pub is_wanted: bool,
}

pub(crate) struct Tasks {
    pub selection: Selection,
    pub machine: Machine,
    pub objects: Objects,
    threads: FxHashMap<Tid, ThreadState>,
    processes: FxHashMap<Pid, Process>,
    /// The threads that have exited and are still known, the earliest first.
    exits: BTreeSet<(Time, Tid)>,
    /// The processes that have been forgotten since the pipeline began its last tick.
    pub ended_processes: Vec<Pid>,
    /// The processes that were found to share their spans, with the descriptors, until the pipeline takes them.
    pub exposed: Vec<(Task, u32)>,
}

impl Tasks {
    /// `search` is where to look for debug info.
    pub fn new(selection: Selection, machine: Machine, search: Search) -> Self {
        Self {
            selection,
            objects: Objects::new(machine.clone(), search),
            machine,
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
            exits: BTreeSet::new(),
            ended_processes: Vec::new(),
            exposed: Vec::new(),
        }
    }

    pub fn thread(&self, tid: Tid) -> Option<&ThreadState> {
        self.threads.get(&tid)
    }

    pub fn threads(&self) -> impl Iterator<Item = (Task, &ThreadState)> {
        self.threads.iter().map(|(&tid, thread)| (Task { pid: thread.pid, tid }, thread))
    }

    /// Whether the thread is known and has not exited.
    pub fn is_alive(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.exited.is_none())
    }

    /// Whether the thread is known, in that process, and belongs in the profile.
    pub fn wants(&self, task: Task) -> bool {
        self.threads.get(&task.tid).is_some_and(|thread| thread.is_wanted && thread.pid == task.pid)
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub fn process_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    pub fn thread_and_process(&mut self, task: Task) -> Option<(&ThreadState, &mut Process)> {
        Some((self.threads.get(&task.tid)?, self.processes.get_mut(&task.pid)?))
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.processes.values_mut()
    }

    /// Notes that events are open on a thread. Returns whether it is known.
    pub fn mark_sampled(&mut self, tid: Tid) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        thread.is_sampled = true;
        true
    }

    /// Under which row the thread's time belongs for now.
    pub fn row(&self, tid: Tid) -> Option<Row> {
        let thread = self.threads.get(&tid)?;
        let process = self.processes.get(&thread.pid)?.label().clone();
        Some(Row { thread: Thread::new(thread.pid, tid, thread.name.clone(), process), is_wanted: thread.is_wanted })
    }

    /// The id of that row in the profile, unless the thread is not wanted there.
    pub fn row_id(&mut self, tid: Tid, now: Time, builder: &mut ProfileBuilder) -> Option<ThreadId> {
        let thread = self.threads.get_mut(&tid).filter(|thread| thread.is_wanted)?;
        if self.selection.reads_titles {
            let process = self.processes.get_mut(&thread.pid)?;
            process.refresh_title(now, &*self.machine.proc);
            thread.row.take_if(|row| builder.profile.tables.threads[*row].process != *process.label());
        }
        if thread.row.is_none() {
            let process = self.processes.get(&thread.pid)?.label().clone();
            thread.row = Some(builder.thread(Thread::new(thread.pid, tid, thread.name.clone(), process)));
        }
        thread.row
    }

    /// Learns of a thread whose start no record told of, and of its process. Returns its `stat` if it is new.
    pub fn meet(&mut self, task: Task) -> Option<Stat> {
        if self.threads.get(&task.tid).is_some_and(|thread| thread.pid == task.pid) {
            return None;
        }
        let proc = &self.machine.proc;
        let stat = proc.stat(task);
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let main = proc.stat(Task::main(task.pid));
            let name = main.as_ref().map_or_else(|| format!(":{}", task.pid).into(), |main| text(&main.name));
            let mut process = Process::new(task.pid, name, proc.status(task.pid.main_thread()), ProcessCode::default());
            process.has_unseen_fork = main.as_ref().is_some_and(Stat::is_only_forked);
            process.code.is_stale = true;
            process
        });
        let name = stat.as_ref().map_or_else(|| process.name.clone(), |stat| text(&stat.name));
        self.add_thread(task, name, stat.as_ref().is_some_and(Stat::is_kernel_thread));
        stat
    }

    fn add_thread(&mut self, Task { pid, tid }: Task, name: Arc<str>, is_kernel_thread: bool) {
        // Counting it first keeps its process, should it replace that process's only thread.
        if let Some(process) = self.processes.get_mut(&pid) {
            process.thread_count += 1;
            process.live_thread_count += 1;
        }
        self.remove(tid);
        let is_wanted = self.selection.wants(pid, &name);
        let thread = ThreadState {
            pid,
            name,
            is_sampled: false,
            is_wanted,
            is_kernel_thread,
            exited: None,
            is_stale: false,
            naming: Timer::default(),
            row: None,
        };
        self.threads.insert(tid, thread);
    }

    /// Forgets a thread, and its process with the last.
    pub fn remove(&mut self, tid: Tid) {
        let Some(thread) = self.threads.remove(&tid) else { return };
        if let Some(process) = self.processes.get_mut(&thread.pid) {
            process.thread_count = process.thread_count.saturating_sub(1);
            process.live_thread_count = process.live_thread_count.saturating_sub(thread.exited.is_none().into());
            if process.thread_count == 0 {
                self.processes.remove(&thread.pid);
                self.ended_processes.push(thread.pid);
            }
        }
    }

    /// Whether it is the only known thread of its process.
    pub fn is_last_thread(&self, task: Task) -> bool {
        self.processes.get(&task.pid).is_some_and(|process| process.thread_count == 1)
    }

    /// The parent has been met. Returns whether the child is sampled.
    pub fn fork(&mut self, child: Task, parent: Task, time: Time) -> bool {
        let Some(thread) = self.threads.get(&parent.tid) else { return false };
        let Some(process) = self.processes.get(&thread.pid) else { return false };
        let name = thread.name.clone();
        let is_kernel_thread = thread.is_kernel_thread;
        let is_sampled = process.is_followed;
        if child.pid != parent.pid {
            // No event passes to this child, so its exit would never be reported.
            if self.selection.only_pid.is_some() || (self.selection.has_single_threads && !is_sampled) {
                return false;
            }
            let inherited = process.status.map(|status| Status {
                pid: child.pid,
                inner_pid: child.pid,
                inner_tid: child.tid,
                ..status
            });
            let status = inherited.map(|inherited| self.machine.proc.status(child.tid).unwrap_or(inherited));
            let code = process.code.forked(process.owner(parent.tid), time, &self.machine);
            let mut new_process = Process::new(child.pid, name.clone(), status, code);
            new_process.is_followed = process.is_followed;
            // Whatever had this id before is gone, though its exit may have been lost.
            if self.processes.insert(child.pid, new_process).is_some() {
                self.threads.retain(|_, thread| thread.pid != child.pid);
            }
        }
        self.add_thread(child, name, is_kernel_thread);
        is_sampled && self.mark_sampled(child.tid)
    }

    /// The process's other threads are gone, and the one that called `exec` has taken the main thread's id.
    pub fn exec(&mut self, task: Task, now: Time) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        process.exec();
        if process.thread_count > 1 {
            let others = self.threads().filter(|(other, thread)| other.pid == task.pid && thread.exited.is_none());
            for tid in others.map(|(other, _)| other.tid).collect::<Vec<_>>() {
                self.exit(tid, now);
            }
        }
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            thread.exited = None;
            thread.is_kernel_thread = false;
        }
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.live_thread_count = 1;
        }
    }

    pub fn exit(&mut self, tid: Tid, time: Time) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            if thread.exited.is_none()
                && let Some(process) = self.processes.get_mut(&thread.pid)
            {
                process.live_thread_count = process.live_thread_count.saturating_sub(1);
            }
            thread.exited = Some(time);
            self.exits.insert((time, tid));
        }
    }

    /// A thread that exited before `time`, until all of them have been removed.
    pub fn next_exited_before(&mut self, time: Time) -> Option<Tid> {
        while self.exits.first().is_some_and(|&(exited, _)| exited < time) {
            let (exited, tid) = self.exits.pop_first()?;
            // The id may have gone to another thread since.
            if self.threads.get(&tid).is_some_and(|thread| thread.exited == Some(exited)) {
                return Some(tid);
            }
        }
        None
    }

    /// Finds the threads whose exit was not seen, because it was lost or they had left the cgroup.
    pub fn find_unseen_exits(&mut self, now: Time) {
        /// /proc is ahead of the records, so the thread's last ones may yet come.
        const GRACE: Duration = Duration::from_secs(1);
        let is_gone =
            |&(task, thread): &(Task, &ThreadState)| thread.exited.is_none() && self.machine.proc.stat(task).is_none();
        for tid in self.threads().filter(is_gone).map(|(task, _)| task.tid).collect::<Vec<_>>() {
            self.exit(tid, now + GRACE);
        }
    }

    pub fn rename(&mut self, tid: Tid, name: &[u8]) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.name = text(name);
        thread.is_wanted = self.selection.wants(thread.pid, &thread.name);
        thread.row = None;
        // The record of a fork does not say that the child is one of io_uring's workers, but it soon takes such a name.
        if name.starts_with(b"iou-") && !thread.is_kernel_thread {
            let stat = self.machine.proc.stat(Task { pid: thread.pid, tid });
            thread.is_kernel_thread = stat.is_none_or(|stat| stat.is_kernel_thread());
        }
        if tid == thread.pid.main_thread()
            && let Some(process) = self.processes.get_mut(&thread.pid)
        {
            process.name = thread.name.clone();
        }
    }

    pub fn map(&mut self, task: Task, map: &Mmap<'_>, time: Time) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.is_between_programs = false;
            process.code.map(map, process.owner(task.tid), Some(time), &mut self.objects);
        }
    }

    /// Meets a thread, and brings it and its process's mappings up to date from /proc where records have not.
    pub fn refresh(&mut self, task: Task, builder: &mut ProfileBuilder) {
        self.meet(task);
        if let Some(thread) = self.threads.get_mut(&task.tid)
            && std::mem::take(&mut thread.is_stale)
            && let Some(stat) = self.machine.proc.stat(task)
        {
            self.rename(task.tid, &stat.name);
        }
        if let Some(process) = self.processes.get_mut(&task.pid)
            && process.code.is_stale
            && self.threads.get(&task.tid).is_some_and(|thread| !thread.is_kernel_thread)
        {
            let outcome = process.code.read_maps(process.owner(task.tid), &mut self.objects);
            if outcome.is_err_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied) {
                builder.notify(Subject::Process(task.pid), Notice::MappingsUnreadable);
            }
            self.exposed.extend(process.code.exposed.take().map(|descriptor| (task, descriptor)));
        }
    }

    /// Makes sure that a thread and its code are known, before its stack of the time `sampled` is walked.
    pub fn prepare_walk(&mut self, task: Task, sampled: Time, now: Time, builder: &mut ProfileBuilder) {
        if self.selection.misses_siblings {
            self.check_what_siblings_change(task, sampled);
        }
        self.refresh(task, builder);
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.code.jit.refresh(process.owner(task.tid), now, &self.machine);
            if process.code.jit.may_exist && std::mem::take(&mut process.has_unseen_fork) {
                self.find_ancestors(task.pid);
            }
        }
    }

    /// Lets a process that was forked before the recording inherit the names of generated code.
    fn find_ancestors(&mut self, pid: Pid) {
        let Some(mut process) = self.processes.remove(&pid) else { return };
        let proc = &self.machine.proc;
        let entry_point = proc.entry_point(pid.main_thread());
        let mut child = pid;
        while let Some(Stat { parent, .. }) = proc.stat(Task::main(child)).filter(Stat::is_only_forked)
            // The parent may have begun another program since, or have only adopted the child.
            && entry_point.is_some()
            && proc.entry_point(parent.main_thread()) == entry_point
            && let Some(date) = proc.started_before(child)
        {
            let owner = Owner { task: Task::main(parent), status: proc.status(parent.main_thread()) };
            let known = self.processes.get(&parent).map(|parent| &parent.code.jit);
            if !process.code.jit.add_ancestor(owner, known, date, &self.machine) {
                break;
            }
            child = parent;
        }
        self.processes.insert(pid, process);
    }

    fn check_what_siblings_change(&mut self, task: Task, sampled: Time) {
        const NAME_INTERVAL: Duration = Duration::from_secs(1);
        let Some(process) = self.processes.get_mut(&task.pid).filter(|process| !process.is_followed) else { return };
        process.code.check_libraries(task.tid, sampled, &self.machine);
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            thread.is_stale |= thread.naming.is_due(NAME_INTERVAL, sampled);
        }
    }

    /// A stack of this thread led to no known code. Returns whether more is known now.
    pub fn look_for_code(&mut self, task: Task, now: Time) -> bool {
        let Some(process) = self.processes.get_mut(&task.pid) else { return false };
        let owner = process.owner(task.tid);
        let has_found_code = process.code.look_again(owner, now, &mut self.objects);
        process.code.jit.refresh(owner, now, &self.machine);
        has_found_code
    }

    /// The thread ran for a while without events, so it may have another name, and its process another program.
    pub fn catch_up_with(&mut self, task: Task, builder: &mut ProfileBuilder) {
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            thread.is_stale = true;
        }
        if task.is_main()
            && let Some(process) = self.processes.get_mut(&task.pid)
        {
            process.code.is_stale = true;
        }
        self.refresh(task, builder);
    }

    /// The program of `task`'s process has ended, or the recording has.
    pub fn finish_program(&mut self, task: Task, now: Time, locations: &mut Locations, builder: &mut ProfileBuilder) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.code.finish(process.owner(task.tid), now, &self.machine, locations, builder);
        }
    }

    /// Any record may have been lost, so /proc has the last word again.
    pub fn mark_all_stale(&mut self) {
        for process in self.processes.values_mut() {
            process.code.is_stale = true;
        }
        for thread in self.threads.values_mut() {
            thread.is_stale = true;
        }
    }

    /// The profile's tables have started afresh at `now`.
    pub fn start_afresh(&mut self, now: Time) {
        for process in self.processes.values_mut() {
            process.code.jit.start_afresh(now);
        }
        for thread in self.threads.values_mut() {
            thread.row = None;
        }
    }
}

fn text(name: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(name).into()
}
