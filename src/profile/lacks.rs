//! Words what a profile lacks of its targets' time, for the terminal and the page alike.

use std::fmt;

use super::stats::Summary;
use super::{Gap, Profile, Tally};
use crate::text::{counted, duration, percent};

/// A few words on what is missing, and then why and what to do, a line each.
pub(crate) struct Lack {
    pub headline: String,
    pub lines: Vec<String>,
}

impl fmt::Display for Lack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.headline)?;
        self.lines.iter().try_for_each(|line| write!(out, "\n  {line}"))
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
    pub(crate) fn lacks(&self, summary: &Summary) -> Vec<Lack> {
        let mut lacks = Vec::new();
        let mut explained = Vec::new();
        if summary.lacks_much(self.meta.period) {
            let mut lines = Vec::new();
            // Causes that are small beside the first would only bury it.
            for &(gap, weight) in summary.gaps.iter().filter(|row| row.1 >= summary.gaps[0].1 / 10) {
                lines.push(format!("{} because {}; {}", share(weight, summary.on_cpu), gap.cause(), gap.cure()));
                explained.push(gap);
            }
            let headline = format!("{} of the CPU time has no sample", share(summary.unsampled(), summary.on_cpu));
            lacks.push(Lack { headline, lines });
        }
        let why = |gap: Gap| match explained.contains(&gap) {
            true => Vec::new(),
            false => vec![format!("{}; {}", gap.cause(), gap.cure())],
        };
        let lost = self.quality.total(Tally::Lost);
        if lost > 0 {
            let share = share(lost, lost.saturating_add(summary.samples));
            let headline = format!("{} lost ({share})", counted(lost, "sample"));
            lacks.push(Lack { headline, lines: why(Gap::Lost) });
        }
        if self.quality.total(Tally::Throttled) > 0 && !explained.contains(&Gap::Throttled) {
            lacks.push(Lack { headline: "some time is missing".into(), lines: why(Gap::Throttled) });
        }
        let skipped = self.quality.total(Tally::Skipped);
        if skipped > 10 && skipped > summary.samples / 100 && !explained.contains(&Gap::TimerLate) {
            let headline = format!(
                "the kernel skipped {} of the samples",
                share(skipped, skipped.saturating_add(summary.samples))
            );
            lacks.push(Lack { headline, lines: vec!["its interrupts took too long; lower -F".into()] });
        }
        if let Some(time) = self.time_of_busy_children(summary) {
            lacks.push(Lack {
                headline: format!("the children that the target already had ran for {}, unsampled", duration(time)),
                lines: vec!["add --with-children".into()],
            });
        }
        lacks
    }

    /// The time of the children that were left out, if that is much beside the targets' own.
    pub(crate) fn time_of_busy_children(&self, summary: &Summary) -> Option<u64> {
        const NEXT_TO_NOTHING: u64 = 10_000_000;
        let time = self.quality.total(Tally::ChildrenTime);
        (time > NEXT_TO_NOTHING && time > summary.on_cpu_ns / 20).then_some(time)
    }
}
