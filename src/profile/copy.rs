//! Copies traces from one profile into another, with only the rows that they use.
//! Filtering, merging and cutting out a stretch of time are all built on this.

use rustc_hash::FxHashMap;

use super::ProfileBuilder;
use super::tables::*;

/// Remembers what it has copied, so use one for each pair of source and builder.
pub(crate) struct Copier<'a> {
    from: &'a Tables,
    /// Whether to keep a frame, given its function and whether it was inlined.
    keep: &'a dyn Fn(FunctionId, bool) -> bool,
    /// `None` stands for a location that has no frame left.
    locations: FxHashMap<LocationId, Option<LocationId>>,
    stacks: FxHashMap<StackId, StackId>,
    traces: FxHashMap<TraceId, TraceId>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Tables) -> Self {
        Self::keeping(from, &|_, _| true)
    }

    /// Leaves out the frames that `keep` rejects, given their function and whether they were inlined.
    pub fn keeping(from: &'a Tables, keep: &'a dyn Fn(FunctionId, bool) -> bool) -> Self {
        let stacks = FxHashMap::from_iter([(StackId::EMPTY, StackId::EMPTY)]);
        Self { from, keep, locations: FxHashMap::default(), stacks, traces: FxHashMap::default() }
    }

    pub fn trace(&mut self, id: TraceId, into: &mut ProfileBuilder) -> TraceId {
        if let Some(&copy) = self.traces.get(&id) {
            return copy;
        }
        let trace = self.from.traces[id];
        let spans: Vec<_> = self.from.spans_of(trace.span).collect();
        let trace = Trace {
            thread: into.thread(self.from.threads[trace.thread].clone()),
            span: spans.iter().rfold(SpanId::NONE, |parent, name| into.span(parent, name)),
            stack: self.stack(trace.stack, into),
            ..trace
        };
        let copy = into.trace(trace);
        self.traces.insert(id, copy);
        copy
    }

    fn stack(&mut self, mut id: StackId, into: &mut ProfileBuilder) -> StackId {
        let mut missing = Vec::new();
        let mut copy = loop {
            if let Some(&copy) = self.stacks.get(&id) {
                break copy;
            }
            missing.push(id);
            id = self.from.stacks[id].caller;
        };
        for id in missing.into_iter().rev() {
            if let Some(location) = self.location(self.from.stacks[id].location, into) {
                copy = into.stack(copy, location);
            }
            self.stacks.insert(id, copy);
        }
        copy
    }

    fn location(&mut self, id: LocationId, into: &mut ProfileBuilder) -> Option<LocationId> {
        let (from, keep) = (self.from, self.keep);
        *self.locations.entry(id).or_insert_with(|| {
            let location = &from.locations[id];
            let module = &from.modules[location.module];
            let frames: Box<[_]> = if location.frames.is_empty() {
                Box::new([into.stand_in(module, location.start)])
            } else {
                let kept = location.frames.iter().enumerate().filter(|(depth, frame)| keep(frame.function, *depth > 0));
                kept.map(|(_, frame)| Frame {
                    function: into.function(&from.functions[frame.function]),
                    file: into.file(&from.files[frame.file]),
                    line: frame.line,
                })
                .collect()
            };
            let module = (!frames.is_empty()).then(|| into.module(module.clone()))?;
            Some(into.location(Location { module, frames, ..*location }))
        })
    }
}
