//! The native file of a recording in progress: added to as that goes, and written afresh when need be.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::sink::{Sink, Update};
use super::snapshot::Snapshot;
use crate::analysis::RawProfile;
use crate::base::{Error, Result, Time};
use crate::format::file::{Destination, Earlier};
use crate::format::native::Writer;

pub(crate) struct NativeFile {
    /// What messages call it.
    pub name: String,
    /// Only a regular file can be written afresh.
    regular: Option<RegularFile>,
    /// Until the first update. Opening a pipe waits for its reader, so that is left to the sink's thread.
    open: Option<Box<dyn FnOnce() -> io::Result<File> + Send>>,
    /// Gone after a failure, since nothing can follow a chunk that is cut short.
    writer: Option<Writer<BufWriter<File>>>,
    edition: u64,
    failure: Option<io::Error>,
}

struct RegularFile {
    path: PathBuf,
    file: File,
}

impl RegularFile {
    /// Whether the name still leads to this file.
    fn is_in_place(&self) -> bool {
        let identity = |facts: fs::Metadata| (facts.dev(), facts.ino());
        match (fs::metadata(&self.path), self.file.metadata()) {
            (Ok(named), Ok(own)) => identity(named) == identity(own),
            _ => false,
        }
    }

    /// Whether someone has deleted, replaced or truncated the file.
    fn was_disturbed(&self) -> bool {
        let len = self.file.metadata().map(|facts| facts.len());
        !self.is_in_place() || len.ok() != (&self.file).stream_position().ok()
    }

    /// Replaces the file in one step, so that there is a readable one at every moment.
    fn write_afresh(&mut self, update: &Update) -> io::Result<Writer<BufWriter<File>>> {
        let earlier = if self.is_in_place() { Earlier::Discard } else { Earlier::KeepProfile };
        let mut writer = None;
        self.file = Destination::File(self.path.clone()).replace(earlier, |out| {
            writer = Some(write_all(update, out)?.continue_in(io::sink()));
            Ok(())
        })?;
        let writer = writer.ok_or(io::ErrorKind::WriteZero)?;
        Ok(writer.continue_in(BufWriter::new(self.file.try_clone()?)))
    }
}

impl NativeFile {
    /// `file` is open and empty.
    pub fn regular(name: String, path: PathBuf, file: File) -> io::Result<Self> {
        let regular = Some(RegularFile { path, file: file.try_clone()? });
        Ok(Self { regular, ..Self::stream(name, || Ok(file)) })
    }

    /// For a pipe or a device, which cannot hold a history.
    pub fn stream(name: String, open: impl FnOnce() -> io::Result<File> + Send + 'static) -> Self {
        Self { name, regular: None, open: Some(Box::new(open)), writer: None, edition: 0, failure: None }
    }

    /// Brings the file up to date, and returns the writer for what follows.
    fn write(&mut self, update: &Update) -> io::Result<Writer<BufWriter<File>>> {
        let is_new_edition = self.edition != update.edition;
        self.edition = update.edition;
        if let Some(open) = self.open.take() {
            return write_all(update, BufWriter::new(open()?));
        }
        match (self.writer.take(), &mut self.regular) {
            (writer, Some(regular)) if writer.is_none() || is_new_edition || regular.was_disturbed() => {
                regular.write_afresh(update)
            }
            (Some(mut writer), _) => {
                writer.append(&update.raw.current, &update.renamed, &update.raw.open_waits)?;
                Ok(writer)
            }
            (None, _) => Err(self.failure.take().unwrap_or_else(|| io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn error(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("write {}", self.name), cause)
            .with_cure("what was written before that still opens, and the other outputs are not affected")
    }
}

impl Sink for NativeFile {
    /// After a failure it waits for the end, which tries a regular file again.
    fn update(&mut self, update: &Update) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        match self.write(update) {
            Ok(writer) => self.writer = Some(writer),
            Err(cause) => {
                let error = self.error(&cause);
                self.failure = Some(cause);
                return Err(error);
            }
        }
        Ok(())
    }

    fn finish(&mut self, last: &Snapshot) -> Result<()> {
        let mut update =
            Update { raw: last.raw.clone(), renamed: Vec::new(), edition: self.edition, since: Time::ZERO };
        // Until now the file has held up to twice the history.
        if last.history.is_some() {
            update.raw = RawProfile { earlier: None, current: last.whole()?, open_waits: Default::default() };
            update.edition += 1;
        }
        let written = self.write(&update).and_then(|writer| writer.finish(&update.raw.current));
        written.map_err(|cause| self.error(&cause))
    }
}

pub(super) fn write_all<W: Write>(update: &Update, out: W) -> io::Result<Writer<W>> {
    let mut writer = Writer::new(out, update.since)?;
    if let Some(earlier) = &update.raw.earlier {
        writer.put_earlier_part(earlier)?;
    }
    writer.append(&update.raw.current, &[], &update.raw.open_waits)?;
    Ok(writer)
}
