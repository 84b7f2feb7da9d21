//! A private folder for what is slow to make and stays true until the next boot.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use crate::bytes::Bytes;
use crate::elf::{Access, Source};
use crate::open::open_regular;

pub(crate) struct KeptFiles {
    folder: PathBuf,
    user: u32,
}

impl KeptFiles {
    /// The folder is made if need be, and is used only if nobody else can touch it.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        // If this fails, either the folder is there already or the next step fails too.
        let _ = DirBuilder::new().mode(Mode::RWXU.as_raw_mode()).create(folder);
        let status = folder.symlink_metadata().ok()?;
        let user = rustix::process::geteuid().as_raw();
        let is_shared = Mode::from_raw_mode(status.mode()).intersects(Mode::RWXG | Mode::RWXO);
        if !status.is_dir() || status.uid() != user || is_shared {
            return None;
        }
        Some(Self { folder: folder.into(), user })
    }

    /// The bytes that all the files take.
    pub fn size(&self) -> u64 {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.flat_map(|entry| entry.metadata()).map(|status| status.len()).sum()
    }

    pub fn read(&self, name: &str) -> Option<Bytes> {
        let file = open_regular(&self.folder.join(name), Some(self.user)).ok()?;
        // A file is only ever replaced, never changed, so it is safe to map.
        let source = Source::open(file, Access::Map).ok()?;
        source.read(0, source.len()).ok()
    }

    /// Replaces a file with `parts`, one after another. A failure costs only the next run's time.
    pub fn write(&self, name: &str, parts: &[&[u8]]) {
        let draft = self.folder.join(format!("{name}.{}", std::process::id()));
        let written = write_new(&draft, parts).and_then(|()| fs::rename(&draft, self.folder.join(name)));
        if written.is_err() {
            let _ = fs::remove_file(draft);
        }
    }
}

fn write_new(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mode = Mode::RUSR | Mode::WUSR;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode.as_raw_mode()).open(path)?;
    for part in parts {
        file.write_all(part)?;
    }
    Ok(())
}
