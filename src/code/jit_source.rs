//! What one process has written about its generated code. The children that it forks read this too.

use std::ops::Range;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use nperf_sampler::Mmap;
use nperf_symbolize::{Fork, JitCode};

use super::jit_files::{Finding, JitFiles};
use super::objects::Owner;
use crate::base::{Notice, ProcessAddress, Task, Time, Timer};
use crate::machine::Machine;
use crate::profile::tables::LocationId;

/// How often to look for a perf map.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) type SharedSource = Arc<RwLock<JitSource>>;

#[derive(Default)]
pub(super) struct JitSource {
    pub code: JitCode,
    pub files: JitFiles,
    /// Grows whenever new code has been read.
    pub version: u64,
    /// Nothing more is read, since the process's id may have gone to another.
    pub is_closed: bool,
    /// What its descendants sampled and left without a name, which it may yet write.
    pub orphans: Vec<Orphan>,
    pub notices: Vec<Notice>,
    refreshed_at: Time,
    search_timer: Timer,
}

/// A location in inherited code, from a process that has ended.
pub(super) struct Orphan {
    pub location: LocationId,
    pub address: ProcessAddress,
    pub fork: Fork,
}

/// A process that another has inherited generated code from.
#[derive(Clone)]
pub(super) struct Ancestor {
    pub source: SharedSource,
    pub owner: Owner,
    pub fork: Fork,
    /// Where it had generated code at the fork, in order.
    pub regions: Arc<[Range<ProcessAddress>]>,
}

impl Ancestor {
    pub fn had_code_at(&self, address: ProcessAddress) -> bool {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).is_some_and(|region| region.contains(&address))
    }
}

impl JitSource {
    pub fn open_dump(&mut self, map: &Mmap<'_>, task: Task, machine: &Machine) {
        match self.files.open_dump(map, task, machine) {
            Ok(Some(file)) => self.code.add_jitdump(file),
            Ok(None) => {}
            Err(notice) => self.notices.push(notice),
        }
    }

    /// Reads what the runtime has written up to `now`.
    pub fn refresh(&mut self, owner: Owner, now: Time, machine: &Machine) {
        if self.is_closed || now == self.refreshed_at {
            return;
        }
        self.refreshed_at = now;
        if self.search_timer.is_due(SEARCH_INTERVAL, now) {
            self.look_for_perf_map(owner, machine);
        }
        self.version += u64::from(self.code.refresh(now.as_nanos(), false));
    }

    /// Reads the files for the last time. Returns whether the process is still running.
    pub fn read_to_end(&mut self, owner: Owner, now: Time, machine: &Machine) -> bool {
        self.look_for_perf_map(owner, machine);
        let is_running = |task| machine.proc.stat(task).is_some_and(|stat| !stat.is_exiting());
        let goes_on = owner.status.is_some() && machine.proc.threads(owner.task.pid).into_iter().any(is_running);
        // Half a record is damage only if its writer is gone.
        let writer_is_gone = !goes_on;
        self.version += u64::from(self.code.refresh(now.as_nanos(), writer_is_gone));
        self.is_closed = true;
        goes_on
    }

    fn look_for_perf_map(&mut self, owner: Owner, machine: &Machine) {
        let finding = self.files.find_perf_map(owner, machine);
        self.follow_perf_map(finding);
    }

    pub fn follow_perf_map(&mut self, finding: Finding) {
        match finding {
            Ok(Some(file)) => self.code.set_perf_map(file),
            Ok(None) => {}
            Err(notice) => self.notices.push(notice),
        }
    }
}
