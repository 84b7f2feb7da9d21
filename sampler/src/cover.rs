//! Finds the cgroup and the CPUs on which events have to be open, to see all that some threads do.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use crate::config::dummy;
use crate::fd::{EventFd, Follow};
use crate::ids::Task;
use crate::{procfs, sys};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cover {
    /// Its folder. `None` stands for the whole machine.
    pub cgroup: Option<PathBuf>,
    pub cpus: Vec<u32>,
}

impl Cover {
    pub fn of(threads: &[Task], online: &[u32]) -> Self {
        let mut unused: BTreeSet<_> = procfs::isolated_cpus().into_iter().collect();
        for task in threads {
            if unused.is_empty() {
                break;
            }
            for cpu in sys::affinity(task.tid).unwrap_or_default() {
                unused.remove(&cpu);
            }
        }
        let cgroup = folder_around(threads).filter(|folder| takes_events(folder, online));
        Self { cgroup, cpus: online.iter().copied().filter(|cpu| !unused.contains(cpu)).collect() }
    }

    /// Whether events on this see all that events on `other` would.
    pub fn includes(&self, other: &Self) -> bool {
        let has_cgroup = match (&self.cgroup, &other.cgroup) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(own), Some(others)) => others.starts_with(own),
        };
        has_cgroup && other.cpus.iter().all(|cpu| self.cpus.contains(cpu))
    }
}

/// The innermost cgroup that holds all those threads, unless that is the machine's root or is out of reach.
fn folder_around(threads: &[Task]) -> Option<PathBuf> {
    let root = procfs::perf_cgroup_root()?;
    let mut common: Option<PathBuf> = None;
    for path in cgroups_of(threads, &root) {
        // A path outside this cgroup namespace begins with `/..`.
        if path.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        common = Some(match &common {
            Some(common) => common_ancestor(common, &path),
            None => path,
        });
    }
    let common = common?;
    let inner = common.strip_prefix("/").ok()?;
    let folder = root.join(inner);
    // A container's cgroup is `/` in its namespace. Only the machine's own root lacks this file.
    let is_machines_root = inner.as_os_str().is_empty() && !folder.join("cgroup.type").exists();
    (!is_machines_root).then_some(folder)
}

/// The cgroups that those threads are in. Asking each thread takes three system calls, so one that is asked speaks for
/// all that its cgroup lists.
fn cgroups_of(threads: &[Task], root: &Path) -> BTreeSet<PathBuf> {
    let mut cgroups = BTreeSet::new();
    let mut placed = BTreeSet::new();
    for &task in threads {
        if placed.contains(&task.tid) {
            continue;
        }
        let Some(path) = procfs::perf_cgroup(task) else { continue };
        if cgroups.insert(path.clone())
            && let Ok(inner) = path.strip_prefix("/")
        {
            // In a container, the path may lead to another cgroup's folder.
            let members = procfs::cgroup_threads(&root.join(inner));
            if members.contains(&task.tid) {
                placed.extend(members);
            }
        }
    }
    cgroups
}

/// A cgroup takes none if the kernel keeps no state of the `perf_event` controller for it.
fn takes_events(folder: &Path, online: &[u32]) -> bool {
    let Ok(folder) = File::open(folder) else { return false };
    EventFd::open(&dummy(), Follow::Cgroup(folder.as_fd()), online.first().copied()).is_ok()
}

fn common_ancestor(first: &Path, second: &Path) -> PathBuf {
    first.ancestors().find(|ancestor| second.starts_with(ancestor)).unwrap_or(first).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_covers_those_below_it_and_not_those_with_longer_names() {
        let cover = |path: &str| Cover { cgroup: Some(path.into()), cpus: vec![0] };
        assert!(cover("/a/node").includes(&cover("/a/node/vm")));
        assert!(!cover("/a/node").includes(&cover("/a/node2")));
        assert!(!cover("/a").includes(&Cover { cpus: vec![0, 1], ..cover("/a") }));
        assert_eq!(common_ancestor("/a/node".as_ref(), "/a/node2/vm".as_ref()), Path::new("/a"));
    }
}
