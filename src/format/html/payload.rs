//! Packs a profile for `web/src/payload.js`: JSON for the texts, then columns of numbers, all deflated.

use std::io;

use serde_json::{Value, json};

use super::notices::notices;
use crate::base::text::printable;
use crate::base::{Time, nanoseconds};
use crate::format::frames::Scale;
use crate::format::{GroupBy, Style};
use crate::profile::log::deflate;
use crate::profile::tables::{Id, ModuleKind, TraceId};
use crate::profile::{StackSource, varint};
use crate::{Profile, State, Unit};

/// Past this many, entries are merged, so that a browser can still open a recording of hours.
const MOST_ENTRIES: u64 = 2_000_000;

pub(super) fn pack(profile: &Profile, style: &Style, title: &str) -> io::Result<Vec<u8>> {
    let stride = profile.traces().map(|row| row.2.entries).sum::<u64>().div_ceil(MOST_ENTRIES);
    let head = serde_json::to_vec(&head(profile, style, title, stride))?;
    let mut out = Vec::new();
    varint::put(&mut out, head.len() as u64);
    out.extend(head);

    let tables = &profile.tables;
    let locations = &tables.locations.rows().collect::<Vec<_>>();
    column(&mut out, locations, |location| location.module.0.into());
    column(&mut out, locations, |location| location.named.into());
    column(&mut out, locations, |location| location.frames.len() as u64);
    let frames: Vec<_> = locations.iter().flat_map(|location| &location.frames).collect();
    column(&mut out, &frames, |frame| frame.function.0.into());
    column(&mut out, &frames, |frame| frame.file.0.into());
    column(&mut out, &frames, |frame| frame.line.into());
    // A caller is most often the row before.
    column(&mut out, &tables.stacks.iter().collect::<Vec<_>>(), |(id, node)| (id.0 - node.caller.0).into());
    column(&mut out, &tables.stacks.rows().collect::<Vec<_>>(), |node| node.location.0.into());
    let traces = &tables.traces.rows().collect::<Vec<_>>();
    column(&mut out, traces, |trace| trace.thread.0.into());
    column(&mut out, traces, |trace| trace.span.0.into());
    column(&mut out, traces, |trace| trace.stack.0.into());
    column(&mut out, traces, |trace| trace.state as u64);
    column(&mut out, traces, |trace| trace.cut.is_some().into());
    column(&mut out, traces, |trace| (trace.wait.source == StackSource::Borrowed).into());
    column(&mut out, traces, |trace| trace.wait.is_uncertain.into());

    let runs = runs(profile, stride)?;
    varint::put(&mut out, runs.len() as u64);
    let mut previous = 0;
    for run in &runs {
        let microseconds = nanoseconds(run.time.since(profile.meta.start)) / 1000;
        varint::put_step(&mut out, previous, microseconds);
        previous = microseconds;
    }
    column(&mut out, &runs, |run| run.trace.0.into());
    column(&mut out, &runs, |run| run.weight);
    column(&mut out, &runs, |run| run.entries);
    Ok(deflate(&out))
}

fn column<T>(out: &mut Vec<u8>, rows: &[T], cell: impl Fn(&T) -> u64) {
    varint::put(out, rows.len() as u64);
    rows.iter().for_each(|row| varint::put(out, cell(row)));
}

fn head(profile: &Profile, style: &Style, title: &str, stride: u64) -> Value {
    let (meta, tables) = (&profile.meta, &profile.tables);
    let summary = profile.summary();
    let groupings =
        [(GroupBy::Name, "name"), (GroupBy::Tid, "tid"), (GroupBy::Process, "process"), (GroupBy::None, "none")];
    let threads = tables.threads.rows().map(|thread| {
        let roots = groupings.map(|(by, key)| (key, json!(by.root(thread).as_deref().map(printable))));
        json!({
            "name": printable(&thread.name),
            "process": printable(&thread.process),
            "pid": thread.pid.0,
            "tid": thread.tid.0,
            "roots": Value::from_iter(roots),
        })
    });
    let modules = (tables.modules.rows())
        .map(|module| json!({ "name": printable(module.file_name()), "isKernel": module.kind == ModuleKind::Kernel }));
    let spans = tables.spans.rows().map(|span| json!({ "name": printable(&span.name), "parent": span.parent.0 }));
    let mut head = json!({
        "title": title,
        "target": printable(&meta.target),
        "host": printable(&meta.host),
        "event": printable(&meta.event),
        "unit": match meta.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Events => "events",
            Unit::Samples => "samples",
        },
        "countSamples": style.count_samples && meta.unit != Unit::Samples,
        "sampleWorth": Scale::new(profile, style).parts,
        "period": meta.period,
        "frequency": meta.frequency,
        "startUnix": meta.unix_start(),
        "duration": nanoseconds(meta.duration),
        "groupBy": groupings.iter().find(|row| row.0 == style.group_by).map(|row| row.1),
        "unsampled": summary.unsampled_by_cause(),
        "notices": notices(profile, &summary, style.vocabulary, stride),
    });
    // `json!` would copy these.
    head["functions"] = tables.functions.rows().map(|name| printable(name)).collect();
    head["files"] = tables.files.rows().map(|path| printable(path)).collect();
    head["modules"] = modules.collect();
    head["threads"] = threads.collect();
    head["spans"] = spans.collect();
    head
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
    if !profile.meta.has_times() {
        let whole = |(trace, _, total): (_, _, crate::profile::Total)| Run {
            time: Time::ZERO,
            trace,
            weight: total.weight,
            entries: total.entries,
        };
        return Ok(profile.traces().map(whole).collect());
    }
    let mut runs = Vec::new();
    let mut open = vec![Run::default(); if stride > 1 { profile.totals.len() } else { 0 }];
    profile.log.replay(|entry| {
        let mut run = Run { time: entry.time, trace: entry.trace, weight: entry.weight, entries: 1 };
        let is_long = || {
            profile.tables.traces[entry.trace].state != State::Running
                && entry.weight > nanoseconds(profile.meta.duration) / 4000
        };
        if let Some(earlier) = open.get_mut(entry.trace.index()).filter(|_| !is_long()) {
            let Run { weight, entries, .. } = std::mem::take(earlier);
            (run.weight, run.entries) = (run.weight.saturating_add(weight), entries + 1);
            if run.entries < stride {
                *earlier = run;
                return Ok(());
            }
        }
        runs.push(run);
        Ok(())
    })?;
    runs.extend(open.into_iter().filter(|run| run.entries > 0));
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_entries_keeps_every_total() {
        let profile = crate::format::html::fixtures::server();
        let (all, merged) = (runs(&profile, 1).unwrap(), runs(&profile, 7).unwrap());
        assert!(merged.len() < all.len() / 4, "{} of {}", merged.len(), all.len());
        for (id, _, total) in profile.traces() {
            let own = merged.iter().filter(|run| run.trace == id);
            let sums = own.fold((0, 0), |sums, run| (sums.0 + run.weight, sums.1 + run.entries));
            assert_eq!(sums, (total.weight, total.entries));
        }
    }
}
