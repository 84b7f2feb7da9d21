//! Fills in pprof's tables from a profile's.

use rustc_hash::FxHashMap;

use super::messages as pb;
use crate::profile::tables::{Id, LocationId, ModuleId, ModuleKind, Tables};
use crate::profile::{NO_STACK, TRUNCATED, Trace};

pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// pprof's tables, which get a row when a sample first needs it. Their ids start at 1.
pub(super) struct Rows<'a> {
    pub tables: &'a Tables,
    pub message: pb::Profile,
    texts: FxHashMap<String, i64>,
    mappings: FxHashMap<ModuleId, u64>,
    /// By the texts of their name and file.
    functions: FxHashMap<(i64, i64), u64>,
    markers: FxHashMap<&'static str, u64>,
    locations: Vec<Option<u64>>,
}

impl<'a> Rows<'a> {
    pub fn new(tables: &'a Tables) -> Self {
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

    pub fn text(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.texts.get(text) {
            return index;
        }
        let index = self.texts.len() as i64;
        self.texts.insert(text.into(), index);
        self.message.string_table.push(text.into());
        index
    }

    pub fn value_type(&mut self, name: &str, unit: &str) -> pb::ValueType {
        pb::ValueType { kind: self.text(name), unit: self.text(unit) }
    }

    pub fn sample(&mut self, trace: &Trace, value: Vec<i64>) -> pb::Sample {
        let location_id = self.stack(trace);
        let label = self.labels(trace);
        pb::Sample { location_id, value, label }
    }

    /// The ids of a trace's locations and markers, innermost first.
    pub fn stack(&mut self, trace: &Trace) -> Vec<u64> {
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

    pub fn marker(&mut self, marker: &'static str) -> u64 {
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
    pub fn mapping(&mut self, id: ModuleId) -> u64 {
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
