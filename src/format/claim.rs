//! Keeps two nperf processes from writing one file.
//!
//! A claim is a lock on one byte of the file's folder, picked by the file's name. So it holds while the file is absent,
//! replaced or deleted, leaves nothing behind, and ends with its process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use flate2::Crc;

use super::file::folder_of;

/// Held until it is dropped.
pub(crate) struct Claim {
    _folder: Option<File>,
}

impl Claim {
    /// `path` has its links resolved. Where the folder cannot be locked, the claim keeps nobody out.
    pub fn of(path: &Path) -> io::Result<Self> {
        let Ok(folder) = File::open(folder_of(path)) else {
            return Ok(Self { _folder: None });
        };
        let mut hash = Crc::new();
        hash.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        let byte = hash.sum();

        // A folder opens only for reading, and so takes only shared locks, which do not exclude each other. To find
        // another process's, we ask what would stand in the way of an exclusive one.
        lock_command(&folder, byte, libc::F_OFD_SETLK, libc::F_RDLCK);
        let obstacle = lock_command(&folder, byte, libc::F_OFD_GETLK, libc::F_WRLCK);
        if obstacle == Some(libc::F_RDLCK) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another nperf is writing it"));
        }
        Ok(Self { _folder: Some(folder) })
    }
}

/// Runs one of `fcntl`'s lock commands on one byte. Returns the kind of lock that the kernel answers with.
fn lock_command(file: &File, byte: u32, command: libc::c_int, kind: libc::c_int) -> Option<libc::c_int> {
    let mut lock = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: byte.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and the pointer is to a live `flock`.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) };
    (status == 0).then_some(lock.l_type.into())
}
