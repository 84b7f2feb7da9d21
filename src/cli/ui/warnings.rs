//! Warns of what a profile lacks.

use std::time::Duration;

use super::console::Console;
use super::vocabulary::FLAGS;
use crate::analysis::Summary;
use crate::base::nanoseconds;
use crate::base::text::{duration, time_weight};
use crate::profile::{Gap, Meta, Tally, is_heap_series};
use crate::{Profile, Unit};

/// CPU time of more than this many periods should have had a sample.
const FEW_PERIODS: u64 = 5;
/// A recording is too short to expect samples of if it is under this many periods, or under [`SHORT_RECORDING`].
const SHORT_RECORDING_PERIODS: u64 = 20;
const SHORT_RECORDING: Duration = Duration::from_millis(50);

/// Warns if samples were lost or never taken.
pub(crate) fn warn_of_loss(profile: &Profile, summary: &Summary, console: Console) {
    console.warn_of_each(profile.lacks(summary, FLAGS));
}

/// A stored profile's warnings and losses.
pub(crate) fn of_stored(profile: &Profile, summary: &Summary) -> Vec<String> {
    let mut warnings: Vec<_> = profile.warnings().map(String::from).collect();
    warnings.extend(profile.lacks(summary, FLAGS).iter().map(ToString::to_string));
    warnings
}

/// Warns if a recording has neither samples nor waits, and gives the likeliest cause.
pub(crate) fn warn_if_empty(profile: &Profile, summary: &Summary, console: Console) {
    if summary.samples == 0 && summary.off_cpu_ns == 0 {
        console.warn(format!("the recording has no samples: {}", why_empty(profile, summary)));
    }
}

/// The CPU time between samples in nanoseconds, or 0 if that is not known.
fn period_ns(meta: &Meta) -> u64 {
    if meta.unit == Unit::Nanoseconds && meta.period > 0 {
        return meta.period;
    }
    nanoseconds(Duration::from_secs(1)).checked_div(meta.frequency).unwrap_or(0)
}

fn why_empty(profile: &Profile, summary: &Summary) -> String {
    let meta = &profile.meta;
    let few_periods = period_ns(meta).saturating_mul(FEW_PERIODS);
    let short = Duration::from_nanos(period_ns(meta).saturating_mul(SHORT_RECORDING_PERIODS)).max(SHORT_RECORDING);
    let others_time = profile.quality.total(Tally::ProcessTime).saturating_sub(summary.on_cpu_ns);
    if profile.lost_samples() > 0 {
        "all were lost".into()
    } else if let Some(&(gap, _)) = summary.gaps.first()
        && (gap == Gap::GainedPrivileges || summary.on_cpu_ns > few_periods)
    {
        format!("{}\n  {}", gap.cause(), gap.cure(FLAGS))
    } else if profile.time_of_busy_children(summary).is_some() {
        "the target's children did the work\n  add --with-children".into()
    } else if others_time > few_periods {
        format!(
            "only other threads than the chosen ones ran, for {}\n  `nperf top` shows which",
            time_weight(others_time)
        )
    } else if is_heap_series(&meta.event) {
        "the target allocated or kept too little\n  record for longer, or lower --heap=BYTES".into()
    } else if meta.unit != Unit::Nanoseconds {
        format!("the target may have caused too few {} events\n  record for longer, or lower -c", meta.event)
    } else if meta.duration < short {
        format!("it lasted only {}\n  give the target more work, or raise -F", duration(meta.duration))
    } else {
        "the target was probably idle\n  --off-cpu shows where it waits".into()
    }
}
