//! The native file of a recording in progress: added to as that goes, and written afresh when need be.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::format::file::{Destination, Earlier};
use crate::format::native::Writer;
use crate::profile::log::Chunk;
use crate::profile::tables::LocationId;
use crate::{Error, Profile};

/// An open, empty output.
pub(crate) struct Stream {
    /// What messages call it.
    pub name: String,
    pub file: File,
    /// Where it is, if it is a regular file.
    pub path: Option<PathBuf>,
}

/// What a file that is written afresh is to hold.
pub(super) struct Contents<'a> {
    /// What was recorded before the tables last started afresh.
    pub earlier: Option<&'a Profile>,
    pub current: &'a Profile,
    /// Samples before this time are left out.
    pub since: u64,
}

pub(super) struct Streamer {
    stream: Stream,
    /// Gone after a failure, since nothing can follow a chunk that is cut short.
    writer: Option<Writer<File>>,
}

impl Streamer {
    pub fn new(stream: Stream) -> Self {
        Self { stream, writer: None }
    }

    /// Writes what there is so far to the empty file.
    pub fn begin(&mut self, contents: &Contents<'_>) -> io::Result<()> {
        self.writer = Some(write_contents(contents, self.stream.file.try_clone()?)?);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.writer.is_none()
    }

    pub fn is_regular_file(&self) -> bool {
        self.stream.path.is_some()
    }

    /// Whether the name still leads to this file.
    fn is_in_place(&self) -> bool {
        let Some(path) = &self.stream.path else { return true };
        let identity = |facts: fs::Metadata| (facts.dev(), facts.ino());
        fs::metadata(path)
            .is_ok_and(|named| self.stream.file.metadata().is_ok_and(|own| identity(own) == identity(named)))
    }

    /// Whether someone has deleted, replaced or truncated the file.
    pub fn was_disturbed(&self) -> bool {
        let mut file = &self.stream.file;
        let length = file.metadata().map(|facts| facts.len()).ok();
        self.is_regular_file() && (!self.is_in_place() || length != file.stream_position().ok())
    }

    pub fn append(&mut self, profile: &Profile, renamed: &[LocationId], chunks: &[Chunk]) -> io::Result<()> {
        if let Some(mut writer) = self.writer.take() {
            writer.append(profile, renamed, chunks)?;
            self.writer = Some(writer);
        }
        Ok(())
    }

    /// Replaces the file in one step, so that there is a readable one at every moment.
    pub fn renew(&mut self, contents: &Contents<'_>) -> io::Result<()> {
        self.writer = None;
        let path = self.stream.path.clone().ok_or_else(|| io::Error::other("its reader has left, or has no room"))?;
        let earlier = if self.is_in_place() { Earlier::Discard } else { Earlier::KeepProfile };
        let mut writer = None;
        self.stream.file = Destination::File(path).replace(earlier, |out| {
            writer = Some(write_contents(contents, out)?.continue_in(io::sink()));
            Ok(())
        })?;
        let file = self.stream.file.try_clone()?;
        self.writer = writer.map(|writer| writer.continue_in(file));
        Ok(())
    }

    /// Marks the file as complete.
    pub fn finish(&mut self, profile: &Profile) -> io::Result<()> {
        self.writer.take().map_or(Ok(()), |writer| writer.finish(profile))
    }

    pub fn error(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("write {}", self.stream.name), cause)
            .with_cure("what was written before that still opens, and the other outputs are not affected")
    }
}

fn write_contents<W: Write>(&Contents { earlier, current, since }: &Contents<'_>, out: W) -> io::Result<Writer<W>> {
    let mut writer = Writer::new(out, since)?;
    if let Some(earlier) = earlier {
        writer.put_earlier_part(earlier)?;
    }
    writer.put_all(current)?;
    Ok(writer)
}
