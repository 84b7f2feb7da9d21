//! Fills in the time and the process id in the names of outputs.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::Format;
use crate::base::Pid;
use crate::format::file::move_file;

/// Expands `%t`, `%p` and `%%`. A name with the time in it is never that of an existing file.
pub(crate) fn expand(pattern: &Path, time: SystemTime, pid: Pid) -> PathBuf {
    let path = substitute(pattern, time, pid);
    if has_time(pattern) { free_name(&path) } else { path }
}

/// As [`expand`], but a file's name without `%t` gets the time before its ending.
pub(super) fn expand_with_time(pattern: &Path, time: SystemTime, pid: Pid) -> PathBuf {
    let path = expand(pattern, time, pid);
    let is_device = path.metadata().is_ok_and(|found| !found.is_file());
    if has_time(pattern) || is_device { path } else { dated_name(&path, time) }
}

fn substitute(pattern: &Path, time: SystemTime, pid: Pid) -> PathBuf {
    let mut name = Vec::new();
    let mut bytes = pattern.as_os_str().as_bytes().iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b'%' {
            name.push(byte);
            continue;
        }
        match bytes.next_if(|code| b"tp%".contains(code)) {
            Some(b't') => name.extend(utc(time).bytes()),
            Some(b'p') => name.extend(pid.to_string().bytes()),
            _ => name.push(b'%'),
        }
    }
    OsString::from_vec(name).into()
}

pub(super) fn has_time(pattern: &Path) -> bool {
    has_placeholder(pattern, "%t")
}

pub(super) fn has_pid(pattern: &Path) -> bool {
    has_placeholder(pattern, "%p")
}

fn has_placeholder(pattern: &Path, placeholder: &str) -> bool {
    pattern.to_string_lossy().replace("%%", "").contains(placeholder)
}

/// Moves `file` to a name like `model` that has the time of its last change, and returns that name.
pub(crate) fn set_aside(file: &Path, model: &Path) -> io::Result<PathBuf> {
    let name = dated_name(model, file.metadata()?.modified()?);
    move_file(file, &name)?;
    Ok(name)
}

fn dated_name(path: &Path, time: SystemTime) -> PathBuf {
    free_name(&before_ending(path, &format!("-{}", utc(time))))
}

fn free_name(path: &Path) -> PathBuf {
    let mut free = path.to_owned();
    let mut count = 1;
    while free.is_file() {
        count += 1;
        free = before_ending(path, &format!("-{count}"));
    }
    free
}

fn before_ending(path: &Path, insert: &str) -> PathBuf {
    let ending_length = match (Format::of_ending(path), path.extension()) {
        (Some((_, ending)), _) => ending.len(),
        (None, Some(extension)) => ".".len() + extension.len(),
        (None, None) => 0,
    };
    let bytes = path.as_os_str().as_bytes();
    let (stem, ending) = bytes.split_at(bytes.len() - ending_length);
    OsString::from_vec([stem, insert.as_bytes(), ending].concat()).into()
}

/// As in `20240131T235959Z`, which sorts by time and has no colon to trouble `scp`.
fn utc(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_the_time_and_never_replace_an_earlier_dump() {
        let folder = tempfile::tempdir().unwrap();
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1_709_251_199);
        let name = |pattern| expand(&folder.path().join(pattern), time, Pid(42));
        let dump_name = |pattern| expand_with_time(&folder.path().join(pattern), time, Pid(42));
        assert!(name("a-%p-%t-%%t-%x.svg").ends_with("a-42-20240229T235959Z-%t-%x.svg"));
        assert!(name("a.svg").ends_with("a.svg"));
        assert!(dump_name("a.pb.gz").ends_with("a-20240229T235959Z.pb.gz"));
        std::fs::write(dump_name("a.pb.gz"), "earlier").unwrap();
        assert!(dump_name("a.pb.gz").ends_with("a-20240229T235959Z-2.pb.gz"));
        assert_eq!(dump_name("/dev/null"), Path::new("/dev/null"));
    }
}
