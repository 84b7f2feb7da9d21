//! Whose execution is sampled.

use std::fs::File;

use crate::ids::{Pid, Task};
use crate::procfs;
use crate::thread::is_profiler_thread;

/// The targets of a sampler.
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

impl Scope {
    /// The processes whose threads are all sampled, the later ones too.
    pub(crate) fn processes(&self) -> &[Pid] {
        match self {
            Self::Launched { pid, .. } => std::slice::from_ref(pid),
            Self::Tasks { processes, .. } => processes,
            Self::Cpus { .. } => &[],
        }
    }

    /// The threads that are sampled without the rest of their process.
    pub(crate) fn single_threads(&self) -> Vec<Task> {
        let Self::Tasks { processes, threads, .. } = self else { return Vec::new() };
        threads.iter().copied().filter(|task| !processes.contains(&task.pid)).collect()
    }

    /// The threads that those processes have now.
    pub(crate) fn threads_of_processes(&self) -> Vec<Task> {
        let threads = self.processes().iter().flat_map(|&pid| procfs::threads(pid));
        threads.filter(|&task| !is_profiler_thread(task)).collect()
    }

    pub(crate) fn threads(&self) -> Vec<Task> {
        [self.threads_of_processes(), self.single_threads()].concat()
    }

    pub(crate) fn follows_children(&self) -> bool {
        !matches!(self, Self::Tasks { children: false, .. })
    }

    pub(crate) fn starts_at_exec(&self) -> bool {
        matches!(self, Self::Launched { from_exec: true, .. })
    }
}
