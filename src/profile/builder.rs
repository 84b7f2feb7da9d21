//! Makes a profile: interns the rows of its tables, adds up entries and logs them.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::data::{Profile, Total};
use super::log::{CHUNK_ENTRIES, Chunk, Entry, Log};
use super::meta::Meta;
use super::quality::{Quality, Subject};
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
    unsealed: Vec<Entry>,
    modules: FxHashMap<Module, ModuleId>,
    functions: FxHashMap<Arc<str>, FunctionId>,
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
            },
            vocabulary: Vocabulary::default(),
            packing: Packing::AtOnce,
            spills: false,
            unsealed: Vec::new(),
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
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
        Self { spills: true, ..self }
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
        Frame { function: self.function(&name), file: FileId::UNKNOWN, line: 0 }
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

    pub fn push(&mut self, entry: Entry) {
        let total = &mut self.profile.totals[entry.trace];
        total.weight = total.weight.saturating_add(entry.weight);
        total.entries += 1;
        self.unsealed.push(entry);
        if self.unsealed.len() == CHUNK_ENTRIES {
            self.seal();
        }
    }

    /// Moves the newest entries to the log.
    pub fn seal(&mut self) {
        /// Packing this many takes about half a millisecond.
        const LARGE: usize = 2048;
        if self.unsealed.is_empty() {
            return;
        }
        let is_large = self.unsealed.len() >= LARGE;
        let chunk = match (self.packing, is_large) {
            (Packing::AtOnce, _) | (Packing::LargeOnesElsewhere, false) => Chunk::encode(&self.unsealed),
            (Packing::Elsewhere, _) | (Packing::LargeOnesElsewhere, true) => {
                self.profile.log.needs_packing |= is_large;
                Chunk::unpacked(self.unsealed.clone())
            }
        };
        self.push_chunk(chunk);
        self.unsealed.clear();
    }

    /// Adds entries to the log whose weights are in the totals already.
    pub fn push_chunk(&mut self, chunk: Chunk) {
        let log = &mut self.profile.log;
        log.push(chunk);
        if self.spills && log.is_worth_spilling() {
            self.spills = log.spill().is_ok();
        }
    }

    /// Starts the tables and the log afresh, and returns the old ones. Those can still be given names, but no entries.
    pub fn start_afresh(&mut self) -> Self {
        self.seal();
        let Profile { meta, quality, .. } = &self.profile;
        let mut fresh = Self::new(meta.clone(), quality.clone());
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
