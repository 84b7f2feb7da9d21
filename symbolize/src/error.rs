//! The crate's error type, and the list that keeps one warning for each file.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fmt, io};

use rustc_hash::FxHashSet;

use crate::sync::lock;

/// Why a file gave no names.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be read.
    Io(io::Error),
    /// The file is not a little-endian ELF file.
    NotElf,
    /// The file contradicts itself or passes a limit.
    Damaged(String),
    /// The kernel shows this user only zeros in place of its addresses.
    KernelAddressesHidden,
    /// A debuginfod server failed.
    Download(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) fn damaged(what: &str) -> Error {
    Error::Damaged(what.to_owned())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Io(error) => error.fmt(f),
            Error::NotElf => f.write_str("not a little-endian ELF file"),
            Error::Damaged(what) | Error::Download(what) => f.write_str(what),
            Error::KernelAddressesHidden => f.write_str(
                "/proc/kallsyms hides the kernel's addresses from this user; \
                 nperf needs CAP_SYSLOG and kernel.kptr_restrict below 2, or: sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1",
            ),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::Io(error)
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Error {
        Error::Damaged(format!("bad DWARF: {error}"))
    }
}

/// Keeps the first complaint about each file.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<WarningList>);

#[derive(Default)]
struct WarningList {
    /// The files that have had their warning.
    warned: FxHashSet<PathBuf>,
    /// The warnings that have not been taken yet.
    pending: Vec<String>,
}

impl Warnings {
    pub fn add(&self, path: &Path, message: impl fmt::Display) {
        let mut list = lock(&self.0);
        if !list.warned.contains(path) {
            list.warned.insert(path.to_owned());
            list.pending.push(format!("{}: {message}", path.display()));
        }
    }

    /// The value, or a warning that `path` is damaged.
    pub fn check<T>(&self, path: &Path, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.add(path, format_args!("{error}; some of its names or lines are missing"));
                None
            }
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0).pending)
    }
}
