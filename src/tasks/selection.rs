//! Which threads belong in the profile, and under what name.

use nperf_sampler::THREAD_PREFIX;

use crate::base::{Glob, Pid};

#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// If there are any, a thread's name must match one.
    pub names: Vec<Glob>,
    /// Leave out every other process.
    pub only_pid: Option<Pid>,
    /// Leave out the profilers' own threads in this process.
    pub own_pid: Option<Pid>,
    /// Some processes are known only for single threads of theirs.
    pub has_single_threads: bool,
    /// The other threads of those processes write no records.
    pub misses_siblings: bool,
    /// Processes go by their command lines.
    pub reads_titles: bool,
}

impl Selection {
    /// Whether some threads of a sampled process may be left out at the user's wish.
    pub fn is_partial(&self) -> bool {
        self.has_single_threads || !self.names.is_empty()
    }

    pub(super) fn wants(&self, pid: Pid, thread_name: &str) -> bool {
        let matches_a_name = self.names.is_empty() || self.names.iter().any(|glob| glob.matches(thread_name));
        let is_profilers_own = self.own_pid == Some(pid) && thread_name.starts_with(THREAD_PREFIX);
        matches_a_name && self.only_pid.is_none_or(|only| only == pid) && !is_profilers_own
    }
}
