//! Sums a profile up, for people and as JSON.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::console::Console;
use super::table;
use super::vocabulary::FLAGS;
use crate::analysis::Summary;
use crate::analysis::weights::add;
use crate::base::nanoseconds;
use crate::base::text::{count, counted, duration, percent, time_weight};
use crate::profile::{Gap, Tally};
use crate::{Profile, Unit};

const HOTTEST: usize = 5;

/// What `record` prints at its end. The profile's own warnings are for the caller to print.
pub(super) fn closing(profile: &Profile, files: &[String], console: Console) {
    let summary = profile.summary();
    warn_of_loss(profile, &summary, console);
    if summary.samples == 0 && summary.off_cpu_ns == 0 {
        console.warn(format!("the recording has no samples: {}", why_empty(profile, &summary)));
    }
    if console.quiet {
        return;
    }
    let mut text = overview(profile, &summary, None);
    if summary.weight > 0 {
        let mut hottest = profile.function_weights();
        hottest.retain(|row| row.own > 0);
        hottest.truncate(HOTTEST);
        let width = table::terminal_size(&std::io::stderr()).map_or(120, |(columns, _)| columns);
        text = format!("{text}\n{}", table::functions(&hottest, summary.weight, profile.unit(), Some(width)));
    }
    if !files.is_empty() {
        text = format!("{text}\nwrote {}", files.join(", "));
    }
    console.say(text.trim_end());
}

/// Warns if samples were lost or never taken.
pub(super) fn warn_of_loss(profile: &Profile, summary: &Summary, console: Console) {
    profile.lacks(summary, FLAGS).iter().for_each(|lack| console.warn(lack));
}

/// Prints a stored profile's warnings and losses, each after `prefix`.
pub(super) fn warn_of_all(profile: &Profile, prefix: &str, console: Console) {
    profile.warnings().for_each(|warning| console.warn(format_args!("{prefix}{warning}")));
    profile.lacks(&profile.summary(), FLAGS).iter().for_each(|lack| console.warn(format_args!("{prefix}{lack}")));
}

/// A few lines on how much was sampled, and on what is wrong with the stacks. `whole` is the summary of the profile
/// that a filter took this one from.
pub(super) fn overview(profile: &Profile, summary: &Summary, whole: Option<&Summary>) -> String {
    let meta = &profile.meta;
    let mut text = match whole {
        Some(whole) => part_of(summary, whole),
        None => counted(summary.samples, "sample"),
    };
    if meta.has_times() {
        text += &format!(" of {} in {}", meta.event, duration(meta.duration));
        let (lost, skipped) = (profile.lost_samples(), profile.quality.total(Tally::Skipped));
        if lost > 0 {
            text += &format!(", {} lost", count(lost));
        } else if skipped == 0 && !summary.lacks_much(meta.period) {
            text += ", none lost";
        }
        if skipped > 0 {
            text += &format!(", {} skipped by the kernel", count(skipped));
        }
    }
    match meta.unit {
        Unit::Nanoseconds => text += &format!("; {} on CPU", time_weight(summary.on_cpu_ns)),
        Unit::Events => text += &format!("; {}", counted(summary.weight, "event")),
        Unit::Samples => {}
    }
    if summary.off_cpu_ns > 0 {
        text += &format!(", {} off", time_weight(summary.off_cpu_ns));
    }
    // Folded text from another tool marks no stack as cut, whether it is or not.
    if summary.samples > 0 && (meta.has_times() || summary.truncated_samples > 0) {
        // Rounded down, so that 100% means every one.
        text += &format!("; {:.1}% of stacks whole", (summary.percent_whole() * 10.0).floor() / 10.0);
    }
    if let Some(unsampled) = summary.unsampled_by_cause() {
        text += &format!("\nof the time on CPU, {unsampled}");
    }
    let process_time = profile.quality.total(Tally::ProcessTime);
    if process_time > 0 && whole.is_none() {
        text += &format!("\n{}", share_of_process(summary.on_cpu_ns, process_time));
    }
    if let Some(&(cut, samples)) = summary.cuts.first() {
        text += &format!("\n{} cut because {}\n  {}", counted(samples, "stack"), cut.cause(), cut.cure(meta, FLAGS));
    }
    if let Some(&(cut, time)) = summary.cut_waits.first().filter(|(_, time)| percent(*time, summary.off_cpu_ns) >= 0.1)
    {
        text += &format!(
            "\n{} off CPU has cut stacks because {}\n  {}",
            time_weight(time),
            cut.cause(),
            cut.cure(meta, FLAGS)
        );
    }
    for (time, what) in [
        (summary.borrowed_ns, "has the stacks of similar waits, marked [borrowed]"),
        (summary.uncertain_ns, "may have been interrupted while records were lost, marked [uncertain]"),
    ] {
        if time > 0 {
            text +=
                &format!("\n{} of the time off CPU {what}", crate::analysis::lacks::share(time, summary.off_cpu_ns));
        }
    }
    if summary.percent_unnamed() >= 5.0 {
        let (share, cure) = (summary.percent_unnamed(), summary.naming_cure());
        text += &format!("\n{share:.0}% of samples are in functions without a name\n  {cure}");
    }
    text + "\n"
}

/// As in "737 of 1,906 samples".
pub(super) fn part_of(part: &Summary, whole: &Summary) -> String {
    format!("{} of {}", count(part.samples), counted(whole.samples, "sample"))
}

fn share_of_process(chosen_time: u64, process_time: u64) -> String {
    let share = percent(chosen_time, process_time).min(100.0);
    format!("the chosen threads had {share:.1}% of their process's {} on CPU", time_weight(process_time))
}

/// What share of their processes' CPU time in `whole` went to the threads that `part` has, if `whole` tells.
pub(super) fn share_of_threads(part: &Profile, whole: &Profile) -> Option<String> {
    let chosen: BTreeSet<_> = threads(part).iter().map(|thread| (thread.pid, thread.tid)).collect();
    let pids: BTreeSet<_> = chosen.iter().map(|&(pid, _)| pid).collect();
    let (mut chosen_time, mut process_time) = (0, 0);
    for thread in threads(whole).iter().filter(|thread| thread.pid != 0 && pids.contains(&thread.pid)) {
        add(&mut process_time, thread.on_cpu);
        if chosen.contains(&(thread.pid, thread.tid)) {
            add(&mut chosen_time, thread.on_cpu);
        }
    }
    if chosen_time == 0 || whole.meta.unit != Unit::Nanoseconds {
        return None;
    }
    // A recording of only some threads has counted the others too.
    let process_time = process_time.max(whole.quality.total(Tally::ProcessTime));
    Some(format!("over the whole recording, {}", share_of_process(chosen_time, process_time)))
}

fn why_empty(profile: &Profile, summary: &Summary) -> String {
    let meta = &profile.meta;
    let period = match meta.unit {
        Unit::Nanoseconds if meta.period > 0 => meta.period,
        _ => 1_000_000_000u64.checked_div(meta.frequency).unwrap_or(0),
    };
    let main_gap = summary.gaps.first().map(|row| row.0);
    let others_time = profile.quality.total(Tally::ProcessTime).saturating_sub(summary.on_cpu_ns);
    if profile.lost_samples() > 0 {
        "all were lost".into()
    } else if let Some(gap) =
        main_gap.filter(|&gap| gap == Gap::GainedPrivileges || summary.on_cpu_ns > period.saturating_mul(5))
    {
        format!("{}\n  {}", gap.cause(), gap.cure(FLAGS))
    } else if profile.time_of_busy_children(summary).is_some() {
        "the target's children did the work\n  add --with-children".into()
    } else if others_time > period.saturating_mul(5) {
        format!(
            "only other threads than the chosen ones ran, for {}\n  `nperf top` shows which",
            time_weight(others_time)
        )
    } else if meta.unit != Unit::Nanoseconds {
        format!("the target may have caused too few {} events\n  record for longer, or lower -c", meta.event)
    } else if nanoseconds(meta.duration) < period.saturating_mul(20).max(50_000_000) {
        format!("it lasted only {}\n  give the target more work, or raise -F", duration(meta.duration))
    } else {
        "the target was probably idle\n  --off-cpu shows where it waits".into()
    }
}

/// What `report --summary` prints. `whole` is as for [`overview`].
pub(super) fn json(profile: &Profile, whole: Option<&Summary>) -> Value {
    let (meta, summary) = (&profile.meta, profile.summary());
    let known = |number: u64| (number != 0).then_some(number);
    json!({
        "target": meta.target,
        "host": meta.host,
        "event": meta.event,
        "unit": unit_name(meta.unit),
        "frequency": known(meta.frequency),
        "started_unix_ns": known(meta.unix_start()),
        "duration_ns": known(nanoseconds(meta.duration)),
        "weight": summary.weight,
        "samples": summary.samples,
        "unfiltered_samples": whole.unwrap_or(&summary).samples,
        "lost_samples": profile.lost_samples(),
        "skipped_samples": profile.quality.total(Tally::Skipped),
        "throttled": profile.quality.total(Tally::Throttled),
        "unsampled_percent": summary.percent_unsampled(),
        "unsampled_by_cause": summary.gaps.iter().map(|&(gap, weight)| (gap.name(), weight)).collect::<Value>(),
        "process_cpu_ns": known(profile.quality.total(Tally::ProcessTime)),
        "truncated_samples": summary.truncated_samples,
        "truncated_by_reason": summary.cuts.iter().map(|&(cut, samples)| (cut.name(), samples)).collect::<Value>(),
        "stitched_samples": summary.stitched_samples,
        "unnamed_samples": summary.unnamed_samples,
        "on_cpu_ns": summary.on_cpu_ns,
        "off_cpu_ns": summary.off_cpu_ns,
        "borrowed_off_cpu_ns": summary.borrowed_ns,
        "uncertain_off_cpu_ns": summary.uncertain_ns,
        "truncated_off_cpu_ns_by_reason": summary.cut_waits.iter().map(|&(cut, time)| (cut.name(), time)).collect::<Value>(),
        "warnings": profile.quality.texts(),
        "threads": threads(profile).iter().map(|thread| json!({
            "pid": thread.pid,
            "tid": thread.tid,
            "name": thread.name,
            "process": thread.process,
            "samples": thread.samples,
            "weight": thread.on_cpu.saturating_add(thread.off_cpu),
            "on_cpu_ns": if meta.unit == Unit::Nanoseconds { thread.on_cpu } else { 0 },
            "off_cpu_ns": if meta.unit == Unit::Nanoseconds { thread.off_cpu } else { 0 },
        })).collect::<Value>(),
    })
}

pub(super) fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events => "events",
        Unit::Samples => "samples",
    }
}

#[derive(Default)]
pub(super) struct ThreadWeight<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a str,
    process: &'a str,
    samples: u64,
    on_cpu: u64,
    off_cpu: u64,
}

/// The threads, busiest first. One that was renamed stands once, under the name that it was busiest with.
pub(super) fn threads(profile: &Profile) -> Vec<ThreadWeight<'_>> {
    let mut by_name = BTreeMap::new();
    for (_, trace, total) in profile.traces() {
        let thread = &profile.tables.threads[trace.thread];
        let (pid, tid, name, process) = (thread.pid.0, thread.tid.0, &*thread.name, &*thread.process);
        let row = by_name.entry(trace.thread).or_insert(ThreadWeight { pid, tid, name, process, ..Default::default() });
        add(&mut row.samples, profile.samples_of(trace, total));
        add(if trace.state.is_on_cpu() { &mut row.on_cpu } else { &mut row.off_cpu }, total.weight);
    }
    let busiest_first = |mut rows: Vec<_>| {
        rows.sort_by_key(|row: &ThreadWeight| Reverse((row.on_cpu, row.off_cpu)));
        rows
    };
    let mut by_id = BTreeMap::new();
    for row in busiest_first(by_name.into_values().collect()) {
        let key = (row.pid, row.tid, if row.tid == 0 { row.name } else { "" });
        let sum = by_id.entry(key).or_insert(ThreadWeight { samples: 0, on_cpu: 0, off_cpu: 0, ..row });
        add(&mut sum.samples, row.samples);
        add(&mut sum.on_cpu, row.on_cpu);
        add(&mut sum.off_cpu, row.off_cpu);
    }
    busiest_first(by_id.into_values().collect())
}
