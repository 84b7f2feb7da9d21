//! An event for each role, thread and CPU, which the kernel passes on to new threads. All write to that CPU's ring.

use std::collections::HashSet;
use std::io;

use super::guards::LateGuards;
use super::opener::{CpuOutput, Opener, was_there};
use crate::config::{dummy, make_inherited_guard};
use crate::error::{Error, Subject};
use crate::fd::{EventFd, Follow};
use crate::ids::{Task, Tid};
use crate::record::Record;
use crate::scope::Scope;
use crate::survey::SPARE_DESCRIPTORS;
use crate::{procfs, sys};

/// How often a process's threads are listed, at most. One that keeps starting threads always has new ones.
const MAX_ROUNDS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Inherit {
    No,
    Threads,
    All,
}

pub(crate) struct Inherited {
    outputs: Vec<CpuOutput>,
    starts_at_exec: bool,
    thread_count: usize,
    /// One for each thread whose events are inherited; see [`super::guards`].
    guards: Vec<EventFd>,
    /// Only on a kernel that needs them.
    late_guards: Option<LateGuards>,
    /// Some thread began while the events were being opened, and may have both inherited one and got its own.
    pub may_repeat: bool,
}

impl Inherited {
    /// Also returns the threads that were there to be sampled.
    pub fn open(opener: &mut Opener, scope: &Scope, cpus: &[u32]) -> Result<(Self, Vec<Task>), Error> {
        let mut layout = Self {
            outputs: opener.map_cpu_rings(cpus)?,
            starts_at_exec: scope.starts_at_exec(),
            thread_count: 1,
            guards: Vec::new(),
            late_guards: None,
            may_repeat: false,
        };
        let mut attached = layout.open_on_threads(opener, scope.single_threads(), Inherit::No)?;

        let inherit = if scope.follows_children() { Inherit::All } else { Inherit::Threads };
        let mut seen = HashSet::new();
        // A thread that starts before its parent has events inherits none, so look again until nothing is new.
        for round in 0..MAX_ROUNDS {
            let mut new = scope.threads_of_processes();
            new.retain(|&task| seen.insert(task));
            if new.is_empty() {
                break;
            }
            layout.may_repeat |= round > 0;
            attached.extend(layout.open_on_threads(opener, new, inherit)?);
        }
        if !opener.granted.inherits_guards && !layout.guards.is_empty() {
            layout.late_guards = Some(LateGuards::default());
        }
        Ok((layout, attached))
    }

    pub fn needs_records(&self) -> bool {
        self.late_guards.is_some()
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        if let Some(guards) = &mut self.late_guards {
            guards.observe(record);
        }
    }

    /// Returns the threads that were still there.
    fn open_on_threads(&mut self, opener: &mut Opener, tasks: Vec<Task>, inherit: Inherit) -> Result<Vec<Task>, Error> {
        self.thread_count = self.thread_count.max(tasks.len());
        let events = tasks.len() * (opener.granted.roles().len() * self.outputs.len() + 1);
        let needed = procfs::open_descriptors() + events as u64 + SPARE_DESCRIPTORS;
        sys::reserve_descriptors(needed).map_err(|limit| Error::Descriptors { needed, limit })?;

        let mut attached = Vec::new();
        for task in tasks {
            let outcome = self.open_on_thread(opener, task.tid, inherit);
            if was_there(task, outcome.map_err(|cause| Error::Open(Subject::Thread(task), cause)))? {
                attached.push(task);
            }
        }
        Ok(attached)
    }

    fn open_on_thread(&mut self, opener: &mut Opener, tid: Tid, inherit: Inherit) -> io::Result<()> {
        let to_threads_only = inherit == Inherit::Threads && opener.granted.inherits_by_thread;
        if inherit != Inherit::No {
            let mut guard = dummy();
            if opener.granted.inherits_guards {
                make_inherited_guard(&mut guard);
                guard.set_inherit_thread(to_threads_only.into());
            }
            self.guards.push(EventFd::open(&guard, Follow::Thread(tid), None)?);
        }
        for output in &self.outputs {
            for role in opener.roles_on(output.cpu) {
                let mut attr = opener.granted.attr(role, self.thread_count);
                attr.set_enable_on_exec(self.starts_at_exec.into());
                attr.set_inherit((inherit != Inherit::No).into());
                attr.set_inherit_thread(to_threads_only.into());
                opener.open_on_cpu(attr, role, Follow::Thread(tid), output)?;
            }
        }
        Ok(())
    }
}
