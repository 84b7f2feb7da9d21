//! `report --summary` and `--json`: a profile's figures and tables as JSON.

use serde_json::{Value, json};

use super::hottest::{Ranking, groups};
use super::tree::Row;
use crate::analysis::Summary;
use crate::analysis::ranking::FunctionWeight;
use crate::analysis::ratios::Ratio;
use crate::analysis::threads::{SplitWeight, ThreadWeight, thread_weights};
use crate::analysis::wait_places::{Place, WaitPlace};
use crate::base::nanoseconds;
use crate::format::Style;
use crate::format::frames::Scale;
use crate::profile::{Cut, Tally};
use crate::{Profile, Unit};

/// All that the default tables have, and also the rows that a screen has no room for.
pub(super) fn tables(profile: &Profile, ranking: &Ranking, style: &Style) -> Value {
    let scale = Scale::new(profile, style);
    let limit = ranking.limit.unwrap_or(usize::MAX);
    let ratios = profile.ratios();
    let function = |row: FunctionWeight| {
        let ratio = |ratio: &Ratio| Some((ratio.event.to_string(), *ratio.by_function.get(&row.function?)?));
        let ratios: Value = ratios.iter().filter_map(ratio).collect();
        json!({ "function": row.name, "self": row.own, "total": row.total, "off_cpu": row.off_cpu, "ratios": ratios })
    };
    let group = |(name, weight): (String, SplitWeight)| json!({ "name": name, "on_cpu": scale.round(weight.on_cpu), "off_cpu": scale.round(weight.off_cpu) });
    let mut tables = heading(profile, scale);
    tables["functions"] = ranking.functions(profile, scale).into_iter().take(limit).map(function).collect();
    tables["waits"] = profile.wait_places().iter().take(limit).map(|place| wait(place, scale)).collect();
    tables["groups"] = groups(profile, style).into_iter().map(group).collect();
    tables
}

/// The rows are flat, since a parser may refuse to nest as deeply as a stack does.
pub(super) fn tree(profile: &Profile, rows: &[Row], scale: Scale) -> Value {
    let row = |row: &Row| json!({ "function": row.name, "level": row.level, "total": scale.round(row.weight) });
    let mut tree = heading(profile, scale);
    tree["tree"] = rows.iter().map(row).collect();
    tree
}

fn heading(profile: &Profile, scale: Scale) -> Value {
    json!({ "event": profile.meta.event, "unit": scale.unit.name(), "weight": scale.round(scale.whole(profile)) })
}

fn wait(found: &WaitPlace, scale: Scale) -> Value {
    let (place, pool) = match &found.place {
        Place::Own(frames) => (&frames[..], None),
        Place::OutsideOwnCode(pool) => (&[][..], Some(pool)),
        Place::Preempted => (&[][..], None),
    };
    json!({
        "place": place,
        "pool": pool,
        "call": found.call,
        "state": if found.place == Place::Preempted { "preempted" } else { "blocked" },
        "idle": found.is_idle,
        "threads": found.threads,
        "weight": scale.round(found.weight),
        "estimated": scale.round(found.estimated),
    })
}

/// `whole` is the summary of the profile that a filter took this one from.
pub(super) fn summary(profile: &Profile, summary: &Summary, whole: Option<&Summary>) -> Value {
    let meta = &profile.meta;
    let threads: Value = thread_weights(profile).iter().map(|row| thread(row, meta.unit)).collect();
    let known = |number: u64| (number != 0).then_some(number);
    json!({
        "target": meta.target,
        "host": meta.host,
        "event": meta.event,
        "events": profile.events().collect::<Vec<_>>(),
        "unit": meta.unit.name(),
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
