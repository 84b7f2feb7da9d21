//! Words what a profile lacks of its targets' time, for the terminal and the page alike.

use std::fmt;

use super::summary::Summary;
use crate::base::text::{counted, percent, time_weight};
use crate::base::{Setting, Vocabulary, lost_heap_cure};
use crate::profile::{Gap, Profile, Tally, is_heap_series};

/// A few words on what is missing, and then why and what to do, a line each.
pub(crate) struct Lack {
    pub headline: String,
    pub lines: Vec<String>,
    /// How much of the profile it is about, to rank it by. It is 0 if that is not known.
    pub percent: f64,
}

impl fmt::Display for Lack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.headline)?;
        for line in &self.lines {
            write!(out, "\n  {line}")?;
        }
        Ok(())
    }
}

/// A share, which is not 0.
pub(crate) fn share(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        ..0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}

impl Summary {
    /// Causes that are small beside the first would only bury it.
    fn chief_gaps(&self) -> impl Iterator<Item = (Gap, u64)> {
        let least_shown = self.gaps.first().map_or(0, |&(_, weight)| weight / 10);
        self.gaps.iter().copied().filter(move |&(_, weight)| weight >= least_shown)
    }

    /// The CPU time that has no sample, of which there is some.
    pub fn lack_of_samples(&self, vocabulary: Vocabulary) -> Lack {
        let line = |(gap, weight): (Gap, u64)| {
            format!("{} because {}; {}", share(weight, self.on_cpu), gap.cause(), gap.cure(vocabulary))
        };
        Lack {
            headline: format!("{} of the CPU time has no sample", share(self.unsampled(), self.on_cpu)),
            lines: self.chief_gaps().map(line).collect(),
            percent: self.percent_unsampled(),
        }
    }

    /// As in `2.1% unsampled (2.0% kernel, 0.1% brief)`.
    pub fn unsampled_by_cause(&self) -> Option<String> {
        let total = share(self.unsampled(), self.on_cpu);
        match self.gaps[..] {
            [] => None,
            [(gap, _)] => Some(format!("{total} unsampled ({})", gap.label())),
            _ => {
                let part = |&(gap, weight): &(Gap, u64)| format!("{} {}", share(weight, self.on_cpu), gap.label());
                Some(format!("{total} unsampled ({})", self.gaps.iter().map(part).collect::<Vec<_>>().join(", ")))
            }
        }
    }
}

impl Profile {
    /// What is worth a warning.
    pub(crate) fn lacks(&self, summary: &Summary, vocabulary: Vocabulary) -> Vec<Lack> {
        let mut lacks = Vec::new();
        let mut explained = Vec::new();
        if summary.lacks_much(self.meta.period) {
            lacks.push(summary.lack_of_samples(vocabulary));
            explained = summary.chief_gaps().map(|(gap, _)| gap).collect();
        }
        let explain = |gap: Gap| format!("{}; {}", gap.cause(), gap.cure(vocabulary));
        let share_of_samples = |missing: u64| share(missing, missing.saturating_add(summary.samples));

        let lost = self.quality.total(Tally::Lost);
        if lost > 0 {
            let headline = format!("{} lost ({})", counted(lost, "sample"), share_of_samples(lost));
            let why = if is_heap_series(self.event()) { lost_heap_cure(vocabulary) } else { explain(Gap::Lost) };
            let lines = if explained.contains(&Gap::Lost) { Vec::new() } else { vec![why] };
            lacks.push(Lack { headline, lines, percent: percent(lost, lost.saturating_add(summary.samples)) });
        }
        if self.quality.total(Tally::Throttled) > 0 && !explained.contains(&Gap::Throttled) {
            lacks.push(Lack {
                headline: "some time is missing".into(),
                lines: vec![explain(Gap::Throttled)],
                percent: 0.0,
            });
        }
        // The kernel skips a few samples in most recordings.
        const FEW_SAMPLES: u64 = 10;
        let skipped = self.quality.total(Tally::Skipped);
        if skipped > FEW_SAMPLES
            && percent(skipped, summary.samples.max(1)) > 1.0
            && !explained.contains(&Gap::TimerLate)
        {
            lacks.push(Lack {
                headline: format!("the kernel skipped {} of the samples", share_of_samples(skipped)),
                lines: vec![format!("its interrupts took too long; lower {}", vocabulary.setting(Setting::Frequency))],
                percent: percent(skipped, skipped.saturating_add(summary.samples)),
            });
        }
        if let Some(time) = self.time_of_busy_children(summary) {
            lacks.push(Lack {
                headline: format!("the children that the target already had ran for {}, unsampled", time_weight(time)),
                lines: vec![format!("add {}", vocabulary.setting(Setting::WithChildren))],
                percent: percent(time, time.saturating_add(summary.on_cpu_ns)),
            });
        }
        lacks
    }

    /// The time of the children that were left out, if that is much beside the targets' own.
    pub(crate) fn time_of_busy_children(&self, summary: &Summary) -> Option<u64> {
        const NEXT_TO_NOTHING: u64 = 10_000_000;
        const WARN_ABOVE_PERCENT: f64 = 5.0;
        let time = self.quality.total(Tally::ChildrenTime);
        (time > NEXT_TO_NOTHING && percent(time, summary.on_cpu_ns.max(1)) > WARN_ABOVE_PERCENT).then_some(time)
    }
}
