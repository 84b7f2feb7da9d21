//! Reads the native format chunk by chunk, as far as it is intact.

use std::io::{self, Read};

use super::columns::Columns;
use super::facts::{
    Progress, Release, decode_counts, decode_info, decode_measures, decode_open_waits, decode_warnings, series_in,
};
use super::framing::{ChunkReader, Next};
use super::layout::{
    COUNTS, END, INFO, Kind, MARKS, MAX_CHUNK, MAX_EXPANSION, MORE_SAMPLES, OPEN_WAITS, PART, PROGRESS, SAMPLES,
    SERIES, WARNINGS, too_new,
};
use super::read_tables::{TableReader, add_weight, id_in};
use crate::analysis::{Extract, RawProfile};
use crate::base::{Error, ErrorKind, ModuleAddress, Result};
use crate::format::expansion::check_tables;
use crate::profile::log::{Entry, inflate};
use crate::profile::quality::Warning;
use crate::profile::tables::Tables;
use crate::profile::varint::{damaged, take};
use crate::profile::{Profile, Quality, SeriesId, Subject};

/// What the warning about an unfinished file says after its name.
pub(crate) const HAS_NO_END: &str = "has no end: it is still being written, or the recorder was killed, or it was cut";

/// Reads a file that begins with [`MAGIC`]. `name` is what messages call it.
pub(crate) fn read(input: &mut dyn Read, name: &str) -> Result<Profile> {
    let failed = |cause| failure(cause, name);
    let mut chunks = ChunkReader::new(input).map_err(failed)?;
    let mut reader = Reader::new();
    let flaw = reader.read_chunks(&mut chunks).map_err(failed)?;
    if reader.release.is_none() {
        let flaw = flaw.unwrap_or_else(|| "does not say what was recorded".into());
        return Err(Error::new(ErrorKind::InvalidData, format!("cannot read anything from {name}, which {flaw}")));
    }
    let mut profile = reader.finish(chunks.offset).map_err(failed)?;
    profile.show_first_with_samples();
    if let Some(flaw) = flaw {
        profile.quality.warnings.insert(0, Warning { subject: Subject::Recording, text: format!("{name} {flaw}") });
    }
    Ok(profile)
}

fn failure(cause: io::Error, name: &str) -> Error {
    match cause.kind() {
        io::ErrorKind::Unsupported => {
            Error::new(ErrorKind::Unsupported, format!("cannot read {name}: {cause}")).with_cure("use a newer nperf")
        }
        io::ErrorKind::FileTooLarge => Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {cause}"))
            .with_cure("no recording comes near that, so check where the file is from"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
            Error::new(ErrorKind::InvalidData, format!("cannot read {name}: it is damaged: {cause}"))
                .with_cure("copy it again, or record again")
        }
        _ => Error::io(format_args!("read {name}"), &cause),
    }
}

struct Reader {
    tables: TableReader,
    /// What came before the tables last started afresh.
    earlier: Option<Profile>,
    /// Known once `INFO` has been read.
    release: Option<Release>,
    progress: Progress,
    open_waits: Vec<Entry>,
    total_weight: u64,
}

impl Reader {
    fn new() -> Self {
        Self {
            tables: TableReader::new(),
            earlier: None,
            release: None,
            progress: Progress::default(),
            open_waits: Vec::new(),
            total_weight: 0,
        }
    }

    /// Returns why it stopped early, if it did, in words that follow the file's name.
    fn read_chunks(&mut self, chunks: &mut ChunkReader<'_>) -> io::Result<Option<String>> {
        let flaw = loop {
            let offset = chunks.offset;
            match chunks.next()? {
                Next::Chunk(END) if chunks.is_at_end()? => return Ok(None),
                Next::Chunk(END) => {
                    break format!("goes on past its end at byte {}; that part was not read", chunks.offset);
                }
                Next::Chunk(kind) => self.apply(kind, &chunks.payload)?,
                Next::CutShort => break HAS_NO_END.into(),
                Next::Altered => break format!("is damaged from byte {offset} on; only what comes before was read"),
            }
        };
        Ok(Some(flaw))
    }

    fn apply(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let unpack = || inflate(payload, MAX_CHUNK.min(MAX_EXPANSION * payload.len()));
        let profile = &mut self.tables.builder.profile;
        match kind {
            INFO => self.release = Some(decode_info(payload, &mut profile.meta)?),
            PROGRESS => {
                self.progress = Progress::decode(payload)?;
                profile.meta.duration = self.progress.duration;
            }
            WARNINGS => decode_warnings(Columns::new(&unpack()?)?, &mut profile.quality)?,
            COUNTS => decode_counts(Columns::new(&unpack()?)?, profile)?,
            OPEN_WAITS => self.open_waits = decode_open_waits(Columns::new(&unpack()?)?)?,
            SERIES => {
                for measure in decode_measures(Columns::new(&unpack()?)?)? {
                    self.tables.builder.add_series(measure, Quality::default())?;
                }
            }
            SAMPLES => self.tables.samples(SeriesId::SHOWN, payload, &mut self.total_weight)?,
            MORE_SAMPLES => {
                let mut samples = payload;
                let series = series_in(profile, take(&mut samples)?)?;
                self.tables.samples(series, samples, &mut self.total_weight)?;
            }
            MARKS => profile.marks.push_chunk(payload)?,
            PART if self.release.is_some() || self.earlier.is_some() => {
                return Err(damaged("its tables start afresh out of turn"));
            }
            PART => self.earlier = Some(std::mem::replace(&mut self.tables, TableReader::new()).builder.finish()),
            _ => match TableReader::for_kind(kind) {
                Some(add_rows) => add_rows(&mut self.tables, Columns::new(&unpack()?)?)?,
                None if kind[0].is_ascii_lowercase() => {}
                None => return Err(too_new(format_args!("a chunk of kind `{}`", kind.escape_ascii()))),
            },
        }
        Ok(())
    }

    /// `file_bytes` is the size of the file.
    fn finish(mut self, file_bytes: u64) -> io::Result<Profile> {
        let mut current = self.tables.builder.finish();
        for part in self.earlier.iter().chain([&current]) {
            check_tables(&part.tables, file_bytes)?;
        }
        if self.release == Some(Release::First) {
            hide_kernel_addresses(&mut current.tables);
        }
        self.progress.count_the_rest(&current.meta, &mut current.quality);
        for wait in &mut self.open_waits {
            id_in(&current.tables.traces, wait.trace.0.into())?;
            *wait = wait.during(wait.time.max(current.meta.start)..current.meta.end());
            add_weight(&mut self.total_weight, wait.weight)?;
        }
        let raw = RawProfile { earlier: self.earlier, current, open_waits: self.open_waits.into() };
        if raw.needs_no_copy() { Ok(raw.current) } else { raw.extract(&Extract::EVERYTHING) }
    }
}

/// The first release stored where the running kernel had put its code. The start of that kernel is not known, so
/// each address becomes an offset into its function.
fn hide_kernel_addresses(tables: &mut Tables) {
    for id in tables.locations.ids() {
        if tables.is_in_kernel(id) {
            let location = &mut tables.locations[id];
            let offset = location.address.0.wrapping_sub(location.start.0);
            location.address = if location.named { ModuleAddress(offset) } else { ModuleAddress::UNKNOWN };
            location.start = ModuleAddress::UNKNOWN;
        }
    }
}
