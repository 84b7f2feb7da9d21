//! The one file in which an agent keeps what outlasts it. Its lock keeps a second agent out of the folder.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};

use crate::base::{Error, ErrorKind, Result};

const FILE_NAME: &str = ".nperf-agent";
/// More than the file ever has.
const MOST_BYTES: u64 = 1024;

/// How far pushing has come. Everything before this was sent, or given up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PushCursor {
    /// That of a file.
    pub serial: u64,
    /// A file may take several requests.
    pub part: u64,
}

pub(super) struct State {
    file: File,
    pub folder_id: u32,
    /// What the folder's clock read when this machine booted, in milliseconds.
    clock_at_boot: u64,
    pub pushed: PushCursor,
}

impl State {
    pub fn lock(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let failed = |cause| {
            Error::io(format_args!("write {}", path.display()), &cause)
                .with_cure("give --dir a folder that this user may write, on a disk with room")
        };
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(&path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("another agent is writing to {}", folder.display());
                return Err(Error::new(ErrorKind::Other, message).with_cure("stop it, or give this one its own --dir"));
            }
        }

        let mut bytes = Vec::new();
        (&file).take(MOST_BYTES).read_to_end(&mut bytes).map_err(failed)?;
        let text = String::from_utf8_lossy(&bytes);
        let numbers: Option<Vec<u64>> =
            text.split_whitespace().map(|word| u64::from_str_radix(word, 16).ok()).collect();
        match numbers.as_deref() {
            Some(&[folder_id, clock_at_boot, serial, part]) => {
                Ok(Self { file, folder_id: folder_id as u32, clock_at_boot, pushed: PushCursor { serial, part } })
            }
            Some([]) => {
                let folder_id = fastrand::u32(..);
                let state = Self { file, folder_id, clock_at_boot: 0, pushed: PushCursor::default() };
                state.save().and_then(|()| state.file.sync_data()).map_err(failed)?;
                Ok(state)
            }
            _ => Err(Error::new(ErrorKind::InvalidData, format!("{} is damaged", path.display()))
                .with_cure("delete it; the agent will then leave the files that are there now alone")),
        }
    }

    /// The text has a fixed length and is written in place, so this works on a full disk.
    pub fn save(&self) -> io::Result<()> {
        let PushCursor { serial, part } = self.pushed;
        let text = format!("{:08x} {:016x} {serial:016x} {part:016x}\n", self.folder_id, self.clock_at_boot);
        self.file.write_all_at(text.as_bytes(), 0)
    }

    /// The folder's clock, in milliseconds. It stands still while the machine is off.
    pub fn now(&self) -> u64 {
        let uptime = clock_gettime(ClockId::Boottime);
        self.clock_at_boot.saturating_add(uptime.tv_sec as u64 * 1000 + uptime.tv_nsec as u64 / 1_000_000)
    }

    /// After a reboot, sets the clock so that it goes on from its last known reading.
    pub fn continue_from(&mut self, reading: u64) -> io::Result<()> {
        if self.now() >= reading {
            return Ok(());
        }
        self.clock_at_boot = reading;
        self.save()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn what_was_saved_comes_back_and_a_file_that_is_refused_is_left_as_it_was() {
        let mut dice = fastrand::Rng::with_seed(20);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        let mut state = State::lock(folder.path()).unwrap();
        state.pushed = PushCursor { serial: dice.u64(..), part: dice.u64(..) };
        state.save().unwrap();
        let saved = fs::read(&path).unwrap();

        // A copy has its own lock.
        let copy = tempfile::tempdir().unwrap();
        fs::write(copy.path().join(FILE_NAME), &saved).unwrap();
        let again = State::lock(copy.path()).unwrap();
        assert_eq!((again.folder_id, again.pushed), (state.folder_id, state.pushed));

        let mut refused = 0;
        for _ in 0..200 {
            let mut damaged = saved.clone();
            damaged[dice.usize(..saved.len())] = dice.u8(..);
            let copy = tempfile::tempdir().unwrap();
            let path = copy.path().join(FILE_NAME);
            fs::write(&path, &damaged).unwrap();
            if let Err(error) = State::lock(copy.path()) {
                assert_eq!(error.kind(), ErrorKind::InvalidData);
                assert_eq!(fs::read(&path).unwrap(), damaged);
                refused += 1;
            }
        }
        assert!(refused > 150, "only {refused} were refused");
    }
}
