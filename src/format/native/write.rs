//! Writes the native format, all at once or as a recording goes.

use std::io::{self, Write};

use flate2::Crc;
use rustc_hash::FxHashMap;

use super::*;
use crate::format::Style;
use crate::profile::log::{Chunk, Log, deflate};
use crate::profile::quality::Warning;
use crate::profile::stats::add;
use crate::profile::tables::{Id, Location, LocationId, Table, Tables};
use crate::profile::varint::{put, put_step};
use crate::profile::{Meta, Profile, Subject, Tally};

/// Saves a whole profile.
pub(crate) fn write(profile: &Profile, _: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(out, 0)?;
    writer.put_all(profile)?;
    writer.finish(profile)
}

/// Writes a profile that is still growing. Whatever it has written can be read, should the rest never come.
pub(crate) struct Writer<W: Write> {
    chunks: ChunkWriter<W>,
    /// What is older is left out.
    since: u64,
    info: Vec<u8>,
    progress: Vec<u8>,
    warnings: Vec<Warning>,
    /// The sum of the counts that are written, for each tally.
    totals: [u64; Tally::ALL.len()],
    written: RowCounts,
}

#[derive(Default)]
struct RowCounts {
    counts: usize,
    modules: usize,
    functions: usize,
    files: usize,
    locations: usize,
    stacks: usize,
    threads: usize,
    spans: usize,
    traces: usize,
}

impl RowCounts {
    /// The rows that stand for "none" are not stored.
    fn new() -> Self {
        Self { files: 1, stacks: 1, spans: 1, ..Self::default() }
    }
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, since: u64) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        let mut checksum = Crc::new();
        checksum.update(&header);
        Ok(Self {
            chunks: ChunkWriter { out, checksum },
            since,
            info: Vec::new(),
            progress: Vec::new(),
            warnings: Vec::new(),
            totals: Default::default(),
            written: RowCounts::new(),
        })
    }

    /// Goes on writing to `out`, which must take up where the present output ends.
    pub fn continue_in<Next: Write>(self, out: Next) -> Writer<Next> {
        let Self { chunks: ChunkWriter { checksum, .. }, since, info, progress, warnings, totals, written } = self;
        Writer { chunks: ChunkWriter { out, checksum }, since, info, progress, warnings, totals, written }
    }

    /// Writes the samples of tables that have been put aside. This comes before all else.
    pub fn put_earlier_part(&mut self, part: &Profile) -> io::Result<()> {
        self.put_code(&part.tables, &[])?;
        self.put_traces(&part.tables)?;
        self.put_log(&part.log)?;
        self.written = RowCounts::new();
        self.chunks.put(PART, &[])
    }

    /// Writes all that `profile` has so far.
    pub fn put_all(&mut self, profile: &Profile) -> io::Result<()> {
        self.append(profile, &[], &[])?;
        self.put_log(&profile.log)
    }

    fn put_log(&mut self, log: &Log) -> io::Result<()> {
        let mut entries = Vec::new();
        log.each_chunk(self.since, |bytes| {
            if self.since > 0 {
                Chunk::decode(bytes, &mut entries)?;
                if entries.extract_if(.., |entry| entry.time < self.since).count() > 0 {
                    return self.chunks.put(SAMPLES, &Chunk::encode(&entries).bytes);
                }
            }
            self.chunks.put(SAMPLES, bytes)
        })
    }

    /// Writes what `profile` has gained since the last call, the names that the `renamed` locations have now, and
    /// the samples in `chunks`. After an error the file ends where it is: do not call this again.
    pub fn append(&mut self, profile: &Profile, renamed: &[LocationId], chunks: &[Chunk]) -> io::Result<()> {
        self.put_facts(profile)?;
        self.put_code(&profile.tables, renamed)?;
        self.put_traces(&profile.tables)?;
        chunks.iter().try_for_each(|chunk| self.chunks.put(SAMPLES, &chunk.bytes))?;
        self.chunks.out.flush()
    }

    /// Writes the last changes to `profile`'s tables and facts, and marks the file as complete.
    pub fn finish(mut self, profile: &Profile) -> io::Result<()> {
        self.append(profile, &[], &[])?;
        self.chunks.put(END, &[])?;
        self.chunks.out.flush()
    }

    fn put_facts(&mut self, Profile { meta, quality, .. }: &Profile) -> io::Result<()> {
        let meta = &meta.since(self.since);
        let counts = &quality.counts[std::mem::replace(&mut self.written.counts, quality.counts.len())..];
        for count in counts {
            add(&mut self.totals[count.tally as usize], count.amount);
        }
        let mut progress = Vec::new();
        put(&mut progress, meta.duration);
        column(&mut progress, [Tally::Lost, Tally::Throttled, Tally::Skipped].map(|tally| self.totals[tally as usize]));
        for (kind, now, before) in [(INFO, info(meta), &mut self.info), (PROGRESS, progress, &mut self.progress)] {
            if now != *before {
                self.chunks.put(kind, &now)?;
                *before = now;
            }
        }
        self.chunks.put_rows(COUNTS, (counts, 0), |out, rows, _| {
            column(out, rows.iter().map(|count| count.tally as u64));
            column(out, rows.iter().map(|count| count.amount));
            steps(out, rows.iter().map(|count| count.during.start));
            column(out, rows.iter().map(|count| count.during.end - count.during.start));
        })?;
        if quality.warnings != self.warnings {
            self.warnings.clone_from(&quality.warnings);
            self.chunks.put_packed(WARNINGS, &warnings(&self.warnings))?;
        }
        Ok(())
    }

    fn put_code(&mut self, tables: &Tables, renamed: &[LocationId]) -> io::Result<()> {
        let Self { chunks, written, .. } = self;
        chunks.put_rows(MODULES, fresh(&tables.modules, &mut written.modules), |out, rows, _| {
            column(out, rows.iter().map(|module| place(&MODULE_KINDS, module.kind)));
            texts(out, rows.iter().map(|module| module.path.as_bytes()));
            texts(out, rows.iter().map(|module| &*module.build_id));
        })?;
        let functions = fresh(&tables.functions, &mut written.functions);
        for (kind, rows) in [(FUNCTIONS, functions), (FILES, fresh(&tables.files, &mut written.files))] {
            chunks.put_rows(kind, rows, |out, rows, _| texts(out, rows.iter().map(|text| text.as_bytes())))?;
        }

        let first_new = written.locations;
        chunks.put_rows(LOCATIONS, fresh(&tables.locations, &mut written.locations), |out, rows, _| {
            column(out, rows.iter().map(|location| location.module.0.into()));
            let mut last_in_module = FxHashMap::default();
            for location in rows {
                let last = last_in_module.insert(location.module, location.address);
                put_step(out, last.unwrap_or(0), location.address);
            }
        })?;

        let mut named: Vec<_> = renamed.iter().copied().filter(|id| id.index() < first_new).collect();
        named.sort_unstable();
        named.dedup();
        named.extend((first_new..written.locations).map(LocationId::from_index).filter(|&id| {
            let location = &tables.locations[id];
            !location.frames.is_empty() || location.start != location.address
        }));
        chunks.put_rows(NAMES, (&named, 0), |out, ids, _| names(out, tables, ids))
    }

    fn put_traces(&mut self, tables: &Tables) -> io::Result<()> {
        let Self { chunks, written, .. } = self;
        chunks.put_rows(STACKS, fresh(&tables.stacks, &mut written.stacks), |out, rows, first| {
            column(out, rows.iter().zip(first..).map(|(node, id)| id - u64::from(node.caller.0)));
            steps(out, rows.iter().map(|node| node.location.0.into()));
        })?;
        chunks.put_rows(THREADS, fresh(&tables.threads, &mut written.threads), |out, rows, _| {
            steps(out, rows.iter().map(|thread| thread.pid.into()));
            steps(out, rows.iter().map(|thread| thread.tid.into()));
            texts(out, rows.iter().map(|thread| thread.name.as_bytes()));
            texts(out, rows.iter().map(|thread| thread.process.as_bytes()));
        })?;
        chunks.put_rows(SPANS, fresh(&tables.spans, &mut written.spans), |out, rows, _| {
            column(out, rows.iter().map(|span| span.parent.0.into()));
            texts(out, rows.iter().map(|span| span.name.as_bytes()));
        })?;
        chunks.put_rows(TRACES, fresh(&tables.traces, &mut written.traces), |out, rows, _| {
            column(out, rows.iter().map(|trace| trace.thread.0.into()));
            column(out, rows.iter().map(|trace| trace.span.0.into()));
            steps(out, rows.iter().map(|trace| trace.stack.0.into()));
            column(out, rows.iter().map(|trace| place(&STATES, trace.state)));
            column(out, rows.iter().map(|trace| trace.cut.map_or(0, |cut| cut as u64)));
            column(out, rows.iter().map(|trace| trace.stitched.into()));
            column(out, rows.iter().map(|trace| trace.gap.map_or(0, |gap| gap as u64)));
        })
    }
}

/// The rows that are not yet written, and the id of the first. They count as written from here on.
fn fresh<'a, I: Id, T>(table: &'a Table<I, T>, written: &mut usize) -> (&'a [T], usize) {
    let first = std::mem::replace(written, table.len());
    (&table.rows()[first..], first)
}

fn info(meta: &Meta) -> Vec<u8> {
    let mut out = Vec::new();
    texts(&mut out, [&meta.target, &meta.host, &meta.event].into_iter().map(String::as_bytes));
    let unit = place(&UNITS, meta.unit);
    column(&mut out, [unit, meta.period, meta.frequency, meta.off_cpu.into(), meta.start, meta.start_unix]);
    column(&mut out, [meta.stack_bytes, meta.as_root.into(), meta.is_stretch.into()]);
    out
}

fn warnings(warnings: &[Warning]) -> Vec<u8> {
    let subjects = warnings.iter().map(|warning| match &warning.subject {
        Subject::Recording => ([ABOUT_RECORDING, 0, 0], ""),
        Subject::Process(pid) => ([ABOUT_PROCESS, u64::from(*pid), 0], ""),
        Subject::Module(path) => ([ABOUT_MODULE, 0, 0], path.as_str()),
        Subject::Stretch(stretch) => ([ABOUT_STRETCH, stretch.start, stretch.end], ""),
    });
    let mut out = Vec::new();
    put(&mut out, warnings.len() as u64);
    texts(&mut out, warnings.iter().map(|warning| warning.text.as_bytes()));
    for at in 0..3 {
        column(&mut out, subjects.clone().map(|(numbers, _)| numbers[at]));
    }
    texts(&mut out, subjects.map(|(_, path)| path.as_bytes()));
    out
}

fn names(out: &mut Vec<u8>, tables: &Tables, ids: &[LocationId]) {
    let locations = || ids.iter().map(|&id| &tables.locations[id]);
    steps(out, ids.iter().map(|id| id.0.into()));
    column(out, locations().map(|location| location.address.wrapping_sub(location.start)));
    column(out, locations().map(|location| location.named.into()));
    column(out, locations().map(|location| location.frames.len() as u64));
    let frames = || locations().flat_map(|location| &location.frames);
    steps(out, frames().map(|frame| frame.function.0.into()));
    // A function nearly always turns up again in the same file, and near the same line.
    let (mut last_seen, mut lines) = (FxHashMap::default(), Vec::new());
    for frame in frames() {
        let (file, line) = last_seen.insert(frame.function, (frame.file.0, frame.line)).unwrap_or_default();
        put_step(out, file.into(), frame.file.0.into());
        put_step(&mut lines, line.into(), frame.line.into());
    }
    out.append(&mut lines);
    // Only naming tells where in the kernel a location is.
    let is_in_kernel = |location: &Location| tables.modules[location.module].kind == ModuleKind::Kernel;
    column(out, locations().map(|location| if is_in_kernel(location) { location.address } else { 0 }));
}

fn place<T: PartialEq>(list: &[T], value: T) -> u64 {
    list.iter().position(|listed| *listed == value).expect("the lists hold every variant") as u64
}

fn column(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|number| put(out, number));
}

fn steps(out: &mut Vec<u8>, numbers: impl Iterator<Item = u64>) {
    let mut last = 0;
    numbers.for_each(|number| put_step(out, std::mem::replace(&mut last, number), number));
}

fn texts<'a>(out: &mut Vec<u8>, texts: impl Iterator<Item = &'a [u8]> + Clone) {
    column(out, texts.clone().map(|text| text.len() as u64));
    texts.for_each(|text| out.extend_from_slice(text));
}

struct ChunkWriter<W> {
    out: W,
    /// Runs on from chunk to chunk, so that one which is missing, repeated or from another file does not check.
    checksum: Crc,
}

impl<W: Write> ChunkWriter<W> {
    fn put(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        refuse_oversize(payload)?;
        let mut chunk = Vec::with_capacity(payload.len() + 12);
        chunk.extend(kind);
        chunk.extend((payload.len() as u32).to_le_bytes());
        chunk.extend(payload);
        self.checksum.update(&chunk);
        chunk.extend(self.checksum.sum().to_le_bytes());
        self.out.write_all(&chunk)
    }

    fn put_packed(&mut self, kind: Kind, plain: &[u8]) -> io::Result<()> {
        refuse_oversize(plain)?;
        let mut packed = deflate(plain);
        packed.resize(packed.len().max(plain.len().div_ceil(MAX_EXPANSION)), 0);
        self.put(kind, &packed)
    }

    /// Writes rows in as many chunks as they need. `encode` gets each chunk's rows and the id of the first.
    fn put_rows<T>(
        &mut self,
        kind: Kind,
        (mut rows, mut first): (&[T], usize),
        encode: impl Fn(&mut Vec<u8>, &[T], u64),
    ) -> io::Result<()> {
        let (mut plain, mut most) = (Vec::new(), MAX_ROWS);
        while !rows.is_empty() {
            let (these, rest) = rows.split_at(most.min(rows.len()));
            plain.clear();
            put(&mut plain, these.len() as u64);
            encode(&mut plain, these, first as u64);
            if plain.len() > MAX_CHUNK / 2 && these.len() > 1 {
                most = these.len() / 2;
                continue;
            }
            self.put_packed(kind, &plain)?;
            (rows, first) = (rest, first + these.len());
        }
        Ok(())
    }
}

fn refuse_oversize(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_CHUNK { Err(io::Error::other("a name is longer than the limit of 64 MiB")) } else { Ok(()) }
}
