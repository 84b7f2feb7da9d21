//! Opens paths that a profiled process controls.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Opens a regular file for reading, close-on-exec and without blocking. A FIFO or a device is not even opened.
///
/// With `owner`, the file must belong to that user and the last component must not be a symbolic link.
pub fn open_regular(path: &Path, owner: Option<u32>) -> io::Result<File> {
    let link_flags = if owner.is_some() { OFlags::NOFOLLOW } else { OFlags::empty() };
    let handle = open(path, OFlags::PATH | link_flags)?;
    let checked = handle.metadata()?;
    if !checked.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    if let Some(owner) = owner
        && owner != checked.uid()
    {
        let message = format!("it belongs to user {}, not to user {owner}", checked.uid());
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    let read_flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    // Going through the descriptor opens the very file that was checked, whatever the path names by now.
    let file = match open(Path::new(&format!("/proc/self/fd/{}", handle.as_raw_fd())), read_flags) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => open(path, read_flags | link_flags)?,
        result => result?,
    };
    let opened = file.metadata()?;
    if opened.dev() != checked.dev() || opened.ino() != checked.ino() {
        return Err(io::Error::other("it was replaced while being opened"));
    }
    Ok(file)
}

/// `OpenOptions` will not do: on musl it drops `O_PATH`, which is part of `O_ACCMODE` there.
fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let descriptor = rustix::io::retry_on_intr(|| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()))?;
    Ok(descriptor.into())
}
