//! Finds the threads of a process in a PID namespace of its own, by the ids that they know themselves by.

use rustc_hash::FxHashMap;

use crate::base::{Pid, Tid};
use crate::machine::Proc;

pub(super) struct OuterTids {
    pid: Pid,
    /// `None` if the process has the same ids as the profiler.
    by_inner: Option<FxHashMap<Tid, Tid>>,
}

impl OuterTids {
    pub fn of(pid: Pid, proc: &dyn Proc) -> Self {
        let is_apart = proc.status(pid.main_thread()).is_some_and(|status| status.inner_pid != pid);
        Self { pid, by_inner: is_apart.then(FxHashMap::default) }
    }

    pub fn unchanged(pid: Pid) -> Self {
        Self { pid, by_inner: None }
    }

    pub fn get(&self, inner: Tid) -> Option<Tid> {
        self.by_inner.as_ref().map_or(Some(inner), |by_inner| by_inner.get(&inner).copied())
    }

    /// Looks for threads that have come and gone.
    pub fn refresh(&mut self, proc: &dyn Proc) {
        let Some(by_inner) = &mut self.by_inner else { return };
        let known: FxHashMap<Tid, Tid> = by_inner.drain().map(|(inner, outer)| (outer, inner)).collect();
        let inner_of = |tid| known.get(&tid).copied().or_else(|| Some(proc.status(tid)?.inner_tid));
        by_inner.extend(proc.threads(self.pid).into_iter().filter_map(|task| Some((inner_of(task.tid)?, task.tid))));
    }
}
