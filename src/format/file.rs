//! Puts output files in place: whole or not at all, through symbolic links, and never over a device.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// What a path leads to.
#[derive(Debug, PartialEq)]
pub(crate) enum Destination {
    /// A regular file, which may not exist yet, with all links to it resolved.
    File(PathBuf),
    /// A device, a pipe or an open descriptor, which cannot be replaced.
    Stream(PathBuf),
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        // The kernel's own walk comes first: it refuses loops, and links that others planted in /tmp.
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(io::Error::from_raw_os_error(libc::EISDIR)),
            Ok(found) if !found.is_file() => return Ok(Self::Stream(path.into())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let mut target = path.to_path_buf();
        for _ in 0..=40 {
            let name = target.file_name().filter(|_| !target.as_os_str().as_bytes().ends_with(b"/"));
            let name = name.ok_or_else(|| io::Error::from_raw_os_error(libc::ENOENT))?;
            let folder = folder_of(&target).canonicalize()?;
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                return Ok(Self::Stream(path.into()));
            }
            match fs::read_link(&target) {
                Ok(link) => target = folder.join(link),
                Err(_) => return Ok(Self::File(folder.join(name))),
            }
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    /// Finds out whether writing can begin, and changes nothing.
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::File(path) => may_replace(path).and_then(|()| Temporary::beside(path).map(drop)),
            Self::Stream(path) => may_write(path),
        }
    }

    /// Opens it to be written bit by bit, and keeps an earlier file as `NAME.old`.
    pub fn open_growing(&self) -> io::Result<File> {
        match self {
            Self::File(path) => {
                may_replace(path)?;
                let (temporary, file) = Temporary::beside(path)?;
                keep_old(path)?;
                match fs::rename(&temporary.0, path) {
                    Err(error) if is_mount_point(&error) => File::create(path),
                    renamed => renamed.map(|()| file),
                }
            }
            Self::Stream(path) => OpenOptions::new().append(true).open(path),
        }
    }

    /// Replaces it with what `fill` writes, once all of that is written.
    pub fn replace(&self, keeps_old: bool, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let Self::File(path) = self else { return buffered(self.open_growing()?, fill) };
        may_replace(path)?;
        let (temporary, file) = Temporary::beside(path)?;
        buffered(file, fill)?;
        if keeps_old {
            keep_old(path)?;
        }
        match fs::rename(&temporary.0, path) {
            Err(error) if is_mount_point(&error) => fs::copy(&temporary.0, path).map(drop),
            renamed => renamed,
        }
    }
}

pub(crate) fn buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    fill(&mut out)?;
    out.flush()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A single file that is mounted into a container cannot be renamed, or renamed over.
fn is_mount_point(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ResourceBusy
}

fn keep_old(path: &Path) -> io::Result<()> {
    if !fs::metadata(path).is_ok_and(|found| found.len() > 0) {
        return Ok(());
    }
    let old = path.with_added_extension("old");
    match fs::rename(path, &old) {
        Err(error) if is_mount_point(&error) => fs::copy(path, &old).map(drop),
        renamed => renamed,
    }
}

/// A rename would replace even a file that its owner has made read-only.
fn may_replace(path: &Path) -> io::Result<()> {
    may_write(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Asks without opening, since opening a pipe waits for its reader.
fn may_write(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `path` ends in a NUL and outlives the call.
    let status = unsafe { libc::access(path.as_ptr(), libc::W_OK) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The name of a file that is removed, unless it has been renamed.
struct Temporary(PathBuf);

impl Temporary {
    /// It gets the permissions of the file that it is to replace.
    fn beside(path: &Path) -> io::Result<(Self, File)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let name = path.with_file_name(format!(".nperf-{}-{count}.tmp", std::process::id()));
            match File::create_new(&name) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
                Ok(file) => {
                    // Some file systems have no permissions to set.
                    let _ = fs::metadata(path).and_then(|earlier| file.set_permissions(earlier.permissions()));
                    return Ok((Self(name), file));
                }
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
