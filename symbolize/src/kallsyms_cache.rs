//! Keeps the kernel's own symbols between runs, since it takes the kernel a twentieth of a second to list them.
//!
//! They cannot change within a boot. Those of modules and BPF programs can, and are never kept.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::elf::Source;
use crate::{Access, Bytes, open_regular};

const FILE_NAME: &str = "kallsyms-1";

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
        File::open("/proc/kallsyms").ok()?.take(1024).read_to_end(&mut stamp).ok()?;
        let _ = DirBuilder::new().mode(0o700).create(folder);
        // SAFETY: the call takes no arguments and cannot fail.
        let (facts, user) = (folder.symlink_metadata().ok()?, unsafe { libc::geteuid() });
        (facts.is_dir() && facts.uid() == user && facts.mode() & 0o077 == 0).then(|| Self {
            folder: folder.into(),
            stamp,
            user,
        })
    }

    pub fn read(&self) -> Option<Bytes> {
        let file = open_regular(&self.folder.join(FILE_NAME), Some(self.user)).ok()?;
        // The file is only ever replaced, never changed, so it is safe to map.
        let source = Source::open(file, Access::Map).ok()?;
        let stamp_len = self.stamp.len() as u64;
        (source.copy(0, stamp_len).ok()? == self.stamp)
            .then(|| source.read(stamp_len, source.len() - stamp_len).ok())?
    }

    /// A failure costs only the next run's time.
    pub fn write(&self, parts: &[&[u8]]) {
        let draft = self.folder.join(format!("{FILE_NAME}.{}", std::process::id()));
        let written = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft).and_then(|mut file| {
            file.write_all(&self.stamp)?;
            parts.iter().try_for_each(|part| file.write_all(part))?;
            fs::rename(&draft, self.folder.join(FILE_NAME))
        });
        if written.is_err() {
            let _ = fs::remove_file(draft);
        }
    }
}
