//! An event for each role and CPU, on whatever runs there in one cgroup or on the whole machine.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::opener::{CpuOutput, Opener};
use crate::config::Role;
use crate::cover::Cover;
use crate::error::{Error, Subject};
use crate::event::EventKind;
use crate::fd::Follow;
use crate::ids::{EventId, Task};
use crate::members::Members;
use crate::procfs;
use crate::scope::Scope;

pub(crate) struct PerCpu {
    outputs: Vec<CpuOutput>,
    events: Vec<EventId>,
    /// The events from before the cover last changed. Their last records may still be on their way.
    replaced: Vec<EventId>,
    /// These two are there if the targets are processes or threads.
    cover: Option<Cover>,
    pub members: Option<Arc<Members>>,
}

impl PerCpu {
    /// Also returns the threads that were there to be sampled, if the targets are processes or threads.
    pub fn open(opener: &mut Opener, scope: &Scope, online: &[u32]) -> Result<(Self, Vec<Task>), Error> {
        let outputs = opener.map_cpu_rings(online)?;
        let mut layout = Self { outputs, events: Vec::new(), replaced: Vec::new(), cover: None, members: None };
        if let Scope::Cpus { cpus, cgroup } = scope {
            layout.events = layout.open_events(opener, cgroup.as_ref(), cpus)?;
            return Ok((layout, Vec::new()));
        }

        let mut tasks = scope.threads();
        tasks.retain(|&task| scope.processes().contains(&task.pid) || procfs::stat(task).is_some());
        let members = Members::new(scope.follows_children());
        for &pid in scope.processes() {
            members.add_process(pid);
        }
        for task in scope.single_threads() {
            members.add_thread(task);
        }
        layout.members = Some(Arc::new(members));
        layout.set_cover(opener, Cover::of(&tasks, online))?;
        Ok((layout, tasks))
    }

    /// Opens the events anew if some of these threads are out of their sight. Returns whether it did.
    pub fn cover(&mut self, opener: &mut Opener, threads: &[Task]) -> Result<bool, Error> {
        let cpus: Vec<_> = self.outputs.iter().map(|output| output.cpu).collect();
        let needed = Cover::of(threads, &cpus);
        // Threads that have all exited are in no cgroup.
        let is_any_left = threads.iter().any(|&task| procfs::stat(task).is_some_and(|stat| !stat.is_exiting()));
        if !is_any_left || self.cover.as_ref().is_none_or(|cover| cover.includes(&needed)) {
            return Ok(false);
        }
        self.set_cover(opener, needed)?;
        Ok(true)
    }

    /// Whether the events interrupt every process on the machine, though only some are targets.
    pub fn interrupts_everything(&self) -> bool {
        self.cover.as_ref().is_some_and(|cover| cover.cgroup.is_none())
    }

    fn set_cover(&mut self, opener: &mut Opener, cover: Cover) -> Result<(), Error> {
        for id in self.replaced.drain(..) {
            opener.events.close(id);
        }
        let folder = cover.cgroup.as_ref().map(File::open).transpose();
        let folder = folder.map_err(|cause| Error::Os("open the targets' cgroup", cause))?;
        let events = self.open_events(opener, folder.as_ref(), &cover.cpus)?;
        if opener.events.is_enabled() && self.cover.is_some() {
            opener.events.set_enabled(&self.events, false);
            opener.events.set_enabled(&events, true);
        }
        self.replaced = std::mem::replace(&mut self.events, events);
        self.cover = Some(cover);
        Ok(())
    }

    fn open_events(&self, opener: &mut Opener, cgroup: Option<&File>, sampled: &[u32]) -> Result<Vec<EventId>, Error> {
        let follow = cgroup.map_or(Follow::Everything, |folder| Follow::Cgroup(folder.as_fd()));
        let mut events = Vec::new();
        let isolated = procfs::isolated_cpus();
        for output in &self.outputs {
            let roles = if sampled.contains(&output.cpu) {
                opener.roles_on(output.cpu)
            } else if isolated.contains(&output.cpu) {
                // Even opening an event would interrupt it.
                Vec::new()
            } else {
                // A process may map its code on one CPU and run it on another.
                vec![Role::Tracker]
            };
            for role in roles {
                let mut attr = opener.granted.attr(role, 1);
                let is_clock =
                    opener.granted.sampled(role).is_some_and(|sampled| sampled.event.kind == EventKind::Clock);
                attr.set_exclude_idle(is_clock.into());
                match opener.open_on_cpu(attr, role, follow, output) {
                    Ok(id) => events.push(id),
                    // It has gone offline since it was listed.
                    Err(cause) if cause.raw_os_error() == Some(libc::ENODEV) => {}
                    Err(cause) => return Err(Error::Open(Subject::Cpu(output.cpu), cause)),
                }
            }
        }
        Ok(events)
    }
}
