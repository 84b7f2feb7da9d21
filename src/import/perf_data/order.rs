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
    body: Range<usize>,
}

#[derive(Default)]
pub(super) struct Order {
    held: Vec<Held>,
    bytes: Vec<u8>,
    spare: Vec<u8>,
    latest: Time,
    /// The latest time as of the end of the last round. No record after the next round is older.
    latest_before: Time,
}

/// Takes records with their times, in order.
pub(super) type Deliver<'d> = &'d mut dyn FnMut(&[(Time, RawRecord<'_>)]);

impl Order {
    pub fn push(&mut self, time: Time, RawRecord { kind, flags, body }: RawRecord<'_>, deliver: Deliver<'_>) {
        self.held.push(Held { time, kind, flags, body: self.bytes.len()..self.bytes.len() + body.len() });
        self.bytes.extend_from_slice(body);
        self.latest = self.latest.max(time);
        if self.bytes.len() + self.held.len() * size_of::<Held>() > MAX_HELD_BYTES {
            self.release(|held| held.len().div_ceil(2), deliver);
        }
    }

    pub fn end_round(&mut self, deliver: Deliver<'_>) {
        let safe = std::mem::replace(&mut self.latest_before, self.latest);
        if self.held.len() >= BATCH {
            self.release(|held| held.partition_point(|record| record.time <= safe), deliver);
        }
    }

    pub fn finish(mut self, deliver: Deliver<'_>) {
        self.release(<[Held]>::len, deliver);
    }

    fn release(&mut self, how_many: impl FnOnce(&[Held]) -> usize, deliver: Deliver<'_>) {
        // The sort is stable, which keeps the records without a time in the order of the file.
        self.held.sort_by_key(|record| record.time);
        let count = how_many(&self.held);
        for batch in self.held[..count].chunks(BATCH) {
            let raw =
                |held: &Held| RawRecord { kind: held.kind, flags: held.flags, body: &self.bytes[held.body.clone()] };
            deliver(&batch.iter().map(|held| (held.time, raw(held))).collect::<Vec<_>>());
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
