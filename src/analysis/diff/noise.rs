//! Tells a change in weight from sampling noise.

use crate::analysis::folded_counts;
use crate::base::{Error, Result};
use crate::profile::tables::{Table, TraceId};
use crate::profile::{Profile, State};

/// The chance that noise alone makes any function at all look changed in a given direction.
const FALSE_ALARMS: f64 = 0.01;

/// A part of one profile.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Part {
    pub weight: u64,
    /// Of the profile's whole weight, from 0 to 1.
    pub share: f64,
    /// The sum of the squares of its samples' shares, which estimates the variance of its weight.
    pub(super) squares: f64,
}

impl Part {
    /// What a function has in a side of several runs, given its part of each run and the whole of that run.
    pub(super) fn mean(runs: impl ExactSizeIterator<Item = (Part, Part)> + Clone) -> Self {
        let all: f64 = runs.clone().map(|(_, whole)| whole.weight as f64).sum();
        let sum: u128 = runs.clone().map(|(part, _)| u128::from(part.weight)).sum();
        let count = runs.len() as u128;
        let squares = runs.map(|(part, whole)| part.squares * (whole.weight as f64 / all).powi(2)).sum();
        Self { weight: ((sum + count / 2) / count) as u64, share: sum as f64 / all, squares }
    }
}

/// How much a part grew, as a fraction of a profile, and the variance that sampling gives that figure.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub amount: f64,
    pub variance: f64,
}

impl Growth {
    /// The growth of a share.
    ///
    /// The variance is estimated both from each side alone and from the two pooled. Either is too small when one
    /// side has few samples, but never both at once, so the greater counts.
    pub fn of_share([a, b]: [Part; 2], [whole_a, whole_b]: [Part; 2]) -> Self {
        let variance_alone = |part: Part, whole: Part| {
            let others_squares = (whole.squares - part.squares).max(0.0);
            (1.0 - part.share).powi(2) * part.squares + part.share.powi(2) * others_squares
        };
        let separate_variance = variance_alone(a, whole_a) + variance_alone(b, whole_b);

        // A profile's `squares` is one over its number of samples, if they weigh the same.
        let both_squares = whole_a.squares + whole_b.squares;
        let pooled_share = (a.share * whole_b.squares + b.share * whole_a.squares) / both_squares;
        let pooled_variance = pooled_share * (1.0 - pooled_share) * both_squares;

        Self { amount: b.share - a.share, variance: separate_variance.max(pooled_variance) }
    }

    /// The same for a weight, as a fraction of the first profile's. All of the second counts as `scale` of that.
    pub fn of_weight([a, b]: [Part; 2], [whole_a, whole_b]: [Part; 2], scale: f64) -> Self {
        let before = a.share;
        let after = b.share * scale;
        let separate_variance = a.squares + b.squares * scale * scale;

        let one_sample_a = whole_a.squares;
        let one_sample_b = whole_b.squares * scale;
        let pooled_variance = before * one_sample_b + after * one_sample_a;

        Self { amount: after - before, variance: separate_variance.max(pooled_variance) }
    }

    /// `tests` is how many growths are judged together, each of which is a chance for a false alarm.
    pub fn is_beyond_noise(self, tests: usize) -> bool {
        let deviations = self.amount.abs() / self.variance.sqrt();
        self.amount != 0.0 && normal_tail(deviations) * (tests as f64) < FALSE_ALARMS
    }
}

/// An upper bound on the chance that a standard normal variable exceeds `z`, close for `z` above 3.
fn normal_tail(z: f64) -> f64 {
    (-z * z / 2.0).exp() / (z * std::f64::consts::TAU.sqrt())
}

/// For each trace, the sum of the squares of its samples' shares of `whole`.
pub(super) fn squared_shares(profile: &Profile, whole: f64) -> Result<Table<TraceId, f64>> {
    let mut squares = profile.tables.traces.map(|_| 0.0);
    // A folded line or a live total stands for many samples, and a measured stretch for those that would have fallen in it.
    let is_folded = !profile.meta.has_times();
    let period = if is_folded { folded_counts::period(profile).unwrap_or(u64::MAX) } else { profile.meta.period };
    let replayed = profile.log.replay(|entry| {
        let is_many = period > 0
            && (is_folded || profile.meta.is_level() || profile.tables.traces[entry.trace].state != State::Running);
        let sample = if is_many { entry.weight.min(period) } else { entry.weight };
        squares[entry.trace] += (entry.weight as f64 / whole) * (sample as f64 / whole);
        Ok(())
    });
    replayed.map_err(|error| Error::io("read the samples", &error))?;
    Ok(squares)
}
