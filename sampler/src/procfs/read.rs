//! Two ways to read /proc that the other files share.

use std::fs::{self, File};
use std::io::{self, Read};

/// Reads a file that the kernel makes in one piece, with one call. Whatever is past `buffer` is left out.
pub(super) fn read_small(path: String, buffer: &mut [u8]) -> io::Result<&[u8]> {
    let len = File::open(path)?.read(buffer)?;
    Ok(&buffer[..len])
}

/// The entries of a folder whose names are numbers. A folder that is gone has none.
pub(super) fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
