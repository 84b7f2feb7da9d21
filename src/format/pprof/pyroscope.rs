//! Cuts a profile into pprof files that Pyroscope takes under its default limits (`pkg/validation/limits.go`).

use std::cmp::Reverse;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::columns::{self, Column};
use super::messages as pb;
use super::rows::{Rows, signed};
use crate::analysis::wait_places::pool_of;
use crate::base::nanoseconds;
use crate::profile::tables::{Tables, TraceId};
use crate::profile::{Profile, TRUNCATED, Trace};

/// The kinds of Go's profiles.
const CPU: &str = "process_cpu";
const MEMORY: &str = "memory";
const MOST_SAMPLES: usize = 16_000;
/// Of a deeper stack the server would keep the outer frames, and so blame the wrong function.
const MOST_FRAMES: usize = 1000;
/// The server's rate limit lets nothing larger through, uncompressed. A part ends at half of that.
const MOST_BYTES: usize = 2_000_000;
/// The server makes a series of each set of labels, and allows a whole fleet 5,000.
const MOST_LABEL_SETS: usize = 32;
const LONGEST_LABEL: usize = 2048;
/// The server takes two profiles of one series at one millisecond for copies of each other.
const NANOSECONDS_BETWEEN_PARTS: i64 = 1_000_000;

pub(crate) const SAMPLE_LABELS: [&str; 3] = ["thread", "process", "span"];
type LabelSet = [String; SAMPLE_LABELS.len()];

pub(crate) struct Part {
    /// The label `__name__`.
    pub kind: String,
    /// `None` if a single stack makes it too large.
    pub gzipped: Option<Vec<u8>>,
}

/// The same profile always gives the same parts.
pub(crate) fn parts(profile: &Profile) -> Vec<Part> {
    let mut kinds: Vec<(String, Vec<Column>)> = Vec::new();
    let all = columns::columns(profile);
    let counts_cpu_samples = all.get(1).is_some_and(|column| column.name == "cpu");
    for mut column in all {
        // The server refuses a `-`, and joins these names with colons.
        column.name = column.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let kind = match column.name.as_str() {
            "samples" if !counts_cpu_samples => continue,
            "samples" | "cpu" => CPU,
            "alloc_objects" | "alloc_space" | "inuse_objects" | "inuse_space" => MEMORY,
            other => other,
        };
        match kinds.iter_mut().find(|(known, _)| known == kind) {
            Some((_, columns)) => columns.push(column),
            None => kinds.push((kind.into(), vec![column])),
        }
    }
    kinds.iter().flat_map(|(kind, columns)| parts_of_kind(profile, kind, columns)).collect()
}

fn parts_of_kind(profile: &Profile, kind: &str, columns: &[Column]) -> Vec<Part> {
    let mut samples: Vec<(TraceId, Vec<i64>)> = Vec::new();
    let values = columns::values(profile, columns);
    for (trace, values) in profile.tables.traces.ids().map(|trace| (trace, &values[trace])) {
        let belongs = kind != CPU || profile.tables.traces[trace].state.is_on_cpu();
        if belongs && values.iter().any(|&(_, value)| value > 0) {
            samples.push((trace, columns::row(values, columns.len())));
        }
    }
    let tables = &profile.tables;
    let labelled = heaviest_label_sets(tables, &samples);

    let mut parts = Vec::new();
    let mut samples = samples.into_iter().peekable();
    while samples.peek().is_some() {
        let mut rows = Rows::new(tables);
        let mut size = Size::default();
        for (trace, value) in samples.by_ref() {
            let sample = sample(&tables.traces[trace], value, &labelled, &mut rows);
            rows.message.sample.push(sample);
            if rows.message.sample.len() == MOST_SAMPLES || size.update(&rows.message) > MOST_BYTES / 2 {
                break;
            }
        }
        let mut message = with_heading(rows, profile, kind, columns);
        message.time_nanos = message.time_nanos.saturating_add(parts.len() as i64 * NANOSECONDS_BETWEEN_PARTS);
        parts.push(Part { kind: kind.into(), gzipped: gzip_if_it_fits(&message) });
    }
    parts
}

fn label_set(tables: &Tables, trace: &Trace) -> LabelSet {
    let thread = &tables.threads[trace.thread];
    let values = [pool_of(thread), &thread.process, tables.spans_of(trace.span).next().unwrap_or_default()];
    values.map(|value| value[..value.floor_char_boundary(LONGEST_LABEL)].to_owned())
}

fn heaviest_label_sets(tables: &Tables, samples: &[(TraceId, Vec<i64>)]) -> FxHashSet<LabelSet> {
    let mut weights = FxHashMap::<LabelSet, i64>::default();
    for (trace, values) in samples {
        let weight = weights.entry(label_set(tables, &tables.traces[*trace])).or_default();
        *weight = weight.saturating_add(values.iter().copied().max().unwrap_or(0));
    }
    let mut ranked: Vec<_> = weights.into_iter().map(|(set, weight)| (Reverse(weight), set)).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(MOST_LABEL_SETS).map(|(_, set)| set).collect()
}

fn sample(trace: &Trace, value: Vec<i64>, labelled: &FxHashSet<LabelSet>, rows: &mut Rows<'_>) -> pb::Sample {
    let mut location_id = rows.stack(trace);
    if location_id.len() > MOST_FRAMES {
        location_id.truncate(MOST_FRAMES - 1);
        location_id.push(rows.marker(TRUNCATED));
    }
    let set = label_set(rows.tables, trace);
    let mut label = Vec::new();
    if labelled.contains(&set) {
        for (key, value) in SAMPLE_LABELS.into_iter().zip(&set).filter(|(_, value)| !value.is_empty()) {
            label.push(pb::Label { key: rows.text(key), str: rows.text(value) });
        }
    }
    pb::Sample { location_id, value, label }
}

fn with_heading(mut rows: Rows<'_>, profile: &Profile, kind: &str, columns: &[Column]) -> pb::Profile {
    let sample_type: Vec<_> = columns.iter().map(|column| rows.value_type(&column.name, column.unit)).collect();
    let series = profile.alone(columns[0].series);
    pb::Profile {
        period_type: if kind == MEMORY { Some(rows.value_type("space", "bytes")) } else { sample_type.last().copied() },
        period: signed(series.meta.usual_period().unwrap_or(1)),
        time_nanos: signed(profile.meta.unix_start()),
        duration_nanos: signed(nanoseconds(profile.meta.duration)),
        sample_type,
        ..rows.message
    }
}

fn gzip_if_it_fits(message: &pb::Profile) -> Option<Vec<u8>> {
    let plain = Some(message.encode_to_vec()).filter(|plain| plain.len() <= MOST_BYTES)?;
    let mut out = GzEncoder::new(Vec::new(), Compression::fast());
    out.write_all(&plain).and_then(|()| out.finish()).ok()
}

/// The size of a growing message, and how many rows of each of its tables that counts.
#[derive(Default)]
struct Size {
    bytes: usize,
    samples: usize,
    locations: usize,
    functions: usize,
    texts: usize,
}

impl Size {
    fn update(&mut self, message: &pb::Profile) -> usize {
        fn of_new_rows(rows: &[impl Message], counted: &mut usize) -> usize {
            /// A row's tag and length.
            const FRAMING: usize = 4;
            let new = &rows[std::mem::replace(counted, rows.len())..];
            new.iter().map(|row| FRAMING + row.encoded_len()).sum()
        }
        self.bytes += of_new_rows(&message.sample, &mut self.samples)
            + of_new_rows(&message.location, &mut self.locations)
            + of_new_rows(&message.function, &mut self.functions)
            + of_new_rows(&message.string_table, &mut self.texts);
        self.bytes
    }
}
