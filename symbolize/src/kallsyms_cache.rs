//! Keeps the kernel's own symbols between runs, since it takes the kernel a twentieth of a second to list them.
//!
//! They cannot change within a boot. Those of modules and BPF programs can, and are never kept.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::bytes::Bytes;
use crate::kept::KeptFiles;

const FILE_NAME: &str = "kallsyms-1";
/// How much of the start of the list is in the stamp.
const STAMP_LIST_LEN: u64 = 1024;

pub(crate) struct Cache {
    files: KeptFiles,
    /// The boot's id and the list's first lines, which show that this user may see addresses now.
    stamp: Vec<u8>,
}

impl Cache {
    pub fn in_folder(folder: &Path) -> Option<Self> {
        let mut stamp = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
        File::open("/proc/kallsyms").ok()?.take(STAMP_LIST_LEN).read_to_end(&mut stamp).ok()?;
        Some(Self { files: KeptFiles::in_folder(folder)?, stamp })
    }

    /// What was written during this boot, if anything was.
    pub fn read(&self) -> Option<Bytes> {
        let bytes = self.files.read(FILE_NAME)?;
        let rest = bytes.strip_prefix(self.stamp.as_slice())?;
        bytes.slice(self.stamp.len() as u64, rest.len() as u64)
    }

    /// Replaces the contents with `parts`, one after another.
    pub fn write(&self, parts: &[&[u8]]) {
        self.files.write(FILE_NAME, &[&[self.stamp.as_slice()], parts].concat());
    }
}
