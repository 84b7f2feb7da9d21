//! Finds a process's jitdumps and its perf map, and makes sure that they are its own.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nperf_sampler::{FileIdentity, Mmap};
use nperf_symbolize::open_regular;

use super::objects::Owner;
use crate::base::{Notice, Task};
use crate::machine::{Machine, path_to};

/// A process has one for each runtime in it.
const MAX_DUMPS: usize = 16;

/// A runtime announces its jitdump by mapping it.
pub(crate) fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

/// What a search came to: a file that is new, nothing new, or a file that cannot be used.
pub(super) type Finding = Result<Option<File>, Notice>;

#[derive(Default)]
pub(super) struct JitFiles {
    dump_inodes: Vec<u64>,
    /// The device and inode of the perf map that was last followed or refused.
    perf_map: Option<(u64, u64)>,
    /// The process's own `/tmp`, held because a perf map may be written there as it exits.
    tmp: Option<File>,
    /// A file from before this is another process's.
    process_start: Option<SystemTime>,
}

impl JitFiles {
    pub fn has_perf_map(&self) -> bool {
        self.perf_map.is_some()
    }

    pub fn has_any(&self) -> bool {
        self.has_perf_map() || !self.dump_inodes.is_empty()
    }

    pub fn has_dump(&self, map: &Mmap<'_>) -> bool {
        matches!(map.identity, FileIdentity::Inode(inode) if self.dump_inodes.contains(&inode))
    }

    pub fn open_dump(&mut self, map: &Mmap<'_>, task: Task, machine: &Machine) -> Finding {
        let FileIdentity::Inode(inode) = map.identity else { return Ok(None) };
        if self.dump_inodes.contains(&inode) || self.dump_inodes.len() == MAX_DUMPS {
            return Ok(None);
        }
        self.dump_inodes.push(inode);
        // The inode shows that the process has this very file open, whoever owns it.
        let is_mapped = |file: &File| file.metadata().is_ok_and(|facts| facts.ino() == inode);
        let mut files = machine.files.paths_to(map, task).filter_map(|path| open_regular(&path, None).ok());
        match files.find(is_mapped) {
            Some(file) => Ok(Some(file)),
            None => Err(Notice::JitdumpUnreadable { path: String::from_utf8_lossy(map.path).into() }),
        }
    }

    pub fn find_perf_map(&mut self, Owner { task, status }: Owner, machine: &Machine) -> Finding {
        // Without /proc's word on the process, nothing shows that a file of that name is its own.
        let Some(status) = status else { return Ok(None) };
        if self.tmp.is_none() {
            self.tmp = machine.files.tmp(task.tid);
        }
        if self.process_start.is_none() {
            self.process_start = machine.proc.started_before(task.pid);
        }
        let inside = self.tmp.as_ref().map(|tmp| path_to(tmp).join(format!("perf-{}.map", status.inner_pid)));
        let outside = PathBuf::from(format!("/tmp/perf-{}.map", task.pid));
        for path in inside.into_iter().chain([outside]) {
            let Ok(facts) = path.symlink_metadata() else { continue };
            if facts.modified().is_ok_and(|modified| self.process_start.is_some_and(|start| modified < start)) {
                continue;
            }
            let identity = Some((facts.dev(), facts.ino()));
            if self.perf_map == identity {
                return Ok(None);
            }
            self.perf_map = identity;
            // It may have changed user since it was first seen. A second link may be one that it made to root's file.
            let present_user = machine.proc.status(task.tid).map_or(status.uid, |now| now.uid);
            let is_own = facts.nlink() == 1 && [status.uid, 0].contains(&facts.uid());
            return match open_regular(&path, Some(if is_own { facts.uid() } else { present_user })) {
                Ok(file) => Ok(Some(file)),
                Err(cause) => Err(Notice::PerfMapRefused { pid: status.inner_pid, why: cause.to_string() }),
            };
        }
        Ok(None)
    }

    /// Notes a perf map that the caller has found.
    #[cfg(feature = "perf-data")]
    pub fn set_perf_map(&mut self, file: &File) {
        self.perf_map = file.metadata().ok().map(|facts| (facts.dev(), facts.ino()));
    }
}
