//! Puts output files in place: whole or not at all, through symbolic links, and never over a device.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::magic::is_recording;

/// The most symbolic links that the kernel follows in one path.
const MAX_LINKS: usize = 40;
const BUFFER_BYTES: usize = 64 << 10;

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
        for _ in 0..=MAX_LINKS {
            let name = file_name_of(&target)?;
            let folder = folder_of(&target).canonicalize()?;
            let is_open_descriptor = folder.starts_with("/proc") && folder.ends_with("fd");
            if is_open_descriptor {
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
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub fn check(&self, earlier: Earlier) -> io::Result<()> {
        match self {
            Self::File(path) => {
                may_replace(path, earlier)?;
                temporary_beside(path)?;
                Ok(())
            }
            Self::Stream(path) => may_write(path),
        }
    }

    /// Replaces it with what `fill` writes, once all of that is written. More can be added to what is returned.
    pub fn replace(&self, earlier: Earlier, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<File> {
        let path = match self {
            Self::File(path) => path,
            Self::Stream(path) => {
                let stream = OpenOptions::new().append(true).open(path)?;
                buffered(&stream, fill)?;
                return Ok(stream);
            }
        };
        may_replace(path, earlier)?;
        let temporary = temporary_beside(path)?;
        buffered(temporary.as_file(), fill)?;
        if earlier == Earlier::KeepProfile && has_contents(path) {
            move_file(path, &old_name(path))?;
        }
        match temporary.persist(path) {
            Ok(file) => Ok(file),
            Err(failure) if is_mount_point(&failure.error) => {
                let mut in_place = File::create(path)?;
                io::copy(&mut File::open(failure.file.path())?, &mut in_place)?;
                Ok(in_place)
            }
            Err(failure) => Err(failure.error),
        }
    }
}

/// What becomes of a file that is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Earlier {
    Discard,
    /// A profile is kept as `NAME.old`, and any other file stays where it is. Any name without a known ending means
    /// the native format, so a slip would otherwise cost a source file.
    KeepProfile,
}

pub(crate) fn buffered(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    fill(&mut out)?;
    out.flush()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// Unlike [`Path::file_name`], this refuses a path that ends in a slash, which can only name a folder.
fn file_name_of(path: &Path) -> io::Result<&OsStr> {
    match path.file_name() {
        Some(name) if !path.as_os_str().as_bytes().ends_with(b"/") => Ok(name),
        _ => Err(io::Error::from_raw_os_error(libc::ENOENT)),
    }
}

/// A single file that is mounted into a container cannot be renamed, or renamed over.
fn is_mount_point(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ResourceBusy
}

pub(crate) fn has_contents(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.len() > 0)
}

pub(crate) fn old_name(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

pub(crate) fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if is_mount_point(&error) => {
            fs::copy(from, to)?;
            Ok(())
        }
        renamed => renamed,
    }
}

fn may_replace(path: &Path, earlier: Earlier) -> io::Result<()> {
    // A rename would replace even a file that its owner has made read-only.
    match may_write(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
        Ok(()) => {}
    }
    if earlier == Earlier::KeepProfile && has_contents(path) {
        let old = old_name(path);
        let refuse = |why: String| Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
        if !is_recording(path) {
            return refuse("it holds something other than a recording".into());
        }
        if has_contents(&old) && !is_recording(&old) {
            return refuse(format!("it would be kept as {}, which holds something else", old.display()));
        }
    }
    Ok(())
}

/// Asks without opening, since opening a pipe waits for its reader.
fn may_write(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

/// A file that is removed unless it has been renamed. It gets the permissions of the one that it is to replace.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // Opened here, so that it has a new file's usual mode, and an error keeps its number.
    let create = |name: &Path| File::create_new(name);
    let temporary = tempfile::Builder::new().prefix(".nperf-").suffix(".tmp").make_in(folder_of(path), create)?;
    if let Ok(earlier) = fs::metadata(path) {
        // A failure is no error, since some file systems have no permissions to set.
        let _ = temporary.as_file().set_permissions(earlier.permissions());
    }
    Ok(temporary)
}
