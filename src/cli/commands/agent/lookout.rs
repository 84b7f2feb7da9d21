//! Notices when a target that can come back has: a process of some name, or a cgroup.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nperf_sampler::procfs;

use crate::base::{Pid, Task};
use crate::profiler::find_cgroup;
use crate::profiler::targets::{Targets, has_name};

/// A process has its parent's name until it calls `exec`, so a new one is looked at each time for this long.
const YOUTH: Duration = Duration::from_secs(3);
/// The others take turns, this many each time while it has a target and while it has none. So the cost hardly depends
/// on how many the machine has.
const FEW_TURNS: usize = 4;
const MANY_TURNS: usize = 16;
/// Bounds a walk up the tree of processes, which may change meanwhile.
const MOST_ANCESTORS: usize = 64;

/// What of the targets is there.
pub(super) struct Found {
    /// Those that can be recorded now.
    pub targets: Targets,
    processes: BTreeSet<Pid>,
    /// A cgroup that is made again under its old name has another.
    cgroup_inode: Option<u64>,
    /// As the kernel gives the start of a process.
    uptime: Duration,
}

pub(super) struct Lookout {
    wanted: Targets,
    /// When each process was first seen, unless that was at the first look.
    seen: BTreeMap<Pid, Option<Instant>>,
    last_turn: Pid,
    /// The processes that had one of the names.
    named: BTreeMap<Pid, String>,
    has_started: bool,
}

impl Lookout {
    pub fn new(wanted: Targets) -> Self {
        Self { wanted, seen: BTreeMap::new(), last_turn: Pid::NONE, named: BTreeMap::new(), has_started: false }
    }

    /// What it waits for, if the targets can come back at all.
    pub fn description(&self) -> Option<String> {
        match &self.wanted.cgroup {
            Some(cgroup) => Some(format!("the cgroup {}", cgroup.display())),
            None if self.wanted.names.is_empty() => None,
            None => Some(format!("a process named {}", self.wanted.names.join(" or "))),
        }
    }

    /// A recording has begun, so each id that was given was right then. One that is gone is never taken up again.
    pub fn note_start(&mut self) {
        self.has_started = true;
    }

    /// `None` if there is nothing to record.
    pub fn look(&mut self) -> Option<Found> {
        let mut targets = self.wanted.clone();
        let mut cgroup_inode = None;
        if let Some(cgroup) = &targets.cgroup {
            cgroup_inode = Some(find_cgroup(cgroup).ok()?.metadata().ok()?.ino());
        }
        if !targets.names.is_empty() {
            self.look_at_processes();
            if self.has_started {
                self.wanted.pids.retain(|pid| procfs::status(pid.main_thread()).is_some());
                self.wanted.tids.retain(|&tid| procfs::status(tid).is_some());
                targets = self.wanted.clone();
            }
            targets.names.retain(|name| self.named.values().any(|found| found == name));
            if targets.is_empty() {
                return None;
            }
        }
        let processes = self.named.keys().copied().chain(targets.pids.iter().copied()).collect();
        Some(Found { targets, processes, cgroup_inode, uptime: procfs::uptime().unwrap_or_default() })
    }

    fn look_at_processes(&mut self) {
        let is_first_look = self.seen.is_empty();
        let now = Instant::now();
        let first_seen = |pid| self.seen.get(&pid).copied().unwrap_or((!is_first_look).then_some(now));
        self.seen = procfs::processes().into_iter().map(|pid| (pid, first_seen(pid))).collect();

        let turns = if self.named.is_empty() { MANY_TURNS } else { FEW_TURNS };
        let mut due: BTreeSet<Pid> = std::mem::take(&mut self.named).into_keys().collect();
        let is_young = |since: &Option<Instant>| is_first_look || since.is_some_and(|since| now - since < YOUTH);
        due.extend(self.seen.iter().filter(|(_, since)| is_young(since)).map(|(&pid, _)| pid));
        let later = self.seen.range((Bound::Excluded(self.last_turn), Bound::Unbounded));
        for (&pid, _) in later.chain(&self.seen).take(turns) {
            due.insert(pid);
            self.last_turn = pid;
        }
        for pid in due.into_iter().filter(|&pid| pid != Pid::own()) {
            if let Some(name) = self.wanted.names.iter().find(|name| has_name(pid, name)) {
                self.named.insert(pid, name.clone());
            }
        }
    }
}

impl Found {
    /// Whether a recording of these also has all that is there `now`.
    pub fn covers(&self, now: &Self) -> bool {
        self.cgroup_inode == now.cgroup_inode && now.processes.iter().all(|&pid| self.includes(pid))
    }

    /// A recording follows the children that its processes start.
    fn includes(&self, mut pid: Pid) -> bool {
        for _ in 0..MOST_ANCESTORS {
            if self.processes.contains(&pid) {
                return true;
            }
            match procfs::stat(Task::main(pid)) {
                Some(stat) if stat.start >= self.uptime || self.targets.with_children => pid = stat.parent,
                Some(_) => return false,
                // It has ended, and needs no recording. Only the tree's root has no parent.
                None => return pid != Pid::NONE,
            }
        }
        false
    }
}
