//! Opens paths that a profiled process controls.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Opens a regular file for reading, close-on-exec and without blocking. A FIFO or a device is not even opened.
///
/// With `owner`, the file must belong to that user and the last component must not be a symbolic link.
pub fn open_regular(path: &Path, owner: Option<u32>) -> io::Result<File> {
    let open = |path: &Path, flags| OpenOptions::new().read(true).custom_flags(flags).open(path);
    let follow = if owner.is_some() { libc::O_NOFOLLOW } else { 0 };
    let handle = open_path_only(path, follow)?;
    let seen = handle.metadata()?;
    if !seen.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    if let Some(owner) = owner.filter(|&owner| owner != seen.uid()) {
        let message = format!("it belongs to user {}, not to user {owner}", seen.uid());
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    // Going through the descriptor opens the very file that was checked, whatever the path names by now.
    let file = match open(Path::new(&format!("/proc/self/fd/{}", handle.as_raw_fd())), flags) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => open(path, flags | follow)?,
        result => result?,
    };
    let opened = file.metadata()?;
    if (opened.dev(), opened.ino()) != (seen.dev(), seen.ino()) {
        return Err(io::Error::other("it was replaced while being opened"));
    }
    Ok(file)
}

/// On musl `OpenOptions` drops O_PATH, which is part of O_ACCMODE there.
fn open_path_only(path: &Path, flags: i32) -> io::Result<File> {
    use std::os::{fd::FromRawFd, unix::ffi::OsStrExt};
    let path = std::ffi::CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` is a C string that outlives the call.
    let descriptor = unsafe { libc::open(path.as_ptr(), libc::O_PATH | libc::O_CLOEXEC | flags) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}
