//! Prints results on stdout, and finds out how much room a terminal has for them.

use std::io::{self, IsTerminal, Write};

use crate::format::file::buffered;
use crate::{Error, Result};

pub(crate) fn print(text: &str) -> Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}

/// Writes to stdout. It is no error if the reader leaves early, as `head` does.
pub(crate) fn stream(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match buffered(io::stdout().lock(), fill) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write to stdout", &cause)),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TerminalSize {
    pub columns: usize,
    pub rows: usize,
}

impl TerminalSize {
    /// For a terminal that does not tell its size.
    pub const USUAL: Self = Self { columns: 80, rows: 24 };

    /// `None` unless `stream` is a terminal.
    pub fn of(stream: &impl IsTerminal) -> Option<Self> {
        if !stream.is_terminal() {
            return None;
        }
        match ratatui::crossterm::terminal::size() {
            Ok((columns, rows)) if columns > 0 && rows > 0 => Some(Self { columns: columns.into(), rows: rows.into() }),
            _ => Some(Self::USUAL),
        }
    }
}

/// The number of columns, if stdout is a terminal.
pub(crate) fn width() -> Option<usize> {
    TerminalSize::of(&io::stdout()).map(|size| size.columns)
}
