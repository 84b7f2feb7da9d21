//! The library's one error type: what failed, on what, why, and what to do.

use std::{fmt, io};

/// What nperf's functions return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. It displays the cause and, on a second line, the cure.
pub struct Error {
    kind: ErrorKind,
    message: String,
    cure: Option<String>,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, pattern or file name makes no sense.
    InvalidInput,
    /// A process, program, CPU, cgroup or file does not exist.
    NotFound,
    /// The kernel, a sandbox or a file's owner forbids it.
    PermissionDenied,
    /// This machine or this build of nperf cannot do it.
    Unsupported,
    /// A file is no profile, or is damaged.
    InvalidData,
    /// Anything else, such as a full disk or too few descriptors.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cure: None }
    }

    /// `action` completes "cannot …", as in `write out.svg`.
    pub(crate) fn io(action: impl fmt::Display, cause: &io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::InvalidData => ErrorKind::InvalidData,
            _ => ErrorKind::Other,
        };
        let cure = (cause.raw_os_error() == Some(libc::EMFILE)).then(|| "raise `ulimit -n`".into());
        Self { kind, message: format!("cannot {action}: {cause}"), cure }
    }

    pub(crate) fn with_cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    /// The broad class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)?;
        match &self.cure {
            Some(cure) => write!(out, "\n  {cure}"),
            None => Ok(()),
        }
    }
}

/// Reads as [`Display`](fmt::Display) does, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}
