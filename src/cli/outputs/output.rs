//! One output: where it goes, in which format, and how to say that it failed.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::cli::os::called_as_perf;
use crate::format::FORMATS;
use crate::format::file::folder_of;
use crate::{Error, ErrorKind, Format, Result};

const NAMES_OF_STDOUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

pub(super) struct Output {
    /// `None` stands for stdout.
    pub pattern: Option<PathBuf>,
    pub format: Format,
    /// The recording writes it as it goes.
    pub is_streamed: bool,
    /// Held while it is written, so that two profiles neither mix in one pipe nor pick the same free name.
    pub writing: Mutex<()>,
}

impl Output {
    /// `asked_format` is for a name whose ending picks no format.
    pub fn new(pattern: PathBuf, asked_format: Option<Format>) -> Result<Self> {
        let format = format_of(&pattern, asked_format)?;
        let is_stdout = NAMES_OF_STDOUT.iter().any(|name| pattern == **name);
        if is_stdout && matches!(format, Format::Native | Format::Pprof) && io::stdout().is_terminal() {
            let message = format!("the {} format is binary, and stdout is a terminal", format.name());
            return Err(misuse(message, "redirect stdout, or name a file with -o"));
        }
        let pattern = if is_stdout { None } else { Some(pattern) };
        Ok(Self { pattern, format, is_streamed: false, writing: Mutex::default() })
    }

    pub fn is_picture(&self) -> bool {
        self.pattern.is_some() && matches!(self.format, Format::Html | Format::Svg)
    }
}

fn format_of(pattern: &Path, asked_format: Option<Format>) -> Result<Format> {
    if let Some((format, _)) = Format::of_ending(pattern) {
        return Ok(format);
    }
    if let Some(format) = asked_format {
        return Ok(format);
    }
    if pattern != "-" {
        return Format::of_path(pattern);
    }
    if called_as_perf() {
        return Ok(Format::Native);
    }
    let names = FORMATS.map(|(_, name, _)| name).join(", ");
    Err(misuse("`-o -` needs a format", format!("add --format, with one of {names}")))
}

/// What messages call an output with that path.
pub(super) fn display_name(path: Option<&Path>) -> String {
    path.unwrap_or(Path::new("stdout")).display().to_string()
}

pub(super) fn misuse(message: impl Into<String>, cure: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

/// Unlike [`io::Stdout`], this does not look for line ends in what it is given.
pub(super) fn stdout() -> io::Result<File> {
    io::stdout().flush()?;
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub(super) fn cannot_write(path: Option<&Path>, cause: &io::Error) -> Error {
    let Some(path) = path else { return Error::io("write to stdout", cause) };
    let error = Error::io(format_args!("write {}", path.display()), cause);
    match cause.kind() {
        io::ErrorKind::NotFound => error.with_cure(format!("create the folder {}", folder_of(path).display())),
        io::ErrorKind::AlreadyExists => error.with_cure("give the output another name, or remove that file"),
        io::ErrorKind::ResourceBusy => {
            error.with_cure("give -o another name; %t and %p in it become the time and an id")
        }
        io::ErrorKind::IsADirectory => error.with_cure("name a file in that folder"),
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            error.with_cure("name a file in a folder that you may write to, with -o")
        }
        _ => error,
    }
}
