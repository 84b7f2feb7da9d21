//! Finds the profiles in and below a folder.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result};

/// All paths are relative to the root.
#[derive(Default)]
pub(crate) struct Search {
    /// In order, with `worker-2` before `worker-10`.
    pub profiles: Vec<PathBuf>,
    /// For the folders below the root that could not be searched.
    pub errors: Vec<Error>,
    folders: Vec<PathBuf>,
    /// Links to folders come last, so that a folder is searched under its own name if it can be.
    links: Vec<PathBuf>,
    /// The device and inode of each folder that was searched.
    seen: HashSet<(u64, u64)>,
}

impl Search {
    pub fn run(root: &Path) -> Result<Self> {
        let mut search = Self::default();
        search.visit(root, Path::new("")).map_err(|cause| cannot_search(root, &cause))?;
        while let Some(folder) = search.folders.pop().or_else(|| search.links.pop()) {
            let full_path = root.join(&folder);
            if let Err(cause) = search.visit(&full_path, &folder) {
                search.errors.push(cannot_search(&full_path, &cause));
            }
        }
        search.profiles.sort_by(|a, b| alphanumeric_sort::compare_path(a.with_extension(""), b.with_extension("")));
        Ok(search)
    }

    fn visit(&mut self, full_path: &Path, folder: &Path) -> io::Result<()> {
        let metadata = fs::metadata(full_path)?;
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        for entry in fs::read_dir(full_path)? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            match fs::metadata(entry.path()) {
                Ok(target) if target.is_dir() && entry.file_type()?.is_symlink() => self.links.push(path),
                Ok(target) if target.is_dir() => self.folders.push(path),
                // Opening a pipe would block.
                Ok(target) if !target.is_file() => {}
                // A dangling link is kept too, so that the error from opening it names it.
                _ if path.extension() == Some("data".as_ref()) => self.profiles.push(path),
                _ => {}
            }
        }
        Ok(())
    }
}

fn cannot_search(folder: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("search the folder {}", folder.display()), cause)
}
