//! Copies entries from one profile into another, with only the rows that they use.
//! Filters, merges, snapshots and estimates are all built on this.

use std::io;

use rustc_hash::FxHashMap;

use super::builder::ProfileBuilder;
use super::data::Profile;
use super::log::Entry;
use super::series::SeriesId;
use super::table::{FunctionId, LocationId, SignatureId, SpanId, StackId, TraceId};
use super::tables::{Frame, Location};
use super::trace::Trace;
use crate::base::Time;

/// A frame of the source, as the choice of what to keep sees it.
#[derive(Clone, Copy)]
pub(crate) struct FrameChoice {
    pub function: FunctionId,
    pub is_inlined: bool,
}

pub(crate) struct Copier<'a> {
    from: &'a Profile,
    pub into: &'a mut ProfileBuilder,
    series: SeriesId,
    keeps_frame: &'a dyn Fn(FrameChoice) -> bool,
    /// What has been copied so far. `None` stands for a location that has no frame left.
    locations: FxHashMap<LocationId, Option<LocationId>>,
    stacks: FxHashMap<StackId, StackId>,
    traces: FxHashMap<TraceId, TraceId>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Profile, into: &'a mut ProfileBuilder) -> Self {
        Self {
            from,
            into,
            series: SeriesId::SHOWN,
            keeps_frame: &|_| true,
            locations: FxHashMap::default(),
            stacks: FxHashMap::from_iter([(StackId::EMPTY, StackId::EMPTY)]),
            traces: FxHashMap::default(),
        }
    }

    /// Adds the entries to that series of the copy.
    pub fn into_series(self, series: SeriesId) -> Self {
        Self { series, ..self }
    }

    /// Leaves out the frames that `keeps_frame` rejects.
    pub fn keeping(self, keeps_frame: &'a dyn Fn(FrameChoice) -> bool) -> Self {
        Self { keeps_frame, ..self }
    }

    /// Hands `edit` at least the entries that reach `since`. It copies what it wants of each with [`Self::push`].
    pub fn replay(mut self, since: Time, mut edit: impl FnMut(Entry, &mut Self)) -> io::Result<()> {
        self.from.log.replay_since(since, |entry| {
            edit(entry, &mut self);
            Ok(())
        })
    }

    /// Adds an entry whose trace is one of the source's.
    pub fn push(&mut self, entry: Entry) {
        let trace = self.trace_id(entry.trace);
        self.into.push_to(self.series, Entry { trace, ..entry });
    }

    /// Copies a trace of the source.
    pub fn trace_id(&mut self, id: TraceId) -> TraceId {
        if let Some(&copy) = self.traces.get(&id) {
            return copy;
        }
        let copy = self.trace(self.from.tables.traces[id]);
        let copy = self.into.trace(copy);
        self.traces.insert(id, copy);
        copy
    }

    /// Copies the rows that a trace of the source refers to, and gives it their new ids.
    pub fn trace(&mut self, trace: Trace) -> Trace {
        let tables = &self.from.tables;
        let thread = self.into.thread(tables.threads[trace.thread].clone());
        Trace { thread, span: self.span(trace.span), stack: self.stack(trace.stack), ..trace }
    }

    pub fn span(&mut self, span: SpanId) -> SpanId {
        let names: Vec<_> = self.from.tables.spans_of(span).collect();
        names.iter().rfold(SpanId::NONE, |parent, name| self.into.span(parent, name))
    }

    pub fn stack(&mut self, stack: StackId) -> StackId {
        let tables = &self.from.tables;
        let (missing, known) = tables.unknown_part(stack, |node| self.stacks.get(&node).copied());
        let mut copy = known.unwrap_or(StackId::EMPTY);
        for node in missing.into_iter().rev() {
            copy = self.call(copy, tables.stacks[node].location);
            self.stacks.insert(node, copy);
        }
        copy
    }

    /// Adds a location of the source to a stack of the copy.
    pub fn call(&mut self, caller: StackId, location: LocationId) -> StackId {
        let copy = match self.locations.get(&location) {
            Some(&copy) => copy,
            None => {
                let copy = self.copy_location(location);
                self.locations.insert(location, copy);
                copy
            }
        };
        copy.map_or(caller, |location| self.into.stack(caller, location))
    }

    fn copy_location(&mut self, id: LocationId) -> Option<LocationId> {
        let tables = &self.from.tables;
        let location = &tables.locations[id];
        let module = &tables.modules[location.module];
        let mut frames = Vec::new();
        if location.frames.is_empty() {
            frames.push(self.into.stand_in(module, location.start));
        }
        for (depth, frame) in location.frames.iter().enumerate() {
            if (self.keeps_frame)(FrameChoice { function: frame.function, is_inlined: depth > 0 }) {
                let function = self.into.function(&tables.functions[frame.function]);
                let file = self.into.file(&tables.files[frame.file]);
                let signature = match frame.signature {
                    SignatureId::NONE => SignatureId::NONE,
                    id => self.into.signature(tables.signatures[id].clone()),
                };
                frames.push(Frame { function, signature, file, line: frame.line });
            }
        }
        if frames.is_empty() {
            return None;
        }
        let module = self.into.module(module.clone());
        Some(self.into.location(Location { module, frames: frames.into(), ..*location }))
    }
}
