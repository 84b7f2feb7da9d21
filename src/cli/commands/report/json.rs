//! `report --summary`: a profile's figures as JSON.

use serde_json::{Value, json};

use crate::analysis::Summary;
use crate::analysis::threads::{ThreadWeight, thread_weights};
use crate::base::nanoseconds;
use crate::profile::{Cut, Tally};
use crate::{Profile, Unit};

/// `whole` is the summary of the profile that a filter took this one from.
pub(super) fn of(profile: &Profile, summary: &Summary, whole: Option<&Summary>) -> Value {
    let meta = &profile.meta;
    let threads: Value = thread_weights(profile).iter().map(|row| thread(row, meta.unit)).collect();
    let known = |number: u64| (number != 0).then_some(number);
    json!({
        "target": meta.target,
        "host": meta.host,
        "event": meta.event,
        "events": profile.events().collect::<Vec<_>>(),
        "unit": unit_name(meta.unit),
        "frequency": known(meta.frequency),
        "started_unix_ns": known(meta.unix_start()),
        "duration_ns": known(nanoseconds(meta.duration)),
        "weight": summary.weight,
        "samples": summary.samples,
        "unfiltered_samples": whole.unwrap_or(summary).samples,
        "lost_samples": profile.lost_samples(),
        "skipped_samples": profile.quality.total(Tally::Skipped),
        "throttled": profile.quality.total(Tally::Throttled),
        "unsampled_percent": summary.percent_unsampled(),
        "unsampled_by_cause": summary.gaps.iter().map(|&(gap, weight)| (gap.name(), weight)).collect::<Value>(),
        "process_cpu_ns": known(profile.quality.total(Tally::ProcessTime)),
        "truncated_samples": summary.truncated_samples,
        "truncated_by_reason": by_reason(&summary.cuts),
        "stitched_samples": summary.stitched_samples,
        "learned_samples": summary.learned_samples,
        "unnamed_samples": summary.unnamed_samples,
        "on_cpu_ns": summary.on_cpu_ns,
        "off_cpu_ns": summary.off_cpu_ns,
        "borrowed_off_cpu_ns": summary.borrowed_ns,
        "uncertain_off_cpu_ns": summary.uncertain_ns,
        "truncated_off_cpu_ns_by_reason": by_reason(&summary.cut_waits),
        "warnings": profile.quality.texts(),
        "threads": threads,
    })
}

fn by_reason(cuts: &[(Cut, u64)]) -> Value {
    cuts.iter().map(|&(cut, amount)| (cut.name(), amount)).collect()
}

fn thread(thread: &ThreadWeight, unit: Unit) -> Value {
    let time = |weight: u64| if unit == Unit::Nanoseconds { weight } else { 0 };
    json!({
        "pid": thread.pid.0,
        "tid": thread.tid.0,
        "name": thread.name,
        "process": thread.process,
        "samples": thread.samples,
        "weight": thread.weight.on_cpu.saturating_add(thread.weight.off_cpu),
        "on_cpu_ns": time(thread.weight.on_cpu),
        "off_cpu_ns": time(thread.weight.off_cpu),
    })
}

fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events => "events",
        Unit::Samples => "samples",
    }
}
