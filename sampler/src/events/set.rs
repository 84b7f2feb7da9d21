//! A sampler's open events, by their ids.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::config::Role;
use crate::fd::{Counts, EventFd};
use crate::ids::{EventId, Tid};
use crate::{procfs, sys};

/// Where an event can be running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Cpu(u32),
    /// Wherever this thread is.
    Thread(Tid),
}

struct Opened {
    fd: Arc<EventFd>,
    role: Role,
    reach: Reach,
}

pub(crate) struct EventSet {
    open: FxHashMap<EventId, Opened>,
    /// What the events that have been closed had counted, in each role that samples.
    closed: FxHashMap<Role, Counts>,
    /// Whether the events may be running.
    is_enabled: bool,
    isolated_cpus: Vec<u32>,
}

impl EventSet {
    /// Events that are `enabled_at_exec` start by themselves.
    pub fn new(enabled_at_exec: bool) -> Self {
        let isolated_cpus = procfs::isolated_cpus();
        Self { open: FxHashMap::default(), closed: FxHashMap::default(), is_enabled: enabled_at_exec, isolated_cpus }
    }

    pub fn add(&mut self, fd: Arc<EventFd>, role: Role, reach: Reach) -> io::Result<EventId> {
        let id = fd.id()?;
        self.open.insert(id, Opened { fd, role, reach });
        Ok(id)
    }

    pub fn close(&mut self, id: EventId) {
        if let Some(event) = self.open.remove(&id)
            && matches!(event.role, Role::Main | Role::Further(_))
        {
            let closed = self.closed.entry(event.role).or_default();
            *closed = closed.plus(event.fd.counts().unwrap_or_default());
        }
    }

    pub fn get(&self, id: EventId) -> Option<(Role, Reach)> {
        self.open.get(&id).map(|event| (event.role, event.reach))
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn set_all_enabled(&mut self, enabled: bool) {
        self.is_enabled = enabled;
        self.set_enabled(self.open.keys(), enabled);
    }

    pub fn set_enabled<'a>(&self, ids: impl IntoIterator<Item = &'a EventId>, enabled: bool) {
        for event in ids.into_iter().filter_map(|id| self.open.get(id)) {
            // This fails only for an event whose thread or PMU is gone.
            let _ = event.fd.set_enabled(enabled);
        }
    }

    pub fn has_isolated_cpus(&self) -> bool {
        !self.isolated_cpus.is_empty()
    }

    /// The sum for the events in a role and their inherited copies, past and present. This interrupts the CPUs where
    /// they run.
    pub fn counts(&self, role: Role) -> Counts {
        self.counts_of(role, |_| true)
    }

    /// The same, less the events that may be running on an isolated CPU.
    pub fn counts_without_disturbing(&self, role: Role) -> Counts {
        if !self.is_enabled || !self.has_isolated_cpus() {
            return self.counts(role);
        }
        let is_isolated = |cpu: &u32| self.isolated_cpus.contains(cpu);
        self.counts_of(role, |reach| match reach {
            Reach::Cpu(cpu) => !is_isolated(&cpu),
            Reach::Thread(tid) => !sys::affinity(tid).unwrap_or_default().iter().any(is_isolated),
        })
    }

    fn counts_of(&self, role: Role, may_read: impl Fn(Reach) -> bool) -> Counts {
        let open = self.open.values().filter(|event| event.role == role && may_read(event.reach));
        let closed = self.closed.get(&role).copied().unwrap_or_default();
        open.filter_map(|event| event.fd.counts().ok()).fold(closed, Counts::plus)
    }
}
