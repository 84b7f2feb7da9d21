//! A machine whose answers a test sets, so that the stages can be tested without a kernel.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use nperf_sampler::FileIdentity;
use nperf_sampler::procfs::{BlockedAt, Stat, parse_maps};

use super::traits::{Files, Machine, MappedFile, Memory, Proc, mapped_path};
use crate::base::{Pid, ProcessAddress, Task, Tid, Time, lock};

/// A clone sets the same answers.
#[derive(Clone, Default)]
pub(crate) struct Script(Arc<Mutex<Answers>>);

#[derive(Default)]
struct Answers {
    now: Time,
    threads: BTreeMap<Task, Stat>,
    maps: String,
    /// Each thread's stack, and the address of its first byte.
    stacks: BTreeMap<Tid, (ProcessAddress, Vec<u8>)>,
    blocked: BTreeMap<Tid, BlockedAt>,
}

impl Script {
    pub fn machine(&self) -> Machine {
        let script = Arc::new(self.clone());
        Machine { proc: script.clone(), memory: script.clone(), files: script }
    }

    pub fn set_now(&self, now: Time) {
        lock(&self.0).now = now;
    }

    /// `state` is the letter in its `stat` file.
    pub fn set_thread(&self, task: Task, name: &str, state: u8) {
        lock(&self.0).threads.insert(task, Stat { name: name.into(), state, ..Stat::default() });
    }

    /// The `maps` file of every process.
    pub fn set_maps(&self, text: &str) {
        lock(&self.0).maps = text.into();
    }

    pub fn set_stack(&self, tid: Tid, start: ProcessAddress, bytes: &[u8]) {
        lock(&self.0).stacks.insert(tid, (start, bytes.into()));
    }

    /// `None` means that the thread is running.
    pub fn set_blocked(&self, tid: Tid, place: Option<BlockedAt>) {
        let blocked = &mut lock(&self.0).blocked;
        match place {
            Some(place) => blocked.insert(tid, place),
            None => blocked.remove(&tid),
        };
    }
}

impl Proc for Script {
    fn now(&self) -> Time {
        lock(&self.0).now
    }

    fn threads(&self, pid: Pid) -> Vec<Task> {
        lock(&self.0).threads.keys().copied().filter(|task| task.pid == pid).collect()
    }

    fn stat(&self, task: Task) -> Option<Stat> {
        lock(&self.0).threads.get(&task).cloned()
    }

    fn maps(&self, _: Tid) -> io::Result<Vec<u8>> {
        Ok(lock(&self.0).maps.clone().into())
    }

    fn blocked_at(&self, task: Task) -> io::Result<Option<BlockedAt>> {
        Ok(lock(&self.0).blocked.get(&task.tid).copied())
    }
}

impl Memory for Script {
    /// Memory below a thread's stack reads as zeros, and a thread with no stack may not be read.
    fn read(&self, tid: Tid, address: ProcessAddress, into: &mut [u8]) -> io::Result<usize> {
        let answers = lock(&self.0);
        let (start, stack) = answers.stacks.get(&tid).ok_or(io::ErrorKind::PermissionDenied)?;
        let len = into.len().min((start.0 + stack.len() as u64).saturating_sub(address.0) as usize);
        for (address, byte) in (address.0..).zip(&mut into[..len]) {
            *byte = address.checked_sub(start.0).map_or(0, |offset| stack[offset as usize]);
        }
        Ok(len)
    }
}

impl Files for Script {
    fn mapped_at(&self, _: Tid, range: &Range<ProcessAddress>) -> Option<MappedFile> {
        let answers = lock(&self.0);
        let map = parse_maps(answers.maps.as_bytes()).find(|map| (map.start..map.end()) == *range)?;
        let FileIdentity::Inode(inode) = map.identity else { return None };
        Some(MappedFile { path: mapped_path(&map).into(), inode: Some(inode) })
    }
}
