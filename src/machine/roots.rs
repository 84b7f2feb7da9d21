//! Holds the root folders of processes, so that a container's debug files can be found after its threads have gone.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::base::Tid;

/// A mount namespace, and the device and inode of a folder in it.
type View = (u64, u64, u64);

/// One descriptor for each view of the files, for as long as some object needs it.
#[derive(Default)]
pub(super) struct Roots(FxHashMap<View, Weak<File>>);

impl Roots {
    pub fn of(&mut self, tid: Tid) -> Option<Arc<File>> {
        let root = open_folder(&format!("/proc/{tid}/root"))?;
        let facts = root.metadata().ok()?;
        let namespace = fs::metadata(format!("/proc/{tid}/ns/mnt")).map_or(0, |namespace| namespace.ino());
        self.0.retain(|_, held| held.strong_count() > 0);
        let held = self.0.entry((namespace, facts.dev(), facts.ino())).or_default();
        let root = held.upgrade().unwrap_or_else(|| Arc::new(root));
        *held = Arc::downgrade(&root);
        Some(root)
    }
}

/// Needs no right to list the folder.
pub(super) fn open_folder(path: &str) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path).ok()
}

/// A path that leads to `folder` for as long as that is open.
pub(crate) fn path_to(folder: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", folder.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_outlasts_the_thread_that_it_was_found_through_and_is_held_once() {
        let mut roots = Roots::default();
        let through_a_thread = || roots.of(nperf_sampler::sys::thread_id());
        let root = std::thread::scope(|scope| scope.spawn(through_a_thread).join()).unwrap().unwrap();
        assert!(path_to(&root).join("proc/self/maps").exists());
        assert!(Arc::ptr_eq(&root, &roots.of(nperf_sampler::sys::thread_id()).unwrap()));
    }
}
