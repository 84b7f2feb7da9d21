//! Reads the chunks that hold a profile's tables and its log, and trusts none of them.

use std::io;

use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::layout::{
    FILES, FUNCTIONS, HAS_STACK_POINTER, Kind, LEARNED, LOCATIONS, MAX_DEPTH, MAX_NESTING, MODULE_KINDS, MODULES,
    NAMES, REVISIONS, SIGNATURES, SPANS, STACK_SOURCES, STACKS, STATES, STITCHED, SUM_OF_WAITS, THREADS, TRACES,
    UNCERTAIN_WAIT, too_new, value_of,
};
use crate::base::{ModuleAddress, Pid, Tid};
use crate::profile::log::{Chunk, Entry};
use crate::profile::tables::{
    Frame, Id, Module, ModuleKind, SharedTable, Signature, SpanNode, StackNode, Tables, Thread,
};
use crate::profile::varint::{damaged, narrow, take_step};
use crate::profile::{
    Completion, Cut, Ending, Gap, Meta, Profile, ProfileBuilder, Quality, SeriesId, Total, Trace, WaitFacts,
};

/// Adds one chunk's rows to their table.
pub(super) type AddRows = fn(&mut TableReader, Columns<'_>) -> io::Result<()>;

/// One set of tables, as far as they have been read.
pub(super) struct TableReader {
    pub builder: ProfileBuilder,
    stack_depths: Vec<usize>,
    span_depths: Vec<usize>,
    entries: Vec<Entry>,
}

impl TableReader {
    pub fn new() -> Self {
        Self {
            builder: ProfileBuilder::new(Meta::default(), Quality::default()).spilling(),
            stack_depths: vec![0],
            span_depths: vec![0],
            entries: Vec::new(),
        }
    }

    /// How to read a chunk of that kind, if it holds a table.
    pub fn for_kind(kind: Kind) -> Option<AddRows> {
        Some(match kind {
            MODULES => Self::modules,
            FUNCTIONS => Self::functions,
            SIGNATURES => Self::signatures,
            FILES => Self::files,
            LOCATIONS => Self::locations,
            NAMES => Self::names,
            STACKS => Self::stacks,
            THREADS => Self::threads,
            SPANS => Self::spans,
            TRACES => Self::traces,
            REVISIONS => Self::revisions,
            _ => return None,
        })
    }

    /// Adds a chunk to a series' log, and its weights to `total_weight`.
    pub fn samples(&mut self, series: SeriesId, bytes: &[u8], total_weight: &mut u64) -> io::Result<()> {
        Chunk::decode(bytes, &mut self.entries)?;
        for &entry in &self.entries {
            add_weight(total_weight, entry.weight)?;
            id_in(&self.builder.profile.totals, entry.trace.0.into())?;
            self.builder.add_to_totals(series, entry);
        }
        if !self.entries.is_empty() {
            self.builder.push_chunk(series, Chunk::from_encoded(bytes.into(), &self.entries));
        }
        Ok(())
    }

    fn modules(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let kinds = columns.numbers()?;
        let paths = columns.texts()?;
        let build_ids = columns.byte_strings()?;
        for row in 0..columns.rows {
            let kind = value_of(&MODULE_KINDS, kinds[row]).unwrap_or(ModuleKind::Unknown);
            let module = Module { kind, path: paths[row].into(), build_id: build_ids[row].into() };
            self.builder.profile.tables.modules.push(module);
        }
        Ok(())
    }

    fn functions(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        for name in columns.texts()? {
            let next_row = self.builder.profile.tables.functions.len();
            if self.builder.function(name).index() != next_row {
                return Err(damaged("a function is listed twice"));
            }
        }
        Ok(())
    }

    fn signatures(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let replaced = columns.numbers()?;
        for (replaced, ending) in replaced.into_iter().zip(columns.texts()?) {
            let signature = Signature { replaced: narrow(replaced)? as usize, ending: ending.into() };
            self.builder.profile.tables.signatures.push(signature);
        }
        Ok(())
    }

    fn files(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        for path in columns.texts()? {
            self.builder.profile.tables.files.push(path.into());
        }
        Ok(())
    }

    fn locations(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let mut last_in_module = FxHashMap::default();
        for module in columns.numbers()? {
            let module = id_in(&self.builder.profile.tables.modules, module)?;
            let address = last_in_module.entry(module).or_default();
            *address = take_step(&mut columns.bytes, *address)?;
            self.builder.unnamed_location(module, ModuleAddress(*address), ModuleAddress(*address));
        }
        Ok(())
    }

    fn names(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let tables = &mut self.builder.profile.tables;
        let ids = columns.steps()?;
        let offsets = columns.numbers()?;
        let are_named = columns.numbers()?;
        let frame_counts = columns.numbers()?;
        if frame_counts.iter().any(|&count| count > MAX_NESTING as u64) {
            return Err(damaged("a location has more inlined frames than the limit of 4096"));
        }
        // The next columns have a row for each frame.
        columns.rows = frame_counts.iter().sum::<u64>() as usize;
        let mut frames = read_frames(&mut columns, tables)?;
        columns.rows = ids.len();
        let new_addresses = columns.numbers_or_zeros()?;
        if columns.has_more() {
            read_signatures(&mut columns, &mut frames, tables)?;
        }

        let mut frames = frames.into_iter();
        for row in 0..columns.rows {
            let id = id_in(&tables.locations, ids[row])?;
            let location = &mut tables.locations[id];
            if new_addresses[row] != 0 {
                location.address = ModuleAddress(new_addresses[row]);
            }
            location.start = ModuleAddress(location.address.0.wrapping_sub(offsets[row]));
            location.named = are_named[row] != 0 && frame_counts[row] > 0;
            location.frames = frames.by_ref().take(frame_counts[row] as usize).collect();
        }
        Ok(())
    }

    fn stacks(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let tables = &mut self.builder.profile.tables;
        let distances_to_caller = columns.numbers()?;
        let locations = columns.steps()?;
        for (distance, location) in distances_to_caller.into_iter().zip(locations) {
            let caller = id_in(&tables.stacks, (tables.stacks.len() as u64).wrapping_sub(distance))?;
            add_depth(&mut self.stack_depths, caller.index(), MAX_DEPTH, "a stack")?;
            tables.stacks.push(StackNode { caller, location: id_in(&tables.locations, location)? });
        }
        Ok(())
    }

    fn threads(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let pids = columns.steps()?;
        let tids = columns.steps()?;
        let names = columns.texts()?;
        let processes = columns.texts()?;
        for row in 0..columns.rows {
            self.builder.profile.tables.threads.push(Thread::new(
                Pid(narrow(pids[row])?),
                Tid(narrow(tids[row])?),
                names[row].into(),
                processes[row].into(),
            ));
        }
        Ok(())
    }

    fn spans(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let spans = &mut self.builder.profile.tables.spans;
        let parents = columns.numbers()?;
        let names = columns.texts()?;
        for (parent, name) in parents.into_iter().zip(names) {
            let parent = id_in(spans, parent)?;
            add_depth(&mut self.span_depths, parent.index(), MAX_NESTING, "a span")?;
            spans.push(SpanNode { parent, name: name.into() });
        }
        Ok(())
    }

    fn traces(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let threads = columns.numbers()?;
        let spans = columns.numbers()?;
        let stacks = columns.steps()?;
        let states = columns.numbers()?;
        let cuts = columns.numbers()?;
        let flags = columns.numbers()?;
        let gaps = columns.numbers_or_zeros()?;
        let sources = columns.numbers_or_zeros()?;
        let stack_pointers = columns.numbers_or_zeros()?;
        let endings = columns.numbers_or_zeros()?;
        let Profile { tables, totals, .. } = &mut self.builder.profile;
        for row in 0..columns.rows {
            let has_flag = |flag: u64| flags[row] & flag != 0;
            let wait = WaitFacts {
                source: value_of(&STACK_SOURCES, sources[row]).ok_or_else(|| too_new("a source of stacks"))?,
                stack_pointer: has_flag(HAS_STACK_POINTER).then_some(narrow(stack_pointers[row])?.cast_signed()),
                is_sum: has_flag(SUM_OF_WAITS),
                is_uncertain: has_flag(UNCERTAIN_WAIT),
                ending: endings[row].checked_sub(1).and_then(|number| value_of(&Ending::ALL, number)),
            };
            tables.traces.push(Trace {
                thread: id_in(&tables.threads, threads[row])?,
                span: id_in(&tables.spans, spans[row])?,
                stack: id_in(&tables.stacks, stacks[row])?,
                state: value_of(&STATES, states[row]).ok_or_else(|| too_new("a thread state"))?,
                cut: (cuts[row] != 0).then(|| Cut::from_number(cuts[row])),
                gap: (gaps[row] != 0).then(|| Gap::from_number(gaps[row])),
                completion: completion_of(flags[row]),
                wait,
            });
            totals.push(Total::default());
        }
        Ok(())
    }

    fn revisions(&mut self, mut columns: Columns<'_>) -> io::Result<()> {
        let ids = columns.steps()?;
        let stacks = columns.steps()?;
        let cuts = columns.numbers()?;
        let flags = columns.numbers()?;
        let tables = &mut self.builder.profile.tables;
        for row in 0..columns.rows {
            let id = id_in(&tables.traces, ids[row])?;
            let trace = &mut tables.traces[id];
            trace.stack = id_in(&tables.stacks, stacks[row])?;
            trace.cut = (cuts[row] != 0).then(|| Cut::from_number(cuts[row]));
            trace.completion = completion_of(flags[row]);
        }
        Ok(())
    }
}

fn completion_of(flags: u64) -> Completion {
    if flags & LEARNED != 0 {
        Completion::Learned
    } else if flags & STITCHED != 0 {
        Completion::Stitched
    } else {
        Completion::None
    }
}

/// Takes three columns: function, file and line. The last two step from the same function's last frame.
fn read_frames(columns: &mut Columns<'_>, tables: &Tables) -> io::Result<Vec<Frame>> {
    let mut frames = Vec::new();
    let mut last_file = FxHashMap::default();
    for function in columns.steps()? {
        let function = id_in(&tables.functions, function)?;
        let file = last_file.entry(function).or_default();
        *file = take_step(&mut columns.bytes, *file)?;
        frames.push(Frame { file: id_in(&tables.files, *file)?, ..Frame::named(function) });
    }
    let mut last_line = FxHashMap::default();
    for frame in &mut frames {
        let line = last_line.entry(frame.function).or_default();
        *line = take_step(&mut columns.bytes, *line)?;
        frame.line = narrow(*line)?;
    }
    Ok(frames)
}

/// Each steps from that of the same function's last frame, or else from the highest so far.
fn read_signatures(columns: &mut Columns<'_>, frames: &mut [Frame], tables: &Tables) -> io::Result<()> {
    let mut last_seen = FxHashMap::default();
    let mut highest = 0;
    for frame in frames {
        let signature = last_seen.entry(frame.function).or_insert(highest);
        *signature = take_step(&mut columns.bytes, *signature)?;
        frame.signature = id_in(&tables.signatures, *signature)?;
        highest = highest.max(*signature);
    }
    Ok(())
}

pub(super) fn id_in<I: Id, T: Clone>(table: &SharedTable<I, T>, number: u64) -> io::Result<I> {
    if number >= table.len() as u64 {
        return Err(damaged("a row refers to one that does not exist"));
    }
    Ok(I::from_index(number as usize))
}

pub(super) fn add_weight(total_weight: &mut u64, weight: u64) -> io::Result<()> {
    let sum = total_weight.checked_add(weight);
    *total_weight = sum.ok_or_else(|| damaged("its weights add up to more than 64 bits hold"))?;
    Ok(())
}

/// Notes how deep a tree's new node is, given its parent.
fn add_depth(depths: &mut Vec<usize>, parent: usize, limit: usize, what: &str) -> io::Result<()> {
    if depths[parent] == limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("{what} is deeper than the limit of {limit}")));
    }
    depths.push(depths[parent] + 1);
    Ok(())
}
