//! What to sample: from ids, names and paths to a scope that exists, and whether any of it is left.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nperf_sampler::{Scope, Task, procfs};

use crate::{Error, ErrorKind, Result};

/// The targets as they were given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Targets {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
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

pub(super) struct Resolved {
    pub scope: Scope,
    pub description: String,
    /// No target was given.
    pub is_own_process: bool,
    pub cgroup: Option<PathBuf>,
    /// The descendants that the processes already had, unless those are sampled too.
    pub children_left_out: Vec<u32>,
    /// The targets that can exit, with their start times, which a reused id would not share.
    /// A process is given by its main thread, with `true`.
    mortal: Vec<(Task, bool, u64)>,
}

fn not_found(message: String, cure: &str) -> Error {
    Error::new(ErrorKind::NotFound, message).with_cure(cure)
}

fn list(numbers: &[u32]) -> String {
    let shown: Vec<_> = numbers.iter().take(8).map(u32::to_string).collect();
    shown.join(", ") + &if numbers.len() > 8 { format!(" and {} more", numbers.len() - 8) } else { String::new() }
}

/// Whether a process has a thread that has not ended. Its main thread may have.
fn is_alive(main: &procfs::Stat) -> bool {
    !main.has_ended() || main.threads > 1
}

/// The live processes of that name, other than this one.
pub(crate) fn processes_named(name: &str) -> Vec<u32> {
    let is_named = |path: &Path| {
        path.file_name().is_some_and(|file| file.to_string_lossy().trim_end_matches(" (deleted)") == name)
    };
    let matches = |&pid: &u32| {
        let Some(stat) = procfs::stat(pid, pid).filter(is_alive) else { return false };
        // The kernel keeps 15 bytes of a name. A script's name is its interpreter's first argument.
        let is_cut_short = stat.name.len() == 15 && name.as_bytes().starts_with(&stat.name);
        stat.name == name.as_bytes()
            || procfs::command_line(pid)
                .iter()
                .take(if is_cut_short { 2 } else { 1 })
                .any(|word| is_named(word.as_ref()))
            || (is_cut_short && fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| is_named(&program)))
    };
    procfs::processes().into_iter().filter(|&pid| pid != std::process::id()).filter(matches).collect()
}

impl Targets {
    fn has_tasks(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.names.is_empty())
    }

    fn has_cpus(&self) -> bool {
        self.everything || self.cpus.is_some() || self.cgroup.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_tasks() && !self.has_cpus()
    }

    /// A command as a profile may show it.
    fn describe(&self, words: &[String]) -> String {
        match words {
            [program, ..] if !self.stores_args => program.rsplit('/').next().unwrap_or_default().into(),
            _ => words.join(" "),
        }
    }

    pub(super) fn resolve(
        &self,
        launched: Option<u32>,
        from_exec: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Resolved> {
        let mut resolved = match launched {
            _ if self.with_children && self.pids.is_empty() && self.names.is_empty() => {
                return Err(Error::new(ErrorKind::InvalidInput, "--with-children needs a running process")
                    .with_cure("add -p PID or --name NAME; a launched command's children are always sampled"));
            }
            _ if self.has_tasks() && self.has_cpus() => {
                let message =
                    "processes or threads (-p, -t, --name) and whole CPUs (-a, -C, -G) cannot be sampled together";
                return Err(
                    Error::new(ErrorKind::InvalidInput, message).with_cure("give one kind, and filter afterwards")
                );
            }
            _ if self.has_cpus() => self.resolve_cpus()?,
            _ if self.has_tasks() => self.resolve_tasks(warnings)?,
            Some(pid) => Resolved::new(Scope::Launched { pid, from_exec }, self.describe(&self.command)),
            None => {
                let pid = std::process::id();
                let scope = Scope::Tasks { processes: vec![pid], children: false, threads: Vec::new() };
                // Even the first word of a command line is whatever title the process has given itself.
                let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
                let words = if self.stores_args { procfs::command_line(pid) } else { vec![program] };
                Resolved { is_own_process: true, ..Resolved::new(scope, self.describe(&words)) }
            }
        };
        let main_thread = |&pid| (Task { pid, tid: pid }, true);
        let mortal: Vec<_> = match &resolved.scope {
            Scope::Launched { pid, .. } => vec![main_thread(pid)],
            Scope::Tasks { processes, threads, .. } if !resolved.is_own_process => {
                processes.iter().map(main_thread).chain(threads.iter().map(|&task| (task, false))).collect()
            }
            _ => Vec::new(),
        };
        let start = |task: Task| procfs::stat(task.pid, task.tid).map_or(u64::MAX, |stat| stat.start);
        resolved.mortal = mortal.into_iter().map(|(task, is_process)| (task, is_process, start(task))).collect();
        Ok(resolved)
    }

    fn resolve_tasks(&self, warnings: &mut Vec<String>) -> Result<Resolved> {
        let mut processes = BTreeSet::new();
        for &pid in &self.pids {
            let status = procfs::status(pid)
                .filter(|status| procfs::stat(status.pid, status.pid).is_some_and(|main| is_alive(&main)));
            let status = status.ok_or_else(|| {
                not_found(format!("there is no process {pid}"), "find its id with `pgrep -l NAME`, or use --name")
            })?;
            if status.pid != pid {
                warnings.push(format!(
                    "{pid} is a thread, so all of its process {} is sampled; -t takes single threads",
                    status.pid
                ));
            }
            processes.insert(status.pid);
        }
        for name in &self.names {
            let found = processes_named(name);
            if found.is_empty() {
                return Err(not_found(
                    format!("no process is named `{name}`"),
                    "check with `ps -e`, or add --wait to wait for it",
                ));
            }
            processes.extend(found);
        }
        let given = Vec::from_iter(processes.iter().copied());
        let mut children_left_out = if given.is_empty() { Vec::new() } else { family_of(&given) };
        children_left_out.retain(|pid| !processes.contains(pid));
        if self.with_children {
            processes.extend(children_left_out.drain(..));
        }
        let task = |&tid: &u32| Task { pid: procfs::status(tid).map_or(0, |status| status.pid), tid };
        let threads: BTreeSet<_> = self.tids.iter().map(task).collect();
        let (processes, threads) = (Vec::from_iter(processes), Vec::from_iter(threads));

        let pids: BTreeSet<_> = processes.iter().copied().chain(threads.iter().map(|task| task.pid)).collect();
        let name_of = |&pid: &u32| {
            let name = String::from_utf8_lossy(&procfs::stat(pid, pid)?.name).into_owned();
            Some(if self.stores_args { procfs::title(pid).unwrap_or(name) } else { name })
        };
        let names: Vec<_> = pids.iter().filter_map(name_of).collect::<BTreeSet<_>>().into_iter().take(8).collect();
        let ids = [("pid", &given), ("tid", &self.tids)].into_iter().filter(|(_, ids)| !ids.is_empty());
        let ids: Vec<_> = ids.map(|(kind, ids)| format!("{kind} {}", list(ids))).collect();
        let children = if processes.len() > given.len() { ", with children" } else { "" };
        let description = format!("{} ({}{children})", names.join(", "), ids.join("; "));
        Ok(Resolved {
            children_left_out,
            ..Resolved::new(Scope::Tasks { processes, children: true, threads }, description)
        })
    }

    fn resolve_cpus(&self) -> Result<Resolved> {
        let online = procfs::online_cpus().map_err(|cause| Error::io("list the online CPUs", &cause))?;
        let cpus = self.cpus.clone().unwrap_or_else(|| online.clone());
        let cure = format!("the online CPUs are {}", list(&online));
        match cpus.iter().find(|cpu| !online.contains(cpu)) {
            Some(cpu) => return Err(not_found(format!("CPU {cpu} does not exist or is offline"), &cure)),
            None if cpus.is_empty() => return Err(not_found("the list of CPUs is empty".into(), &cure)),
            None => {}
        }
        let on = if self.cpus.is_some() { format!("CPU {}", list(&cpus)) } else { "all CPUs".into() };
        let Some(name) = &self.cgroup else { return Ok(Resolved::new(Scope::Cpus { cpus, cgroup: None }, on)) };
        let root = procfs::perf_cgroup_root();
        let inside = root.iter().map(|root| root.join(name.strip_prefix("/").unwrap_or(name)));
        let folder =
            inside.chain([name.clone()]).find(|folder| folder.join("cgroup.procs").exists()).ok_or_else(|| {
                let root =
                    root.map_or("no hierarchy is mounted".into(), |root| format!("paths start at {}", root.display()));
                not_found(
                    format!("there is no cgroup {}", name.display()),
                    &format!("`cat /proc/PID/cgroup` shows a process's; {root}"),
                )
            })?;
        let file = File::open(&folder).map_err(|cause| Error::io(format_args!("open {}", folder.display()), &cause))?;
        let description = format!("cgroup {} on {on}", name.display());
        Ok(Resolved { cgroup: Some(folder), ..Resolved::new(Scope::Cpus { cpus, cgroup: Some(file) }, description) })
    }
}

impl Resolved {
    fn new(scope: Scope, description: String) -> Self {
        Self {
            scope,
            description,
            is_own_process: false,
            cgroup: None,
            children_left_out: Vec::new(),
            mortal: Vec::new(),
        }
    }

    pub fn is_system_wide(&self) -> bool {
        matches!(self.scope, Scope::Cpus { .. })
    }

    /// Warns of the threads that were gone, and fails if nothing was left to attach to.
    pub fn check_attached(&self, attached: &[Task], warnings: &mut Vec<String>) -> Result<()> {
        let Scope::Tasks { threads, processes, .. } = &self.scope else { return Ok(()) };
        let attached: BTreeSet<_> = attached.iter().collect();
        let gone: Vec<_> =
            threads.iter().filter(|task| !attached.contains(task)).map(|task| task.tid.to_string()).collect();
        let said = if gone.len() == 1 {
            format!("there is no thread {}", gone[0])
        } else {
            format!("there are no threads {}", gone.join(", "))
        };
        match (attached.is_empty(), gone.is_empty()) {
            (true, true) => Err(not_found(
                format!("process {} exited before it could be sampled", list(processes)),
                "launch it under nperf instead",
            )),
            (true, false) => Err(not_found(said, "`ps -L -p PID` lists the threads of a process")),
            (false, false) => {
                warnings.push(format!("{said}; the others are sampled"));
                Ok(())
            }
            (false, true) => Ok(()),
        }
    }

    /// The processes that have sampled threads now, each with whether all its threads are.
    pub fn processes(&self) -> BTreeMap<u32, bool> {
        let whole = |pids: Vec<u32>| pids.into_iter().map(|pid| (pid, true)).collect();
        match (&self.scope, &self.cgroup) {
            (Scope::Tasks { processes, threads, .. }, _) => {
                threads.iter().map(|task| (task.pid, false)).chain(processes.iter().map(|&pid| (pid, true))).collect()
            }
            (&Scope::Launched { pid, .. }, _) => whole(family_of(&[pid])),
            (_, Some(folder)) => whole(members_of(folder)),
            (_, None) => whole(procfs::processes()),
        }
    }

    pub fn includes(&self, pid: u32) -> bool {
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
        let is_left = |&(task, is_process, start): &(Task, bool, u64)| {
            match procfs::stat(task.pid, task.tid) {
                Some(stat) => stat.start == start && if is_process { is_alive(&stat) } else { !stat.has_ended() },
                // Reading also fails when this process is out of descriptors, and looking takes none.
                None => Path::new(&format!("/proc/{}/task/{}", task.pid, task.tid)).exists(),
            }
        };
        self.cgroup.as_ref().is_none_or(|folder| folder.exists())
            && (self.mortal.is_empty() || self.mortal.iter().any(is_left))
    }
}

/// Those processes and their live descendants, less this process's own branch of the tree.
fn family_of(roots: &[u32]) -> Vec<u32> {
    let mut parents_and_children = BTreeSet::new();
    for pid in procfs::processes().into_iter().filter(|&pid| pid != std::process::id()) {
        if let Some(stat) = procfs::stat(pid, pid).filter(is_alive) {
            parents_and_children.insert((stat.parent, pid));
        }
    }
    let mut family = BTreeSet::from_iter(roots.iter().copied());
    let mut unvisited = roots.to_vec();
    while let Some(parent) = unvisited.pop() {
        for &(_, child) in parents_and_children.range((parent, 0)..=(parent, u32::MAX)) {
            if family.insert(child) {
                unvisited.push(child);
            }
        }
    }
    family.into_iter().collect()
}

/// The processes in a cgroup and those below it.
fn members_of(cgroup: &Path) -> Vec<u32> {
    let (mut members, mut folders) = (Vec::new(), vec![cgroup.to_owned()]);
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        members.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    members
}
