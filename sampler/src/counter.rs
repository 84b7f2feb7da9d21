//! Counts events without sampling them.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use perf_event_open_sys::bindings::*;

use crate::config::dummy;
use crate::error::{Error, Subject};
use crate::event::{Coverage, Event, EventKind};
use crate::fd::{EventFd, Follow};
use crate::ids::Task;
use crate::scope::Scope;
use crate::{procfs, sys};

/// For /proc, an output and a command's pipes.
const SPARE_DESCRIPTORS: u64 = 32;

/// Where an event is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// In this thread, and in those that inherit from it.
    Thread(Task),
    /// On this CPU.
    Cpu(u32),
}

/// Whether a thread's counters also count the threads and processes that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inheritance {
    /// They do.
    On,
    /// They do not.
    Off,
}

/// What a counter has counted, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The events.
    pub count: u64,
    /// How long it should have counted. For a thread, this passes only while that runs.
    pub enabled: Duration,
    /// How long it did, which is less if it had to take turns on the PMU.
    pub running: Duration,
}

impl Reading {
    /// The sum of two.
    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            enabled: self.enabled.saturating_add(other.enabled),
            running: self.running.saturating_add(other.running),
        }
    }

    /// What has been added since an earlier one.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

/// The threads or CPUs of a scope, on all of which this user may count.
pub struct Places<'a> {
    list: Vec<Place>,
    cgroup: Option<&'a File>,
    starts_at_exec: bool,
    inheritance: Inheritance,
    may_count_kernel: bool,
}

impl<'a> Places<'a> {
    /// Leaves out the threads that are gone, and makes room for the descriptors of so many counters.
    pub fn of(scope: &'a Scope, inheritance: Inheritance, counters: usize) -> Result<Self, Error> {
        let mut attr = dummy();
        EventFd::open(&attr, Follow::CallingThread, None).map_err(|cause| Error::Open(Subject::Itself, cause))?;
        attr.set_exclude_kernel(0);
        let may_count_kernel = EventFd::open(&attr, Follow::CallingThread, None).is_ok();

        let (candidates, cgroup): (Vec<_>, _) = match scope {
            Scope::Cpus { cpus, cgroup } => (cpus.iter().copied().map(Place::Cpu).collect(), cgroup.as_ref()),
            _ => (scope.threads().into_iter().map(Place::Thread).collect(), None),
        };
        let needed = procfs::open_descriptors() + SPARE_DESCRIPTORS + (candidates.len() * counters) as u64;
        sys::reserve_descriptors(needed).map_err(|limit| Error::Descriptors { needed, limit })?;

        let starts_at_exec = scope.starts_at_exec();
        let mut places = Self { list: Vec::new(), cgroup, starts_at_exec, inheritance, may_count_kernel };
        // An event that every kernel has tells a place that is closed from an event that the machine lacks.
        for place in candidates {
            match open_at(dummy(), place, cgroup) {
                Ok(_) => places.list.push(place),
                Err(cause) if is_gone(place, &cause) => {}
                Err(cause) => return Err(Error::Open(subject_of(place), cause)),
            }
        }
        Ok(places)
    }

    /// The threads among them.
    pub fn threads(&self) -> Vec<Task> {
        let thread_of = |place: &Place| if let Place::Thread(task) = place { Some(*task) } else { None };
        self.list.iter().filter_map(thread_of).collect()
    }

    /// Opens an event wherever it applies, as yet without counting. If the kernel may not be counted, it is left out.
    pub fn open(&self, event: &Event) -> Result<Counter, Error> {
        // A count of switches in user code is 0, and perf shows it so. One of a tracepoint would mislead.
        let is_pointless = !event.user || (event.kind == EventKind::Tracepoint && event.needs_kernel());
        if is_pointless && !self.may_count_kernel {
            return Err(Error::KernelDenied(Box::new(event.clone())));
        }
        let counts_kernel = event.kernel && self.may_count_kernel;
        let mut attr = perf_event_attr::default();
        Event { kernel: counts_kernel, ..event.clone() }.write_to(&mut attr);
        attr.read_format = (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attr.set_disabled(1);

        let is_uncore = matches!(event.coverage, Coverage::Uncore(_));
        let cgroup = if is_uncore { None } else { self.cgroup };
        let starts_at_exec = self.starts_at_exec && !is_uncore;
        attr.set_enable_on_exec(starts_at_exec.into());

        let mut counter = Counter { counts_kernel, starts_at_exec, parts: Vec::new() };
        for place in self.for_event(event) {
            let inherits = self.inheritance == Inheritance::On && matches!(place, Place::Thread(_));
            attr.set_inherit(inherits.into());
            match open_at(attr, place, cgroup) {
                Ok(fd) => counter.parts.push((place, Some(fd))),
                Err(cause) if is_gone(place, &cause) => {}
                Err(cause) if is_unsupported(&cause) => counter.parts.push((place, None)),
                Err(cause) => return Err(Error::Open(subject_of(place), cause)),
            }
        }
        Ok(counter)
    }

    fn for_event(&self, event: &Event) -> Vec<Place> {
        // What lies outside the cores can be counted only for the whole machine.
        if let Coverage::Uncore(cpus) = &event.coverage {
            return cpus.iter().copied().map(Place::Cpu).collect();
        }
        let applies = |place: &Place| !matches!(*place, Place::Cpu(cpu) if !event.opens_on(cpu));
        self.list.iter().copied().filter(applies).collect()
    }
}

fn open_at(attr: perf_event_attr, place: Place, cgroup: Option<&File>) -> io::Result<EventFd> {
    match (place, cgroup) {
        (Place::Thread(task), _) => EventFd::open(&attr, Follow::Thread(task.tid), None),
        (Place::Cpu(cpu), Some(folder)) => EventFd::open(&attr, Follow::Cgroup(folder.as_fd()), Some(cpu)),
        (Place::Cpu(cpu), None) => EventFd::open(&attr, Follow::Everything, Some(cpu)),
    }
}

fn subject_of(place: Place) -> Subject {
    match place {
        Place::Thread(task) => Subject::Thread(task),
        Place::Cpu(cpu) => Subject::Cpu(cpu),
    }
}

fn is_gone(place: Place, cause: &io::Error) -> bool {
    let Place::Thread(task) = place else { return false };
    match cause.raw_os_error() {
        Some(libc::ESRCH) => true,
        // A thread that is exiting has lost its memory, and with that its owner's right to it.
        Some(libc::EACCES) => procfs::stat(task).is_none_or(|stat| stat.is_exiting()),
        _ => false,
    }
}

fn is_unsupported(cause: &io::Error) -> bool {
    let refusals = [libc::ENOENT, libc::EINVAL, libc::EOPNOTSUPP, libc::ENODEV, libc::ENXIO, libc::ENOSYS];
    cause.raw_os_error().is_some_and(|errno| refusals.contains(&errno))
}

/// One event, counted in several places.
pub struct Counter {
    /// False if that was not asked for, or is denied.
    pub counts_kernel: bool,
    starts_at_exec: bool,
    /// There is no descriptor where the machine lacks the event.
    parts: Vec<(Place, Option<EventFd>)>,
}

impl Counter {
    /// Begins to count, unless a command's `exec` is to do that.
    pub fn start(&self) -> io::Result<()> {
        if self.starts_at_exec {
            return Ok(());
        }
        self.parts.iter().flat_map(|(_, fd)| fd).try_for_each(|fd| fd.set_enabled(true))
    }

    /// The totals so far, or `None` where the machine lacks the event. Threads that have exited are included.
    pub fn read(&self) -> Vec<(Place, Option<Reading>)> {
        self.parts.iter().map(|(place, fd)| (*place, fd.as_ref().map(read))).collect()
    }
}

/// A counter that the kernel has given up on reads as empty, and so as one that never ran.
fn read(fd: &EventFd) -> Reading {
    let mut words = [[0; 8]; 3];
    let _ = rustix::io::read(fd, words.as_flattened_mut());
    let [count, enabled, running] = words.map(u64::from_ne_bytes);
    Reading { count, enabled: Duration::from_nanos(enabled), running: Duration::from_nanos(running) }
}
