//! The machine of a stored recording. Its tasks are gone, and only some of its files can be found.

use std::path::PathBuf;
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
}

impl RecordedFiles {
    /// Names a file to use when the one at a mapping's path does not have this build id.
    pub fn offer_copy(&self, build_id: &[u8], path: PathBuf) {
        lock(&self.copies).insert(build_id.into(), path);
    }
}

impl Files for RecordedFiles {
    fn paths_to(&self, map: &Mmap<'_>, _: Task) -> Box<dyn Iterator<Item = PathBuf>> {
        let copy = match map.identity {
            FileIdentity::BuildId(id) => lock(&self.copies).get(id).cloned(),
            FileIdentity::Inode(_) => None,
        };
        Box::new([mapped_path(map).to_owned()].into_iter().chain(copy))
    }
}
