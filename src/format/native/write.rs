//! Writes the native format, all at once or as a recording goes.

use std::io::{self, Write};

use super::facts::{Progress, encode_counts, encode_info, encode_measures, encode_open_waits, encode_warnings};
use super::framing::ChunkWriter;
use super::layout::{COUNTS, END, INFO, MARKS, MORE_SAMPLES, OPEN_WAITS, PART, PROGRESS, SAMPLES, SERIES, WARNINGS};
use super::write_tables::TableWriter;
use crate::base::Time;
use crate::profile::log::{CHUNK_ENTRIES, Chunk, Entry, Position};
use crate::profile::quality::Warning;
use crate::profile::tables::LocationId;
use crate::profile::varint::put;
use crate::profile::{Meta, Profile, Series, SeriesId};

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
    /// For each series that has been listed.
    series: Vec<WrittenSeries>,
    warnings: Vec<Warning>,
    tables: TableWriter,
    open_waits: Vec<u8>,
    marks: Position,
}

#[derive(Clone, Copy, Default)]
struct WrittenSeries {
    counts: usize,
    log: Position,
}

impl<W: Write> Writer<W> {
    /// Leaves out what lies before `since`.
    pub fn new(out: W, since: Time) -> io::Result<Self> {
        let written = Written {
            since,
            info: Vec::new(),
            progress: None,
            series: vec![WrittenSeries::default()],
            warnings: Vec::new(),
            tables: TableWriter::new(),
            open_waits: encode_open_waits(&[]),
            marks: Position::START,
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
        self.list_series(&part.others)?;
        self.put_carried_heap(part)?;
        for series in part.all_series_ids() {
            self.put_log(part, series, Position::START)?;
        }
        self.chunks.put(PART, &[])
    }

    /// Writes what `profile` has gained since the last call, the names that the `renamed` locations have now, and the
    /// waits that are still open. After an error the file ends where it is: do not call this again.
    pub fn append(&mut self, profile: &Profile, renamed: &[LocationId], open_waits: &[Entry]) -> io::Result<()> {
        let meta = profile.meta.within(&(self.written.since..Time::MAX));
        let info = encode_info(&meta);
        let is_first = self.written.info.is_empty();
        if info != self.written.info {
            self.chunks.put(INFO, &info)?;
            self.written.info = info;
        }
        self.list_series(&profile.others[self.written.series.len() - 1..])?;
        self.written.series.resize(profile.others.len() + 1, WrittenSeries::default());
        self.written.tables.put(&mut self.chunks, &profile.tables, renamed)?;
        // In this order, a file that is cut at any point has no wait twice, and none for longer than it was.
        let open_waits = encode_open_waits(open_waits);
        if open_waits != self.written.open_waits {
            self.chunks.put_packed(OPEN_WAITS, &open_waits)?;
            self.written.open_waits = open_waits;
        }
        self.put_progress(profile, &meta)?;
        if is_first {
            self.put_carried_heap(profile)?;
        }
        for (index, series) in profile.all_series_ids().enumerate() {
            self.written.series[index].log = self.put_log(profile, series, self.written.series[index].log)?;
        }
        let marks = &profile.marks.log;
        marks.each_chunk(self.written.marks, self.written.since, |bytes| self.chunks.put(MARKS, bytes))?;
        self.written.marks = marks.end();
        self.chunks.out.flush()
    }

    /// Writes the last changes to `profile`, and marks the file as complete.
    pub fn finish(mut self, profile: &Profile) -> io::Result<()> {
        self.append(profile, &[], &[])?;
        self.chunks.put(END, &[])?;
        self.chunks.out.flush()
    }

    fn list_series(&mut self, series: &[Series]) -> io::Result<()> {
        let measures: Vec<_> = series.iter().map(|series| &series.measure).collect();
        self.chunks.put_rows(SERIES, &measures, encode_measures)
    }

    fn put_progress(&mut self, Profile { quality, others, .. }: &Profile, meta: &Meta) -> io::Result<()> {
        let qualities = [quality].into_iter().chain(others.iter().map(|series| &series.quality));
        let mut new_counts = Vec::new();
        for ((id, written), quality) in (0..).map(SeriesId).zip(&mut self.written.series).zip(qualities) {
            let new = quality.counts()[written.counts..].iter().filter(|count| count.during.end > self.written.since);
            new_counts.extend(new.map(|count| (id, count.clone())));
            written.counts = quality.counts().len();
        }
        let mut progress = self.written.progress.unwrap_or_default();
        progress.duration = meta.duration;
        for (_, count) in new_counts.iter().filter(|(series, _)| *series == SeriesId::SHOWN) {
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

    /// Writes what lived on the heap at the start of what is kept.
    fn put_carried_heap(&mut self, profile: &Profile) -> io::Result<()> {
        for (series, entries) in profile.carried_to(self.written.since)? {
            for entries in entries.chunks(CHUNK_ENTRIES) {
                self.put_samples(series, &Chunk::encode(entries).bytes())?;
            }
        }
        Ok(())
    }

    /// Returns where the series' log ends.
    fn put_log(&mut self, profile: &Profile, series: SeriesId, from: Position) -> io::Result<Position> {
        let log = profile.log(series);
        let kept = self.written.since..Time::MAX;
        let mut entries = Vec::new();
        log.each_chunk(from, kept.start, |bytes| {
            if kept.start == Time::ZERO {
                return self.put_samples(series, bytes);
            }
            Chunk::decode(bytes, &mut entries)?;
            if entries.iter().all(|entry| entry.time >= kept.start) {
                return self.put_samples(series, bytes);
            }
            let clipped: Vec<_> = entries.iter().filter_map(|&entry| profile.clip(entry, &kept)).collect();
            self.put_samples(series, &Chunk::encode(&clipped).bytes())
        })?;
        Ok(log.end())
    }

    fn put_samples(&mut self, series: SeriesId, bytes: &[u8]) -> io::Result<()> {
        let bytes = &*Chunk::tightened(bytes)?;
        if series == SeriesId::SHOWN {
            return self.chunks.put(SAMPLES, bytes);
        }
        let mut payload = Vec::new();
        put(&mut payload, series.0.into());
        payload.extend(bytes);
        self.chunks.put(MORE_SAMPLES, &payload)
    }
}
