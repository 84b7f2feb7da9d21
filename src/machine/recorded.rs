//! The machine of a stored recording. Its tasks are gone, and only some of its files can be found.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nperf_sampler::{FileIdentity, Mmap};
use rustc_hash::FxHashMap;

use super::traits::{Files, Machine, Memory, Proc, mapped_path};
use crate::base::{Task, lock};

struct Gone;

impl Proc for Gone {}
impl Memory for Gone {}

impl Machine {
    pub fn recorded(files: Arc<RecordedFiles>) -> Self {
        Self { proc: Arc::new(Gone), memory: Arc::new(Gone), files }
    }
}

#[derive(Default)]
pub(crate) struct RecordedFiles {
    /// By build id.
    copies: Mutex<FxHashMap<Box<[u8]>, PathBuf>>,
    /// By the mapped path, and their own inode.
    namesakes: Mutex<FxHashMap<(PathBuf, u64), PathBuf>>,
}

impl RecordedFiles {
    /// Names a file to use when the one at a mapping's path does not have this build id.
    pub fn offer_copy(&self, build_id: &[u8], path: PathBuf) {
        lock(&self.copies).insert(build_id.into(), path);
    }

    /// Names a file to use for the mappings of `mapped` that are given its inode.
    pub fn offer_namesake(&self, mapped: &Path, inode: u64, path: PathBuf) {
        lock(&self.namesakes).insert((mapped.to_owned(), inode), path);
    }
}

impl Files for RecordedFiles {
    fn paths_to(&self, map: &Mmap<'_>, _: Task) -> Box<dyn Iterator<Item = PathBuf>> {
        let mapped = mapped_path(map).to_owned();
        match map.identity {
            FileIdentity::BuildId(id) => Box::new([mapped].into_iter().chain(lock(&self.copies).get(id).cloned())),
            FileIdentity::Inode(inode) => {
                let namesake = lock(&self.namesakes).get(&(mapped.clone(), inode)).cloned();
                Box::new([namesake.unwrap_or(mapped)].into_iter())
            }
        }
    }
}
