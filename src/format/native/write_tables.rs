//! Writes the rows that a profile's tables have gained.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::columns::{put_numbers, put_steps, put_texts};
use super::framing::ChunkWriter;
use super::layout::{
    FILES, FUNCTIONS, HAS_STACK_POINTER, LEARNED, LOCATIONS, MODULE_KINDS, MODULES, NAMES, REVISIONS, SIGNATURES,
    SPANS, STACK_SOURCES, STACKS, STATES, STITCHED, SUM_OF_WAITS, THREADS, TRACES, UNCERTAIN_WAIT, number_of,
};
use crate::profile::tables::{Id, Location, LocationId, SharedTable, SignatureId, StackId, Tables, TraceId};
use crate::profile::varint::put_step;
use crate::profile::{Completion, Ending, Trace};

/// How many rows of each table are in the file.
pub(super) struct TableWriter {
    modules: usize,
    functions: usize,
    signatures: usize,
    files: usize,
    locations: usize,
    stacks: usize,
    threads: usize,
    spans: usize,
    traces: usize,
    /// The traces that may still change, as the file has them.
    revisable: Vec<(TraceId, Trace)>,
}

impl TableWriter {
    /// The rows that stand for "none" are not stored.
    pub fn new() -> Self {
        Self {
            modules: 0,
            functions: 0,
            signatures: 1,
            files: 1,
            locations: 0,
            stacks: 1,
            threads: 0,
            spans: 1,
            traces: 0,
            revisable: Vec::new(),
        }
    }

    /// Also writes the names that the `renamed` locations have now.
    pub fn put(
        &mut self,
        chunks: &mut ChunkWriter<impl Write>,
        tables: &Tables,
        renamed: &[LocationId],
    ) -> io::Result<()> {
        self.put_code(chunks, tables, renamed)?;
        self.put_traces(chunks, tables)
    }

    fn put_code(
        &mut self,
        chunks: &mut ChunkWriter<impl Write>,
        tables: &Tables,
        renamed: &[LocationId],
    ) -> io::Result<()> {
        chunks.put_rows(MODULES, &new_rows(&tables.modules, &mut self.modules), |out, rows| {
            put_numbers(out, rows.iter().map(|module| number_of(&MODULE_KINDS, module.kind)));
            put_texts(out, rows.iter().map(|module| module.path.as_bytes()));
            put_texts(out, rows.iter().map(|module| &*module.build_id));
        })?;
        let functions = new_rows(&tables.functions, &mut self.functions);
        let files = new_rows(&tables.files, &mut self.files);
        for (kind, texts) in [(FUNCTIONS, functions), (FILES, files)] {
            chunks.put_rows(kind, &texts, |out, rows| put_texts(out, rows.iter().map(|text| text.as_bytes())))?;
        }
        chunks.put_rows(SIGNATURES, &new_rows(&tables.signatures, &mut self.signatures), |out, rows| {
            put_numbers(out, rows.iter().map(|signature| signature.replaced as u64));
            put_texts(out, rows.iter().map(|signature| signature.ending.as_bytes()));
        })?;

        let first_new = self.locations;
        chunks.put_rows(LOCATIONS, &new_rows(&tables.locations, &mut self.locations), |out, rows| {
            put_numbers(out, rows.iter().map(|location| location.module.0.into()));
            let mut last_in_module = FxHashMap::default();
            for location in rows {
                let last = last_in_module.insert(location.module, location.address.0);
                put_step(out, last.unwrap_or(0), location.address.0);
            }
        })?;

        let mut named: Vec<_> = renamed.iter().copied().filter(|id| id.index() < first_new).collect();
        named.sort_unstable();
        named.dedup();
        for id in (first_new..tables.locations.len()).map(LocationId::from_index) {
            let location = &tables.locations[id];
            if !location.frames.is_empty() || location.start != location.address {
                named.push(id);
            }
        }
        chunks.put_rows(NAMES, &named, |out, ids| put_names(out, tables, ids))
    }

    fn put_traces(&mut self, chunks: &mut ChunkWriter<impl Write>, tables: &Tables) -> io::Result<()> {
        let stacks: Vec<_> = (self.stacks..tables.stacks.len()).map(StackId::from_index).collect();
        self.stacks = tables.stacks.len();
        chunks.put_rows(STACKS, &stacks, |out, ids| {
            put_numbers(out, ids.iter().map(|&id| (id.0 - tables.stacks[id].caller.0).into()));
            put_steps(out, ids.iter().map(|&id| tables.stacks[id].location.0.into()));
        })?;
        chunks.put_rows(THREADS, &new_rows(&tables.threads, &mut self.threads), |out, rows| {
            put_steps(out, rows.iter().map(|thread| thread.pid.0.into()));
            put_steps(out, rows.iter().map(|thread| thread.tid.0.into()));
            put_texts(out, rows.iter().map(|thread| thread.name.as_bytes()));
            put_texts(out, rows.iter().map(|thread| thread.process.as_bytes()));
        })?;
        chunks.put_rows(SPANS, &new_rows(&tables.spans, &mut self.spans), |out, rows| {
            put_numbers(out, rows.iter().map(|span| span.parent.0.into()));
            put_texts(out, rows.iter().map(|span| span.name.as_bytes()));
        })?;
        self.put_revisions(chunks, tables)?;
        chunks.put_rows(TRACES, &new_rows(&tables.traces, &mut self.traces), |out, rows| {
            put_numbers(out, rows.iter().map(|trace| trace.thread.0.into()));
            put_numbers(out, rows.iter().map(|trace| trace.span.0.into()));
            put_steps(out, rows.iter().map(|trace| trace.stack.0.into()));
            put_numbers(out, rows.iter().map(|trace| number_of(&STATES, trace.state)));
            put_numbers(out, rows.iter().map(|trace| trace.cut.map_or(0, |cut| cut as u64)));
            put_numbers(out, rows.iter().map(|trace| flags_of(trace)));
            put_numbers(out, rows.iter().map(|trace| trace.gap.map_or(0, |gap| gap as u64)));
            put_numbers(out, rows.iter().map(|trace| number_of(&STACK_SOURCES, trace.wait.source)));
            put_numbers(out, rows.iter().map(|trace| trace.wait.stack_pointer.unwrap_or(0).cast_unsigned().into()));
            let ending_of = |trace: &Trace| trace.wait.ending.map_or(0, |ending| 1 + number_of(&Ending::ALL, ending));
            put_numbers(out, rows.iter().map(|trace| ending_of(trace)));
        })
    }

    /// Writes the traces that have changed, and notes which of the new ones may.
    fn put_revisions(&mut self, chunks: &mut ChunkWriter<impl Write>, tables: &Tables) -> io::Result<()> {
        let mut revised = Vec::new();
        for (id, written) in &mut self.revisable {
            if *written != tables.traces[*id] {
                *written = tables.traces[*id];
                revised.push((*id, *written));
            }
        }
        let new = (self.traces..tables.traces.len()).map(TraceId::from_index).map(|id| (id, tables.traces[id]));
        self.revisable.extend(new.filter(|(_, trace)| trace.is_revisable()));
        chunks.put_rows(REVISIONS, &revised, |out, rows| {
            put_steps(out, rows.iter().map(|(id, _)| id.0.into()));
            put_steps(out, rows.iter().map(|(_, trace)| trace.stack.0.into()));
            put_numbers(out, rows.iter().map(|(_, trace)| trace.cut.map_or(0, |cut| cut as u64)));
            put_numbers(out, rows.iter().map(|(_, trace)| flags_of(trace)));
        })
    }
}

/// The rows that are not yet written. They count as written from here on.
fn new_rows<'a, I: Id, T: Clone>(table: &'a SharedTable<I, T>, written: &mut usize) -> Vec<&'a T> {
    let rows = (*written..table.len()).map(|index| &table[I::from_index(index)]).collect();
    *written = table.len();
    rows
}

fn flags_of(trace: &Trace) -> u64 {
    let flags = [
        (STITCHED, trace.completion == Completion::Stitched),
        (LEARNED, trace.completion == Completion::Learned),
        (SUM_OF_WAITS, trace.wait.is_sum),
        (UNCERTAIN_WAIT, trace.wait.is_uncertain),
        (HAS_STACK_POINTER, trace.wait.stack_pointer.is_some()),
    ];
    flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum()
}

fn put_names(out: &mut Vec<u8>, tables: &Tables, ids: &[LocationId]) {
    let locations = || ids.iter().map(|&id| &tables.locations[id]);
    let offset_in_function = |location: &Location| location.address.0.wrapping_sub(location.start.0);
    put_steps(out, ids.iter().map(|id| id.0.into()));
    put_numbers(out, locations().map(offset_in_function));
    put_numbers(out, locations().map(|location| location.named.into()));
    put_numbers(out, locations().map(|location| location.frames.len() as u64));

    let frames = || locations().flat_map(|location| &location.frames);
    put_steps(out, frames().map(|frame| frame.function.0.into()));
    // A function nearly always turns up again in the same file, and near the same line.
    let mut last_seen = FxHashMap::default();
    let mut lines = Vec::new();
    for frame in frames() {
        let (file, line) = last_seen.insert(frame.function, (frame.file.0, frame.line)).unwrap_or_default();
        put_step(out, file.into(), frame.file.0.into());
        put_step(&mut lines, line.into(), frame.line.into());
    }
    out.append(&mut lines);

    // Only naming tells where in the kernel a location is.
    put_numbers(out, ids.iter().map(|&id| if tables.is_in_kernel(id) { tables.locations[id].address.0 } else { 0 }));

    if frames().any(|frame| frame.signature != SignatureId::NONE) {
        // A function that was seen before nearly always has the same signature, and a new one often has a new one.
        let mut last_seen = FxHashMap::default();
        let mut highest = 0;
        for frame in frames() {
            let signature = frame.signature.0.into();
            put_step(out, last_seen.insert(frame.function, signature).unwrap_or(highest), signature);
            highest = signature.max(highest);
        }
    }
}
