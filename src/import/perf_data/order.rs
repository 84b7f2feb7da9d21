//! Puts records in time order. perf writes one CPU's after another's, in rounds.

use std::ops::Range;

use nperf_sampler::RawRecord;

use crate::base::Time;

/// The pipeline walks on several threads only when it gets many samples at once.
const BATCH: usize = 1024;
/// Some files mark no rounds. Beyond this much, the older half is let go without one.
const MAX_HELD_BYTES: usize = 128 << 20;

struct Held {
    time: Time,
    kind: u32,
    flags: u16,
    /// Its place in `Order::bytes`.
    body: Range<usize>,
}

#[derive(Default)]
pub(super) struct Order {
    held: Vec<Held>,
    /// The bodies of the records that are held.
    bytes: Vec<u8>,
    /// Takes turns with `bytes`, so that neither is allocated again.
    spare: Vec<u8>,
    latest: Time,
    /// The latest time as of the end of the last round. No record after the next round is older.
    latest_before: Time,
}

/// Takes records with their times, in order.
pub(super) type Deliver<'d> = &'d mut dyn FnMut(&[(Time, RawRecord<'_>)]);

impl Order {
    pub fn push(&mut self, time: Time, record: RawRecord<'_>, deliver: Deliver<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(record.body);
        self.held.push(Held { time, kind: record.kind, flags: record.flags, body: start..self.bytes.len() });
        self.latest = self.latest.max(time);
        if self.bytes.len() + self.held.len() * size_of::<Held>() > MAX_HELD_BYTES {
            self.sort();
            self.release(self.held.len().div_ceil(2), deliver);
        }
    }

    pub fn end_round(&mut self, deliver: Deliver<'_>) {
        let complete_until = self.latest_before;
        self.latest_before = self.latest;
        if self.held.len() >= BATCH {
            self.sort();
            let count = self.held.partition_point(|record| record.time <= complete_until);
            self.release(count, deliver);
        }
    }

    pub fn finish(mut self, deliver: Deliver<'_>) {
        self.sort();
        self.release(self.held.len(), deliver);
    }

    /// The sort is stable, which keeps the records without a time in the order of the file.
    fn sort(&mut self) {
        self.held.sort_by_key(|record| record.time);
    }

    /// Delivers the first `count` records, and moves the bodies of the rest together.
    fn release(&mut self, count: usize, deliver: Deliver<'_>) {
        for batch in self.held[..count].chunks(BATCH) {
            let mut records = Vec::with_capacity(batch.len());
            for held in batch {
                let body = &self.bytes[held.body.clone()];
                records.push((held.time, RawRecord { kind: held.kind, flags: held.flags, body }));
            }
            deliver(&records);
        }
        self.held.drain(..count);

        self.spare.clear();
        for held in &mut self.held {
            let start = self.spare.len();
            self.spare.extend_from_slice(&self.bytes[held.body.clone()]);
            held.body = start..self.spare.len();
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
    }
}
