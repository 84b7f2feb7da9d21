//! Reads the native format chunk by chunk, and trusts none of it.

use std::io::{self, Read};
use std::sync::Arc;

use flate2::Crc;
use rustc_hash::FxHashMap;

use super::*;
use crate::format::expansion::check_tables;
use crate::profile::log::{Chunk, Entry, inflate};
use crate::profile::quality::Warning;
use crate::profile::tables::*;
use crate::profile::varint::{damaged, take, take_step};
use crate::profile::{Copier, Cut, Gap, Meta, Profile, ProfileBuilder, Quality, Subject, Tally, Total};
use crate::{Error, ErrorKind, Result};

/// Reads a file that begins with [`MAGIC`]. `name` is what messages call it.
pub(crate) fn read(input: &mut dyn Read, name: &str) -> Result<Profile> {
    let failed = |cause: io::Error| match cause.kind() {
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
    };
    let mut chunks = ChunkReader::new(input).map_err(failed)?;
    let mut reader = Reader::new();
    let flaw = loop {
        let at = chunks.offset;
        match chunks.next().map_err(failed)? {
            Next::Chunk(END) if chunks.is_at_end().map_err(failed)? => break None,
            Next::Chunk(END) => {
                break Some(format!("goes on past its end at byte {}; that part was not read", chunks.offset));
            }
            Next::Chunk(kind) => reader.apply(kind, &chunks.payload).map_err(failed)?,
            Next::CutShort => {
                break Some("has no end: it is still being written, or the recorder was killed, or it was cut".into());
            }
            Next::Altered => break Some(format!("is damaged from byte {at} on; only what comes before was read")),
        }
    };
    if !reader.has_info {
        let flaw = flaw.unwrap_or_else(|| "does not say what was recorded".into());
        return Err(Error::new(ErrorKind::InvalidData, format!("cannot read anything from {name}, which {flaw}")));
    }
    let totals = std::mem::take(&mut reader.totals);
    let mut profile = reader.finish(chunks.offset).map_err(failed)?;
    count_what_has_no_time(&mut profile, &totals);
    if let Some(flaw) = flaw {
        profile.quality.warnings.insert(0, Warning { subject: Subject::Recording, text: format!("{name} {flaw}") });
    }
    Ok(profile)
}

/// A file may have totals without the counts that say when, and those are spread over the whole recording.
fn count_what_has_no_time(Profile { meta, quality, .. }: &mut Profile, totals: &[(Tally, u64)]) {
    for &(tally, total) in totals {
        let whole = meta.start..meta.start.saturating_add(meta.duration);
        quality.count(tally, total.saturating_sub(quality.total(tally)), whole);
    }
}

/// The start of the kernel is not known, so each address becomes an offset into its function.
fn hide_kernel_addresses(tables: &mut Tables) {
    for id in (0..tables.locations.len()).map(LocationId::from_index) {
        let location = &mut tables.locations[id];
        if tables.modules[location.module].kind == ModuleKind::Kernel {
            location.address = if location.named { location.address.wrapping_sub(location.start) } else { 0 };
            location.start = 0;
        }
    }
}

fn too_new(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it has {what}, which this nperf does not know"))
}

enum Next {
    Chunk(Kind),
    CutShort,
    Altered,
}

struct ChunkReader<'a> {
    input: &'a mut dyn Read,
    checksum: Crc,
    /// Where the next chunk begins.
    offset: u64,
    payload: Vec<u8>,
}

impl<'a> ChunkReader<'a> {
    fn new(input: &'a mut dyn Read) -> io::Result<Self> {
        let mut reader = Self { input, checksum: Crc::new(), offset: 0, payload: Vec::new() };
        if !reader.fill(MAGIC.len() + 4)? {
            return Err(damaged("it ends inside its header"));
        }
        reader.checksum.update(&reader.payload);
        match reader.pop_word() {
            VERSION => Ok(reader),
            version => Err(too_new(format_args!("format version {version}"))),
        }
    }

    /// Replaces the payload with the next bytes, and says whether there were enough.
    fn fill(&mut self, length: usize) -> io::Result<bool> {
        self.payload.clear();
        self.offset += length as u64;
        match self.input.take(length as u64).read_to_end(&mut self.payload) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => Ok(read? == length),
        }
    }

    fn pop_word(&mut self) -> u32 {
        let at = self.payload.len() - 4;
        self.payload.drain(at..).rfold(0, |word, byte| word << 8 | u32::from(byte))
    }

    fn next(&mut self) -> io::Result<Next> {
        if !self.fill(8)? {
            return Ok(Next::CutShort);
        }
        self.checksum.update(&self.payload);
        let (length, kind) = (self.pop_word() as usize, self.pop_word().to_le_bytes());
        if length > MAX_CHUNK {
            return Ok(Next::Altered);
        }
        if !self.fill(length + 4)? {
            return Ok(Next::CutShort);
        }
        let stated = self.pop_word();
        self.checksum.update(&self.payload);
        Ok(if stated == self.checksum.sum() { Next::Chunk(kind) } else { Next::Altered })
    }

    fn is_at_end(&mut self) -> io::Result<bool> {
        Ok(self.input.take(1).read_to_end(&mut Vec::new())? == 0)
    }
}

/// The columns of one chunk, taken off the front in turn. Any that are left over are from a later release.
struct Columns<'a> {
    bytes: &'a [u8],
    rows: usize,
}

impl<'a> Columns<'a> {
    fn collect<T>(&mut self, mut next: impl FnMut(&mut &'a [u8]) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.rows).map(|_| next(&mut self.bytes)).collect()
    }

    fn numbers(&mut self) -> io::Result<Vec<u64>> {
        self.collect(take)
    }

    /// A column that the format's first release did not write.
    fn numbers_or_zeros(&mut self) -> io::Result<Vec<u64>> {
        if self.bytes.is_empty() { Ok(vec![0; self.rows]) } else { self.numbers() }
    }

    fn steps(&mut self) -> io::Result<Vec<u64>> {
        let mut last = 0;
        self.collect(|bytes| take_step(bytes, last).inspect(|&number| last = number))
    }

    fn byte_strings(&mut self) -> io::Result<Vec<&'a [u8]>> {
        let lengths = self.numbers()?;
        lengths
            .into_iter()
            .map(|length| {
                let text = usize::try_from(length).ok().and_then(|length| self.bytes.split_off(..length));
                text.ok_or_else(|| damaged("a name is cut short"))
            })
            .collect()
    }

    fn texts(&mut self) -> io::Result<Vec<&'a str>> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| damaged("a name is not UTF-8"));
        self.byte_strings()?.into_iter().map(text).collect()
    }
}

fn id<I: Id, T>(table: &Table<I, T>, number: u64) -> io::Result<I> {
    let exists = number < table.len() as u64;
    if exists { Ok(I::from_index(number as usize)) } else { Err(damaged("a row refers to one that does not exist")) }
}

fn narrow(number: u64) -> io::Result<u32> {
    number.try_into().map_err(|_| damaged("a number is out of range"))
}

fn listed<T: Copy>(list: &[T], place: u64) -> Option<T> {
    list.get(usize::try_from(place).ok()?).copied()
}

/// Notes how deep a tree's new node is, given its parent.
fn nest(depths: &mut Vec<u32>, parent: usize, limit: usize, what: &str) -> io::Result<()> {
    if depths[parent] as usize == limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{what} is deeper than the limit of {limit}")));
    }
    depths.push(depths[parent] + 1);
    Ok(())
}

struct Reader {
    builder: ProfileBuilder,
    /// What came before the tables last started afresh.
    earlier: Option<Profile>,
    has_info: bool,
    /// The format's first release stored where the running kernel had put its code.
    has_kernel_addresses: bool,
    totals: Vec<(Tally, u64)>,
    stack_depths: Vec<u32>,
    span_depths: Vec<u32>,
    total_weight: u64,
    entries: Vec<Entry>,
    can_spill: bool,
}

impl Reader {
    fn new() -> Self {
        Self {
            builder: ProfileBuilder::new(Meta::default(), Quality::default()),
            earlier: None,
            has_info: false,
            has_kernel_addresses: false,
            totals: Vec::new(),
            stack_depths: vec![0],
            span_depths: vec![0],
            total_weight: 0,
            entries: Vec::new(),
            can_spill: true,
        }
    }

    fn apply(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        let add_rows = match kind {
            INFO => return self.info(payload),
            PROGRESS => return self.progress(payload),
            SAMPLES => return self.samples(payload),
            PART => return self.next_part(),
            WARNINGS => Self::warnings,
            COUNTS => Self::counts,
            MODULES => Self::modules,
            FUNCTIONS => Self::functions,
            FILES => Self::files,
            LOCATIONS => Self::locations,
            NAMES => Self::names,
            STACKS => Self::stacks,
            THREADS => Self::threads,
            SPANS => Self::spans,
            TRACES => Self::traces,
            [b'a'..=b'z', ..] => return Ok(()),
            _ => return Err(too_new(format_args!("a chunk of kind `{}`", kind.escape_ascii()))),
        };
        let plain = inflate(payload, MAX_CHUNK.min(MAX_EXPANSION * payload.len()))?;
        let mut bytes = &plain[..];
        let rows = take(&mut bytes)?;
        if rows > MAX_ROWS as u64 {
            return Err(damaged("a chunk holds too many rows"));
        }
        add_rows(self, Columns { bytes, rows: rows as usize })
    }

    fn next_part(&mut self) -> io::Result<()> {
        if self.has_info || self.earlier.is_some() {
            return Err(damaged("its tables start afresh out of turn"));
        }
        let Self { builder, total_weight, .. } = std::mem::replace(self, Self::new());
        self.earlier = Some(builder.finish());
        self.total_weight = total_weight;
        Ok(())
    }

    /// `bytes` is the size of the file.
    fn finish(self, bytes: u64) -> io::Result<Profile> {
        let mut profile = self.builder.finish();
        for part in self.earlier.iter().chain([&profile]) {
            check_tables(&part.tables, bytes)?;
        }
        if self.has_kernel_addresses {
            hide_kernel_addresses(&mut profile.tables);
        }
        let Some(earlier) = self.earlier else { return Ok(profile) };
        let mut builder = ProfileBuilder::new(profile.meta.clone(), profile.quality.clone());
        for part in [&earlier, &profile] {
            let mut copier = Copier::new(&part.tables);
            part.log.replay(|entry| {
                let trace = copier.trace(entry.trace, &mut builder);
                builder.push(Entry { trace, ..entry });
                Ok(())
            })?;
        }
        Ok(builder.finish())
    }

    fn info(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut columns = Columns { bytes, rows: 3 };
        let texts = columns.texts()?;
        let mut number = || take(&mut columns.bytes);
        let meta = &mut self.builder.profile.meta;
        *meta = Meta {
            target: texts[0].into(),
            host: texts[1].into(),
            event: texts[2].into(),
            unit: listed(&UNITS, number()?).ok_or_else(|| too_new("a unit"))?,
            period: number()?,
            frequency: number()?,
            off_cpu: number()? != 0,
            start: number()?,
            start_unix: number()?,
            duration: meta.duration,
            ..Meta::default()
        };
        // The format's first release ended here.
        self.has_kernel_addresses = columns.bytes.is_empty();
        if !columns.bytes.is_empty() {
            meta.stack_bytes = take(&mut columns.bytes)?;
            meta.as_root = take(&mut columns.bytes)? != 0;
            meta.is_stretch = take(&mut columns.bytes)? != 0;
        }
        self.has_info = true;
        Ok(())
    }

    fn progress(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.builder.profile.meta.duration = take(&mut bytes)?;
        self.totals.clear();
        for tally in [Tally::Lost, Tally::Throttled] {
            self.totals.push((tally, take(&mut bytes)?));
        }
        if !bytes.is_empty() {
            self.totals.push((Tally::Skipped, take(&mut bytes)?));
        }
        Ok(())
    }

    fn counts(&mut self, mut columns: Columns) -> io::Result<()> {
        let (tallies, amounts) = (columns.numbers()?, columns.numbers()?);
        let (starts, lengths) = (columns.steps()?, columns.numbers()?);
        for row in 0..columns.rows {
            if let Some(tally) = listed(&Tally::ALL, tallies[row]) {
                let during = starts[row]..starts[row].saturating_add(lengths[row]);
                self.builder.profile.quality.count(tally, amounts[row], during);
            }
        }
        Ok(())
    }

    fn warnings(&mut self, mut columns: Columns) -> io::Result<()> {
        let texts = columns.texts()?;
        let kinds = columns.numbers_or_zeros()?;
        let (firsts, seconds) = (columns.numbers_or_zeros()?, columns.numbers_or_zeros()?);
        let paths = if columns.bytes.is_empty() { vec![""; columns.rows] } else { columns.texts()? };
        let quality = &mut self.builder.profile.quality;
        quality.warnings.clear();
        for row in 0..columns.rows {
            let subject = match kinds[row] {
                ABOUT_PROCESS => Subject::Process(narrow(firsts[row])?),
                ABOUT_MODULE => Subject::Module(paths[row].into()),
                ABOUT_STRETCH => Subject::Stretch(firsts[row]..seconds[row]),
                _ => Subject::Recording,
            };
            quality.warn_about(subject, texts[row]);
        }
        Ok(())
    }

    fn modules(&mut self, mut columns: Columns) -> io::Result<()> {
        let (kinds, paths, build_ids) = (columns.numbers()?, columns.texts()?, columns.byte_strings()?);
        for row in 0..columns.rows {
            let kind = listed(&MODULE_KINDS, kinds[row]).unwrap_or(ModuleKind::Unknown);
            let module = Module { kind, path: paths[row].into(), build_id: build_ids[row].into() };
            self.builder.profile.tables.modules.push(module);
        }
        Ok(())
    }

    fn functions(&mut self, mut columns: Columns) -> io::Result<()> {
        let known = self.builder.profile.tables.functions.len();
        let mut rows = columns.texts()?.into_iter().zip(known..);
        let are_new = rows.all(|(name, row)| self.builder.function(name).index() == row);
        if are_new { Ok(()) } else { Err(damaged("a function is listed twice")) }
    }

    fn files(&mut self, mut columns: Columns) -> io::Result<()> {
        for path in columns.texts()? {
            self.builder.profile.tables.files.push(path.into());
        }
        Ok(())
    }

    fn locations(&mut self, mut columns: Columns) -> io::Result<()> {
        let mut last_in_module = FxHashMap::default();
        for module in columns.numbers()? {
            let module = id(&self.builder.profile.tables.modules, module)?;
            let address = last_in_module.entry(module).or_default();
            *address = take_step(&mut columns.bytes, *address)?;
            self.builder.unnamed_location(module, *address, *address);
        }
        Ok(())
    }

    fn names(&mut self, mut columns: Columns) -> io::Result<()> {
        let (ids, offsets, named) = (columns.steps()?, columns.numbers()?, columns.numbers()?);
        let counts = columns.numbers()?;
        if counts.iter().any(|&count| count > MAX_NESTING as u64) {
            return Err(damaged("a location has more inlined frames than the limit of 4096"));
        }
        columns.rows = counts.iter().sum::<u64>() as usize;
        let tables = &mut self.builder.profile.tables;
        let functions = columns.steps()?;
        let (mut frames, mut last_file, mut last_line) = (Vec::new(), FxHashMap::default(), FxHashMap::default());
        for function in functions {
            let function = id(&tables.functions, function)?;
            let file = last_file.entry(function).or_default();
            *file = take_step(&mut columns.bytes, *file)?;
            frames.push(Frame { function, file: id(&tables.files, *file)?, line: 0 });
        }
        for frame in &mut frames {
            let line = last_line.entry(frame.function).or_default();
            *line = take_step(&mut columns.bytes, *line)?;
            frame.line = narrow(*line)?;
        }
        let mut frames = frames.into_iter();
        columns.rows = ids.len();
        let addresses = columns.numbers_or_zeros()?;
        for row in 0..ids.len() {
            let location = id(&tables.locations, ids[row])?;
            let location = &mut tables.locations[location];
            if addresses[row] != 0 {
                location.address = addresses[row];
            }
            location.start = location.address.wrapping_sub(offsets[row]);
            location.named = named[row] != 0 && counts[row] > 0;
            location.frames = frames.by_ref().take(counts[row] as usize).collect();
        }
        Ok(())
    }

    fn stacks(&mut self, mut columns: Columns) -> io::Result<()> {
        let tables = &mut self.builder.profile.tables;
        for (distance, location) in columns.numbers()?.into_iter().zip(columns.steps()?) {
            let caller = id(&tables.stacks, (tables.stacks.len() as u64).wrapping_sub(distance))?;
            nest(&mut self.stack_depths, caller.index(), MAX_DEPTH, "a stack")?;
            tables.stacks.push(StackNode { caller, location: id(&tables.locations, location)? });
        }
        Ok(())
    }

    fn threads(&mut self, mut columns: Columns) -> io::Result<()> {
        let (pids, tids, names, processes) = (columns.steps()?, columns.steps()?, columns.texts()?, columns.texts()?);
        for row in 0..columns.rows {
            let (pid, tid) = (narrow(pids[row])?, narrow(tids[row])?);
            let thread = Thread { pid, tid, name: names[row].into(), process: processes[row].into() };
            self.builder.profile.tables.threads.push(thread);
        }
        Ok(())
    }

    fn spans(&mut self, mut columns: Columns) -> io::Result<()> {
        let spans = &mut self.builder.profile.tables.spans;
        for (parent, name) in columns.numbers()?.into_iter().zip(columns.texts()?) {
            let parent = id(spans, parent)?;
            nest(&mut self.span_depths, parent.index(), MAX_NESTING, "a span")?;
            spans.push(SpanNode { parent, name: name.into() });
        }
        Ok(())
    }

    fn traces(&mut self, mut columns: Columns) -> io::Result<()> {
        let (threads, spans, stacks) = (columns.numbers()?, columns.numbers()?, columns.steps()?);
        let (states, cuts, flags) = (columns.numbers()?, columns.numbers()?, columns.numbers()?);
        let gaps = columns.numbers_or_zeros()?;
        let Profile { tables, totals, .. } = &mut self.builder.profile;
        for row in 0..columns.rows {
            tables.traces.push(Trace {
                thread: id(&tables.threads, threads[row])?,
                span: id(&tables.spans, spans[row])?,
                stack: id(&tables.stacks, stacks[row])?,
                state: listed(&STATES, states[row]).ok_or_else(|| too_new("a thread state"))?,
                cut: (cuts[row] != 0).then(|| Cut::from_number(cuts[row])),
                gap: (gaps[row] != 0).then(|| Gap::from_number(gaps[row])),
                stitched: flags[row] & 1 != 0,
            });
            totals.push(Total::default());
        }
        Ok(())
    }

    fn samples(&mut self, bytes: &[u8]) -> io::Result<()> {
        Chunk::decode(bytes, &mut self.entries)?;
        let Profile { totals, log, .. } = &mut self.builder.profile;
        for entry in &self.entries {
            let sum = self.total_weight.checked_add(entry.weight);
            self.total_weight = sum.ok_or_else(|| damaged("its weights add up to more than 64 bits hold"))?;
            let trace = id(totals, entry.trace.0.into())?;
            totals[trace].weight += entry.weight;
            totals[trace].entries += 1;
        }
        if let Some(latest) = self.entries.iter().map(|entry| entry.time).max() {
            log.push(Chunk { bytes: Arc::from(bytes), latest });
            // With no room for a temporary file, the chunks stay in memory.
            self.can_spill = self.can_spill && log.spill().is_ok();
        }
        Ok(())
    }
}
