//! The differential flame graph: the second profile's shape, coloured by the table's changes in own weight.

use std::borrow::Cow;
use std::io::{self, Write};

use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;

use crate::analysis::diff::{Basis, Comparison, overlay};
use crate::base::text::printable;
use crate::format::Style;
use crate::format::expansion::check_spelled_out;
use crate::format::frames::{event_name, foldable};
use crate::format::svg::{MAX_HEIGHT, WORTH_SEEING, shown};
use crate::format::tree::{LEAST_HEIGHT, Tree};
use crate::{Profile, Unit};

/// Of the whole width. It doubles until the folded text is within [`MAX_TEXT`].
const MIN_WIDTH: f64 = 0.0005;
const MAX_TEXT: usize = 16 << 20;
/// inferno's colour scale overflows not far above this.
const MAX_WEIGHT: f64 = 1e16;
/// From ten seconds on, times are shown in milliseconds.
const LEAST_NANOSECONDS_FOR_MILLISECONDS: f64 = 1e10;
const ROOT: usize = 0;

/// Each function's change in own weight, in the second profile's weights.
type Changes<'a> = FxHashMap<Cow<'a, str>, f64>;

/// What the picture counts in. inferno takes whole numbers, and its `factor` would distort the changes that it shows.
struct CountUnit {
    name: String,
    /// The weight that counts as one.
    weight: f64,
}

impl CountUnit {
    fn choose(profile: &Profile, before: f64, after: f64) -> Self {
        let (name, weight) = match profile.unit() {
            Unit::Nanoseconds if after >= LEAST_NANOSECONDS_FOR_MILLISECONDS => ("ms", 1e6),
            Unit::Nanoseconds => ("µs", 1e3),
            Unit::Bytes => ("kB", 1e3),
            Unit::Events => (event_name(profile), 1.0),
            Unit::Samples => ("samples", 1.0),
        };
        let name = printable(name);
        if before.max(after) / weight > MAX_WEIGHT {
            return Self { name: format!("million {name}"), weight: weight * 1e6 };
        }
        Self { name: name.into_owned(), weight }
    }
}

pub(super) fn write(
    sides: [&[Profile]; 2],
    comparison: &Comparison,
    labels: &[String; 2],
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let start = sides[1][0].meta.start;
    let profiles = [overlay(sides[0], start)?, overlay(sides[1], start)?];
    for profile in &profiles {
        check_spelled_out(profile)?;
    }
    let trees = profiles.each_ref().map(|profile| Tree::new(profile, style));
    let [before, after] = trees.each_ref().map(|tree| tree.nodes[ROOT].total as f64);
    let unit = CountUnit::choose(&profiles[1], before, after);

    // What 100 points stand for, and what turns the first profile's weights into the second's.
    let runs_ratio = sides[1].len() as f64 / sides[0].len() as f64;
    let (whole, scale) = match comparison.basis {
        Basis::Share => (after, after / before),
        Basis::Weight => (before * runs_ratio, runs_ratio),
    };
    let mut changes = Changes::default();
    for row in &comparison.rows {
        if row.own.certain_points != 0.0 {
            changes.insert(foldable(row.name), row.own.points * (whole / 100.0));
        }
    }
    let lines = lines_that_fit(trees, scale, &changes, &unit);
    let mut options = options(comparison.basis, labels, style, unit);
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

fn options(basis: Basis, [a, b]: &[String; 2], style: &Style, unit: CountUnit) -> Options<'static> {
    let mut options = Options::default();
    options.title = printable(style.title.as_deref().unwrap_or("Differential Flame Graph")).into_owned();
    let measure = if basis == Basis::Weight { "weight" } else { "share" };
    options.subtitle = Some(format!(
        "{} → {}; widths are the second's; red: own {measure} grew beyond noise, blue: it shrank",
        printable(a),
        printable(b)
    ));
    options.count_name = unit.name;
    options.min_width = 0.0;
    options.direction = if style.svg.inverted { Direction::Inverted } else { Direction::Straight };
    options.text_truncate_direction = TextTruncateDirection::Right;
    // inferno then takes the lines unsorted, last first. It gives a frame the change of the first line that holds it.
    options.flame_chart = true;
    options
}

/// Leaves out narrow frames, and then deep ones, until the text is small enough.
fn lines_that_fit(mut trees: [Tree; 2], scale: f64, changes: &Changes, unit: &CountUnit) -> Vec<String> {
    let whole = trees[1].nodes[ROOT].total as f64;
    let mut least_weight = whole * MIN_WIDTH;
    let mut height = trees[1].height().min(MAX_HEIGHT);
    loop {
        if trees[1].height() > height {
            for tree in &mut trees {
                tree.shorten(height);
            }
        }
        let frame_changes = changes_by_frame(&trees, scale, changes);
        if let Some(lines) = lines(&trees[1], &frame_changes, unit, least_weight) {
            return lines;
        }
        if least_weight >= whole * WORTH_SEEING / 100.0 && height / 2 >= LEAST_HEIGHT {
            height /= 2;
        } else {
            least_weight *= 2.0;
        }
    }
}

/// The sums over one function's frames.
#[derive(Default)]
struct FrameSums {
    /// How far they moved in the direction of the function's change.
    movement: f64,
    own_weight: f64,
}

/// For each frame of the second tree, its part of its function's change. So the picture never contradicts the table,
/// and where the same callers can be found in the first tree, it also shows under which of them the change was.
fn changes_by_frame([before, after]: &[Tree; 2], scale: f64, changes: &Changes) -> Vec<f64> {
    let own = |tree: &Tree, node: usize| tree.nodes[node].own.unwrap_or(0) as f64;
    let frames = ROOT + 1..after.nodes.len();
    let counterparts = counterparts(before, after);

    let mut movements = vec![0.0; after.nodes.len()];
    let mut sums = FxHashMap::<&str, FrameSums>::default();
    for node in frames.clone() {
        let Some(change) = changes.get(after.text(node)) else { continue };
        let own_before = counterparts[node].map_or(0.0, |counterpart| own(before, counterpart) * scale);
        movements[node] = ((own(after, node) - own_before) * change.signum()).max(0.0);
        let sums = sums.entry(after.text(node)).or_default();
        sums.movement += movements[node];
        sums.own_weight += own(after, node);
    }

    let mut frame_changes = vec![0.0; after.nodes.len()];
    for node in frames {
        let Some(change) = changes.get(after.text(node)) else { continue };
        let sums = &sums[after.text(node)];
        if sums.movement > 0.0 {
            // The movements fall short of the change if some of its frames are gone, and those cannot be drawn.
            frame_changes[node] = change * movements[node] / sums.movement.max(change.abs());
        } else if sums.own_weight > 0.0 {
            frame_changes[node] = change * own(after, node) / sums.own_weight;
        }
    }
    frame_changes
}

/// For each frame of `after`, the one with the same callers in `before`.
fn counterparts(before: &Tree, after: &Tree) -> Vec<Option<usize>> {
    let mut counterparts = vec![None; after.nodes.len()];
    counterparts[ROOT] = Some(ROOT);
    for node in 0..after.nodes.len() {
        let Some(counterpart) = counterparts[node] else { continue };
        let mut others: FxHashMap<_, _> =
            before.children(counterpart).map(|child| (before.text(child), child)).collect();
        for child in after.children(node) {
            counterparts[child] = others.remove(after.text(child));
        }
        // A main thread is named after its program, and two builds are often kept under two names.
        if node == ROOT && others.len() == 1 {
            let unmatched: Vec<_> = after.children(node).filter(|&child| counterparts[child].is_none()).collect();
            if let [renamed] = unmatched[..] {
                counterparts[renamed] = others.into_values().next();
            }
        }
    }
    counterparts
}

/// `STACK BEFORE AFTER`, each caller ahead of its callees, unless that is too much text.
/// A frame takes on the width of its callees that are lighter than `least_weight`.
fn lines(tree: &Tree, changes: &[f64], unit: &CountUnit, least_weight: f64) -> Option<Vec<String>> {
    let count = |weight: f64| (weight / unit.weight).round() as u64;
    let mut lines = Vec::new();
    let mut size = 0;
    let mut stack = String::new();
    // Each node, with the length of its callers' text in `stack`.
    let mut pending = vec![(ROOT, 0)];
    while let Some((node, callers_length)) = pending.pop() {
        stack.truncate(callers_length);
        if callers_length > 0 {
            stack.push(';');
        }
        if node != ROOT {
            stack += &shown(tree.text(node));
        }
        let mut rest = tree.nodes[node].total;
        let mut callees: Vec<_> =
            tree.children(node).filter(|&child| tree.nodes[child].total as f64 >= least_weight).collect();
        callees.sort_unstable_by_key(|&child| tree.text(child));
        for &child in callees.iter().rev() {
            rest = rest.saturating_sub(tree.nodes[child].total);
            pending.push((child, stack.len()));
        }
        if rest > 0 || changes[node] != 0.0 {
            let label = if node == ROOT { "[narrow frames]" } else { &stack };
            let before = count(rest as f64 - changes[node]);
            let after = count(rest as f64);
            lines.push(format!("{label} {before} {after}"));
            size += stack.len();
        }
        if size > MAX_TEXT {
            return None;
        }
    }
    Some(lines)
}
