//! Keeps the kernel's own symbols between runs, since it takes the kernel a twentieth of a second to list them.
//!
//! They cannot change within a boot. Those of modules and BPF programs can, and are never kept.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use crate::bytes::Bytes;
use crate::elf::{Access, Source};
use crate::open::open_regular;

const FILE_NAME: &str = "kallsyms-1";
/// How much of the start of the list is in the stamp.
const STAMP_LIST_LEN: u64 = 1024;

pub(crate) struct Cache {
    folder: PathBuf,
    /// The boot's id and the list's first lines, which show that this user may see addresses now.
    stamp: Vec<u8>,
    user: u32,
}

impl Cache {
    /// The folder is made if need be, and is used only if nobody else can touch it.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        let mut stamp = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
        File::open("/proc/kallsyms").ok()?.take(STAMP_LIST_LEN).read_to_end(&mut stamp).ok()?;
        // If this fails, either the folder is there already or the next step fails too.
        let _ = DirBuilder::new().mode(Mode::RWXU.as_raw_mode()).create(folder);
        let status = folder.symlink_metadata().ok()?;
        let user = rustix::process::geteuid().as_raw();
        let is_shared = Mode::from_raw_mode(status.mode()).intersects(Mode::RWXG | Mode::RWXO);
        if !status.is_dir() || status.uid() != user || is_shared {
            return None;
        }
        Some(Self { folder: folder.into(), stamp, user })
    }

    /// What was written during this boot, if anything was.
    pub fn read(&self) -> Option<Bytes> {
        let file = open_regular(&self.folder.join(FILE_NAME), Some(self.user)).ok()?;
        // The file is only ever replaced, never changed, so it is safe to map.
        let source = Source::open(file, Access::Map).ok()?;
        let stamp_len = self.stamp.len() as u64;
        if source.copy(0, stamp_len).ok()? != self.stamp {
            return None;
        }
        source.read(stamp_len, source.len() - stamp_len).ok()
    }

    /// Replaces the contents with `parts`, one after another. A failure costs only the next run's time.
    pub fn write(&self, parts: &[&[u8]]) {
        let draft = self.folder.join(format!("{FILE_NAME}.{}", std::process::id()));
        if self.write_through(&draft, parts).is_err() {
            let _ = fs::remove_file(draft);
        }
    }

    fn write_through(&self, draft: &Path, parts: &[&[u8]]) -> io::Result<()> {
        let mode = Mode::RUSR | Mode::WUSR;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode.as_raw_mode()).open(draft)?;
        file.write_all(&self.stamp)?;
        for part in parts {
            file.write_all(part)?;
        }
        fs::rename(draft, self.folder.join(FILE_NAME))
    }
}
