//! What a profile lacks: counts of what was missed, and warnings. Each knows which part of the profile it is about.

use std::ops::Range;

use rustc_hash::FxHashSet;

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
}

impl Tally {
    pub const ALL: [Self; 5] = [Self::Lost, Self::Skipped, Self::Throttled, Self::ProcessTime, Self::ChildrenTime];
}

/// An amount that came about at some time within a stretch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Count {
    pub tally: Tally,
    pub amount: u64,
    pub during: Range<u64>,
}

impl Count {
    /// The part that falls in `window`, if the amount is spread evenly. It is rounded up, so that no loss vanishes.
    pub fn within(&self, window: &Range<u64>) -> Option<Self> {
        let during = overlap(&self.during, window)?;
        let amount = scale(self.amount, during.end - during.start, self.during.end - self.during.start);
        Some(Self { tally: self.tally, amount, during })
    }
}

/// `amount` times `part / whole`, rounded up. `part` is at most `whole`, which is not 0.
pub(crate) fn scale(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part)).div_ceil(whole.into()) as u64
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    let both = a.start.max(b.start)..a.end.min(b.end);
    (!both.is_empty()).then_some(both)
}

/// What a warning is about. A part of the profile that lacks it lacks the warning too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Recording,
    Process(u32),
    /// By its path.
    Module(String),
    Stretch(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Warning {
    pub subject: Subject,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Quality {
    pub counts: Vec<Count>,
    pub warnings: Vec<Warning>,
}

impl Quality {
    const MAX_KEPT_WARNINGS: usize = 1000;
    /// More than a person would read.
    const MAX_SHOWN_WARNINGS: usize = 100;

    pub fn count(&mut self, tally: Tally, amount: u64, during: Range<u64>) {
        if amount > 0 {
            let start = during.start.min(u64::MAX - 1);
            self.counts.push(Count { tally, amount, during: start..during.end.max(start + 1) });
        }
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
    pub fn within(&self, window: &Range<u64>) -> Self {
        let applies = |warning: &&Warning| match &warning.subject {
            Subject::Stretch(stretch) => overlap(stretch, window).is_some(),
            _ => true,
        };
        Self {
            counts: self.counts.iter().filter_map(|count| count.within(window)).collect(),
            warnings: self.warnings.iter().filter(applies).cloned().collect(),
        }
    }

    /// Keeps `part` in `whole` of the lost samples. With a `whole` of 0 it is not known whose they were, so all stay.
    pub fn keep_share_of_losses(&mut self, part: u64, whole: u64) {
        if whole > 0 {
            for count in self.counts.iter_mut().filter(|count| count.tally == Tally::Lost) {
                count.amount = scale(count.amount, part, whole);
            }
            self.counts.retain(|count| count.amount > 0);
        }
    }

    /// Drops what is over by `time`.
    pub fn forget_before(&mut self, time: u64) {
        self.counts.retain(|count| count.during.end > time);
        self.warnings.retain(|warning| !matches!(&warning.subject, Subject::Stretch(stretch) if stretch.end <= time));
    }
}

impl super::Profile {
    /// Drops the warnings about processes and modules that this part of a profile does not have.
    pub(crate) fn drop_foreign_warnings(&mut self) {
        let pids: FxHashSet<_> = self.tables.threads.rows().iter().map(|thread| thread.pid).collect();
        let paths: FxHashSet<_> = self.tables.modules.rows().iter().map(|module| &*module.path).collect();
        self.quality.warnings.retain(|warning| match &warning.subject {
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
        quality.count(Tally::Lost, 100, 1000..2000);
        quality.warn_about(Subject::Stretch(1000..2000), "early");
        quality.warn("always");
        let lost = |window| quality.within(&window).total(Tally::Lost);
        assert_eq!([lost(0..3000), lost(1500..3000), lost(1999..3000), lost(2000..3000)], [100, 50, 1, 0]);
        assert_eq!(quality.within(&(2000..3000)).texts(), ["always"]);
    }

    #[test]
    fn a_warning_still_gets_in_after_thousands() {
        let mut quality = Quality::default();
        quality.warn("standing");
        for pid in 0..5000 {
            quality.warn_about(Subject::Process(pid), format!("process {pid}"));
        }
        let texts: Vec<_> = quality.all_texts().collect();
        assert_eq!((texts.len(), texts[0], texts[999]), (1000, "standing", "process 4999"));
        assert_eq!(quality.texts().last(), Some(&"further warnings were left out"));
    }
}
