//! Names and writes the site's files, and never replaces one that something else wrote.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::cli::ui::Console;
use crate::format::file::{Destination, Earlier, folder_of};
use crate::{Error, Result};

/// The first line of every file that this command writes, and so may replace.
const MARK: &str = "<!-- Written by `nperf index`, whose next run replaces it. -->\n";
pub(super) const INDEX: &str = "index.html";

pub(super) struct Site<'a> {
    pub folder: &'a Path,
    /// Every profile's usual page, and the other names that were given out.
    taken: HashSet<PathBuf>,
}

impl<'a> Site<'a> {
    pub fn new(folder: &'a Path, profiles: &[PathBuf]) -> Self {
        Self { folder, taken: profiles.iter().map(|path| path.with_extension("html")).collect() }
    }

    /// `NAME.html`, or `NAME-2.html` and so on where that is the index or someone else's file.
    pub fn page_name(&mut self, profile: &Path, console: Console) -> PathBuf {
        let usual = profile.with_extension("html");
        let usual_file = self.folder.join(&usual);
        let is_occupied = is_foreign(&usual_file);
        if !is_occupied && usual != Path::new(INDEX) {
            return usual;
        }
        let page = self.numbered_name(profile);
        if is_occupied {
            console.warn(format!(
                "kept {}, which `nperf index` did not write; using {}",
                usual_file.display(),
                self.folder.join(&page).display()
            ));
        }
        page
    }

    fn numbered_name(&mut self, profile: &Path) -> PathBuf {
        let mut number = 2u64;
        loop {
            let mut name = profile.with_extension("").into_os_string();
            name.push(format!("-{number}.html"));
            let page = PathBuf::from(name);
            if !is_foreign(&self.folder.join(&page)) && self.taken.insert(page.clone()) {
                return page;
            }
            number += 1;
        }
    }
}

/// Whether there is something at `path` that this command did not write.
pub(super) fn is_foreign(path: &Path) -> bool {
    let Ok(found) = fs::symlink_metadata(path) else { return false };
    !found.is_file() || !is_marked(path)
}

fn is_marked(path: &Path) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let mut start = [0; MARK.len()];
    file.read_exact(&mut start).is_ok() && start == MARK.as_bytes()
}

pub(super) fn write_marked(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let cannot_write = |cause| Error::io(format_args!("write {}", path.display()), &cause);
    let mark_and_fill = |out: &mut dyn Write| {
        out.write_all(MARK.as_bytes())?;
        fill(out)
    };
    fs::create_dir_all(folder_of(path)).map_err(cannot_write)?;
    let destination = Destination::of(path).map_err(cannot_write)?;
    destination.replace(Earlier::Discard, mark_and_fill).map_err(cannot_write)?;
    Ok(())
}
