//! Fills in the time and the process id in the names of outputs.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;

use crate::Format;
use crate::format::file::move_file;

/// Expands `%t`, `%p` and `%%`. With `stamp`, a name without `%t` gets the time before its ending.
/// A name with the time in it is never that of an existing file.
pub(super) fn expand(pattern: &Path, time: SystemTime, pid: u32, stamp: bool) -> PathBuf {
    let (mut name, mut has_time) = (Vec::new(), false);
    let mut rest = pattern.as_os_str().as_bytes();
    while let [byte, tail @ ..] = rest {
        rest = match (byte, tail) {
            (b'%', [code @ (b't' | b'p' | b'%'), tail @ ..]) => {
                has_time |= *code == b't';
                let text = match code {
                    b't' => utc(time),
                    b'p' => pid.to_string(),
                    _ => "%".into(),
                };
                name.extend(text.bytes());
                tail
            }
            _ => {
                name.push(*byte);
                tail
            }
        };
    }
    let mut path = PathBuf::from(OsString::from_vec(name));
    let is_device = path.metadata().is_ok_and(|found| !found.is_file());
    if stamp && !has_time && !is_device {
        (path, has_time) = (before_ending(&path, &format!("-{}", utc(time))), true);
    }
    if has_time { free_name(&path) } else { path }
}

/// Whether a name has `%t` or `%p`, as `letter` says.
pub(super) fn has_placeholder(pattern: &Path, letter: char) -> bool {
    pattern.to_string_lossy().replace("%%", "").contains(&format!("%{letter}"))
}

/// Moves `file` to a name like `model` that has the time of its last change, and returns that name.
pub(super) fn set_aside(file: &Path, model: &Path) -> io::Result<PathBuf> {
    let name = free_name(&before_ending(model, &format!("-{}", utc(file.metadata()?.modified()?))));
    move_file(file, &name).map(|()| name)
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
    let known = Format::of_ending(path).map(|(_, ending)| ending.len());
    let ending = known.or(path.extension().map(|ending| ending.len() + 1)).unwrap_or(0);
    let bytes = path.as_os_str().as_bytes();
    let (stem, ending) = bytes.split_at(bytes.len() - ending);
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
        let name = |pattern, stamp| expand(&folder.path().join(pattern), time, 42, stamp);
        assert!(name("a-%p-%t-%%t-%x.svg", false).ends_with("a-42-20240229T235959Z-%t-%x.svg"));
        assert!(name("a.svg", false).ends_with("a.svg"));
        assert!(name("a.pb.gz", true).ends_with("a-20240229T235959Z.pb.gz"));
        std::fs::write(name("a.pb.gz", true), "earlier").unwrap();
        assert!(name("a.pb.gz", true).ends_with("a-20240229T235959Z-2.pb.gz"));
        assert_eq!(name("/dev/null", true), Path::new("/dev/null"));
    }
}
