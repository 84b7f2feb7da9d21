//! Reads the small files and the folders of sysfs and tracefs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// A file in sysfs holds at most a page, and this is the largest page.
const MOST_BYTES: u64 = 64 << 10;

/// A file's text, less its newline.
pub(super) fn read_value(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MOST_BYTES).read_to_string(&mut text)?;
    Ok(text.trim().into())
}

/// The names of those entries of a folder that `keep` keeps, in order. A folder that is absent has none.
pub(super) fn names_in(folder: &Path, keep: impl Fn(&fs::DirEntry) -> bool) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter(keep).filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
