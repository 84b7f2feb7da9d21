//! Measures how much each function changed, and whether sampling noise explains it.

use std::collections::BTreeMap;

use super::folded_counts;
use super::names::UNMATCHED;
use crate::analysis::ranking::function_weights;
use crate::profile::tables::{Table, TraceId};
use crate::{Error, Profile, Result, State};

/// The chance that noise alone makes any function at all look changed in a given direction.
const FALSE_ALARMS: f64 = 0.01;

/// A part of one profile.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Part {
    pub weight: u64,
    /// Of the profile's whole weight, from 0 to 1.
    pub share: f64,
    /// The sum of the squares of its samples' shares, which estimates the variance of its weight.
    squares: f64,
}

/// A function's own or total weight, before and after.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub parts: [Part; 2],
    /// The growth of its share in percentage points, or of its weight in percent of the first profile's.
    pub points: f64,
    pub is_beyond_noise: bool,
    /// What is left of `points` if the stacks that only one side has cut all lacked this function. It is 0 if noise
    /// explains that rest.
    pub certain_points: f64,
    /// The growth of its weight in percent of the first profile's, or of its rate where both are stretches of time.
    /// It is 0 if noise explains it.
    pub weight_points: f64,
}

impl Change {
    /// A share also rises when other functions get faster, so the function's own weight must account for much of it.
    fn exceeds(&self, threshold: f64) -> bool {
        self.certain_points > threshold && self.weight_points > threshold / 2.0
    }
}

#[derive(Clone, Debug)]
pub(super) struct Row<'a> {
    pub name: &'a str,
    pub own: Change,
    pub total: Change,
}

impl Row<'_> {
    /// Whether it grew by more than `threshold` points, and by more than noise explains.
    pub fn exceeds(&self, threshold: f64) -> bool {
        self.is_judged() && (self.own.exceeds(threshold) || self.total.exceeds(threshold))
    }

    /// Whether its share grew by that much, if only because others shrank.
    pub fn share_exceeds(&self, threshold: f64) -> bool {
        self.is_judged() && self.own.certain_points.max(self.total.certain_points) > threshold
    }

    fn is_judged(&self) -> bool {
        !self.name.ends_with(UNMATCHED)
    }
}

pub(super) struct Comparison<'a> {
    pub wholes: [Part; 2],
    /// The share of each profile's weight whose stacks are cut, from 0 to 1.
    pub cut_shares: [f64; 2],
    /// By change in own weight, then in total weight, the greatest first.
    pub rows: Vec<Row<'a>>,
}

/// Both profiles must have some weight.
pub(super) fn compare(profiles: &[Profile; 2], absolute: bool) -> Result<Comparison<'_>> {
    // Squares are added up as integers, in these steps, by the code that adds up weights.
    const STEPS: f64 = (1u64 << 62) as f64;
    let mut wholes = [Part::default(); 2];
    let mut functions = BTreeMap::<&str, [[Part; 2]; 2]>::new();
    for (side, profile) in profiles.iter().enumerate() {
        let weight = profile.summary().weight;
        let squares = squared_shares(profile, weight as f64)?;
        wholes[side] = Part { weight, share: 1.0, squares: squares.rows().iter().sum() };
        let steps = profile.traces().map(|(id, trace, _)| (trace, (squares[id] * STEPS).ceil() as u64));
        for (row, is_squares) in (profile.function_weights().into_iter().map(|row| (row, false)))
            .chain(function_weights(&profile.tables, steps).into_iter().map(|row| (row, true)))
        {
            for (parts, amount) in functions.entry(row.name).or_default().iter_mut().zip([row.own, row.total]) {
                let part = &mut parts[side];
                if is_squares {
                    part.squares += amount as f64 / STEPS;
                } else {
                    part.weight = part.weight.saturating_add(amount);
                    part.share = part.weight as f64 / weight as f64;
                }
            }
        }
    }
    let tests = 2.0 * functions.len() as f64;
    let is_beyond_noise = |growth: f64, variance: f64| {
        growth != 0.0 && normal_tail(growth.abs() / variance.sqrt()) * tests < FALSE_ALARMS
    };
    let beyond_noise =
        |growth: f64, variance: f64| if is_beyond_noise(growth, variance) { points(growth) } else { 0.0 };
    let scale = wholes[1].weight as f64 / wholes[0].weight as f64;
    let rate_scale = if absolute { scale } else { scale * length_ratio(profiles) };
    // `made_whole` is the share that the second profile's stacks can have gained a caller in.
    let change = |parts: [Part; 2], made_whole: f64| {
        let (growth, variance) = if absolute { in_weight(parts, wholes, scale) } else { in_share(parts, wholes) };
        let explained = made_whole.clamp(growth.min(0.0), growth.max(0.0));
        let (weight_growth, weight_variance) = in_weight(parts, wholes, rate_scale);
        Change {
            parts,
            points: points(growth),
            is_beyond_noise: is_beyond_noise(growth, variance),
            certain_points: beyond_noise(growth - explained, variance),
            weight_points: beyond_noise(weight_growth, weight_variance),
        }
    };
    let cut_shares = [0, 1].map(|side| cut_weight(&profiles[side]) as f64 / wholes[side].weight as f64);
    let made_whole = cut_shares[0] - cut_shares[1];
    let row = |(name, [own, total]): (_, [_; 2])| Row { name, own: change(own, 0.0), total: change(total, made_whole) };
    let mut rows: Vec<_> = functions.into_iter().map(row).collect();
    rows.sort_by(|a, b| {
        let by_size = |a: Change, b: Change| b.points.abs().total_cmp(&a.points.abs());
        by_size(a.own, b.own).then(b.own.points.total_cmp(&a.own.points)).then(by_size(a.total, b.total))
    });
    Ok(Comparison { wholes, cut_shares, rows })
}

/// Rounding keeps a growth of exactly five points from counting as more than five.
fn points(growth: f64) -> f64 {
    (growth * 1e11).round() / 1e9
}

/// What makes the second profile's weights comparable to the first's. Whole runs do the same work however long
/// they take, but a longer stretch of a running program holds more.
fn length_ratio([a, b]: &[Profile; 2]) -> f64 {
    let are_stretches = [a, b].iter().all(|profile| profile.meta.is_stretch && profile.meta.has_times());
    if are_stretches { a.meta.duration.div_duration_f64(b.meta.duration) } else { 1.0 }
}

fn cut_weight(profile: &Profile) -> u64 {
    let cut = profile.traces().filter(|(_, trace, _)| trace.cut.is_some());
    cut.map(|(.., total)| total.weight).fold(0, u64::saturating_add)
}

/// The growth of a share and its variance.
///
/// The variance is estimated both from each side alone and from the two pooled. Either is too small when one
/// side has few samples, but never both at once, so the greater counts.
fn in_share([a, b]: [Part; 2], [whole_a, whole_b]: [Part; 2]) -> (f64, f64) {
    let alone = |part: Part, whole: Part| {
        (1.0 - part.share).powi(2) * part.squares + part.share.powi(2) * (whole.squares - part.squares).max(0.0)
    };
    // A profile's `squares` is one over its number of samples, if they weigh the same.
    let both = whole_a.squares + whole_b.squares;
    let share = (a.share * whole_b.squares + b.share * whole_a.squares) / both;
    (b.share - a.share, (alone(a, whole_a) + alone(b, whole_b)).max(share * (1.0 - share) * both))
}

/// As [`in_share`], for a weight as a fraction of the first profile's. All of the second counts as `scale` of that.
fn in_weight([a, b]: [Part; 2], [whole_a, whole_b]: [Part; 2], scale: f64) -> (f64, f64) {
    let (before, after) = (a.share, b.share * scale);
    let (sample_a, sample_b) = (whole_a.squares, whole_b.squares * scale);
    (after - before, (a.squares + b.squares * scale * scale).max(before * sample_b + after * sample_a))
}

/// An upper bound on the chance that a standard normal variable exceeds `z`, close for `z` above 3.
fn normal_tail(z: f64) -> f64 {
    (-z * z / 2.0).exp() / (z * std::f64::consts::TAU.sqrt())
}

/// For each trace, the sum of the squares of its samples' shares of `whole`.
fn squared_shares(profile: &Profile, whole: f64) -> Result<Table<TraceId, f64>> {
    let mut squares = profile.tables.traces.map(|_| 0.0);
    // A folded line stands for many samples, and a measured stretch for those that would have fallen in it.
    let is_folded = !profile.meta.has_times();
    let period = if is_folded { folded_counts::period(profile).unwrap_or(u64::MAX) } else { profile.meta.period };
    let replayed = profile.log.replay(|entry| {
        let is_many = period > 0 && (is_folded || profile.tables.traces[entry.trace].state != State::Running);
        let sample = if is_many { entry.weight.min(period) } else { entry.weight };
        squares[entry.trace] += (entry.weight as f64 / whole) * (sample as f64 / whole);
        Ok(())
    });
    replayed.map(|()| squares).map_err(|error| Error::io("read the samples", &error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::log::Entry;
    use crate::profile::sketch::{MS, Sketch};

    /// Samples 40 functions of falling shares. The fourth takes a further `extra` of all samples.
    fn sampled(dice: &mut fastrand::Rng, samples: usize, extra: f64, uneven: bool) -> Profile {
        let mut sketch = Sketch::new();
        let traces: Vec<_> =
            (0..40).map(|at| sketch.trace(("main", 1), &format!("main;part{};f{at}", at % 4))).collect();
        for _ in 0..samples {
            let at = if dice.f64() < extra { 3 } else { (dice.f64().powi(3) * 40.0) as usize };
            let weight = if uneven { MS << dice.u32(..5) } else { MS };
            sketch.builder.push(Entry { time: crate::base::Time::ZERO, trace: traces[at], cpu: None, weight });
        }
        sketch.finish()
    }

    fn failing(profiles: &[Profile; 2], absolute: bool, threshold: f64) -> Vec<&str> {
        let rows = compare(profiles, absolute).unwrap().rows;
        rows.into_iter().filter(|row| row.exceeds(threshold)).map(|row| row.name).collect()
    }

    #[test]
    fn noise_alone_rarely_trips_even_a_threshold_of_nothing() {
        let mut dice = fastrand::Rng::with_seed(6);
        let cases = [([300, 300], false), ([10, 1000], false), ([1000, 10], false), ([300, 300], true)];
        for (sizes, uneven) in cases {
            let alarms = (0..150).filter(|_| {
                let profiles = sizes.map(|size| sampled(&mut dice, size, 0.0, uneven));
                !failing(&profiles, false, 0.0).is_empty()
                    || (sizes[0] == sizes[1] && !failing(&profiles, true, 0.0).is_empty())
            });
            let alarms = alarms.count();
            assert!(alarms <= 3, "{alarms} false alarms in 150, with {sizes:?} samples");
        }
    }

    #[test]
    fn a_long_wait_is_not_taken_for_noise() {
        let profiles = [500, 900].map(|samples| {
            let sketch = Sketch::new().add(("idle", 2), "park;[off-cpu]", 0, 1000);
            (0..samples).fold(sketch, |sketch, time| sketch.add(("main", 1), "work", time, 1)).finish()
        });
        assert_eq!([failing(&profiles, false, 5.0), failing(&profiles, true, 5.0)], [["work"]; 2]);
    }

    fn of_parts(parts: &[(&str, u64)]) -> Profile {
        let samples = parts.iter().flat_map(|&(stack, samples)| (0..samples).map(move |_| stack));
        samples.zip(0..).fold(Sketch::new(), |sketch, (stack, time)| sketch.add(("main", 1), stack, time, 1)).finish()
    }

    #[test]
    fn a_share_that_rises_because_another_function_got_faster_does_not_fail() {
        let mut profiles = [1000, 300].map(|parse| of_parts(&[("main;parse", parse), ("main;hash", 510)]));
        assert_eq!(failing(&profiles, false, 2.0), [""; 0]);
        // In a stretch half as long, the same samples are twice the load.
        for (profile, seconds) in profiles.iter_mut().zip([2, 1]) {
            profile.meta.is_stretch = true;
            profile.meta.duration = std::time::Duration::from_secs(seconds);
        }
        assert_eq!(failing(&profiles, false, 2.0), ["hash"]);
    }

    #[test]
    fn totals_that_grow_because_stacks_became_whole_do_not_fail() {
        let cut = of_parts(&[("main;run;hash", 380), ("[truncated];hash", 620)]);
        assert_eq!(failing(&[cut.clone(), of_parts(&[("main;run;hash", 1000)])], false, 2.0), [""; 0]);
        assert_eq!(failing(&[cut, of_parts(&[("main;run;hash", 800), ("main;run;log", 200)])], false, 2.0), ["log"]);
    }

    #[test]
    fn a_growth_of_nine_points_in_2000_samples_is_caught() {
        let mut dice = fastrand::Rng::with_seed(7);
        for absolute in [false, true].repeat(15) {
            let profiles = [0.0, 0.1].map(|extra| sampled(&mut dice, 2000, extra, false));
            assert_eq!(failing(&profiles, absolute, 5.0).first(), Some(&"f3"));
            assert!(failing(&profiles, absolute, 15.0).is_empty());
        }
    }
}
