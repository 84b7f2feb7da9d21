//! Packs a profile for `web/src/payload.js`: JSON for the texts, then columns of numbers, all deflated.

use std::io;

use serde_json::{Value, json};

use super::notices::notices;
use crate::base::text::printable;
use crate::base::{Time, nanoseconds};
use crate::format::frames::Scale;
use crate::format::style::{GroupBy, Style};
use crate::profile::log::deflate;
use crate::profile::tables::{Id, Module, ModuleKind, SpanNode, Tables, Thread, TraceId};
use crate::profile::{Profile, StackSource, State, Unit, varint};

/// Past this many, entries are merged, so that a browser can still open a recording of hours.
const MOST_ENTRIES: u64 = 2_000_000;
/// The pixels across a very wide timeline. A stretch that is longer than one of them is never merged.
const TIMELINE_PIXELS: u64 = 4000;

/// What the page calls each grouping.
const GROUPINGS: [(GroupBy, &str); 4] =
    [(GroupBy::Name, "name"), (GroupBy::Tid, "tid"), (GroupBy::Process, "process"), (GroupBy::None, "none")];

pub(super) fn pack(profile: &Profile, style: &Style, title: &str) -> io::Result<Vec<u8>> {
    let entries: u64 = profile.traces().map(|(_, _, total)| total.entries).sum();
    // How many entries are merged into one.
    let stride = entries.div_ceil(MOST_ENTRIES);

    let mut out = Vec::new();
    let head = serde_json::to_vec(&head(profile, style, title, stride))?;
    varint::put(&mut out, head.len() as u64);
    out.extend(head);
    put_locations(&mut out, &profile.tables);
    put_stacks(&mut out, &profile.tables);
    put_traces(&mut out, &profile.tables);
    put_runs(&mut out, &runs(profile, stride)?, profile.meta.start);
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

fn head(profile: &Profile, style: &Style, title: &str, stride: u64) -> Value {
    let meta = &profile.meta;
    let summary = profile.summary();
    let unit = match meta.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events => "events",
        Unit::Samples => "samples",
    };
    let group_by = GROUPINGS.iter().find(|(group_by, _)| *group_by == style.group_by).map(|(_, name)| name);
    let mut head = json!({
        "title": title,
        "target": printable(&meta.target),
        "host": printable(&meta.host),
        "event": printable(&meta.event),
        "unit": unit,
        "countSamples": style.count_samples && meta.unit != Unit::Samples,
        "sampleWorth": Scale::new(profile, style).parts,
        "period": meta.period,
        "frequency": meta.frequency,
        "startUnix": meta.unix_start(),
        "duration": nanoseconds(meta.duration),
        "groupBy": group_by,
        "unsampled": summary.unsampled_by_cause(),
        "notices": notices(profile, &summary, style.vocabulary, stride),
    });
    // These can be large, and `json!` would copy them.
    let tables = &profile.tables;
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

/// Successive entries of one trace, at the time of the last.
#[derive(Clone, Copy, Default)]
struct Run {
    time: Time,
    trace: TraceId,
    weight: u64,
    entries: u64,
}

/// The log in runs of up to `stride` entries. Totals stay exact, and a stretch long enough to see keeps its place.
fn runs(profile: &Profile, stride: u64) -> io::Result<Vec<Run>> {
    let mut runs = Vec::new();
    if !profile.meta.has_times() {
        for (trace, _, total) in profile.traces() {
            runs.push(Run { time: Time::ZERO, trace, weight: total.weight, entries: total.entries });
        }
        return Ok(runs);
    }

    let pixel_length = nanoseconds(profile.meta.duration) / TIMELINE_PIXELS;
    // For each trace, the run that is not full yet.
    let mut open_runs = vec![Run::default(); profile.totals.len()];
    profile.log.replay(|entry| {
        let is_visible_stretch =
            profile.tables.traces[entry.trace].state != State::Running && entry.weight > pixel_length;
        if stride <= 1 || is_visible_stretch {
            runs.push(Run { time: entry.time, trace: entry.trace, weight: entry.weight, entries: 1 });
            return Ok(());
        }
        let run = &mut open_runs[entry.trace.index()];
        run.time = entry.time;
        run.trace = entry.trace;
        run.weight = run.weight.saturating_add(entry.weight);
        run.entries += 1;
        if run.entries == stride {
            runs.push(std::mem::take(run));
        }
        Ok(())
    })?;
    runs.extend(open_runs.into_iter().filter(|run| run.entries > 0));
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_entries_keeps_every_total() {
        let profile = crate::format::html::fixtures::server();
        let all = runs(&profile, 1).unwrap();
        let merged = runs(&profile, 7).unwrap();
        assert!(merged.len() < all.len() / 4, "{} of {}", merged.len(), all.len());
        for (id, _, total) in profile.traces() {
            let own: Vec<&Run> = merged.iter().filter(|run| run.trace == id).collect();
            assert_eq!(own.iter().map(|run| run.weight).sum::<u64>(), total.weight);
            assert_eq!(own.iter().map(|run| run.entries).sum::<u64>(), total.entries);
        }
    }
}
