//! Puts the library that samples a program's heap in a file, and has a command preload it.
//!
//! The file stays, since the command's descendants may start programs after the profiler has gone.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use nperf_sampler::sys;
use rustc_hash::FxBuildHasher;
use rustix::fs::StatVfsMountFlags;

use crate::base::{Error, ErrorKind, Result};

#[cfg(feature = "preload")]
const LIBRARY: Option<&[u8]> = Some(include_bytes!(concat!(env!("OUT_DIR"), "/libnperf-heap.so")));
#[cfg(not(feature = "preload"))]
const LIBRARY: Option<&[u8]> = None;

/// A descendant that has become another user reads the file too.
const READABLE_BY_ALL: u32 = 0o755;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub(super) fn add_to(command: &mut Command) -> Result<()> {
    let Some(library) = LIBRARY else {
        let message = "this build cannot sample the allocations of a command that it launches";
        return Err(Error::new(ErrorKind::Unsupported, message).with_cure("turn on nperf's feature `preload`"));
    };
    let spare_folder = env::temp_dir().join(format!("nperf-{}", sys::user_id()));
    let in_cache = cache_folder().and_then(|folder| install(library, &folder).ok());
    let path = in_cache.map_or_else(|| install(library, &spare_folder), Ok).map_err(|cause| {
        Error::io(format_args!("put the library that samples the heap in {}", spare_folder.display()), &cause)
            .with_cure("set TMPDIR to a folder of your own, on a file system that lets programs run")
    })?;

    put_first(command, "LD_PRELOAD", path.into());
    // AddressSanitizer would refuse to start behind another library, though this one passes every call on to it.
    put_first(command, "ASAN_OPTIONS", "verify_asan_link_order=0".into());
    Ok(())
}

/// For a variable that is a list with colons.
fn put_first(command: &mut Command, variable: &str, item: OsString) {
    let mut list = item;
    let of_command = command.get_envs().find(|&(name, _)| name == variable).map(|(_, value)| value.map(Into::into));
    if let Some(others) = of_command.unwrap_or_else(|| env::var_os(variable)) {
        list.push(":");
        list.push(others);
    }
    command.env(variable, list);
}

fn cache_folder() -> Option<PathBuf> {
    let in_home = || Some(Path::new(&env::var_os("HOME")?).join(".cache"));
    let of_user = || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home);
    let parent = if sys::user_id() == 0 { "/var/cache".into() } else { of_user()? };
    Some(parent.join("nperf"))
}

fn install(library: &[u8], folder: &Path) -> io::Result<PathBuf> {
    // The loader splits its list at these, and each program may have another working folder.
    if folder.is_relative() || folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(io::Error::other("its path is relative, or has a space or a colon"));
    }
    DirBuilder::new().recursive(true).mode(READABLE_BY_ALL).create(folder)?;
    let facts = folder.symlink_metadata()?;
    if !facts.is_dir() || facts.uid() != sys::user_id() || facts.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(io::Error::other("it is a link, or another user may write to it"));
    }
    if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted with noexec"));
    }

    let path = folder.join(format!("libnperf-heap-{:016x}.so", FxBuildHasher.hash_one(library)));
    if fs::read(&path).is_ok_and(|there| there == library) {
        return Ok(path);
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(library)?;
    file.as_file().set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
    file.persist(&path)?;
    Ok(path)
}
