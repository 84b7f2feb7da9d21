//! Opens the events on a scope: one for each role, thread and CPU, all writing to that CPU's ring.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use perf_event_open_sys::bindings::perf_event_attr;

use crate::config::{Granted, Role, Switches, dummy, make_inherited_guard};
use crate::error::{Error, Subject};
use crate::event::{CorePmus, EventKind};
use crate::fd::{EventFd, Follow};
use crate::ids::{EventId, Pid, Task, Tid};
use crate::ring::Ring;
use crate::thread::is_profiler_thread;
use crate::{procfs, sys};

/// Whose execution is sampled.
#[derive(Debug)]
pub enum Scope {
    /// A child that has yet to call `exec`, with the threads and children that it will start.
    Launched {
        /// The child.
        pid: Pid,
        /// Start sampling at the `exec`, without [`Sampler::set_enabled`](crate::Sampler::set_enabled).
        from_exec: bool,
    },
    /// Running processes with their later threads, and single threads without.
    Tasks {
        /// The processes.
        processes: Vec<Pid>,
        /// Follow their later children too. Before Linux 5.13 they are followed in any case.
        children: bool,
        /// The single threads.
        threads: Vec<Task>,
    },
    /// Whatever runs on some CPUs.
    Cpus {
        /// Those CPUs.
        cpus: Vec<u32>,
        /// Only what is in this cgroup's folder.
        cgroup: Option<File>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Inherit {
    No,
    Threads,
    All,
}

pub(crate) struct Opened {
    pub fd: EventFd,
    pub id: EventId,
    pub role: Role,
    pub cpu: u32,
}

/// The events of one sampler.
#[derive(Default)]
pub(crate) struct Attached {
    pub events: Vec<Opened>,
    /// One for each thread whose events are inherited; see [`crate::guards`].
    pub guards: Vec<EventFd>,
    /// The threads that were there to be sampled.
    pub tasks: Vec<Task>,
    /// Some thread began while the events were being opened, and may have both inherited one and got its own.
    pub may_repeat: bool,
}

pub(crate) struct Attacher<'a> {
    granted: &'a Granted,
    rings: Vec<(u32, &'a Ring)>,
    sampling: Vec<Role>,
    pmus: CorePmus,
    thread_count: usize,
    from_exec: bool,
    attached: Attached,
}

/// Left for the files that targets have mapped, and for the outputs.
const SPARE_DESCRIPTORS: u64 = 48;
/// How often a process's threads are listed, at most. One that keeps starting threads always has new ones.
const MAX_ROUNDS: usize = 4;

impl<'a> Attacher<'a> {
    pub fn new(granted: &'a Granted, cpus: &[u32], rings: &'a [Ring]) -> Self {
        let switches = granted.switches != Switches::Off;
        let mut sampling = vec![Role::Main];
        if switches {
            sampling.push(Role::Switches);
        }
        if switches && granted.may_sample_kernel {
            sampling.push(Role::SwitchStacks);
        }
        Self {
            granted,
            rings: cpus.iter().copied().zip(rings).collect(),
            sampling,
            pmus: if granted.event.is_hardware() { CorePmus::read() } else { CorePmus::default() },
            thread_count: 1,
            from_exec: false,
            attached: Attached::default(),
        }
    }

    pub fn attach(mut self, scope: &Scope) -> Result<Attached, Error> {
        match scope {
            &Scope::Launched { pid, from_exec } => {
                self.from_exec = from_exec;
                self.processes_and_threads(&[pid], Inherit::All, &[])?;
            }
            Scope::Tasks { processes, children, threads } => {
                let inherit = if *children { Inherit::All } else { Inherit::Threads };
                self.processes_and_threads(processes, inherit, threads)?;
            }
            Scope::Cpus { cpus, cgroup } => self.cpus(cpus, cgroup.as_ref())?,
        }
        Ok(self.attached)
    }

    fn processes_and_threads(&mut self, processes: &[Pid], inherit: Inherit, threads: &[Task]) -> Result<(), Error> {
        let single: BTreeSet<_> = threads.iter().copied().filter(|task| !processes.contains(&task.pid)).collect();
        let pids: BTreeSet<_> = processes.iter().copied().chain(single.iter().map(|task| task.pid)).collect();
        let sampling = self.sampling.clone();
        let mut seen = HashSet::new();
        // A thread that starts before its parent has events inherits none, so look again until nothing is new.
        for round in 0..MAX_ROUNDS {
            let mut new: Vec<_> = pids.iter().flat_map(|&pid| procfs::threads(pid)).collect();
            new.retain(|&task| !is_profiler_thread(task) && seen.insert(task));
            if new.is_empty() {
                break;
            }
            self.attached.may_repeat |= round > 0;
            let (whole, siblings): (Vec<_>, Vec<_>) = new.into_iter().partition(|task| processes.contains(&task.pid));
            let named: Vec<_> = siblings.iter().copied().filter(|task| single.contains(task)).collect();
            self.thread_count = self.thread_count.max(whole.len() + named.len());
            let events_on_each_cpu = (whole.len() + named.len()) * sampling.len() + siblings.len();
            let guards = whole.len();
            self.reserve(events_on_each_cpu * self.rings.len() + guards)?;

            for (tasks, inherit) in [(whole, inherit), (named, Inherit::No)] {
                for task in tasks {
                    if self.thread(task, &sampling, inherit)? {
                        self.attached.tasks.push(task);
                    }
                }
            }
            // An event sees only its own thread's mappings, so a single thread's siblings need trackers.
            for task in siblings {
                self.thread(task, &[Role::Tracker], Inherit::Threads)?;
            }
        }
        Ok(())
    }

    /// Returns whether the thread was still there.
    fn thread(&mut self, task: Task, roles: &[Role], inherit: Inherit) -> Result<bool, Error> {
        match self.open_on_thread(task.tid, roles, inherit) {
            Ok(()) => Ok(true),
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(false),
            // A thread that is exiting has lost its memory, and with that its owner's right to it.
            Err(_) if procfs::stat(task).is_none_or(|stat| stat.is_exiting()) => Ok(false),
            Err(cause) => Err(Error::Open(Subject::Thread(task), cause)),
        }
    }

    fn open_on_thread(&mut self, tid: Tid, roles: &[Role], inherit: Inherit) -> io::Result<()> {
        let to_threads_only = inherit == Inherit::Threads && self.granted.inherits_by_thread;
        if inherit != Inherit::No && roles.contains(&Role::Main) {
            let mut guard = dummy();
            if self.granted.inherits_guards {
                make_inherited_guard(&mut guard);
                guard.set_inherit_thread(to_threads_only.into());
            }
            self.attached.guards.push(EventFd::open(&guard, Follow::Thread(tid), None)?);
        }
        for &role in roles {
            let mut attr = self.granted.attr(role, self.thread_count);
            attr.set_enable_on_exec(self.from_exec.into());
            attr.set_inherit((inherit != Inherit::No).into());
            attr.set_inherit_thread(to_threads_only.into());
            for ring in 0..self.rings.len() {
                self.open(attr, role, Follow::Thread(tid), ring)?;
            }
        }
        Ok(())
    }

    fn cpus(&mut self, sampled: &[u32], cgroup: Option<&File>) -> Result<(), Error> {
        self.reserve(self.rings.len() * self.sampling.len())?;
        let follow = cgroup.map_or(Follow::Everything, |folder| Follow::Cgroup(folder.as_fd()));
        for ring in 0..self.rings.len() {
            let cpu = self.rings[ring].0;
            // A process may map its code on one CPU and run it on another.
            let roles = if sampled.contains(&cpu) { self.sampling.clone() } else { vec![Role::Tracker] };
            for role in roles {
                let mut attr = self.granted.attr(role, self.thread_count);
                attr.set_exclude_idle((role == Role::Main && self.granted.event.kind == EventKind::Clock).into());
                self.open(attr, role, follow, ring).map_err(|cause| Error::Open(Subject::Cpu(cpu), cause))?;
            }
        }
        Ok(())
    }

    fn open(&mut self, attr: perf_event_attr, role: Role, follow: Follow<'_>, ring: usize) -> io::Result<()> {
        let (cpu, ring) = self.rings[ring];
        let pmu = if role == Role::Main { self.pmus.config_bits(cpu) } else { 0 };
        let fd = match EventFd::open(&perf_event_attr { config: attr.config | pmu, ..attr }, follow, Some(cpu)) {
            // Arm's PMUs on older kernels refuse to be named, and are picked by the CPU instead.
            Err(_) if pmu != 0 => EventFd::open(&attr, follow, Some(cpu))?,
            opened => opened?,
        };
        fd.redirect(&ring.owner)?;
        self.attached.events.push(Opened { id: fd.id()?, fd, role, cpu });
        Ok(())
    }

    fn reserve(&self, events: usize) -> Result<(), Error> {
        let needed = procfs::open_descriptors() + events as u64 + SPARE_DESCRIPTORS;
        sys::reserve_descriptors(needed).map_err(|limit| Error::Descriptors { needed, limit })
    }
}
