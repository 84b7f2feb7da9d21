//! What to sample, as it was given and as it was found, and whether any of it is left.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nperf_sampler::procfs::{self, Stat};
use nperf_sampler::{Scope, sys};

use crate::base::{Error, ErrorKind, Notice, Pid, Result, Task, Tid, no_such_threads};

/// The targets as they were given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Targets {
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub names: Vec<String>,
    /// Also the descendants that the processes already have.
    pub with_children: bool,
    pub everything: bool,
    pub cpus: Option<Vec<u32>>,
    pub cgroup: Option<PathBuf>,
    /// The words of a launched command, for the description.
    pub command: Vec<String>,
    /// Command lines may be stored, though they can hold secrets.
    pub stores_args: bool,
}

impl Targets {
    pub(super) fn has_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.names.is_empty())
    }

    pub fn has_cpus(&self) -> bool {
        self.everything || self.cpus.is_some() || self.cgroup.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_tasks() && !self.has_cpus()
    }
}

/// The targets as they were found.
pub(super) struct Resolved {
    pub scope: Scope,
    pub description: String,
    /// No target was given.
    pub is_own_process: bool,
    pub cgroup: Option<PathBuf>,
    /// The descendants that the processes already had, unless those are sampled too.
    pub children_left_out: Vec<Pid>,
    /// The recording ends when none of these is left.
    lifetimes: Vec<Lifetime>,
}

/// A target that can exit.
struct Lifetime {
    task: Task,
    /// It stands for its whole process.
    is_process: bool,
    /// A thread that was given its id later would have another.
    start: Option<Duration>,
}

impl Lifetime {
    fn of(task: Task, is_process: bool) -> Self {
        Self { task, is_process, start: procfs::stat(task).map(|stat| stat.start) }
    }

    fn goes_on(&self) -> bool {
        match procfs::stat(self.task) {
            Some(stat) if Some(stat.start) != self.start => false,
            Some(stat) if self.is_process => is_alive(&stat),
            Some(stat) => !stat.has_ended(),
            // Reading also fails when this process is out of descriptors, and looking takes none.
            None => Path::new(&format!("/proc/{}/task/{}", self.task.pid, self.task.tid)).exists(),
        }
    }
}

impl Resolved {
    pub fn new(scope: Scope, description: String) -> Self {
        let process = |&pid| Lifetime::of(Task::main(pid), true);
        let lifetimes = match &scope {
            Scope::Launched { pid, .. } => vec![process(pid)],
            Scope::Tasks { processes, threads, .. } => {
                processes.iter().map(process).chain(threads.iter().map(|&task| Lifetime::of(task, false))).collect()
            }
            Scope::Cpus { .. } => Vec::new(),
        };
        Self { scope, description, is_own_process: false, cgroup: None, children_left_out: Vec::new(), lifetimes }
    }

    pub fn is_system_wide(&self) -> bool {
        matches!(self.scope, Scope::Cpus { .. })
    }

    /// Tells of the threads that were gone, and fails if nothing was left to attach to.
    pub fn check_attached(&self, attached: &[Task]) -> Result<Option<Notice>> {
        let Scope::Tasks { threads, processes, .. } = &self.scope else { return Ok(None) };
        let attached: BTreeSet<_> = attached.iter().collect();
        let gone: Vec<_> = threads.iter().filter(|task| !attached.contains(task)).map(|task| task.tid).collect();
        if !attached.is_empty() {
            Ok((!gone.is_empty()).then_some(Notice::ThreadsAreGone(gone)))
        } else if gone.is_empty() {
            let message = format!("process {} exited before it could be sampled", list(processes));
            Err(not_found(message, "launch it under nperf instead"))
        } else {
            Err(not_found(no_such_threads(&gone), "`ps -L -p PID` lists the threads of a process"))
        }
    }

    /// The processes that have sampled threads now, each with whether all its threads are.
    pub fn processes(&self) -> BTreeMap<Pid, bool> {
        let whole = |pids: Vec<Pid>| pids.into_iter().map(|pid| (pid, true)).collect();
        match (&self.scope, &self.cgroup) {
            (Scope::Tasks { processes, threads, .. }, _) => {
                threads.iter().map(|task| (task.pid, false)).chain(processes.iter().map(|&pid| (pid, true))).collect()
            }
            (&Scope::Launched { pid, .. }, _) => whole(family_of(&[pid])),
            (_, Some(folder)) => whole(members_of(folder)),
            (_, None) => whole(procfs::processes()),
        }
    }

    /// Whether this user may read the targets' memory, to judge by the first few.
    pub fn may_be_read(&self) -> bool {
        const MOST_TRIED: usize = 8;
        if self.lifetimes.is_empty() {
            // Whoever may read the first process may read any.
            return readable_thread(Pid(1)).is_some();
        }
        self.lifetimes.iter().take(MOST_TRIED).all(|target| readable_thread(target.task.pid).is_some())
    }

    pub fn includes(&self, pid: Pid) -> bool {
        match &self.scope {
            Scope::Launched { .. } => false,
            Scope::Tasks { .. } => self.processes().contains_key(&pid),
            Scope::Cpus { .. } => true,
        }
    }

    /// Whether this thread is a target by itself.
    pub fn names_thread(&self, task: Task) -> bool {
        matches!(&self.scope, Scope::Tasks { threads, .. } if threads.binary_search(&task).is_ok())
    }

    pub fn any_is_left(&self) -> bool {
        let cannot_exit = self.is_own_process || self.lifetimes.is_empty();
        self.cgroup.as_ref().is_none_or(|folder| folder.exists())
            && (cannot_exit || self.lifetimes.iter().any(Lifetime::goes_on))
    }
}

pub(super) fn not_found(message: String, cure: &str) -> Error {
    Error::new(ErrorKind::NotFound, message).with_cure(cure)
}

/// The first few, for a message.
pub(super) fn list(items: &[impl Display]) -> String {
    const MOST_SHOWN: usize = 8;
    let shown: Vec<_> = items.iter().take(MOST_SHOWN).map(ToString::to_string).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Whether a process has a thread that has not ended. Its main thread may have.
pub(super) fn is_alive(main: &Stat) -> bool {
    !main.has_ended() || main.threads > 1
}

/// A thread through which this user may read the process's memory. A main thread that has exited has none.
pub(crate) fn readable_thread(pid: Pid) -> Option<Task> {
    const MOST_TRIED: usize = 4;
    let is_readable = |task: &Task| {
        let maps = procfs::maps(task.tid).unwrap_or_default();
        procfs::parse_maps(&maps).next().is_some_and(|code| sys::read_memory(task.tid, code.start, &mut [0; 8]).is_ok())
    };
    procfs::threads(pid).into_iter().take(MOST_TRIED).find(is_readable)
}

/// The live processes of that name, other than this one.
pub(crate) fn processes_named(name: &str) -> Vec<Pid> {
    procfs::processes().into_iter().filter(|&pid| pid != Pid::own() && has_name(pid, name)).collect()
}

pub(crate) fn has_name(pid: Pid, name: &str) -> bool {
    /// The kernel keeps this many bytes of a name.
    const KEPT_BYTES: usize = 15;
    let Some(stat) = procfs::stat(Task::main(pid)).filter(is_alive) else { return false };
    if stat.name == name.as_bytes() {
        return true;
    }
    let is_named = |path: &Path| {
        path.file_name().is_some_and(|file| file.to_string_lossy().trim_end_matches(" (deleted)") == name)
    };
    let words = procfs::command_line(pid);
    let is_word_named = |index: usize| words.get(index).is_some_and(|word| is_named(word.as_ref()));
    let is_program_named = || fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| is_named(&program));
    let is_cut_short = stat.name.len() == KEPT_BYTES && name.as_bytes().starts_with(&stat.name);
    // A script's name is its interpreter's first argument.
    is_word_named(0) || (is_cut_short && (is_word_named(1) || is_program_named()))
}

/// Those processes and their live descendants, less this process's own branch of the tree.
pub(super) fn family_of(roots: &[Pid]) -> Vec<Pid> {
    let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
    for pid in procfs::processes().into_iter().filter(|&pid| pid != Pid::own()) {
        if let Some(stat) = procfs::stat(Task::main(pid)).filter(is_alive) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let mut family = BTreeSet::new();
    let mut unvisited = roots.to_vec();
    while let Some(pid) = unvisited.pop() {
        family.insert(pid);
        unvisited.extend(children.remove(&pid).unwrap_or_default());
    }
    family.into_iter().collect()
}

/// The processes in a cgroup and those below it.
fn members_of(cgroup: &Path) -> Vec<Pid> {
    let mut members = Vec::new();
    let mut folders = vec![cgroup.to_owned()];
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        members.extend(listed.lines().filter_map(|pid| pid.parse().ok()).map(Pid));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    members
}
