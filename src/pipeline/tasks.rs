//! The processes and threads that exist, kept up from records and from /proc.

use std::sync::Arc;

use nperf_sampler::{THREAD_PREFIX, Task, procfs};
use rustc_hash::FxHashMap;

use super::books::Owner;
use super::objects::Objects;
use super::process::Process;
use super::stack_top::StackTop;
use super::stacks::{LastStack, Stacks};
use super::waits::Waits;
use crate::glob::Glob;
use crate::profile::tables::{Thread, ThreadId};

#[derive(Default)]
pub(super) struct ThreadState {
    pub pid: u32,
    pub name: Arc<str>,
    /// Events are open on it.
    pub is_sampled: bool,
    /// Its name is one that belongs in the profile.
    pub is_wanted: bool,
    /// Records were lost, so its name must be read again.
    pub is_stale: bool,
    pub exited: Option<u64>,
    /// Its row under its present name, once it has one.
    pub row: Option<ThreadId>,
    pub last_stack: LastStack,
    pub stack_top: StackTop,
    pub waits: Waits,
    /// The weight of its samples.
    pub sampled_time: u64,
}

impl ThreadState {
    pub fn row(&mut self, tid: u32, process: &Process, stacks: &mut Stacks) -> ThreadId {
        let label = process.label();
        match self.row {
            Some(row) if process.title.is_none() || stacks.builder.profile.tables.threads[row].process == *label => row,
            _ => {
                let thread = Thread { pid: self.pid, tid, name: self.name.clone(), process: label.clone() };
                *self.row.insert(stacks.builder.thread(thread))
            }
        }
    }
}

/// Which threads belong in the profile.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// If there are any, a thread's name must match one.
    pub names: Vec<Glob>,
    /// Leave out every other process.
    pub only_pid: Option<u32>,
    /// Leave out the profilers' own threads in this process.
    pub own_pid: Option<u32>,
    /// Some processes are known only for single threads of theirs.
    pub has_single_threads: bool,
}

impl Selection {
    /// Whether some threads of a sampled process may be left out at the user's wish.
    pub fn is_partial(&self) -> bool {
        self.has_single_threads || !self.names.is_empty()
    }

    fn wants(&self, pid: u32, name: &str) -> bool {
        (self.names.is_empty() || self.names.iter().any(|glob| glob.matches(name)))
            && self.only_pid.is_none_or(|only| only == pid)
            && !(self.own_pid == Some(pid) && name.starts_with(THREAD_PREFIX))
    }
}

pub(super) struct Tasks {
    pub processes: FxHashMap<u32, Process>,
    pub threads: FxHashMap<u32, ThreadState>,
    pub objects: Objects,
    selection: Selection,
    /// The tasks are on this machine now, so /proc can be asked.
    is_live: bool,
}

impl Tasks {
    pub fn new(objects: Objects, selection: Selection, is_live: bool) -> Self {
        Self { processes: FxHashMap::default(), threads: FxHashMap::default(), objects, selection, is_live }
    }

    pub fn get(&mut self, tid: u32) -> Option<(&mut ThreadState, &mut Process)> {
        let thread = self.threads.get_mut(&tid)?;
        let process = self.processes.get_mut(&thread.pid)?;
        Some((thread, process))
    }

    /// Under which row the thread's time belongs for now.
    pub fn owner(&self, tid: u32) -> Option<Owner> {
        let thread = self.threads.get(&tid)?;
        let process = self.processes.get(&thread.pid)?.label().clone();
        let row = Thread { pid: thread.pid, tid, name: thread.name.clone(), process };
        Some(Owner { row, is_wanted: thread.is_wanted })
    }

    /// Learns of a thread whose start no record told of, and of its process. Returns its `stat` if it is new.
    pub fn meet(&mut self, Task { pid, tid }: Task) -> Option<procfs::Stat> {
        if self.threads.get(&tid).is_some_and(|thread| thread.pid == pid) {
            return None;
        }
        let is_live = self.is_live;
        let stat_of = |tid| is_live.then(|| procfs::stat(pid, tid)).flatten();
        let stat = stat_of(tid);
        let process = self.processes.entry(pid).or_insert_with(|| {
            let main = stat_of(pid);
            Process {
                pid,
                name: main.as_ref().map_or(format!(":{pid}").into(), |main| text(&main.name)),
                status: is_live.then(|| procfs::status(pid)).flatten(),
                is_kernel_thread: main.is_some_and(|main| main.is_kernel_thread()),
                is_stale: is_live,
                ..Process::default()
            }
        });
        let name = stat.as_ref().map_or_else(|| process.name.clone(), |stat| text(&stat.name));
        self.add_thread(Task { pid, tid }, name);
        stat
    }

    fn add_thread(&mut self, Task { pid, tid }: Task, name: Arc<str>) -> &mut ThreadState {
        self.processes.entry(pid).and_modify(|process| process.threads += 1);
        self.remove_thread(tid);
        let is_wanted = self.selection.wants(pid, &name);
        self.threads.entry(tid).or_insert(ThreadState { pid, name, is_wanted, ..ThreadState::default() })
    }

    /// Returns its process if that has no thread left.
    pub fn remove_thread(&mut self, tid: u32) -> Option<Process> {
        let pid = self.threads.remove(&tid)?.pid;
        let process = self.processes.get_mut(&pid)?;
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 { self.processes.remove(&pid) } else { None }
    }

    /// The parent has been met.
    pub fn fork(&mut self, child: Task, parent: Task) {
        let Selection { only_pid, has_single_threads, .. } = self.selection;
        let Some((thread, process)) = self.get(parent.tid) else { return };
        let (name, is_sampled) = (thread.name.clone(), process.is_followed);
        if child.pid != parent.pid {
            // No event passes to this child, so its exit would never be reported.
            if only_pid.is_some() || (has_single_threads && !is_sampled) {
                return;
            }
            let Process { status, is_kernel_thread, is_followed, is_stale, .. } = *process;
            let space = process.space.clone();
            let inherited = status.map(|status| procfs::Status { pid: child.pid, inner_pid: child.pid, ..status });
            let mut process = Process {
                pid: child.pid,
                name: name.clone(),
                status: inherited.map(|inherited| procfs::status(child.pid).unwrap_or(inherited)),
                is_kernel_thread,
                is_followed,
                is_stale,
                ..Process::default()
            };
            process.jit.may_exist = space.has_generated_code();
            process.space = space;
            // Whatever had this id before is gone, though its exit may have been lost.
            if self.processes.insert(child.pid, process).is_some() {
                self.threads.retain(|_, thread| thread.pid != child.pid);
            }
        }
        self.add_thread(child, name).is_sampled = is_sampled;
    }

    pub fn rename(&mut self, tid: u32, name: &[u8]) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else { return };
        let name = text(name);
        let is_wanted = self.selection.wants(pid, &name);
        let Some((thread, process)) = self.get(tid) else { return };
        if tid == pid {
            process.name = name.clone();
        }
        (thread.name, thread.is_wanted, thread.row) = (name, is_wanted, None);
    }

    /// Brings a thread and its process's mappings up to date from /proc, where records have not.
    /// Returns false if this user may not read them.
    pub fn refresh(&mut self, tid: u32) -> bool {
        let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.is_live) else { return true };
        let pid = thread.pid;
        if std::mem::take(&mut thread.is_stale)
            && let Some(stat) = procfs::stat(pid, tid)
        {
            self.rename(tid, &stat.name);
        }
        let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is_stale) else { return true };
        let is_readable = process.is_kernel_thread || process.read_maps(tid, &mut self.objects);
        process.is_stale = false;
        is_readable
    }
}

fn text(name: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(name).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_kept_only_if_events_follow_it() {
        let (parent, child) = (Task { pid: 1, tid: 1 }, Task { pid: 2, tid: 2 });
        for (selection, is_kept) in [
            (Selection::default(), true),
            (Selection { only_pid: Some(1), ..Selection::default() }, false),
            (Selection { has_single_threads: true, ..Selection::default() }, false),
        ] {
            let mut tasks = Tasks::new(Objects::new(Default::default()), selection, false);
            tasks.meet(parent);
            tasks.fork(child, parent);
            assert_eq!(tasks.processes.contains_key(&child.pid), is_kept);
        }
    }
}
