//! Writes the native format, all at once or as a recording goes.

use std::io::{self, Write};

use super::facts::{Progress, encode_counts, encode_info, encode_open_waits, encode_warnings};
use super::framing::ChunkWriter;
use super::layout::{COUNTS, END, INFO, OPEN_WAITS, PART, PROGRESS, SAMPLES, WARNINGS};
use super::write_tables::TableWriter;
use crate::base::Time;
use crate::profile::log::{Chunk, Entry, Position};
use crate::profile::quality::Warning;
use crate::profile::tables::LocationId;
use crate::profile::{Meta, Profile};

/// Saves a whole profile.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    Writer::new(out, Time::ZERO)?.finish(profile)
}

/// Writes a profile that is still growing. Whatever it has written can be read, should the rest never come.
pub(crate) struct Writer<W: Write> {
    chunks: ChunkWriter<W>,
    written: Written,
}

/// What the file holds so far.
struct Written {
    /// What is older is left out.
    since: Time,
    info: Vec<u8>,
    progress: Option<Progress>,
    counts: usize,
    warnings: Vec<Warning>,
    tables: TableWriter,
    log: Position,
    open_waits: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Leaves out what lies before `since`.
    pub fn new(out: W, since: Time) -> io::Result<Self> {
        let written = Written {
            since,
            info: Vec::new(),
            progress: None,
            counts: 0,
            warnings: Vec::new(),
            tables: TableWriter::new(),
            log: Position::START,
            open_waits: encode_open_waits(&[]),
        };
        Ok(Self { chunks: ChunkWriter::new(out)?, written })
    }

    /// Goes on writing to `out`, which must take up where the present output ends.
    pub fn continue_in<Next: Write>(self, out: Next) -> Writer<Next> {
        Writer { chunks: self.chunks.continue_in(out), written: self.written }
    }

    /// Writes the samples of tables that have been put aside. This comes before all else.
    pub fn put_earlier_part(&mut self, part: &Profile) -> io::Result<()> {
        TableWriter::new().put(&mut self.chunks, &part.tables, &[])?;
        self.put_log(part, Position::START)?;
        self.chunks.put(PART, &[])
    }

    /// Writes what `profile` has gained since the last call, the names that the `renamed` locations have now, and the
    /// waits that are still open. After an error the file ends where it is: do not call this again.
    pub fn append(&mut self, profile: &Profile, renamed: &[LocationId], open_waits: &[Entry]) -> io::Result<()> {
        let meta = profile.meta.within(&(self.written.since..Time::MAX));
        let info = encode_info(&meta);
        if info != self.written.info {
            self.chunks.put(INFO, &info)?;
            self.written.info = info;
        }
        self.written.tables.put(&mut self.chunks, &profile.tables, renamed)?;
        // In this order, a file that is cut at any point has no wait twice, and none for longer than it was.
        let open_waits = encode_open_waits(open_waits);
        if open_waits != self.written.open_waits {
            self.chunks.put_packed(OPEN_WAITS, &open_waits)?;
            self.written.open_waits = open_waits;
        }
        self.put_progress(profile, &meta)?;
        self.put_log(profile, self.written.log)?;
        self.written.log = profile.log.end();
        self.chunks.out.flush()
    }

    /// Writes the last changes to `profile`, and marks the file as complete.
    pub fn finish(mut self, profile: &Profile) -> io::Result<()> {
        self.append(profile, &[], &[])?;
        self.chunks.put(END, &[])?;
        self.chunks.out.flush()
    }

    fn put_progress(&mut self, Profile { quality, .. }: &Profile, meta: &Meta) -> io::Result<()> {
        let new_counts = &quality.counts()[self.written.counts..];
        let new_counts: Vec<_> =
            new_counts.iter().filter(|count| count.during.end > self.written.since).cloned().collect();
        self.written.counts = quality.counts().len();
        let mut progress = self.written.progress.unwrap_or_default();
        progress.duration = meta.duration;
        for count in &new_counts {
            progress.add(count);
        }
        if Some(progress) != self.written.progress {
            self.chunks.put(PROGRESS, &progress.encode())?;
            self.written.progress = Some(progress);
        }
        self.chunks.put_rows(COUNTS, &new_counts, encode_counts)?;
        if quality.warnings != self.written.warnings {
            self.chunks.put_packed(WARNINGS, &encode_warnings(&quality.warnings))?;
            self.written.warnings.clone_from(&quality.warnings);
        }
        Ok(())
    }

    fn put_log(&mut self, profile: &Profile, from: Position) -> io::Result<()> {
        let kept = self.written.since..Time::MAX;
        let mut entries = Vec::new();
        profile.log.each_chunk(from, kept.start, |bytes| {
            if kept.start == Time::ZERO {
                return self.chunks.put(SAMPLES, bytes);
            }
            Chunk::decode(bytes, &mut entries)?;
            if entries.iter().all(|entry| entry.time >= kept.start) {
                return self.chunks.put(SAMPLES, bytes);
            }
            let clipped: Vec<_> = entries.iter().filter_map(|&entry| profile.clip(entry, &kept)).collect();
            self.chunks.put(SAMPLES, &Chunk::encode(&clipped).bytes())
        })
    }
}
