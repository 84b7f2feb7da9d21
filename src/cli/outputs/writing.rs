//! Writes a profile to a command's outputs: at its end, or as a dump while a recording goes on.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::TryLockError;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use super::output::{Output, cannot_write, display_name, stdout};
use super::plan::Outputs;
use super::{names, parallel};
use crate::base::lock;
use crate::cli::ui::Console;
use crate::cli::ui::browser::open_in_browser;
use crate::format::file::{Destination, buffered};
use crate::{Error, ErrorKind, Format, Profile, Result};

/// What to write: `whole` goes to the native outputs, and `filtered` to the others.
#[derive(Clone, Copy)]
pub(crate) struct Contents<'a> {
    pub whole: &'a Profile,
    pub filtered: &'a Profile,
}

impl<'a> Contents<'a> {
    /// The same for every output.
    pub fn of(profile: &'a Profile) -> Self {
        Self { whole: profile, filtered: profile }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Written {
    /// The names of the files that were written; stdout is not among them.
    pub files: Vec<String>,
    /// Whether an output failed, which has been reported.
    pub failed: bool,
    /// Says which of them leave series out, the first time that any does.
    pub note: Option<String>,
    /// The best one to show in a browser.
    picture: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Occasion {
    End,
    /// Every file's name gets this time.
    Dump(SystemTime),
}

impl Outputs {
    /// Writes every output but a streamed one, which is left to the recording, and prints what fails.
    pub fn write(&self, contents: Contents, console: Console) -> Written {
        let written = self.write_due(contents, Occasion::End, |error| console.error(error));
        if let Some(note) = &written.note {
            console.say(note);
        }
        if self.request.open
            && let Some(picture) = &written.picture
            && let Err(why) = open_in_browser(picture)
        {
            console.warn(format_args!("cannot show {}: {why}\n  open it yourself, or set BROWSER", picture.display()));
        }
        written
    }

    /// Writes every output, says so, and gives the status to exit with.
    pub fn write_and_report(&self, contents: Contents, console: Console) -> ExitCode {
        let written = self.write(contents, console);
        if !written.files.is_empty() {
            console.say(format_args!("wrote {}", written.files.join(", ")));
        }
        if written.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    /// Writes the outputs under names with the time in them. A streamed one gets such a copy only if it is a history.
    pub fn dump(&self, contents: Contents, on_error: impl FnMut(Error)) -> Written {
        // Names may have kept the snapshot waiting since it was taken.
        let meta = &contents.whole.meta;
        let taken = meta.started_at.and_then(|start| start.checked_add(meta.duration));
        self.write_due(contents, Occasion::Dump(taken.unwrap_or_else(SystemTime::now)), on_error)
    }

    /// How many outputs are pipes or devices, which may never take what is written.
    pub fn pipe_count(&self) -> usize {
        self.list.iter().filter(|output| !output.is_streamed && !self.is_regular_file(output)).count()
    }

    fn is_regular_file(&self, output: &Output) -> bool {
        self.path(output).is_some_and(|path| !matches!(Destination::of(&path), Ok(Destination::Stream(_))))
    }

    fn write_due(&self, contents: Contents, occasion: Occasion, mut on_error: impl FnMut(Error)) -> Written {
        let copies_streamed = self.has_history && matches!(occasion, Occasion::Dump(_));
        let mut due: Vec<_> = self.list.iter().filter(|output| copies_streamed || !output.is_streamed).collect();
        // Files come first, in case threads run out and the outputs have to take turns.
        due.sort_by_key(|output| !self.is_regular_file(output));

        let drops_inlined = self.request.no_inline && due.iter().any(|output| output.format != Format::Native);
        let without_inlined = drops_inlined.then(|| contents.filtered.without_inlined_frames());
        let write = |output: &&Output| {
            let profile = match &without_inlined {
                _ if output.format == Format::Native => contents.whole,
                None => contents.filtered,
                Some(Ok(profile)) => profile,
                Some(Err(error)) => {
                    return Err(cannot_write(self.path(output).as_deref(), &io::Error::other(error.to_string())));
                }
            };
            self.write_in_turn(output, profile, occasion)
        };

        let mut written = Written::default();
        let mut outcomes = vec![None; due.len()];
        parallel::write_each(&due, write, |index, outcome| match outcome {
            Ok(path) => outcomes[index] = Some(path),
            Err(error) => {
                on_error(error);
                written.failed = true;
            }
        });
        let mut of_one_series = Vec::new();
        for (output, outcome) in due.iter().zip(outcomes) {
            let Some(path) = outcome else { continue };
            if !output.format.holds_all_series() {
                of_one_series.push(display_name(path.as_deref()));
            }
            let Some(path) = path else { continue };
            written.files.push(path.display().to_string());
            if output.is_picture() && (written.picture.is_none() || output.format == Format::Html) {
                written.picture = Some(path);
            }
        }
        if let Some(note) = series_left_out(&of_one_series, contents.filtered)
            && !self.has_told_of_series.swap(true, Ordering::Relaxed)
        {
            written.note =
                Some(format!("{note}\n  --show EVENT picks another, and .html, .pb.gz and .data hold them all"));
        }
        written
    }

    /// Writes once nobody else is writing this output, and returns the path that it wrote.
    fn write_in_turn(&self, output: &Output, profile: &Profile, occasion: Occasion) -> Result<Option<PathBuf>> {
        let _turn = match occasion {
            // Dumps that queued up behind a stalled pipe would each hold a profile in memory.
            Occasion::Dump(_) if !self.is_regular_file(output) => match output.writing.try_lock() {
                Ok(turn) => turn,
                Err(TryLockError::Poisoned(turn)) => turn.into_inner(),
                Err(TryLockError::WouldBlock) => return Err(still_busy(self.path(output).as_deref())),
            },
            _ => lock(&output.writing),
        };
        let path = match occasion {
            Occasion::End => self.path(output),
            Occasion::Dump(time) => output.pattern.as_ref().map(|name| names::expand_with_time(name, time, self.pid)),
        };
        self.write_one(profile, output.format, path.as_deref())?;
        Ok(path)
    }

    fn write_one(&self, profile: &Profile, format: Format, path: Option<&Path>) -> Result<()> {
        let write = format.writer()?;
        let fill = |out: &mut dyn Write| write(profile, &self.request.style, out);
        let outcome = match path {
            Some(path) => Destination::of(path).and_then(|to| to.replace(format.earlier(), fill)).map(drop),
            None => stdout().and_then(|out| buffered(out, fill)),
        };
        match outcome {
            // The reader has all that it wants, as `head` does.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(path, &cause)),
            _ => Ok(()),
        }
    }
}

/// Says that the outputs with those names have just the series that `profile` shows, if it has others.
pub(crate) fn series_left_out(names: &[String], profile: &Profile) -> Option<String> {
    let events = profile.events().count();
    if names.is_empty() || events == 1 {
        return None;
    }
    let verb = if names.len() == 1 { "has" } else { "have" };
    Some(format!("of the {events} events, {} {verb} only {}", names.join(", "), profile.event()))
}

fn still_busy(path: Option<&Path>) -> Error {
    let message = format!("cannot dump to {}: its reader has yet to take the dump before", display_name(path));
    Error::new(ErrorKind::Other, message).with_cure("read from it; the other outputs are not affected")
}
