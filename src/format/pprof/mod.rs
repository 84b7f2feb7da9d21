//! pprof's gzipped protocol buffer, with the sample types that Go's CPU profiles have.

pub(super) mod messages;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::Style;
use super::frames::{Scale, event_name, period};
use crate::profile::tables::{Id, LocationId, ModuleId, Tables};
use crate::profile::{NO_STACK, TRUNCATED, Total, Trace};
use crate::{Profile, Unit};
use messages as pb;

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let (meta, mut rows) = (&profile.meta, Rows::new(&profile.tables));
    let weight_types: &[_] = match meta.unit {
        Unit::Nanoseconds if meta.off_cpu => &[("cpu", "nanoseconds"), ("wall", "nanoseconds")],
        Unit::Nanoseconds => &[("cpu", "nanoseconds")],
        Unit::Events => &[(event_name(profile), "count")],
        Unit::Samples => &[],
    };
    let types = [("samples", "count")].iter().chain(weight_types);
    let types: Vec<_> =
        types.map(|(kind, unit)| pb::ValueType { kind: rows.text(kind), unit: rows.text(unit) }).collect();

    // Messages that follow one another read as one, so the samples need not all be in memory.
    let mut out = GzEncoder::new(out, Compression::new(3));
    let samples = Scale::new(profile, &Style { count_samples: true, ..Style::default() });
    let (mut batch, mut batch_frames) = (pb::Profile::default(), 0);
    for (_, trace, total) in profile.traces() {
        let sample = rows.sample(trace, values(trace, total, samples, types.len()));
        batch_frames += sample.location_id.len();
        batch.sample.push(sample);
        if batch_frames > 50_000 {
            out.write_all(&batch.encode_to_vec())?;
            batch.sample.clear();
            batch_frames = 0;
        }
    }

    let lost = profile.lost_samples();
    let lost = (lost > 0).then(|| format!("{lost} samples were lost"));
    let comments = style.title.iter().chain(&lost).map(String::as_str).chain(profile.warnings());
    let comment = comments.map(|comment| rows.text(comment)).collect();
    let last = pb::Profile {
        sample: batch.sample,
        time_nanos: signed(meta.unix_start()),
        duration_nanos: signed(crate::base::nanoseconds(meta.duration)),
        period_type: types.get(1).or(types.first()).copied(),
        period: signed(period(profile).unwrap_or(1)),
        comment,
        // With none named, readers take the last.
        default_sample_type: if style.count_samples { types[0].kind } else { 0 },
        sample_type: types,
        ..rows.message
    };
    out.write_all(&last.encode_to_vec())?;
    out.finish().map(drop)
}

/// One for each sample type.
fn values(trace: &Trace, total: Total, samples: Scale, types: usize) -> Vec<i64> {
    let count = samples.round(samples.weigh(trace.state, total));
    let on_cpu = if trace.state.is_on_cpu() { total.weight } else { 0 };
    [count, on_cpu, total.weight].into_iter().take(types).map(signed).collect()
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
    functions: FxHashMap<(i64, i64), u64>,
    markers: FxHashMap<&'static str, u64>,
    /// 0 for those that have no row yet.
    locations: Vec<u64>,
}

impl<'a> Rows<'a> {
    fn new(tables: &'a Tables) -> Self {
        let (message, texts, mappings, functions, markers) = Default::default();
        let locations = vec![0; tables.locations.len()];
        let mut rows = Self { tables, message, texts, mappings, functions, markers, locations };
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
        let tables = self.tables;
        let mut stack: Vec<_> = tables.locations_of(trace.stack).map(|location| self.location(location)).collect();
        stack.splice(..0, trace.leaf_markers().rev().map(|marker| self.marker(marker)));
        if trace.cut.is_some() || stack.is_empty() {
            stack.push(self.marker(if trace.cut.is_some() { TRUNCATED } else { NO_STACK }));
        }

        let thread = &tables.threads[trace.thread];
        let mut spans: Vec<_> = tables.spans_of(trace.span).collect();
        spans.reverse();
        // Ids are text too: Pyroscope and Parca select by text labels only.
        let id = |id: u32| if thread.has_ids() { id.to_string() } else { String::new() };
        let labels = [
            ("thread", if thread.is_known() { &*thread.name } else { "" }),
            ("tid", &id(thread.tid.0)),
            ("process", if thread.has_ids() { &thread.process } else { "" }),
            ("pid", &id(thread.pid.0)),
            ("span", &spans.join("/")),
        ];
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
        let label = labels.map(|(key, value)| pb::Label { key: self.text(key), str: self.text(value) }).collect();
        pb::Sample { location_id: stack, value, label }
    }

    fn location(&mut self, id: LocationId) -> u64 {
        if self.locations[id.index()] == 0 {
            let (tables, location) = (self.tables, &self.tables.locations[id]);
            let line = |frame: &crate::profile::tables::Frame| pb::Line {
                function_id: self.function(&tables.functions[frame.function], &tables.files[frame.file]),
                line: frame.line.into(),
            };
            let lines = location.frames.iter().rev().map(line).collect();
            let mapping = self.mapping(location.module);
            let limit = &mut self.message.mapping[mapping as usize - 1].memory_limit;
            *limit = location.address.0.saturating_add(1).max(*limit);
            self.locations[id.index()] = self.add_location(mapping, location.address.0, lines);
        }
        self.locations[id.index()]
    }

    fn marker(&mut self, marker: &'static str) -> u64 {
        if !self.markers.contains_key(marker) {
            let line = pb::Line { function_id: self.function(marker, ""), line: 0 };
            let id = self.add_location(0, 0, vec![line]);
            self.markers.insert(marker, id);
        }
        self.markers[marker]
    }

    fn add_location(&mut self, mapping_id: u64, address: u64, line: Vec<pb::Line>) -> u64 {
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(pb::Location { id, mapping_id, address, line });
        id
    }

    /// The system name stays empty, or pprof would take the name for a mangled one and strip its generics.
    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, filename) = (self.text(name), self.text(file));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(pb::Function { id, name, filename });
            id
        })
    }

    /// Addresses are the file's own, so every mapping begins at 0.
    fn mapping(&mut self, id: ModuleId) -> u64 {
        if !self.mappings.contains_key(&id) {
            let module = &self.tables.modules[id];
            let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            let mapping = pb::Mapping {
                id: self.mappings.len() as u64 + 1,
                memory_limit: 0,
                filename: self.text(&module.path),
                build_id: self.text(&build_id),
                // These keep a reader from naming the addresses again, from whatever file it finds at that path.
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            };
            self.mappings.insert(id, mapping.id);
            self.message.mapping.push(mapping);
        }
        self.mappings[&id]
    }
}
