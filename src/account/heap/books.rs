//! Weighs sampled blocks, and enters them in the profile's ledgers.

use std::collections::BTreeMap;

use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::tables::TraceId;
use crate::profile::{Ledger, ProfileBuilder, SeriesId, Tally};

/// A sampled block that lives.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub trace: TraceId,
    time: Time,
    /// How many bytes and how many blocks it stands for.
    amounts: [u64; 2],
}

#[derive(Clone)]
pub(super) struct Books {
    ledgers: [Ledger; 2],
    dice: fastrand::Rng,
}

/// One over the chance that a block is sampled, as in tcmalloc and jemalloc.
fn blocks_for_a_sample(size: u64, interval: u64) -> f64 {
    -1.0 / (-(size as f64) / interval as f64).exp_m1()
}

impl Books {
    pub fn new(ledgers: [Ledger; 2]) -> Self {
        Self { ledgers, dice: fastrand::Rng::with_seed(1) }
    }

    pub fn weigh(&mut self, trace: TraceId, time: Time, size: u64, interval: u64) -> Block {
        let blocks = blocks_for_a_sample(size, interval);
        // Rounding up or down by chance keeps the sums unbiased.
        let amounts = [blocks * size as f64, blocks].map(|amount| (amount + self.dice.f64()) as u64);
        Block { trace, time, amounts }
    }

    pub fn allocate(&self, block: Block, builder: &mut ProfileBuilder) {
        self.enter(|ledger| ledger.allocated, block, builder);
    }

    pub fn free(&self, block: Block, time: Time, builder: &mut ProfileBuilder) {
        self.enter(|ledger| ledger.freed, Block { time: time.max(block.time), ..block }, builder);
    }

    /// Takes blocks out of tables that are about to be put aside.
    pub fn close<'a>(&self, blocks: impl Iterator<Item = &'a Block>, time: Time, builder: &mut ProfileBuilder) {
        for sum in sums(blocks, time) {
            self.enter(|ledger| ledger.freed, sum, builder);
        }
    }

    /// Enters them in the fresh ones.
    pub fn carry<'a>(&self, blocks: impl Iterator<Item = &'a Block>, time: Time, builder: &mut ProfileBuilder) {
        for sum in sums(blocks, time) {
            self.enter(|ledger| ledger.carried, sum, builder);
        }
    }

    fn enter(&self, series: fn(Ledger) -> SeriesId, block: Block, builder: &mut ProfileBuilder) {
        let Block { trace, time, amounts } = block;
        for (ledger, weight) in self.ledgers.into_iter().zip(amounts) {
            builder.push_to(series(ledger), Entry { time, trace, cpu: None, weight });
        }
    }

    pub fn count_lost(&self, samples: u64, during: &std::ops::Range<Time>, builder: &mut ProfileBuilder) {
        let [bytes, blocks] = self.ledgers;
        for series in [bytes.allocated, blocks.allocated, bytes.live] {
            builder.profile.quality_of(series).count(Tally::Lost, samples, during.clone());
        }
    }
}

/// One block for each trace, at `time`.
fn sums<'a>(blocks: impl Iterator<Item = &'a Block>, time: Time) -> impl Iterator<Item = Block> {
    let mut sums = BTreeMap::new();
    for &Block { trace, amounts, .. } in blocks {
        let sum = sums.entry(trace).or_insert(Block { trace, time, amounts: [0; 2] });
        for (sum, amount) in sum.amounts.iter_mut().zip(amounts) {
            *sum = sum.saturating_add(amount);
        }
    }
    sums.into_values()
}
