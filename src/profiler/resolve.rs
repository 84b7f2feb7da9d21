//! Finds the targets: from ids, names and paths to a scope that exists.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use nperf_sampler::{Scope, procfs};

use super::options::Options;
use super::targets::{Resolved, Targets, family_of, is_alive, list, not_found, processes_named};
use crate::base::{Error, ErrorKind, Notice, Pid, Result, Setting, Task, Tid, Tuning, Vocabulary};

/// `launched` is a child that waits to call `exec`.
pub(super) fn resolve(options: &Options, launched: Option<Pid>, notices: &mut Vec<Notice>) -> Result<Resolved> {
    let Options { targets, vocabulary, .. } = options;
    refuse_contradictions(targets, *vocabulary)?;
    if targets.has_cpus() {
        return resolve_cpus(targets);
    }
    if targets.has_tasks() {
        return resolve_tasks(targets, *vocabulary, notices);
    }
    if let Some(pid) = launched {
        let scope = Scope::Launched { pid, from_exec: options.delay.is_zero() };
        return Ok(Resolved::new(scope, describe_command(&targets.command, targets)));
    }
    // Even the first word of a command line is whatever title the process has given itself.
    let program = std::env::current_exe().unwrap_or_default().to_string_lossy().into_owned();
    let words = if targets.stores_args { procfs::command_line(Pid::own()) } else { vec![program] };
    let scope = Scope::Tasks { processes: vec![Pid::own()], children: false, threads: Vec::new() };
    let mut resolved = Resolved::new(scope, describe_command(&words, targets));
    resolved.is_own_process = true;
    Ok(resolved)
}

fn refuse_contradictions(targets: &Targets, vocabulary: Vocabulary) -> Result<()> {
    let [process, thread, name] =
        [Setting::Process, Setting::Thread, Setting::ProcessName].map(|setting| vocabulary.setting(setting));
    if targets.with_children && targets.pids.is_empty() && targets.names.is_empty() {
        let message = format!("{} needs a running process", vocabulary.setting(Setting::WithChildren));
        let cure = format!("add {process} or {name}; a launched command's children are always sampled");
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure(cure));
    }
    if targets.has_tasks() && targets.has_cpus() {
        let whole_cpus =
            [Setting::AllCpus, Setting::Cpus, Setting::Cgroup].map(|setting| vocabulary.setting(setting)).join(", ");
        let message = format!(
            "processes or threads ({process}, {thread}, {name}) and whole CPUs ({whole_cpus}) cannot be sampled together"
        );
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure("give one kind, and filter afterwards"));
    }
    Ok(())
}

/// A command as a profile may show it.
fn describe_command(words: &[String], targets: &Targets) -> String {
    match words {
        [program, ..] if !targets.stores_args => program.rsplit('/').next().unwrap_or_default().into(),
        _ => words.join(" "),
    }
}

fn resolve_tasks(targets: &Targets, vocabulary: Vocabulary, notices: &mut Vec<Notice>) -> Result<Resolved> {
    let given = given_processes(targets, vocabulary, notices)?;
    let mut children = if given.is_empty() { Vec::new() } else { family_of(&given) };
    children.retain(|pid| !given.contains(pid));
    let mut processes = given.clone();
    if targets.with_children {
        processes.append(&mut children);
        processes.sort_unstable();
    }
    // A thread that is gone stays in the list, so that attaching can tell of it.
    let task_of = |&tid: &Tid| Task { pid: procfs::status(tid).map_or(Pid::NONE, |status| status.pid), tid };
    let threads = Vec::from_iter(targets.tids.iter().map(task_of).collect::<BTreeSet<_>>());

    let mut ids = Vec::new();
    if !given.is_empty() {
        ids.push(format!("pid {}", list(&given)));
    }
    if !targets.tids.is_empty() {
        ids.push(format!("tid {}", list(&targets.tids)));
    }
    let names = process_names(processes.iter().copied().chain(threads.iter().map(|task| task.pid)).collect(), targets);
    let with_children = if processes.len() > given.len() { ", with children" } else { "" };
    let description = format!("{names} ({}{with_children})", ids.join("; "));
    let mut resolved = Resolved::new(Scope::Tasks { processes, children: true, threads }, description);
    resolved.children_left_out = children;
    Ok(resolved)
}

/// The processes that were given by id or by name, sorted.
fn given_processes(targets: &Targets, vocabulary: Vocabulary, notices: &mut Vec<Notice>) -> Result<Vec<Pid>> {
    let mut processes = BTreeSet::new();
    for &id in &targets.pids {
        let owner = procfs::status(id.main_thread()).map(|status| status.pid);
        let Some(pid) = owner.filter(|&pid| procfs::stat(Task::main(pid)).is_some_and(|main| is_alive(&main))) else {
            let cure = format!("find its id with `pgrep -l NAME`, or use {}", vocabulary.setting(Setting::ProcessName));
            return Err(not_found(format!("there is no process {id}"), &cure));
        };
        if pid != id {
            notices.push(Notice::ThreadGivenAsProcess { tid: id.main_thread(), pid });
        }
        processes.insert(pid);
    }
    for name in &targets.names {
        let found = processes_named(name);
        if found.is_empty() {
            let cure = match vocabulary.tuning(Tuning::WaitForName) {
                Some(wait) => format!("check with `ps -e`, or add {wait} to wait for it"),
                None => "check with `ps -e`".into(),
            };
            return Err(not_found(format!("no process is named `{name}`"), &cure));
        }
        processes.extend(found);
    }
    Ok(processes.into_iter().collect())
}

/// The first few distinct names of these processes.
fn process_names(pids: BTreeSet<Pid>, targets: &Targets) -> String {
    const MOST_NAMES: usize = 8;
    let name_of = |pid: Pid| {
        let title = if targets.stores_args { procfs::title(pid) } else { None };
        title.or_else(|| Some(String::from_utf8_lossy(&procfs::stat(Task::main(pid))?.name).into_owned()))
    };
    let names: BTreeSet<_> = pids.into_iter().filter_map(name_of).collect();
    names.into_iter().take(MOST_NAMES).collect::<Vec<_>>().join(", ")
}

fn resolve_cpus(targets: &Targets) -> Result<Resolved> {
    let online = procfs::online_cpus().map_err(|cause| Error::io("list the online CPUs", &cause))?;
    let cpus = targets.cpus.clone().unwrap_or_else(|| online.clone());
    let cure = format!("the online CPUs are {}", list(&online));
    if cpus.is_empty() {
        return Err(not_found("the list of CPUs is empty".into(), &cure));
    }
    if let Some(cpu) = cpus.iter().find(|cpu| !online.contains(cpu)) {
        return Err(not_found(format!("CPU {cpu} does not exist or is offline"), &cure));
    }
    let description = if targets.cpus.is_some() { format!("CPU {}", list(&cpus)) } else { "all CPUs".into() };
    let Some(name) = &targets.cgroup else { return Ok(Resolved::new(Scope::Cpus { cpus, cgroup: None }, description)) };

    let folder = find_cgroup(name)?;
    let file = File::open(&folder).map_err(|cause| Error::io(format_args!("open {}", folder.display()), &cause))?;
    let description = format!("cgroup {} on {description}", name.display());
    let mut resolved = Resolved::new(Scope::Cpus { cpus, cgroup: Some(file) }, description);
    resolved.cgroup = Some(folder);
    Ok(resolved)
}

/// `name` is a path within the hierarchy, or a folder.
pub(crate) fn find_cgroup(name: &Path) -> Result<PathBuf> {
    let root = procfs::perf_cgroup_root();
    let inside = root.as_ref().map(|root| root.join(name.strip_prefix("/").unwrap_or(name)));
    let mut folders = inside.into_iter().chain([name.to_owned()]);
    folders.find(|folder| folder.join("cgroup.procs").exists()).ok_or_else(|| {
        let start = root.map_or("no hierarchy is mounted".into(), |root| format!("paths start at {}", root.display()));
        let cure = format!("`cat /proc/PID/cgroup` shows a process's; {start}");
        not_found(format!("there is no cgroup {}", name.display()), &cure)
    })
}
