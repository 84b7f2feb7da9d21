//! Packs a profile for `web/src/payload.js`: JSON for the texts, then columns of numbers, all deflated. The
//! tables come once, then the log of each series, and last that of the heap's frees.

use std::io;

use serde_json::{Value, json};

use super::heap;
use super::instances::{Instances, instances};
use super::notices::{notices, warnings};
use super::runs::{Run, runs, strides};
use crate::analysis::folded_counts;
use crate::analysis::roles::Roles;
use crate::base::text::printable;
use crate::base::{Time, nanoseconds};
use crate::format::frames::{DistinctNames, Scale, event_name};
use crate::format::style::{GroupBy, Style};
use crate::profile::log::deflate;
use crate::profile::tables::{Location, Module, ModuleKind, SpanNode, Tables, Thread};
use crate::profile::{ALLOC_COUNT, Profile, StackSource, Unit, varint};

/// The groupings that every page has a choice of.
const GROUPINGS: [GroupBy; 4] = [GroupBy::Name, GroupBy::Tid, GroupBy::Process, GroupBy::None];

/// What the page calls it.
fn name_of(group_by: GroupBy) -> &'static str {
    match group_by {
        GroupBy::Name => "name",
        GroupBy::Tid => "tid",
        GroupBy::Process => "process",
        GroupBy::Task => "task",
        GroupBy::Module => "module",
        GroupBy::None => "none",
    }
}

pub(super) fn pack(profile: &Profile, style: &Style, title: &str) -> io::Result<Vec<u8>> {
    let Instances { spans, paths } = instances(profile)?;
    let own_series = profile.series_ids().count();
    let with_paths = if paths.is_empty() {
        None
    } else {
        let hidden = profile.all_series_ids().skip(own_series).map(|id| profile.alone(id));
        Some(Profile::combine(profile.each_series().chain(paths).chain(hidden).collect())?)
    };
    let profile = with_paths.as_ref().unwrap_or(profile);

    let mut names = DistinctNames::default();
    let mut series_heads = Vec::new();
    let mut logs = Vec::new();
    let strides = strides(profile);
    let ledger = profile.ledgers().map(|[bytes, _]| bytes);
    let mut frees = Vec::new();
    for ((id, series), &stride) in profile.series_ids().zip(profile.each_series()).zip(&strides) {
        let side =
            style.page.comparison.as_ref().and_then(|comparison| comparison["series"][series_heads.len()].as_str());
        let name = names.take(side.unwrap_or(&printable(series.event())));
        let mut head = series_head(&series, &name, style, stride);
        let is_path = series_heads.len() >= own_series;
        head["isPath"] = is_path.into();
        if is_path {
            // Those are about sampling, and a path's entries are no samples.
            head["notices"] = json!([]);
            head["unsampled"] = Value::Null;
        }
        series_heads.push(head);
        let entries;
        // The page works out for itself what lives at the end of a range.
        if let Some(ledger) = ledger.filter(|ledger| ledger.live == id) {
            let stride = strides.get(usize::from(ledger.allocated.0)).copied().unwrap_or(1);
            [entries, frees] = heap::gains_and_frees(profile, ledger, stride)?;
        } else {
            entries = runs(&series, stride)?;
        }
        put_runs(&mut logs, &entries, profile.meta.start);
    }
    put_runs(&mut logs, &frees, profile.meta.start);

    let mut out = Vec::new();
    let mut head = head(profile, style, title, series_heads);
    head["instances"] = spans;
    head["heap"] = ledger.map(|ledger| heap::head(profile, ledger)).transpose()?.into();
    let head = serde_json::to_vec(&head)?;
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

/// A column of the differences between its rows.
fn put_steps(out: &mut Vec<u8>, cells: impl ExactSizeIterator<Item = u64>) {
    varint::put(out, cells.len() as u64);
    let mut previous = 0;
    for cell in cells {
        varint::put_step(out, previous, cell);
        previous = cell;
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

    let roles = Roles::new(tables);
    let roles_at =
        |location: &&Location| location.frames.iter().map(|frame| roles.of(location, frame)).collect::<Vec<_>>();
    let roles: Vec<_> = locations.iter().flat_map(roles_at).collect();
    put_column(out, &roles, |&role| role as u64);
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
    put_steps(out, traces.iter().map(|trace| trace.stack.0.into()));
    put_column(out, &traces, |trace| trace.state as u64);
    put_column(out, &traces, |trace| trace.cut.is_some().into());
    put_column(out, &traces, |trace| (trace.wait.source == StackSource::Borrowed).into());
    put_column(out, &traces, |trace| trace.wait.is_uncertain.into());
    put_column(out, &traces, |trace| trace.wait.ending.map_or(0, |ending| 1 + ending as u64));
}

fn put_runs(out: &mut Vec<u8>, runs: &[Run], start: Time) {
    put_steps(out, runs.iter().map(|run| nanoseconds(run.time.since(start)) / 1000));
    // Traces are numbered as they first turn up. So 0 stands for the next new one, and any other is its id and one.
    varint::put(out, runs.len() as u64);
    let mut next_new = 0;
    for run in runs {
        let id = u64::from(run.trace.0);
        varint::put(out, if id == next_new { 0 } else { id + 1 });
        next_new = next_new.max(id + 1);
    }
    put_column(out, runs, |run| run.weight);
    put_column(out, runs, |run| run.entries);
}

/// What the page says of one series. `name` stands for it in the URL.
fn series_head(series: &Profile, name: &str, style: &Style, stride: u64) -> Value {
    let meta = &series.meta;
    let summary = series.summary();
    // Folded text may hold nanoseconds or cycles, and does not say so.
    let is_unknown = meta.unit == Unit::Samples && !meta.has_times() && folded_counts::period(series) != Some(1);
    let unit = if is_unknown { "unknown" } else { meta.unit.name() };
    json!({
        "event": name,
        "noun": if series.event() == ALLOC_COUNT { "allocations".into() } else { printable(event_name(series)) },
        "unit": unit,
        "samples": summary.samples,
        "isLevel": meta.is_level(),
        "countSamples": style.count_samples && meta.unit != Unit::Samples && !meta.is_level(),
        "sampleWorth": Scale::new(series, style).parts,
        "period": meta.period,
        "frequency": meta.frequency,
        "unsampled": summary.unsampled_by_cause(),
        "notices": notices(series, &summary, style.vocabulary, stride),
    })
}

fn head(profile: &Profile, style: &Style, title: &str, series_heads: Vec<Value>) -> Value {
    let meta = &profile.meta;
    let mut head = json!({
        "title": title,
        "target": printable(&meta.target),
        "host": printable(&meta.host),
        "startUnix": meta.unix_start(),
        "duration": nanoseconds(meta.duration),
        "groupBy": name_of(style.group_by),
        "indexLink": style.page.index_link,
        "code": [],
        "warnings": warnings(profile),
    });
    // These can be large, and `json!` would copy them.
    let tables = &profile.tables;
    head["series"] = series_heads.into();
    head["functions"] = tables.functions.rows().map(|name| printable(name)).collect();
    head["files"] = tables.files.rows().map(|path| printable(path)).collect();
    head["modules"] = tables.modules.rows().map(module_json).collect();
    head["threads"] = tables.threads.rows().map(|thread| thread_json(thread, style)).collect();
    head["spans"] = tables.spans.rows().map(span_json).collect();
    head["comparison"] = style.page.comparison.clone().into();
    #[cfg(feature = "cli")]
    if let Some(folders) = &style.page.with_code {
        head["code"] = super::code::listings(profile, folders);
    }
    head
}

fn module_json(module: &Module) -> Value {
    json!({ "name": printable(module.file_name()), "isKernel": module.kind == ModuleKind::Kernel })
}

fn thread_json(thread: &Thread, style: &Style) -> Value {
    let mut roots = json!({});
    for group_by in GROUPINGS.into_iter().chain([style.group_by]) {
        roots[name_of(group_by)] = json!(group_by.root(thread).as_deref().map(printable));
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
