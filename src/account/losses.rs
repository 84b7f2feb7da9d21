//! Counts the samples that the kernel dropped or did not take, and finds when that was.
//!
//! Loss records count every kind of record. The sampled events count only their own, but also the periods that the
//! kernel skips when interrupts take long. So the lost samples are the lesser of the two.
//!
//! A loss is reported with its ring's next record. If the thread has gone to sleep or to another CPU, that may never
//! come. So where a ring has fallen silent while the rings were short of room, the events' count is taken alone.

use std::ops::Range;

use nperf_sampler::{Body, Record};
use rustc_hash::FxHashMap;

use crate::base::{Notice, Tid, Time};
use crate::profile::{ProfileBuilder, SeriesId, Subject, Tally};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rings {
    ForEachCpu,
    ForEachThread,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RingId {
    Cpu(Option<u32>),
    Thread(Tid),
}

/// Some number of things that the kernel has reported, and a stretch that holds them all.
#[derive(Default)]
struct Reported {
    amount: u64,
    during: Option<Range<Time>>,
}

impl Reported {
    fn add(&mut self, amount: u64, during: Range<Time>) {
        self.amount = self.amount.saturating_add(amount);
        self.during = Some(match self.during.take() {
            Some(earlier) => earlier.start.min(during.start)..earlier.end.max(during.end),
            None => during,
        });
    }
}

pub(crate) struct Losses {
    start: Time,
    /// When each CPU's ring last took a record.
    last_written: FxHashMap<RingId, Time>,
    rings: Rings,
    /// The records of any kind that the kernel has reported lost.
    pub records: u64,
    /// The samples that have been counted as lost, in each series that has any.
    samples: FxHashMap<SeriesId, u64>,
    /// Those of them that no loss record has told of yet.
    unreported: u64,
    /// No loss before this time is waiting to be found.
    checked_until: Time,
    /// What has been reported since the last count.
    new_records: Reported,
    new_throttlings: Reported,
}

impl Losses {
    pub fn new(start: Time, rings: Rings) -> Self {
        Self {
            start,
            rings,
            last_written: FxHashMap::default(),
            records: 0,
            samples: FxHashMap::default(),
            unreported: 0,
            checked_until: start,
            new_records: Reported::default(),
            new_throttlings: Reported::default(),
        }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        // A loss is reported when the ring has room again, so it began after the record before.
        let ring = match self.rings {
            Rings::ForEachCpu => RingId::Cpu(record.cpu),
            Rings::ForEachThread => RingId::Thread(record.task.tid),
        };
        let previous = self.last_written.insert(ring, record.time).unwrap_or(self.start);
        match record.body {
            Body::Lost(records) | Body::LostSamples(records) => {
                self.records = self.records.saturating_add(records);
                self.new_records.add(records, previous..record.time);
            }
            Body::Throttle => self.new_throttlings.add(1, record.time..record.time),
            Body::Exit if self.rings == Rings::ForEachThread => {
                self.last_written.remove(&ring);
            }
            _ => {}
        }
    }

    /// The samples of all series that have been counted as lost.
    pub fn samples(&self) -> u64 {
        self.samples.values().sum()
    }

    /// Adds what has been reported to the profile, and returns how many more of the main event's samples are lost.
    ///
    /// `events_count` gives the own count of a series' events. It is called only after a loss. If the kernel keeps none,
    /// any lost record may have been a sample of any series, and is counted for each.
    pub fn count(&mut self, events_count: impl Fn(SeriesId) -> Option<u64>, builder: &mut ProfileBuilder) -> u64 {
        if let Reported { amount, during: Some(during) } = std::mem::take(&mut self.new_throttlings) {
            builder.profile.quality.count(Tally::Throttled, amount, during);
        }
        let Reported { amount: records, during: Some(during) } = std::mem::take(&mut self.new_records) else {
            return 0;
        };
        let mut of_main = 0;
        let mut explained = 0;
        let most = self.records.saturating_add(self.unreported);
        for series in builder.profile.series_ids() {
            let counted = events_count(series);
            let new = self.reach(series, counted.unwrap_or(u64::MAX).min(most), during.clone(), builder);
            if counted.is_some() {
                explained += new;
            }
            if series == SeriesId::SHOWN {
                of_main = new;
            }
        }
        let counted_earlier = self.unreported.min(records.saturating_sub(explained));
        self.unreported -= counted_earlier;
        if builder.profile.meta.off_cpu && records > explained + counted_earlier {
            builder.profile.quality.count(Tally::LostSwitches, records, during.clone());
            builder.notify(Subject::Stretch(during), Notice::SwitchesLost);
        }
        of_main
    }

    /// Counts what rings have lost that have been silent since, and returns how many of the main event's samples that is.
    /// Every record up to `horizon` has been observed. Call [`Losses::count`] first.
    pub fn count_unreported(
        &mut self,
        events_count: impl Fn(SeriesId) -> Option<u64>,
        last_short_of_room: Option<Time>,
        horizon: Time,
        builder: &mut ProfileBuilder,
    ) -> u64 {
        let short_of_room = last_short_of_room.unwrap_or(Time::ZERO);
        if horizon < short_of_room {
            return 0;
        }
        let suspect = std::mem::replace(&mut self.checked_until, horizon)..short_of_room;
        if suspect.is_empty() {
            return 0;
        }
        let Some(&silent_since) = self.last_written.values().filter(|time| suspect.contains(time)).min() else {
            return 0;
        };
        self.reach_events_counts(events_count, silent_since..short_of_room, builder)
    }

    /// The last loss is never reported if no record comes after it, so the events' own counts have the last word.
    /// Returns how many more of the main event's samples are lost. Call [`Losses::count`] first.
    pub fn conclude(
        &mut self,
        events_count: impl Fn(SeriesId) -> Option<u64>,
        rings_were_full: bool,
        end: Time,
        builder: &mut ProfileBuilder,
    ) -> u64 {
        if rings_were_full {
            let last_written = self.last_written.values().copied().min().unwrap_or(self.start);
            let since = last_written.min(end - std::time::Duration::from_nanos(1));
            return self.reach_events_counts(events_count, since..end, builder);
        }
        for series in builder.profile.series_ids() {
            let lost = self.samples.get(&series).copied().unwrap_or(0);
            let skipped = events_count(series).unwrap_or(0).saturating_sub(lost);
            builder.profile.quality_of(series).count(Tally::Skipped, skipped, self.start..end);
        }
        0
    }

    /// Counts as lost all that the events have counted, with no loss record. Returns how many of the main event's are new.
    fn reach_events_counts(
        &mut self,
        events_count: impl Fn(SeriesId) -> Option<u64>,
        during: Range<Time>,
        builder: &mut ProfileBuilder,
    ) -> u64 {
        let mut of_main = 0;
        for series in builder.profile.series_ids() {
            let new = self.reach(series, events_count(series).unwrap_or(0), during.clone(), builder);
            self.unreported += new;
            if series == SeriesId::SHOWN {
                of_main = new;
            }
        }
        of_main
    }

    /// The lost samples of a series have reached `total`. Returns how many of them are new.
    fn reach(&mut self, series: SeriesId, total: u64, during: Range<Time>, builder: &mut ProfileBuilder) -> u64 {
        let samples = self.samples.entry(series).or_default();
        let new = total.saturating_sub(*samples);
        *samples += new;
        builder.profile.quality_of(series).count(Tally::Lost, new, during);
        new
    }
}

#[cfg(test)]
mod tests {
    use nperf_sampler::EventId;

    use super::*;
    use crate::base::Task;
    use crate::profile::{Meta, Quality};

    fn record(cpu: u32, time: u64, body: Body<'static>) -> Record<'static> {
        Record { time: Time::from_nanos(time), task: Task::default(), cpu: Some(cpu), event: EventId(0), body }
    }

    #[test]
    fn a_loss_in_a_ring_that_fell_silent_is_counted_at_once_and_only_once() {
        let at = Time::from_nanos;
        let mut builder = ProfileBuilder::new(Meta { off_cpu: true, ..Meta::default() }, Quality::default());
        let mut losses = Losses::new(Time::ZERO, Rings::ForEachCpu);
        losses.observe(&record(2, 10, Body::SwitchIn));
        assert_eq!(losses.count_unreported(|_| Some(1), None, at(50), &mut builder), 0, "that one was skipped");

        losses.observe(&record(0, 100, Body::SwitchIn));
        assert_eq!(losses.count_unreported(|_| Some(30), Some(at(200)), at(150), &mut builder), 0);
        losses.observe(&record(1, 210, Body::SwitchIn));
        assert_eq!(losses.count_unreported(|_| Some(30), Some(at(200)), at(250), &mut builder), 30);

        losses.observe(&record(1, 300, Body::Lost(5)));
        assert_eq!(losses.count(|_| Some(35), &mut builder), 5);
        losses.observe(&record(0, 900, Body::Lost(30)));
        assert_eq!(losses.count(|_| Some(35), &mut builder), 0);
        let counts = builder.profile.quality.counts().iter();
        let counts: Vec<_> = counts.map(|count| (count.tally, count.amount, count.during.clone())).collect();
        assert_eq!(counts, [(Tally::Lost, 30, at(100)..at(200)), (Tally::Lost, 5, at(210)..at(300))]);
    }

    #[test]
    fn a_loss_began_at_its_rings_previous_record_and_what_is_no_sample_may_be_a_switch() {
        let mut builder = ProfileBuilder::new(Meta { off_cpu: true, ..Meta::default() }, Quality::default());
        let mut losses = Losses::new(Time::ZERO, Rings::ForEachCpu);
        for record in [record(0, 100, Body::SwitchIn), record(1, 150, Body::SwitchIn), record(0, 200, Body::Lost(30))] {
            losses.observe(&record);
        }
        assert_eq!(losses.count(|_| Some(10), &mut builder), 10);
        let counts = builder.profile.quality.counts();
        let during = Time::from_nanos(100)..Time::from_nanos(200);
        assert!(counts.iter().map(|count| count.tally).eq([Tally::Lost, Tally::LostSwitches]));
        assert!(counts.iter().all(|count| count.during == during));
    }
}
