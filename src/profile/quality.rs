//! What a profile lacks: counts of what was missed, and warnings. Each knows which part of the profile it is about.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::tables::Tables;
use crate::base::{Pid, Time, nanoseconds};

/// What is counted beside the samples. The numbers are stored in profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tally {
    /// Samples for which a ring had no room.
    Lost = 0,
    /// Samples that the kernel did not take although there was room, as when its timer's interrupts overran.
    Skipped = 1,
    /// How often the kernel paused sampling because it took too much time.
    Throttled = 2,
    /// The nanoseconds that whole processes ran, when only some of their threads are sampled.
    ProcessTime = 3,
    /// The nanoseconds run by the children that the targets had at the start, which are not sampled.
    ChildrenTime = 4,
    /// Records that a full ring dropped, when some of them may have told of context switches.
    LostSwitches = 5,
}

impl Tally {
    pub const ALL: [Self; 6] =
        [Self::Lost, Self::Skipped, Self::Throttled, Self::ProcessTime, Self::ChildrenTime, Self::LostSwitches];
}

/// An amount that came about at some time within a stretch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Count {
    pub tally: Tally,
    pub amount: u64,
    pub during: Range<Time>,
}

impl Count {
    /// The part that falls in `window`, if the amount is spread evenly. It is rounded up, so that no loss vanishes.
    pub fn within(&self, window: &Range<Time>) -> Option<Self> {
        let during = overlap(&self.during, window)?;
        let length = |stretch: &Range<Time>| nanoseconds(stretch.end.since(stretch.start));
        let amount = scale(self.amount, length(&during), length(&self.during));
        Some(Self { tally: self.tally, amount, during })
    }
}

/// `amount` times `part / whole`, rounded up. `part` is at most `whole`, which is not 0.
fn scale(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part)).div_ceil(whole.into()) as u64
}

pub(crate) fn overlap(a: &Range<Time>, b: &Range<Time>) -> Option<Range<Time>> {
    let both = a.start.max(b.start)..a.end.min(b.end);
    (!both.is_empty()).then_some(both)
}

/// What a warning is about. A part of the profile that lacks it lacks the warning too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Recording,
    Process(Pid),
    /// By its path.
    Module(String),
    Stretch(Range<Time>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Warning {
    pub subject: Subject,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quality {
    /// Shared between clones, since a long recording has many.
    counts: Arc<Vec<Count>>,
    pub warnings: Vec<Warning>,
}

impl Quality {
    const MAX_KEPT_WARNINGS: usize = 1000;
    /// More than a person would read.
    const MAX_SHOWN_WARNINGS: usize = 100;

    /// An empty stretch is taken for its first nanosecond.
    pub fn count(&mut self, tally: Tally, amount: u64, during: Range<Time>) {
        const INSTANT: Duration = Duration::from_nanos(1);
        if amount > 0 {
            let start = during.start.min(Time::MAX - INSTANT);
            let during = start..during.end.max(start + INSTANT);
            Arc::make_mut(&mut self.counts).push(Count { tally, amount, during });
        }
    }

    /// In the order that they were made.
    pub fn counts(&self) -> &[Count] {
        &self.counts
    }

    /// The same without the warnings.
    pub fn counts_alone(&self) -> Self {
        Self { counts: self.counts.clone(), warnings: Vec::new() }
    }

    pub fn total(&self, tally: Tally) -> u64 {
        self.counts.iter().filter(|count| count.tally == tally).map(|count| count.amount).fold(0, u64::saturating_add)
    }

    /// Adds a warning about the whole recording, unless it is there already.
    pub fn warn(&mut self, text: impl Into<String>) {
        self.warn_about(Subject::Recording, text);
    }

    /// When the list is full the oldest warning about a part gives way, so a long recording never falls silent.
    pub fn warn_about(&mut self, subject: Subject, text: impl Into<String>) {
        let warning = Warning { subject, text: text.into() };
        if self.warnings.contains(&warning) {
            return;
        }
        if self.warnings.len() >= Self::MAX_KEPT_WARNINGS {
            let oldest = self.warnings.iter().position(|kept| kept.subject != Subject::Recording);
            self.warnings.remove(oldest.unwrap_or(self.warnings.len() - 1));
        }
        self.warnings.push(warning);
    }

    /// Each warning's text once, the oldest first.
    pub fn all_texts(&self) -> impl Iterator<Item = &str> {
        let mut seen = FxHashSet::default();
        self.warnings.iter().map(|warning| warning.text.as_str()).filter(move |text| seen.insert(*text))
    }

    /// As many of the texts as are worth showing at once.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts: Vec<_> = self.all_texts().collect();
        if texts.len() > Self::MAX_SHOWN_WARNINGS {
            texts.truncate(Self::MAX_SHOWN_WARNINGS - 1);
            texts.push("further warnings were left out");
        }
        texts
    }

    /// What holds for that stretch of time.
    pub fn within(&self, window: &Range<Time>) -> Self {
        let applies = |warning: &&Warning| match &warning.subject {
            Subject::Stretch(stretch) => overlap(stretch, window).is_some(),
            _ => true,
        };
        Self {
            counts: Arc::new(self.counts.iter().filter_map(|count| count.within(window)).collect()),
            warnings: self.warnings.iter().filter(applies).cloned().collect(),
        }
    }

    /// Keeps `part` in `whole` of the lost samples. With a `whole` of 0 it is not known whose they were, so all stay.
    pub fn keep_share_of_losses(&mut self, part: u64, whole: u64) {
        if whole > 0 {
            let counts = Arc::make_mut(&mut self.counts);
            for count in counts.iter_mut().filter(|count| count.tally == Tally::Lost) {
                count.amount = scale(count.amount, part, whole);
            }
            counts.retain(|count| count.amount > 0);
        }
    }

    /// Drops what is over by `time`.
    pub fn forget_before(&mut self, time: Time) {
        Arc::make_mut(&mut self.counts).retain(|count| count.during.end > time);
        self.warnings.retain(|warning| !matches!(&warning.subject, Subject::Stretch(stretch) if stretch.end <= time));
    }

    /// Drops the warnings about processes and modules that are not in `tables`.
    pub fn drop_foreign_warnings(&mut self, tables: &Tables) {
        let pids: FxHashSet<_> = tables.threads.rows().map(|thread| thread.pid).collect();
        let paths: FxHashSet<_> = tables.modules.rows().map(|module| &*module.path).collect();
        self.warnings.retain(|warning| match &warning.subject {
            Subject::Process(pid) => pids.contains(pid),
            Subject::Module(path) => paths.contains(path.as_str()),
            Subject::Recording | Subject::Stretch(_) => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_has_its_share_of_each_count_and_no_other_times_warning() {
        let mut quality = Quality::default();
        let stretch = |range: Range<u64>| Time::from_nanos(range.start)..Time::from_nanos(range.end);
        quality.count(Tally::Lost, 100, stretch(1000..2000));
        quality.warn_about(Subject::Stretch(stretch(1000..2000)), "early");
        quality.warn("always");
        let lost = |window| quality.within(&stretch(window)).total(Tally::Lost);
        assert_eq!([lost(0..3000), lost(1500..3000), lost(1999..3000), lost(2000..3000)], [100, 50, 1, 0]);
        assert_eq!(quality.within(&stretch(2000..3000)).texts(), ["always"]);
    }

    #[test]
    fn a_warning_still_gets_in_after_thousands() {
        let mut quality = Quality::default();
        quality.warn("standing");
        for pid in 0..5000 {
            quality.warn_about(Subject::Process(Pid(pid)), format!("process {pid}"));
        }
        let texts: Vec<_> = quality.all_texts().collect();
        assert_eq!((texts.len(), texts[0], texts[999]), (1000, "standing", "process 4999"));
        assert_eq!(quality.texts().last(), Some(&"further warnings were left out"));
    }
}
