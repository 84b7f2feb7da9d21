//! Makes a profile: interns the rows of its tables, adds up entries and logs them.

use std::hash::Hash;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::data::Profile;
use super::log::{CHUNK_ENTRIES, Chunk, Entry, Log};
use super::marks::Marks;
use super::meta::Meta;
use super::quality::{Quality, Subject};
use super::series::{MAX_SERIES, Measure, Series, SeriesId, Total};
use super::table::TotalId;
use super::tables::*;
use super::trace::Trace;
use crate::base::{ModuleAddress, Notice, Vocabulary};

/// Who packs the log's chunks.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    AtOnce,
    /// Large ones are left to a thread that is asked to; see [`Log::needs_packing`].
    LargeOnesElsewhere,
    /// So are the small ones, since another thread is about to read them anyway.
    Elsewhere,
}

pub(crate) struct ProfileBuilder {
    /// The profile so far, less the entries that are not yet sealed.
    pub profile: Profile,
    /// What notices call the settings.
    pub vocabulary: Vocabulary,
    pub packing: Packing,
    /// Whether the log goes to a temporary file as it grows, on the calling thread.
    spills: bool,
    /// How many more chunks may go there without compression.
    loose_chunks_left: usize,
    /// For each series.
    unsealed: Vec<Vec<Entry>>,
    other_totals: FxHashMap<(SeriesId, TraceId), TotalId>,
    modules: FxHashMap<Module, ModuleId>,
    functions: FxHashMap<Arc<str>, FunctionId>,
    signatures: FxHashMap<Signature, SignatureId>,
    files: FxHashMap<Arc<str>, FileId>,
    locations: FxHashMap<Location, LocationId>,
    stacks: FxHashMap<StackNode, StackId>,
    threads: FxHashMap<Thread, ThreadId>,
    spans: FxHashMap<SpanNode, SpanId>,
    traces: FxHashMap<Trace, TraceId>,
}

fn intern<I: Id, T: Clone + Eq + Hash>(index: &mut FxHashMap<T, I>, table: &mut SharedTable<I, T>, row: T) -> I {
    *index.entry(row).or_insert_with_key(|row| table.push(row.clone()))
}

fn intern_text<I: Id>(index: &mut FxHashMap<Arc<str>, I>, table: &mut SharedTable<I, Arc<str>>, text: &str) -> I {
    index.get(text).copied().unwrap_or_else(|| intern(index, table, text.into()))
}

impl ProfileBuilder {
    pub fn new(meta: Meta, quality: Quality) -> Self {
        Self {
            profile: Profile {
                meta,
                quality,
                tables: Tables::default(),
                totals: SharedTable::default(),
                log: Log::default(),
                others: Vec::new(),
                marks: Marks::default(),
            },
            vocabulary: Vocabulary::default(),
            packing: Packing::AtOnce,
            spills: false,
            loose_chunks_left: 0,
            unsealed: vec![Vec::new()],
            other_totals: FxHashMap::default(),
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
            signatures: FxHashMap::from_iter([(Signature::default(), SignatureId::NONE)]),
            files: FxHashMap::from_iter([(Arc::default(), FileId::UNKNOWN)]),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            threads: FxHashMap::default(),
            spans: FxHashMap::default(),
            traces: FxHashMap::default(),
        }
    }

    /// Keeps the log in a temporary file. With no room for one, the chunks stay in memory.
    pub fn spilling(self) -> Self {
        /// Compression takes half the time of a copy, so it is left out until the file has about 50 MB.
        const LOOSE_CHUNKS: usize = 64;
        Self { spills: true, loose_chunks_left: LOOSE_CHUNKS, ..self }
    }

    /// Adds a warning to the profile.
    pub fn notify(&mut self, subject: Subject, notice: Notice) {
        self.profile.quality.warn_about(subject, notice.words(self.vocabulary));
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        intern(&mut self.modules, &mut self.profile.tables.modules, module)
    }

    pub fn function(&mut self, name: &str) -> FunctionId {
        intern_text(&mut self.functions, &mut self.profile.tables.functions, name)
    }

    pub fn signature(&mut self, signature: Signature) -> SignatureId {
        intern(&mut self.signatures, &mut self.profile.tables.signatures, signature)
    }

    pub fn file(&mut self, path: &str) -> FileId {
        intern_text(&mut self.files, &mut self.profile.tables.files, path)
    }

    /// A location whose frames are final.
    pub fn location(&mut self, location: Location) -> LocationId {
        intern(&mut self.locations, &mut self.profile.tables.locations, location)
    }

    /// A new location with no frames yet. [`Self::name`] gives it some; else it gets a stand-in.
    pub fn unnamed_location(&mut self, module: ModuleId, address: ModuleAddress, start: ModuleAddress) -> LocationId {
        self.profile.tables.locations.push(Location { module, address, start, frames: Box::default(), named: false })
    }

    /// Replaces a location's frames. With none, it is a function without a name that begins at `start`.
    pub fn name(&mut self, location: LocationId, start: ModuleAddress, frames: Box<[Frame]>) {
        let location = &mut self.profile.tables.locations[location];
        location.start = start;
        location.named = !frames.is_empty();
        location.frames = frames;
    }

    /// The frame that stands in for a function without a name.
    pub fn stand_in(&mut self, module: &Module, start: ModuleAddress) -> Frame {
        let name = match module.kind {
            // A function's start is not known here, and a frame for each address would only be noise.
            ModuleKind::Jit | ModuleKind::Unknown | ModuleKind::Kernel if start == ModuleAddress::UNKNOWN => {
                module.file_name().to_owned()
            }
            _ => format!("{}+{start:#x}", module.file_name()),
        };
        Frame::named(self.function(&name))
    }

    pub fn stack(&mut self, caller: StackId, location: LocationId) -> StackId {
        intern(&mut self.stacks, &mut self.profile.tables.stacks, StackNode { caller, location })
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        intern(&mut self.threads, &mut self.profile.tables.threads, thread)
    }

    pub fn span(&mut self, parent: SpanId, name: &str) -> SpanId {
        intern(&mut self.spans, &mut self.profile.tables.spans, SpanNode { parent, name: name.into() })
    }

    pub fn trace(&mut self, trace: Trace) -> TraceId {
        let id = intern(&mut self.traces, &mut self.profile.tables.traces, trace);
        if id.index() == self.profile.totals.len() {
            self.profile.totals.push(Total::default());
        }
        id
    }

    /// A new row that no equal trace will share, so that it can be rewritten.
    pub fn revisable_trace(&mut self, trace: Trace) -> TraceId {
        self.profile.totals.push(Total::default());
        self.profile.tables.traces.push(trace)
    }

    /// Adds a series that has no entries yet. `quality` has its counts.
    pub fn add_series(&mut self, measure: Measure, quality: Quality) -> io::Result<SeriesId> {
        if self.unsealed.len() == MAX_SERIES {
            let message = format!("it has more events than the limit of {MAX_SERIES}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(self.begin_series(Series { measure, quality, ..Series::default() }))
    }

    fn begin_series(&mut self, series: Series) -> SeriesId {
        self.profile.others.push(series);
        self.unsealed.push(Vec::new());
        SeriesId::of_other(self.profile.others.len() - 1)
    }

    /// The usual weight of a sample in that series.
    pub fn period(&self, series: SeriesId) -> u64 {
        series.other().map_or(self.profile.meta.period, |index| self.profile.others[index].measure.period)
    }

    /// Adds an entry to the series that is shown.
    pub fn push(&mut self, entry: Entry) {
        self.push_to(SeriesId::SHOWN, entry);
    }

    pub fn push_to(&mut self, series: SeriesId, entry: Entry) {
        self.add_to_totals(series, entry);
        let unsealed = &mut self.unsealed[usize::from(series.0)];
        unsealed.push(entry);
        if unsealed.len() == CHUNK_ENTRIES {
            self.seal_series(series);
        }
    }

    /// This alone is for an entry that comes in a chunk.
    pub fn add_to_totals(&mut self, series: SeriesId, entry: Entry) {
        let total = match series.other() {
            None => &mut self.profile.totals[entry.trace],
            Some(index) => {
                let totals = &mut self.profile.others[index].totals;
                let row = self.other_totals.entry((series, entry.trace));
                let row = *row.or_insert_with(|| totals.push((entry.trace, Total::default())));
                &mut totals[row].1
            }
        };
        total.weight = total.weight.saturating_add(entry.weight);
        total.entries += 1;
    }

    /// Moves the newest entries to the logs.
    pub fn seal(&mut self) {
        for series in self.profile.all_series_ids() {
            self.seal_series(series);
        }
        self.profile.marks.seal();
    }

    fn seal_series(&mut self, series: SeriesId) {
        /// Packing this many takes about half a millisecond.
        const LARGE: usize = 2048;
        let unsealed = &mut self.unsealed[usize::from(series.0)];
        if unsealed.is_empty() {
            return;
        }
        let is_large = unsealed.len() >= LARGE;
        let chunk = match (self.packing, is_large) {
            _ if self.spills && self.loose_chunks_left > 0 && unsealed.len() == CHUNK_ENTRIES => {
                self.loose_chunks_left -= 1;
                Chunk::encode_loosely(unsealed)
            }
            (Packing::AtOnce, _) | (Packing::LargeOnesElsewhere, false) => Chunk::encode(unsealed),
            (Packing::Elsewhere, _) | (Packing::LargeOnesElsewhere, true) => {
                self.profile.log_of(series).needs_packing |= is_large;
                Chunk::unpacked(unsealed.clone())
            }
        };
        unsealed.clear();
        self.push_chunk(series, chunk);
    }

    /// Adds entries to a series' log whose weights are in the totals already.
    pub fn push_chunk(&mut self, series: SeriesId, chunk: Chunk) {
        let log = self.profile.log_of(series);
        log.push(chunk);
        if self.spills && log.is_worth_spilling() {
            self.spills = log.spill().is_ok();
        }
    }

    /// Starts the tables and the log afresh, and returns the old ones. Those can still be given names, but no entries.
    pub fn start_afresh(&mut self) -> Self {
        self.seal();
        let Profile { meta, quality, others, .. } = &self.profile;
        let mut fresh = Self::new(meta.clone(), quality.clone());
        for Series { measure, quality, .. } in others {
            fresh.begin_series(Series { measure: measure.clone(), quality: quality.clone(), ..Series::default() });
        }
        fresh.profile.marks = std::mem::take(&mut self.profile.marks);
        fresh.vocabulary = self.vocabulary;
        fresh.packing = self.packing;
        let old = std::mem::replace(self, fresh);
        Self { stacks: FxHashMap::default(), traces: FxHashMap::default(), ..old }
    }

    pub fn finish(mut self) -> Profile {
        self.seal();
        self.add_stand_ins();
        self.profile
    }

    /// Gives each location that has no frames a stand-in.
    pub fn add_stand_ins(&mut self) {
        for id in self.profile.tables.locations.ids() {
            let Location { module, start, ref frames, .. } = self.profile.tables.locations[id];
            if frames.is_empty() {
                let module = self.profile.tables.modules[module].clone();
                self.profile.tables.locations[id].frames = Box::new([self.stand_in(&module, start)]);
            }
        }
    }
}
