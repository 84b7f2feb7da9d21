//! Makes a profile: interns the rows of its tables, adds up entries and logs them.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::log::{CHUNK_ENTRIES, Chunk, Entry};
use super::tables::*;
use super::{Meta, Profile, Quality, Total};

pub(crate) struct ProfileBuilder {
    /// The profile so far, less the entries that are not yet sealed.
    pub profile: Profile,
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

fn intern<I: Id, T: Clone + Eq + Hash>(index: &mut FxHashMap<T, I>, table: &mut Table<I, T>, row: T) -> I {
    *index.entry(row).or_insert_with_key(|row| table.push(row.clone()))
}

fn intern_text<I: Id>(index: &mut FxHashMap<Arc<str>, I>, table: &mut Table<I, Arc<str>>, text: &str) -> I {
    index.get(text).copied().unwrap_or_else(|| intern(index, table, text.into()))
}

impl ProfileBuilder {
    pub fn new(meta: Meta, quality: Quality) -> Self {
        Self {
            profile: Profile {
                meta,
                quality,
                tables: Tables::default(),
                totals: Table::default(),
                log: Default::default(),
            },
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
    pub fn unnamed_location(&mut self, module: ModuleId, address: u64, start: u64) -> LocationId {
        self.profile.tables.locations.push(Location { module, address, start, frames: Box::default(), named: false })
    }

    /// Replaces a location's frames. With none, it is a function without a name that begins at `start`.
    pub fn name(&mut self, location: LocationId, start: u64, frames: Box<[Frame]>) {
        let location = &mut self.profile.tables.locations[location];
        (location.start, location.named, location.frames) = (start, !frames.is_empty(), frames);
    }

    /// The frame that stands in for a function without a name.
    pub fn stand_in(&mut self, module: &Module, start: u64) -> Frame {
        let name = match module.kind {
            // A function's start is not known here, and a frame for each address would only be noise.
            ModuleKind::Jit | ModuleKind::Unknown | ModuleKind::Kernel if start == 0 => module.file_name().to_owned(),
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

    /// Adds an entry. Returns the chunk that it filled, if it did.
    pub fn push(&mut self, entry: Entry) -> Option<Chunk> {
        let total = &mut self.profile.totals[entry.trace];
        total.weight = total.weight.saturating_add(entry.weight);
        total.entries += 1;
        self.unsealed.push(entry);
        if self.unsealed.len() == CHUNK_ENTRIES { self.seal() } else { None }
    }

    /// Moves the newest entries to the log, and returns their chunk.
    pub fn seal(&mut self) -> Option<Chunk> {
        let chunk = (!self.unsealed.is_empty()).then(|| Chunk::encode(&self.unsealed))?;
        self.unsealed.clear();
        self.profile.log.push(chunk.clone());
        Some(chunk)
    }

    pub fn finish(mut self) -> Profile {
        self.seal();
        for id in (0..self.profile.tables.locations.len()).map(LocationId::from_index) {
            let Location { module, start, ref frames, .. } = self.profile.tables.locations[id];
            if frames.is_empty() {
                let module = self.profile.tables.modules[module].clone();
                self.profile.tables.locations[id].frames = Box::new([self.stand_in(&module, start)]);
            }
        }
        self.profile
    }
}
