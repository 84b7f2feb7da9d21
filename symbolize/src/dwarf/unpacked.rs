//! Keeps the unpacked sections of the distribution's debug files between runs.
//!
//! Nearly every stack has a frame in libc, and unpacking its debug info takes as long as walking 10,000 stacks.

use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::elf::Contents;
use crate::error::Result;
use crate::kept::KeptFiles;
use crate::locate::Found;

/// A smaller section is unpacked in no time. A larger one is better unpacked only as far as it is needed.
const KEPT_LENGTHS: RangeInclusive<u64> = 64 << 10..=16 << 20;
/// The folder is in memory, so no section is added that would take it past this size.
const MAX_FOLDER_SIZE: u64 = 48 << 20;

/// A section of `file`, which is empty if it has none of that name.
pub(super) fn section(file: &Found, name: &str, folder: Option<&Path>) -> Result<Contents> {
    let contents = file.elf.contents(name)?.unwrap_or_default();
    if contents.is_compressed()
        && KEPT_LENGTHS.contains(&contents.len())
        && file.is_from_distribution()
        && let Some(files) = folder.and_then(KeptFiles::in_folder)
        && let Some(kept) = read_or_keep(file, name, &contents, &files)
    {
        return Ok(kept);
    }
    Ok(contents)
}

fn read_or_keep(file: &Found, section: &str, contents: &Contents, files: &KeptFiles) -> Option<Contents> {
    // Any file can claim a build id. The kernel sets `ctime` at each change, and nobody can set it back.
    let status = file.elf.status()?;
    let name = format!("{}-{}-{}.{}{section}", status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
    if let Some(bytes) = files.read(&name)
        && bytes.len() as u64 == contents.len()
    {
        return Some(Contents::from_bytes(bytes));
    }
    if files.size() + contents.len() <= MAX_FOLDER_SIZE {
        contents.with_unpacked(|bytes| files.write(&name, &[bytes]));
    }
    None
}
