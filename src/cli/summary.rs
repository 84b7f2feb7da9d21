//! Sums a profile up, for people and as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::console::Console;
use super::table;
use crate::profile::stats::{Summary, add};
use crate::text::{count, duration, percent};
use crate::{Profile, Unit};

const HOTTEST: usize = 5;

/// What `record` prints at its end. The profile's own warnings are for the caller to print.
pub(super) fn closing(profile: &Profile, files: &[String], console: Console) {
    let summary = profile.summary();
    warn_of_loss(profile, console);
    if summary.samples == 0 && summary.off_cpu_ns == 0 {
        console.warn(format!("the recording has no samples: {}", why_empty(profile, &summary)));
    }
    if console.quiet {
        return;
    }
    let mut text = overview(profile, &summary);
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
pub(super) fn warn_of_loss(profile: &Profile, console: Console) {
    let (lost, throttled) = (profile.quality.lost_samples, profile.quality.throttled);
    if lost > 0 {
        console.warn(format!(
            "{} lost ({:.1}%), because the recorder fell behind\n  lower -F, raise -m, or leave it a free CPU",
            counted(lost, "sample"),
            percent(lost, lost.saturating_add(profile.sample_count())),
        ));
    }
    if throttled > 0 {
        console.warn(format!(
            "the kernel throttled sampling {}, so some time is missing\n  \
             lower -F, or raise kernel.perf_event_max_sample_rate",
            counted(throttled, "time"),
        ));
    }
}

/// `1 sample`, `2,000 samples`.
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A few lines on how much was sampled, and on what is wrong with the stacks.
pub(super) fn overview(profile: &Profile, summary: &Summary) -> String {
    let meta = &profile.meta;
    let mut text = counted(summary.samples, "sample");
    if meta.duration > 0 {
        text += &format!(" of {} in {}", meta.event, duration(meta.duration));
        text += &match profile.quality.lost_samples {
            0 => ", none lost".to_owned(),
            lost => format!(", {} lost", count(lost)),
        };
        if profile.quality.skipped_samples > 0 {
            text += &format!(", {} skipped by the kernel", count(profile.quality.skipped_samples));
        }
    }
    match meta.unit {
        Unit::Nanoseconds => text += &format!("; {} on CPU", duration(summary.on_cpu_ns)),
        Unit::Events => text += &format!("; {}", counted(summary.weight, "event")),
        Unit::Samples => {}
    }
    if summary.off_cpu_ns > 0 {
        text += &format!(", {} off", duration(summary.off_cpu_ns));
    }
    // Folded text from another tool marks no stack as cut, whether it is or not.
    if summary.samples > 0 && (meta.duration > 0 || summary.truncated_samples > 0) {
        // Rounded down, so that 100% means every one.
        text += &format!("; {:.1}% of stacks whole", (summary.percent_whole() * 10.0).floor() / 10.0);
    }
    if let Some(&(cut, samples)) = summary.cuts.first() {
        text += &format!("\n{} cut because {}\n  {}", counted(samples, "stack"), cut.cause(), cut.cure());
    }
    if let Some(&(cut, time)) = summary.cut_waits.first().filter(|(_, time)| percent(*time, summary.off_cpu_ns) >= 0.1)
    {
        text += &format!("\n{} off CPU has cut stacks because {}\n  {}", duration(time), cut.cause(), cut.cure());
    }
    if percent(summary.hidden_kernel_ns, summary.on_cpu_ns) >= 5.0 {
        text += &format!(
            "\n{} in the kernel has no stacks, because this user may not sample there\n  \
             run as root, or: sudo sysctl kernel.perf_event_paranoid=1",
            duration(summary.hidden_kernel_ns)
        );
    }
    if summary.percent_unnamed() >= 5.0 {
        text += &format!(
            "\n{:.0}% of samples are in functions without a name\n  \
             install their debug info, or give its folder to `nperf report --debug-dir`",
            summary.percent_unnamed()
        );
    }
    text + "\n"
}

fn why_empty(profile: &Profile, summary: &Summary) -> String {
    let meta = &profile.meta;
    let gap = match meta.unit {
        Unit::Nanoseconds if meta.period > 0 => meta.period,
        _ => 1_000_000_000u64.checked_div(meta.frequency).unwrap_or(0),
    };
    if profile.quality.lost_samples > 0 {
        "all were lost".into()
    } else if meta.unit != Unit::Nanoseconds {
        format!("the target may have caused too few {} events\n  record for longer, or lower -c", meta.event)
    } else if summary.on_cpu_ns > gap.saturating_mul(10) {
        "its CPU time went to the kernel, or to threads shorter than one period\n  run as root, or raise -F".into()
    } else if meta.duration < gap.saturating_mul(20).max(50_000_000) {
        format!("it lasted only {}\n  give the target more work, or raise -F", duration(meta.duration))
    } else {
        "the target was probably idle\n  --off-cpu shows where it waits".into()
    }
}

/// What `report --summary` prints.
pub(super) fn json(profile: &Profile) -> Value {
    let (meta, summary) = (&profile.meta, profile.summary());
    let known = |number: u64| (number != 0).then_some(number);
    json!({
        "target": meta.target,
        "host": meta.host,
        "event": meta.event,
        "unit": unit_name(meta.unit),
        "frequency": known(meta.frequency),
        "started_unix_ns": known(meta.start_unix),
        "duration_ns": known(meta.duration),
        "weight": summary.weight,
        "samples": summary.samples,
        "lost_samples": profile.quality.lost_samples,
        "skipped_samples": profile.quality.skipped_samples,
        "throttled": profile.quality.throttled,
        "truncated_samples": summary.truncated_samples,
        "truncated_by_reason": summary.cuts.iter().map(|&(cut, samples)| (cut.name(), samples)).collect::<Value>(),
        "stitched_samples": summary.stitched_samples,
        "unnamed_samples": summary.unnamed_samples,
        "on_cpu_ns": summary.on_cpu_ns,
        "off_cpu_ns": summary.off_cpu_ns,
        "truncated_off_cpu_ns_by_reason": summary.cut_waits.iter().map(|&(cut, time)| (cut.name(), time)).collect::<Value>(),
        "warnings": profile.quality.warnings,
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
        let (pid, tid, name, process) = (thread.pid, thread.tid, &*thread.name, &*thread.process);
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
