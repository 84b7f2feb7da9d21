//! pprof's gzipped protocol buffer, with the sample types that Go's CPU profiles have, and one for each other event.

mod columns;
pub(super) mod messages;
mod program;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::style::Style;
use crate::base::nanoseconds;
use crate::profile::tables::{Id, LocationId, ModuleId, ModuleKind, Tables};
use crate::profile::{NO_STACK, Profile, SeriesId, TRUNCATED, Tally, Trace};
use messages as pb;

/// Higher levels take much longer, and save little.
const GZIP_LEVEL: u32 = 3;
/// The samples are written whenever they have this many frames and values between them.
const NUMBERS_IN_A_BATCH: usize = 50_000;

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Rows::new(&profile.tables);
    if let Some(program) = profile.each_series().find_map(|series| program::main_program(&series)) {
        rows.mapping(program);
    }
    let columns = columns::columns(profile);
    let mut types = Vec::new();
    for column in &columns {
        types.push(pb::ValueType { kind: rows.text(&column.name), unit: rows.text(column.unit) });
    }
    let shown_types = &types[..columns.partition_point(|column| column.series == SeriesId::SHOWN)];

    // Messages that follow one another read as one, so the samples need not all be in memory.
    let mut out = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
    let values = columns::values(profile, &columns);
    let mut batch = pb::Profile::default();
    let mut batch_numbers = 0;
    for (id, trace) in profile.tables.traces.iter().filter(|&(id, _)| !values[id].is_empty()) {
        let mut row = vec![0; columns.len()];
        for &(column, value) in &values[id] {
            row[column] = signed(value);
        }
        let sample = rows.sample(trace, row);
        batch_numbers += sample.location_id.len() + sample.value.len();
        batch.sample.push(sample);
        if batch_numbers > NUMBERS_IN_A_BATCH {
            out.write_all(&batch.encode_to_vec())?;
            batch.sample.clear();
            batch_numbers = 0;
        }
    }

    let comment = comments(profile, style).iter().map(|comment| rows.text(comment)).collect();
    let last = pb::Profile {
        sample: batch.sample,
        time_nanos: signed(profile.meta.unix_start()),
        duration_nanos: signed(nanoseconds(profile.meta.duration)),
        period_type: shown_types.get(1).or(shown_types.first()).copied(),
        period: signed(profile.meta.usual_period().unwrap_or(1)),
        comment,
        default_sample_type: default_type(shown_types, types.len(), style),
        sample_type: types,
        ..rows.message
    };
    out.write_all(&last.encode_to_vec())?;
    out.finish()?;
    Ok(())
}

/// The name of the sample type that readers begin with. With none named, they take the last.
fn default_type(shown_types: &[pb::ValueType], type_count: usize, style: &Style) -> i64 {
    const NONE_NAMED: i64 = 0;
    match shown_types {
        [samples, ..] if style.count_samples => samples.kind,
        [.., weight] if shown_types.len() < type_count => weight.kind,
        _ => NONE_NAMED,
    }
}

fn comments(profile: &Profile, style: &Style) -> Vec<String> {
    let mut comments = Vec::new();
    if let Some(title) = &style.title {
        comments.push(title.clone());
    }
    let mut losses = vec![profile.lost_samples()];
    losses.extend(profile.others.iter().map(|series| series.quality.total(Tally::Lost)));
    for (event, lost) in profile.events().zip(losses).filter(|&(_, lost)| lost > 0) {
        let of_event = if profile.others.is_empty() { String::new() } else { format!(" of {event}") };
        comments.push(format!("{lost} samples{of_event} were lost"));
    }
    comments.extend(profile.warnings().map(String::from));
    comments
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// pprof's tables, which get a row when a sample first needs it. Their ids start at 1.
struct Rows<'a> {
    tables: &'a Tables,
    message: pb::Profile,
    texts: FxHashMap<String, i64>,
    mappings: FxHashMap<ModuleId, u64>,
    /// By the texts of their name and file.
    functions: FxHashMap<(i64, i64), u64>,
    markers: FxHashMap<&'static str, u64>,
    locations: Vec<Option<u64>>,
}

impl<'a> Rows<'a> {
    fn new(tables: &'a Tables) -> Self {
        let mut rows = Self {
            tables,
            message: pb::Profile::default(),
            texts: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            markers: FxHashMap::default(),
            locations: vec![None; tables.locations.len()],
        };
        // The format requires the first text to be the empty one.
        rows.text("");
        rows
    }

    fn text(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.texts.get(text) {
            return index;
        }
        let index = self.texts.len() as i64;
        self.texts.insert(text.into(), index);
        self.message.string_table.push(text.into());
        index
    }

    fn sample(&mut self, trace: &Trace, value: Vec<i64>) -> pb::Sample {
        let location_id = self.stack(trace);
        let label = self.labels(trace);
        pb::Sample { location_id, value, label }
    }

    /// The ids of a trace's locations and markers, innermost first.
    fn stack(&mut self, trace: &Trace) -> Vec<u64> {
        let mut stack = Vec::new();
        for location in self.tables.locations_of(trace.stack) {
            stack.push(self.location(location));
        }
        let markers: Vec<u64> = trace.leaf_markers().rev().map(|marker| self.marker(marker)).collect();
        stack.splice(..0, markers);
        if trace.cut.is_some() {
            stack.push(self.marker(TRUNCATED));
        } else if stack.is_empty() {
            stack.push(self.marker(NO_STACK));
        }
        stack
    }

    fn labels(&mut self, trace: &Trace) -> Vec<pb::Label> {
        let tables = self.tables;
        let mut labels = Vec::new();
        let mut add = |key: &str, value: &str| {
            if !value.is_empty() {
                labels.push(pb::Label { key: self.text(key), str: self.text(value) });
            }
        };
        let thread = &tables.threads[trace.thread];
        if thread.is_known() {
            add("thread", &thread.name);
        }
        if thread.has_ids() {
            // Ids are text too: Pyroscope and Parca select by text labels only.
            add("tid", &thread.tid.to_string());
            add("process", &thread.process);
            add("pid", &thread.pid.to_string());
        }
        let mut spans: Vec<&str> = tables.spans_of(trace.span).collect();
        spans.reverse();
        add("span", &spans.join("/"));
        labels
    }

    fn location(&mut self, id: LocationId) -> u64 {
        if let Some(row) = self.locations[id.index()] {
            return row;
        }
        let tables = self.tables;
        let location = &tables.locations[id];
        let mut lines = Vec::with_capacity(location.frames.len());
        for frame in location.frames.iter().rev() {
            let function_id = self.function(&tables.functions[frame.function], &tables.files[frame.file]);
            lines.push(pb::Line { function_id, line: frame.line.into() });
        }

        let mapping_id = self.mapping(location.module);
        let mapping = &mut self.message.mapping[mapping_id as usize - 1];
        mapping.memory_limit = mapping.memory_limit.max(location.address.0.saturating_add(1));

        let row = self.add_location(mapping_id, location.address.0, lines);
        self.locations[id.index()] = Some(row);
        row
    }

    fn marker(&mut self, marker: &'static str) -> u64 {
        const NO_MAPPING: u64 = 0;
        if let Some(&row) = self.markers.get(marker) {
            return row;
        }
        let line = pb::Line { function_id: self.function(marker, ""), line: 0 };
        let row = self.add_location(NO_MAPPING, 0, vec![line]);
        self.markers.insert(marker, row);
        row
    }

    fn add_location(&mut self, mapping_id: u64, address: u64, line: Vec<pb::Line>) -> u64 {
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(pb::Location { id, mapping_id, address, line });
        id
    }

    /// The system name stays empty, or pprof would take the name for a mangled one and strip its generics.
    fn function(&mut self, name: &str, file: &str) -> u64 {
        let name = self.text(name);
        let filename = self.text(file);
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(pb::Function { id, name, filename });
            id
        })
    }

    /// Addresses are the module's own, so every mapping begins at 0.
    fn mapping(&mut self, id: ModuleId) -> u64 {
        if let Some(&row) = self.mappings.get(&id) {
            return row;
        }
        let module = &self.tables.modules[id];
        let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let row = self.mappings.len() as u64 + 1;
        let mapping = pb::Mapping {
            id: row,
            // pprof shifts addresses by where it thinks a file was loaded, unless the mapping spans all of memory.
            memory_limit: if module.kind == ModuleKind::Elf { u64::MAX } else { 0 },
            filename: self.text(&module.path),
            build_id: self.text(&build_id),
            // These keep a reader from naming the addresses again, from whatever file it finds at that path.
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.mappings.insert(id, row);
        self.message.mapping.push(mapping);
        row
    }
}
