//! Counts the samples that the kernel dropped or did not take, and finds when that was.

use std::ops::Range;

use nperf_sampler::{Body, Record, Sampler};
use rustc_hash::FxHashMap;

use crate::pipeline::Pipeline;
use crate::profile::{Subject, Tally};

pub(super) struct Losses {
    start: u64,
    /// When each CPU's ring last took a record.
    last_written: FxHashMap<Option<u32>, u64>,
    /// The records of any kind that the kernel has reported lost, and the samples that have been counted as lost.
    records: u64,
    samples: u64,
    /// What has been reported since the last count: how many records and throttlings, and when.
    new_records: Option<(u64, Range<u64>)>,
    new_throttlings: Option<(u64, Range<u64>)>,
}

fn add(news: &mut Option<(u64, Range<u64>)>, amount: u64, during: Range<u64>) {
    let (sum, stretch) = news.get_or_insert((0, during.clone()));
    *sum = sum.saturating_add(amount);
    *stretch = stretch.start.min(during.start)..stretch.end.max(during.end);
}

impl Losses {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            last_written: FxHashMap::default(),
            records: 0,
            samples: 0,
            new_records: None,
            new_throttlings: None,
        }
    }

    pub fn samples(&self) -> u64 {
        self.samples
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        let previous = self.last_written.insert(record.cpu, record.time).unwrap_or(self.start);
        match record.body {
            Body::Lost(records) => add(&mut self.new_records, records, previous..record.time),
            Body::Throttle => add(&mut self.new_throttlings, 1, record.time..record.time),
            _ => {}
        }
    }

    /// Adds what has been reported to the profile.
    pub fn count(&mut self, sampler: &Sampler, pipeline: &mut Pipeline) {
        if let Some((times, during)) = self.new_throttlings.take() {
            pipeline.profile().quality.count(Tally::Throttled, times, during);
        }
        let Some((records, during)) = self.new_records.take() else { return };
        self.records = self.records.saturating_add(records);
        // Loss records count every kind of record. The events count only their own, but also the periods that the
        // kernel skips when interrupts take long.
        let total = sampler.lost_samples().map_or(self.records, |counted| counted.min(self.records));
        let samples = self.lose(total, during.clone(), pipeline);
        if pipeline.profile().meta.off_cpu && records > samples {
            let warning = "some context switches were lost, so some waits are too long or missing; raise -m";
            pipeline.profile().quality.warn_about(Subject::Stretch(during), warning);
        }
    }

    /// The last loss is never reported if nothing comes after it, so the events have the last word.
    pub fn conclude(&mut self, end: u64, sampler: &Sampler, pipeline: &mut Pipeline) {
        self.count(sampler, pipeline);
        let counted = sampler.lost_samples().unwrap_or(0);
        if sampler.may_have_overflowed() {
            let since = self.last_written.values().copied().min().unwrap_or(self.start);
            self.lose(counted, since.min(end - 1)..end, pipeline);
        } else {
            pipeline.profile().quality.count(Tally::Skipped, counted.saturating_sub(self.samples), self.start..end);
        }
    }

    /// The lost samples have reached `total`. Returns how many of them are new.
    fn lose(&mut self, total: u64, during: Range<u64>, pipeline: &mut Pipeline) -> u64 {
        let new = total.saturating_sub(self.samples);
        self.samples += new;
        pipeline.profile().quality.count(Tally::Lost, new, during);
        pipeline.lose_samples(new);
        new
    }
}
