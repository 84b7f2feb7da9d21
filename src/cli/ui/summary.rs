//! Sums a profile up in a few lines.

use std::cmp::Reverse;

use nperf_unwind::StepCounts;

use super::vocabulary::FLAGS;
use crate::analysis::Summary;
use crate::analysis::lacks::share;
use crate::analysis::threads::ProcessShare;
use crate::base::text::{count, counted, duration, percent, size, time_weight};
use crate::format::script::SAMPLES;
use crate::profile::{ALLOC_COUNT, BORROWED, Tally, UNCERTAIN};
use crate::{Profile, Unit};

/// Smaller shares of cut waits and of unnamed functions are not worth a line.
const LEAST_PERCENT_CUT_WAITS: f64 = 0.1;
const LEAST_PERCENT_UNNAMED: f64 = 5.0;

/// A few lines on how much was sampled, and on what is wrong with the stacks. `whole` is the summary of the profile
/// that a filter took this one from.
pub(crate) fn overview(profile: &Profile, summary: &Summary, whole: Option<&Summary>) -> String {
    let mut lines = vec![headline(profile, summary, whole)];
    if let Some(unsampled) = summary.unsampled_by_cause() {
        lines.push(format!("of the time on CPU, {unsampled}"));
    }
    let process_time = profile.quality.total(Tally::ProcessTime);
    if process_time > 0 && whole.is_none() {
        lines.push(share_of_process(ProcessShare { chosen_time: summary.on_cpu_ns, process_time }));
    }
    lines.extend(flaws_of_stacks(profile, summary));
    lines.extend(other_series(profile));
    lines.join("\n") + "\n"
}

fn headline(profile: &Profile, summary: &Summary, whole: Option<&Summary>) -> String {
    let meta = &profile.meta;
    let mut text = match whole {
        Some(whole) if !meta.is_level() => part_of(summary, whole),
        _ => counted(summary.samples, if meta.is_level() { "stack" } else { "sample" }),
    };
    // Text, which has no date, need not tell of lost samples or cut stacks, whether there are any or not.
    let tells_of_flaws = meta.started_at.is_some();
    if meta.has_times() {
        if meta.event != SAMPLES {
            text += &format!(" of {}", meta.event);
        }
        text += &format!(" in {}", duration(meta.duration));
        let lost = profile.lost_samples();
        let skipped = profile.quality.total(Tally::Skipped);
        if lost > 0 {
            text += &format!(", {} lost", count(lost));
        } else if tells_of_flaws && skipped == 0 && !summary.lacks_much(meta.period) {
            text += ", none lost";
        }
        if skipped > 0 {
            text += &format!(", {} skipped by the kernel", count(skipped));
        }
    }
    match meta.unit {
        Unit::Nanoseconds => text += &format!("; {} on CPU", time_weight(summary.on_cpu_ns)),
        Unit::Bytes | Unit::Events => text += &format!("; {}", whole_weight(profile, summary.weight)),
        Unit::Samples => {}
    }
    if summary.off_cpu_ns > 0 {
        text += &format!(", {} off", time_weight(summary.off_cpu_ns));
    }
    if summary.samples > 0 && (tells_of_flaws || summary.truncated_samples > 0) {
        text += &format!("; {}", whole_stacks(summary));
    }
    text
}

/// As in "1,200 events" or "120.0 MB live at the end".
pub(crate) fn whole_weight(profile: &Profile, weight: u64) -> String {
    match profile.unit() {
        Unit::Bytes if profile.meta.is_level() => format!("{} live at the end", size(weight)),
        Unit::Bytes => format!("{} allocated", size(weight)),
        _ => counted(weight, if profile.event() == ALLOC_COUNT { "allocation" } else { "event" }),
    }
}

/// A line on each series that is not shown: first those that lost samples, and then the largest.
fn other_series(profile: &Profile) -> Vec<String> {
    const MOST_LISTED: usize = 8;
    let mut series: Vec<_> = profile.each_series().skip(1).map(|series| (series.summary(), series)).collect();
    series.sort_by_key(|(summary, series)| Reverse((series.lost_samples(), summary.samples)));
    let is_empty = |(summary, series): &(Summary, Profile)| summary.weight == 0 && series.lost_samples() == 0;
    let with_samples = series.iter().filter(|series| !is_empty(series)).count();
    let listed = if series.len() <= MOST_LISTED { series.len() } else { with_samples.min(MOST_LISTED) };
    let mut lines = Vec::new();
    for (summary, series) in &series[..listed] {
        lines.push(format!("also {}", headline(series, summary, None)));
    }
    if listed < series.len() {
        let more = counted((series.len() - listed) as u64, "more event");
        lines.push(format!("and {more}, of which {} have samples", with_samples - listed));
    }
    if !series.is_empty() {
        lines.push("  `nperf report --show EVENT` shows another event".into());
    }
    lines
}

/// As in "99.9% of stacks whole". It is rounded down, so that 100% means every one.
pub(crate) fn whole_stacks(summary: &Summary) -> String {
    format!("{:.1}% of stacks whole", (summary.percent_whole() * 10.0).floor() / 10.0)
}

fn flaws_of_stacks(profile: &Profile, summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    if summary.learned_samples > 0 {
        let stacks = counted(summary.learned_samples, "stack");
        lines.push(format!("{stacks} completed with the only callers that other samples showed at the same place"));
    }
    if let Some(&(cut, samples)) = summary.cuts.first() {
        let cure = cut.cure(&profile.meta, FLAGS);
        lines.push(format!("{} cut because {}\n  {cure}", counted(samples, "stack"), cut.cause()));
    }
    if let Some(&(cut, time)) = summary.cut_waits.first()
        && percent(time, summary.off_cpu_ns) >= LEAST_PERCENT_CUT_WAITS
    {
        let cure = cut.cure(&profile.meta, FLAGS);
        lines.push(format!("{} off CPU has cut stacks because {}\n  {cure}", time_weight(time), cut.cause()));
    }
    for (time, what) in [
        (summary.borrowed_ns, "has the stacks of similar waits, marked [borrowed]"),
        (summary.uncertain_ns, "may have been interrupted while records were lost, marked [uncertain]"),
    ] {
        if time > 0 {
            lines.push(format!("{} of the time off CPU {what}", share(time, summary.off_cpu_ns)));
        }
    }
    let unnamed = summary.percent_unnamed();
    if unnamed >= LEAST_PERCENT_UNNAMED {
        lines.push(format!("{unnamed:.0}% of samples are in functions without a name\n  {}", summary.naming_cure()));
    }
    lines
}

/// As in "737 of 1,906 samples".
pub(crate) fn part_of(part: &Summary, whole: &Summary) -> String {
    format!("{} of {}", count(part.samples), counted(whole.samples, "sample"))
}

pub(crate) fn share_of_process(ProcessShare { chosen_time, process_time }: ProcessShare) -> String {
    let share = percent(chosen_time, process_time).min(100.0);
    format!("the chosen threads had {share:.1}% of their process's {} on CPU", time_weight(process_time))
}

/// How much of the time off the CPU is estimated, as in "95.0% of waiting [borrowed], 0.2% [uncertain]".
pub(crate) fn estimated_waits(summary: &Summary) -> Option<String> {
    let mut parts = Vec::new();
    for (time, marker) in [(summary.borrowed_ns, BORROWED), (summary.uncertain_ns, UNCERTAIN)] {
        if time > 0 {
            let of_what = if parts.is_empty() { " of waiting" } else { "" };
            parts.push(format!("{}{of_what} {marker}", share(time, summary.off_cpu_ns)));
        }
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Who made the unwinding steps that were not taken from an earlier walk.
pub(crate) fn steps(counts: &StepCounts) -> Option<String> {
    let percent = 100.0 * counts.framehop_share()?;
    let mut text = format!("unwinding steps computed: {}, of which framehop made {percent:.1}%", count(counts.total()));
    let others = [
        ("with all registers", counts.all_registers),
        ("by an unusual entry", counts.unusual_entry),
        ("out of a signal handler", counts.signal),
        ("by instructions", counts.instructions),
        ("by the frame pointer", counts.frame_pointer),
    ];
    for (how, steps) in others {
        if steps > 0 {
            text += &format!("; {} {how}", count(steps));
        }
    }
    Some(text)
}
