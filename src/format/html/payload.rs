//! Packs a profile for `web/src/payload.js`: JSON for the texts, then columns of numbers, all deflated. The
//! tables come once, and then the log of each series.

use std::io;

use serde_json::{Value, json};

use super::notices::{notices, warnings};
use super::runs::{Run, runs, strides};
use crate::base::text::printable;
use crate::base::{Time, nanoseconds};
use crate::format::frames::{DistinctNames, Scale, event_name};
use crate::format::style::{GroupBy, Style};
use crate::profile::log::deflate;
use crate::profile::tables::{Module, ModuleKind, SpanNode, Tables, Thread};
use crate::profile::{Profile, StackSource, Unit, varint};

/// What the page calls each grouping.
const GROUPINGS: [(GroupBy, &str); 4] =
    [(GroupBy::Name, "name"), (GroupBy::Tid, "tid"), (GroupBy::Process, "process"), (GroupBy::None, "none")];

pub(super) fn pack(profile: &Profile, style: &Style, title: &str) -> io::Result<Vec<u8>> {
    let mut names = DistinctNames::default();
    let mut series_heads = Vec::new();
    let mut logs = Vec::new();
    for (series, stride) in profile.each_series().zip(strides(profile)) {
        series_heads.push(series_head(&series, &names.take(&printable(series.event())), style, stride));
        put_runs(&mut logs, &runs(&series, stride)?, profile.meta.start);
    }

    let mut out = Vec::new();
    let head = serde_json::to_vec(&head(profile, style, title, series_heads))?;
    varint::put(&mut out, head.len() as u64);
    out.extend(head);
    put_locations(&mut out, &profile.tables);
    put_stacks(&mut out, &profile.tables);
    put_traces(&mut out, &profile.tables);
    out.extend(logs);
    Ok(deflate(&out))
}

fn put_column<T>(out: &mut Vec<u8>, rows: &[T], cell: impl Fn(&T) -> u64) {
    varint::put(out, rows.len() as u64);
    for row in rows {
        varint::put(out, cell(row));
    }
}

fn put_locations(out: &mut Vec<u8>, tables: &Tables) {
    let locations: Vec<_> = tables.locations.rows().collect();
    put_column(out, &locations, |location| location.module.0.into());
    put_column(out, &locations, |location| location.named.into());
    put_column(out, &locations, |location| location.frames.len() as u64);

    let frames: Vec<_> = locations.iter().flat_map(|location| &location.frames).collect();
    put_column(out, &frames, |frame| frame.function.0.into());
    put_column(out, &frames, |frame| frame.file.0.into());
    put_column(out, &frames, |frame| frame.line.into());
}

fn put_stacks(out: &mut Vec<u8>, tables: &Tables) {
    let stacks: Vec<_> = tables.stacks.iter().collect();
    // A caller is most often the row before, so the distance to it packs better than its id.
    put_column(out, &stacks, |(id, node)| (id.0 - node.caller.0).into());
    put_column(out, &stacks, |(_, node)| node.location.0.into());
}

fn put_traces(out: &mut Vec<u8>, tables: &Tables) {
    let traces: Vec<_> = tables.traces.rows().collect();
    put_column(out, &traces, |trace| trace.thread.0.into());
    put_column(out, &traces, |trace| trace.span.0.into());
    put_column(out, &traces, |trace| trace.stack.0.into());
    put_column(out, &traces, |trace| trace.state as u64);
    put_column(out, &traces, |trace| trace.cut.is_some().into());
    put_column(out, &traces, |trace| (trace.wait.source == StackSource::Borrowed).into());
    put_column(out, &traces, |trace| trace.wait.is_uncertain.into());
}

fn put_runs(out: &mut Vec<u8>, runs: &[Run], start: Time) {
    varint::put(out, runs.len() as u64);
    let mut previous = 0;
    for run in runs {
        let microseconds = nanoseconds(run.time.since(start)) / 1000;
        varint::put_step(out, previous, microseconds);
        previous = microseconds;
    }
    put_column(out, runs, |run| run.trace.0.into());
    put_column(out, runs, |run| run.weight);
    put_column(out, runs, |run| run.entries);
}

/// What the page says of one series. `name` stands for it in the URL.
fn series_head(series: &Profile, name: &str, style: &Style, stride: u64) -> Value {
    let meta = &series.meta;
    let summary = series.summary();
    let unit = match meta.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events => "events",
        Unit::Samples => "samples",
    };
    json!({
        "event": name,
        "noun": printable(event_name(series)),
        "unit": unit,
        "samples": summary.samples,
        "countSamples": style.count_samples && meta.unit != Unit::Samples,
        "sampleWorth": Scale::new(series, style).parts,
        "period": meta.period,
        "frequency": meta.frequency,
        "unsampled": summary.unsampled_by_cause(),
        "notices": notices(series, &summary, style.vocabulary, stride),
    })
}

fn head(profile: &Profile, style: &Style, title: &str, series_heads: Vec<Value>) -> Value {
    let meta = &profile.meta;
    let group_by = GROUPINGS.iter().find(|(group_by, _)| *group_by == style.group_by).map(|(_, name)| name);
    let mut head = json!({
        "title": title,
        "target": printable(&meta.target),
        "host": printable(&meta.host),
        "startUnix": meta.unix_start(),
        "duration": nanoseconds(meta.duration),
        "groupBy": group_by,
        "warnings": warnings(profile),
    });
    // These can be large, and `json!` would copy them.
    let tables = &profile.tables;
    head["series"] = series_heads.into();
    head["functions"] = tables.functions.rows().map(|name| printable(name)).collect();
    head["files"] = tables.files.rows().map(|path| printable(path)).collect();
    head["modules"] = tables.modules.rows().map(module_json).collect();
    head["threads"] = tables.threads.rows().map(thread_json).collect();
    head["spans"] = tables.spans.rows().map(span_json).collect();
    head
}

fn module_json(module: &Module) -> Value {
    json!({ "name": printable(module.file_name()), "isKernel": module.kind == ModuleKind::Kernel })
}

fn thread_json(thread: &Thread) -> Value {
    let mut roots = json!({});
    for (group_by, name) in GROUPINGS {
        roots[name] = json!(group_by.root(thread).as_deref().map(printable));
    }
    json!({
        "name": printable(&thread.name),
        "process": printable(&thread.process),
        "pid": thread.pid.0,
        "tid": thread.tid.0,
        "roots": roots,
    })
}

fn span_json(span: &SpanNode) -> Value {
    json!({ "name": printable(&span.name), "parent": span.parent.0 })
}
