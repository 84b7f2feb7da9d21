//! Measures how much each function changed, and whether noise explains it: that of sampling, and that between runs.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::names::UNMATCHED;
use super::noise::{Growth, Part, squared_shares};
use super::spread::Spread;
use crate::analysis::ranking::function_weights;
use crate::analysis::weights::add;
use crate::base::Result;
use crate::profile::{Profile, Unit};

/// Squares of shares are added up as integers, in this many steps to the whole, by the code that adds up weights.
const SQUARE_STEPS: f64 = (1u64 << 62) as f64;

/// The chances that the spread between runs of one build fails the whole, any large function, and any small one.
/// They add up to less than 1%.
const FALSE_ALARMS_OF_WHOLE: f64 = 0.004;
const FALSE_ALARMS_OF_LARGE: f64 = 0.003;
const FALSE_ALARMS_OF_SMALL: f64 = 0.001;
/// Few functions have this share of a profile. They are tested apart, so that the many others do not dull their test.
const LARGE_SHARE: f64 = 0.01;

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
    /// With several runs a side, this and the rows have their means.
    pub wholes: [Part; 2],
    pub whole: WholeChange,
    /// The share of each profile's weight whose stacks are cut, from 0 to 1.
    pub cut_shares: [f64; 2],
    /// By change in own weight, then in total weight, the greatest first.
    pub rows: Vec<Row<'a>>,
}

/// The change in a run's whole weight, or in its rate where the runs are stretches of time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WholeChange {
    pub percent: f64,
    pub is_beyond_noise: bool,
    /// How many percent the spread between the runs could explain. One run a side shows no spread.
    pub spread_percent: Option<f64>,
}

impl WholeChange {
    pub fn exceeds(&self, percent: f64) -> bool {
        self.is_beyond_noise && self.percent > percent
    }
}

/// Something's part of each run, on each side.
type Runs = [Vec<Part>; 2];

#[derive(Clone)]
struct FunctionRuns {
    own: Runs,
    total: Runs,
}

/// Each side has at least one run, and each run has some weight.
pub(crate) fn compare<'a>(sides: [&'a [Profile]; 2], basis: Basis) -> Result<Comparison<'a>> {
    let no_parts = sides.map(|runs| vec![Part::default(); runs.len()]);
    let absent = FunctionRuns { own: no_parts.clone(), total: no_parts.clone() };
    let mut functions = BTreeMap::new();
    let mut whole_runs = no_parts;
    for side in 0..2 {
        for (run, profile) in sides[side].iter().enumerate() {
            whole_runs[side][run] = add_up(profile, |name, own, total| {
                let parts = functions.entry(name).or_insert_with(|| absent.clone());
                parts.own[side][run] = own;
                parts.total[side][run] = total;
            })?;
        }
    }
    let cut_shares = sides.map(cut_share);

    let mut judge = Judge::new(sides, whole_runs, basis);
    // Each function is tested twice: for its own weight and for its total.
    judge.tests = 2 * functions.len();
    let all_runs = functions.values().flat_map(|parts| [&parts.own, &parts.total]);
    judge.tests_of_large = all_runs.filter(|runs| is_large(judge.means(runs))).count();

    let mut rows = Vec::new();
    for (name, parts) in functions {
        // A cut stack lacks callers, so it affects totals but not own weights.
        let own = judge.change(&parts.own, 0.0);
        let total = judge.change(&parts.total, cut_shares[0] - cut_shares[1]);
        rows.push(Row { name, own, total });
    }
    rows.sort_by(greatest_change_first);
    Ok(Comparison { basis, wholes: judge.wholes, whole: judge.whole_change(sides[0][0].unit()), cut_shares, rows })
}

/// Gives `visit` each function's name, own part and total part, and returns the whole of the profile.
fn add_up<'a>(profile: &'a Profile, mut visit: impl FnMut(&'a str, Part, Part)) -> Result<Part> {
    let whole = profile.summary().weight;
    // A function of folded text may have the name of a marker, so a name can stand twice.
    let mut parts = BTreeMap::<_, [Part; 2]>::new();
    for row in profile.function_weights() {
        for (part, weight) in parts.entry(row.name).or_default().iter_mut().zip([row.own, row.total]) {
            add(&mut part.weight, weight);
            part.share = part.weight as f64 / whole as f64;
        }
    }

    let squares = squared_shares(profile, whole as f64)?;
    let steps = profile.traces().map(|(id, trace, _)| (trace, (squares[id] * SQUARE_STEPS).ceil() as u64));
    for row in function_weights(&profile.tables, steps) {
        for (part, steps) in parts.entry(row.name).or_default().iter_mut().zip([row.own, row.total]) {
            part.squares += steps as f64 / SQUARE_STEPS;
        }
    }
    for (name, [own, total]) in parts {
        visit(name, own, total);
    }
    Ok(Part { weight: whole, share: 1.0, squares: squares.rows().iter().sum() })
}

fn is_large([a, b]: [Part; 2]) -> bool {
    (a.share + b.share) / 2.0 >= LARGE_SHARE
}

/// What it takes to judge one function's change.
struct Judge {
    basis: Basis,
    whole_runs: Runs,
    wholes: [Part; 2],
    /// For each run, what its whole counts as beside the first side's mean: its weight, or its rate.
    sizes: [Vec<f64>; 2],
    /// The second side's weight over the first's, and the same for their sizes.
    weight_ratio: f64,
    size_ratio: f64,
    tests: usize,
    tests_of_large: usize,
}

impl Judge {
    fn new(sides: [&[Profile]; 2], whole_runs: Runs, basis: Basis) -> Self {
        // Whole runs do the same work however long they take, but a longer stretch of a running program holds more.
        let is_stretch = |profile: &Profile| profile.meta.is_stretch && profile.meta.has_times();
        let uses_rates = basis == Basis::Share && sides.into_iter().flatten().all(is_stretch);
        let size_of = |(profile, whole): (&Profile, &Part)| {
            whole.weight as f64 / if uses_rates { profile.meta.duration.as_secs_f64() } else { 1.0 }
        };
        let mut sizes: [Vec<f64>; 2] =
            [0, 1].map(|side| sides[side].iter().zip(&whole_runs[side]).map(size_of).collect());
        let [size_a, size_b] = sizes.each_ref().map(|runs| runs.iter().sum::<f64>() / runs.len() as f64);
        for size in sizes.iter_mut().flatten() {
            *size /= size_a;
        }
        let wholes = whole_runs.each_ref().map(|runs| Part::mean(runs.iter().map(|&whole| (whole, whole))));
        let [weight_a, weight_b] = whole_runs
            .each_ref()
            .map(|runs| runs.iter().map(|whole| whole.weight as f64).sum::<f64>() / runs.len() as f64);
        let weight_ratio = weight_b / weight_a;
        Self {
            basis,
            whole_runs,
            wholes,
            sizes,
            weight_ratio,
            size_ratio: size_b / size_a,
            tests: 0,
            tests_of_large: 0,
        }
    }

    fn means(&self, runs: &Runs) -> [Part; 2] {
        [0, 1].map(|side| Part::mean(runs[side].iter().copied().zip(self.whole_runs[side].iter().copied())))
    }

    fn spread(&self, runs: &Runs, basis: Basis) -> Option<Spread> {
        let figure = |(part, size): (&Part, &f64)| if basis == Basis::Share { part.share } else { part.share * size };
        Spread::of([0, 1].map(|side| runs[side].iter().zip(&self.sizes[side]).map(figure).collect()))
    }

    /// `made_whole` is the share of stacks that are whole only in the second side, and so may have gained a caller.
    fn change(&self, runs: &Runs, made_whole: f64) -> Change {
        let parts = self.means(runs);
        let chance = match is_large(parts) {
            true => FALSE_ALARMS_OF_LARGE / self.tests_of_large as f64,
            false => FALSE_ALARMS_OF_SMALL / self.tests as f64,
        };
        let is_beyond_noise = |growth: Growth, basis| {
            growth.is_beyond_noise(self.tests)
                && self.spread(runs, basis).is_none_or(|spread| spread.is_exceeded_by(growth.amount, chance))
        };
        let growth = match self.basis {
            Basis::Share => Growth::of_share(parts, self.wholes),
            Basis::Weight => Growth::of_weight(parts, self.wholes, self.weight_ratio),
        };
        let explained_by_cuts = made_whole.clamp(growth.amount.min(0.0), growth.amount.max(0.0));
        let unexplained = Growth { amount: growth.amount - explained_by_cuts, ..growth };
        // This only confirms a change that has stood out already, so the spread between runs is not asked again.
        let of_weight = Growth::of_weight(parts, self.wholes, self.size_ratio);
        Change {
            parts,
            points: points(growth.amount),
            is_beyond_noise: is_beyond_noise(growth, self.basis),
            certain_points: if is_beyond_noise(unexplained, self.basis) { points(unexplained.amount) } else { 0.0 },
            weight_points: if of_weight.is_beyond_noise(self.tests) { points(of_weight.amount) } else { 0.0 },
        }
    }

    fn whole_change(&self, unit: Unit) -> WholeChange {
        let growth = Growth::of_weight(self.wholes, self.wholes, self.size_ratio);
        let spread = self.spread(&self.whole_runs, Basis::Weight);
        // A run's time is measured, whereas other weights are only as exact as their samples are many.
        let is_beyond_sampling = unit == Unit::Nanoseconds || growth.is_beyond_noise(1);
        let is_beyond_spread = spread.is_none_or(|spread| spread.is_exceeded_by(growth.amount, FALSE_ALARMS_OF_WHOLE));
        WholeChange {
            percent: points(growth.amount),
            is_beyond_noise: is_beyond_sampling && is_beyond_spread,
            spread_percent: spread.map(|spread| points(spread.least_difference(FALSE_ALARMS_OF_WHOLE))),
        }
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

fn cut_share(runs: &[Profile]) -> f64 {
    let mut cut = 0.0;
    let mut all = 0.0;
    for (_, trace, total) in runs.iter().flat_map(Profile::traces) {
        all += total.weight as f64;
        if trace.cut.is_some() {
            cut += total.weight as f64;
        }
    }
    cut / all
}
