//! Notices when a library is replaced by a thread that no event follows.
//!
//! An event reports only its own thread's mappings. New code shows itself when a sample lands there, but a library
//! that takes the place of another would be unwound and named as the old one.

use std::ops::Range;
use std::time::Duration;

use nperf_sampler::{Mmap, procfs, sys};

use crate::base::{ProcessAddress, Tid, Time};
use crate::machine::{Machine, MappedFile, mapped_path};

/// Batches usually come less often than this, so each is checked before it is walked.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(25);
/// With hundreds of libraries, checks take at most one part in this many of a CPU.
const BUDGET: u32 = 300;

struct Library {
    range: Range<ProcessAddress>,
    file: MappedFile,
}

impl Library {
    fn is(&self, other: &MappedFile) -> bool {
        // A file that has been deleted since it was listed is still the one that is mapped.
        self.file.path == other.path && (other.inode.is_none() || other.inode == self.file.inode)
    }

    fn overlaps(&self, map: &Mmap<'_>) -> bool {
        self.range.start < map.end() && map.start < self.range.end
    }
}

#[derive(Default)]
pub(super) struct Libraries {
    listed: Vec<Library>,
    next_check: Time,
}

impl Libraries {
    pub fn clear(&mut self) {
        self.listed.clear();
    }

    /// The process has mapped a file.
    pub fn add(&mut self, map: &Mmap<'_>, tid: Tid, machine: &Machine) {
        self.listed.retain(|library| !library.overlaps(map));
        let range = map.start..map.end();
        let inode = machine.files.mapped_at(tid, &range).and_then(|file| file.inode);
        self.listed.push(Library { range, file: MappedFile { path: mapped_path(map).into(), inode } });
    }

    /// Gives `None` if all are in place, or no check is due. Otherwise gives the ranges that now hold other code.
    pub fn check(&mut self, tid: Tid, machine: &Machine) -> Option<Vec<Range<ProcessAddress>>> {
        let now = machine.proc.now();
        if now < self.next_check {
            return None;
        }
        let spent_before = sys::thread_cpu_time();
        let mut changed = Vec::new();
        for library in &self.listed {
            match machine.files.mapped_at(tid, &library.range) {
                Some(file) if library.is(&file) => {}
                present => changed.push((library, present)),
            }
        }
        let replaced = (!changed.is_empty()).then(|| replaced_among(changed, tid, machine));
        self.next_check = now + SHORTEST_INTERVAL.max(BUDGET * (sys::thread_cpu_time() - spent_before));
        replaced
    }
}

/// A library with nothing at its exact range may have been unloaded, replaced by one of another size, or only split.
fn replaced_among(
    changed: Vec<(&Library, Option<MappedFile>)>,
    tid: Tid,
    machine: &Machine,
) -> Vec<Range<ProcessAddress>> {
    let maps = machine.proc.maps(tid).unwrap_or_default();
    let mut replaced = Vec::new();
    for (library, present) in changed {
        let is_another = |map: Mmap<'_>| {
            let file = machine.files.mapped_at(tid, &(map.start..map.end()));
            !file.is_some_and(|file| library.is(&file))
        };
        if present.is_some() || procfs::parse_maps(&maps).filter(|map| library.overlaps(map)).any(is_another) {
            replaced.push(library.range.clone());
        }
    }
    replaced
}
