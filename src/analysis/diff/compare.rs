//! Measures how much each function changed, and whether sampling noise explains it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::names::UNMATCHED;
use super::noise::{Growth, Part, squared_shares};
use crate::analysis::ranking::function_weights;
use crate::analysis::weights::add;
use crate::base::Result;
use crate::profile::Profile;

/// Squares of shares are added up as integers, in this many steps to the whole, by the code that adds up weights.
const SQUARE_STEPS: f64 = (1u64 << 62) as f64;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    /// Each function's share of its own profile.
    Share,
    /// Each function's weight.
    Weight,
}

/// A function's own or total weight, before and after.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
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
pub(crate) struct Row<'a> {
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

    /// Unnamed functions of different builds cannot be matched, and so are not.
    pub fn is_judged(&self) -> bool {
        !self.name.ends_with(UNMATCHED)
    }
}

pub(crate) struct Comparison<'a> {
    pub basis: Basis,
    pub wholes: [Part; 2],
    /// The share of each profile's weight whose stacks are cut, from 0 to 1.
    pub cut_shares: [f64; 2],
    /// By change in own weight, then in total weight, the greatest first.
    pub rows: Vec<Row<'a>>,
}

/// A function's parts of the two profiles.
#[derive(Default)]
struct FunctionParts {
    own: [Part; 2],
    total: [Part; 2],
}

/// Both profiles must have some weight.
pub(crate) fn compare(profiles: &[Profile; 2], basis: Basis) -> Result<Comparison<'_>> {
    let mut functions = BTreeMap::new();
    let wholes = [add_up(&profiles[0], 0, &mut functions)?, add_up(&profiles[1], 1, &mut functions)?];
    let cut_shares = [0, 1].map(|side| cut_weight(&profiles[side]) as f64 / wholes[side].weight as f64);

    let weight_ratio = wholes[1].weight as f64 / wholes[0].weight as f64;
    let rate_ratio = match basis {
        Basis::Share => weight_ratio * length_ratio(profiles),
        Basis::Weight => weight_ratio,
    };
    // Each function is tested twice: for its own weight and for its total.
    let judge = Judge { basis, wholes, weight_ratio, rate_ratio, tests: 2 * functions.len() };

    let mut rows = Vec::new();
    for (name, parts) in functions {
        // A cut stack lacks callers, so it affects totals but not own weights.
        let own = judge.change(parts.own, 0.0);
        let total = judge.change(parts.total, cut_shares[0] - cut_shares[1]);
        rows.push(Row { name, own, total });
    }
    rows.sort_by(greatest_change_first);
    Ok(Comparison { basis, wholes, cut_shares, rows })
}

/// Fills in one side of each function's parts, and returns the whole of that profile.
fn add_up<'a>(profile: &'a Profile, side: usize, functions: &mut BTreeMap<&'a str, FunctionParts>) -> Result<Part> {
    let whole = profile.summary().weight;
    let add_weight = |part: &mut Part, weight| {
        add(&mut part.weight, weight);
        part.share = part.weight as f64 / whole as f64;
    };
    for row in profile.function_weights() {
        let parts = functions.entry(row.name).or_default();
        add_weight(&mut parts.own[side], row.own);
        add_weight(&mut parts.total[side], row.total);
    }

    let squares = squared_shares(profile, whole as f64)?;
    let steps = profile.traces().map(|(id, trace, _)| (trace, (squares[id] * SQUARE_STEPS).ceil() as u64));
    for row in function_weights(&profile.tables, steps) {
        let parts = functions.entry(row.name).or_default();
        parts.own[side].squares += row.own as f64 / SQUARE_STEPS;
        parts.total[side].squares += row.total as f64 / SQUARE_STEPS;
    }
    Ok(Part { weight: whole, share: 1.0, squares: squares.rows().iter().sum() })
}

/// What it takes to judge one function's change.
struct Judge {
    basis: Basis,
    wholes: [Part; 2],
    /// The second profile's weight over the first's, and the same for their rates.
    weight_ratio: f64,
    rate_ratio: f64,
    tests: usize,
}

impl Judge {
    /// `made_whole` is the share of stacks that are whole only in the second profile, and so may have gained a caller.
    fn change(&self, parts: [Part; 2], made_whole: f64) -> Change {
        let growth = match self.basis {
            Basis::Share => Growth::of_share(parts, self.wholes),
            Basis::Weight => Growth::of_weight(parts, self.wholes, self.weight_ratio),
        };
        let explained_by_cuts = made_whole.clamp(growth.amount.min(0.0), growth.amount.max(0.0));
        let unexplained = Growth { amount: growth.amount - explained_by_cuts, ..growth };
        Change {
            parts,
            points: points(growth.amount),
            is_beyond_noise: growth.is_beyond_noise(self.tests),
            certain_points: self.points_beyond_noise(unexplained),
            weight_points: self.points_beyond_noise(Growth::of_weight(parts, self.wholes, self.rate_ratio)),
        }
    }

    fn points_beyond_noise(&self, growth: Growth) -> f64 {
        if growth.is_beyond_noise(self.tests) { points(growth.amount) } else { 0.0 }
    }
}

fn greatest_change_first(a: &Row, b: &Row) -> Ordering {
    let by_own_size = b.own.points.abs().total_cmp(&a.own.points.abs());
    let growth_first = b.own.points.total_cmp(&a.own.points);
    let by_total_size = b.total.points.abs().total_cmp(&a.total.points.abs());
    by_own_size.then(growth_first).then(by_total_size)
}

/// A fraction as percentage points, to nine decimals. Rounding keeps exactly five from counting as more than five.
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
    let mut weight = 0;
    for (_, trace, total) in profile.traces() {
        if trace.cut.is_some() {
            add(&mut weight, total.weight);
        }
    }
    weight
}
