//! The differential flame graph: the second profile's shape, coloured by the table's changes in own weight.

use std::borrow::Cow;
use std::io::{self, Write};

use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;

use super::compare::Comparison;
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

pub(super) fn write(
    profiles: &[Profile; 2],
    comparison: &Comparison,
    [a, b]: &[String; 2],
    style: &Style,
    absolute: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    profiles.iter().try_for_each(check_spelled_out)?;
    let mut trees = profiles.each_ref().map(|profile| Tree::new(profile, style));
    let [before, after] = trees.each_ref().map(|tree| tree.nodes[0].total as f64);
    // inferno takes whole numbers, and its `factor` would distort the changes that it shows.
    let (unit, parts) = match profiles[1].unit() {
        Unit::Nanoseconds if after >= 1e10 => ("ms", 1e6),
        Unit::Nanoseconds => ("µs", 1e3),
        Unit::Events => (event_name(&profiles[1]), 1.0),
        Unit::Samples => ("samples", 1.0),
    };
    let (prefix, parts) = if before.max(after) / parts > MAX_WEIGHT { ("million ", parts * 1e6) } else { ("", parts) };
    let point = if absolute { before } else { after } / 100.0;
    let certain = comparison.rows.iter().filter(|row| row.own.certain_points != 0.0);
    let by_function = certain.map(|row| (foldable(row.name), row.own.points * point)).collect();
    let scale = if absolute { 1.0 } else { after / before };
    let mut least = after * MIN_WIDTH;
    let mut height = trees[1].height().min(MAX_HEIGHT);
    let lines = loop {
        if trees[1].height() > height {
            trees.iter_mut().for_each(|tree| tree.shorten(height));
        }
        match lines(&trees[1], &share_out(&trees, scale, &by_function), parts, least) {
            Some(lines) => break lines,
            None if least >= after * WORTH_SEEING / 100.0 && height / 2 >= LEAST_HEIGHT => height /= 2,
            None => least *= 2.0,
        }
    };

    let mut options = Options::default();
    options.title = printable(style.title.as_deref().unwrap_or("Differential Flame Graph")).into_owned();
    let measure = if absolute { "weight" } else { "share" };
    options.subtitle = Some(format!(
        "{} → {}; widths are the second's; red: own {measure} grew beyond noise, blue: it shrank",
        printable(a),
        printable(b)
    ));
    options.count_name = format!("{prefix}{}", printable(unit));
    options.min_width = 0.0;
    options.direction = if style.svg.inverted { Direction::Inverted } else { Direction::Straight };
    options.text_truncate_direction = TextTruncateDirection::Right;
    // inferno then takes the lines unsorted, last first. It gives a frame the change of the first line that holds it.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

/// For each frame of the second tree, its part of its function's change. So the picture never contradicts the table,
/// and where the same callers can be found in the first tree, it also shows under which of them the change was.
fn share_out([before, after]: &[Tree; 2], scale: f64, by_function: &FxHashMap<Cow<'_, str>, f64>) -> Vec<f64> {
    let own = |tree: &Tree, node: usize| tree.nodes[node].own.unwrap_or(0) as f64;
    let twins = twins(before, after);
    let mut claims = vec![0.0; after.nodes.len()];
    // For each function, the sum of its frames' claims and that of their own weights.
    let mut sums = FxHashMap::<&str, (f64, f64)>::default();
    for node in 1..after.nodes.len() {
        let Some(change) = by_function.get(after.text(node)) else { continue };
        let growth = own(after, node) - twins[node].map_or(0.0, |twin| own(before, twin) * scale);
        claims[node] = (growth * change.signum()).max(0.0);
        let (claimed, weight) = sums.entry(after.text(node)).or_default();
        *claimed += claims[node];
        *weight += own(after, node);
    }
    let part = |node: usize| {
        let (change, (claimed, weight)) = (by_function.get(after.text(node))?, *sums.get(after.text(node))?);
        Some(match () {
            // The claims fall short if some of its frames are gone, and those cannot be drawn.
            _ if claimed > 0.0 => change * claims[node] / claimed.max(change.abs()),
            _ if weight > 0.0 => change * own(after, node) / weight,
            _ => 0.0,
        })
    };
    (0..after.nodes.len()).map(|node| if node == 0 { 0.0 } else { part(node).unwrap_or(0.0) }).collect()
}

/// For each frame of `after`, the one with the same callers in `before`.
fn twins(before: &Tree, after: &Tree) -> Vec<Option<usize>> {
    let mut twins = vec![None; after.nodes.len()];
    twins[0] = Some(0);
    for node in 0..after.nodes.len() {
        let Some(twin) = twins[node] else { continue };
        let mut others: FxHashMap<_, _> = before.children(twin).map(|child| (before.text(child), child)).collect();
        for child in after.children(node) {
            twins[child] = others.remove(after.text(child));
        }
        // A main thread is named after its program, and two builds are often kept under two names.
        let unmatched: Vec<_> = after.children(node).filter(|&child| node == 0 && twins[child].is_none()).collect();
        if let ([renamed], 1) = (&unmatched[..], others.len()) {
            twins[*renamed] = others.into_values().next();
        }
    }
    twins
}

/// `STACK BEFORE AFTER` in units of `parts`, each caller ahead of its callees, unless that is too much text.
/// A frame takes on the width of its callees that are lighter than `least`.
fn lines(tree: &Tree, changes: &[f64], parts: f64, least: f64) -> Option<Vec<String>> {
    let (mut lines, mut size, mut stack) = (Vec::new(), 0, String::new());
    let mut pending = vec![(0, 0)];
    while let Some((node, length)) = pending.pop() {
        stack.truncate(length);
        if node != 0 {
            stack.extend([if length > 0 { ";" } else { "" }, &shown(tree.text(node))]);
        }
        let mut rest = tree.nodes[node].total;
        let mut callees: Vec<_> =
            tree.children(node).filter(|&child| tree.nodes[child].total as f64 >= least).collect();
        callees.sort_unstable_by_key(|&child| tree.text(child));
        for &child in callees.iter().rev() {
            rest = rest.saturating_sub(tree.nodes[child].total);
            pending.push((child, stack.len()));
        }
        if rest > 0 || changes[node] != 0.0 {
            let [was, is] = [rest as f64 - changes[node], rest as f64].map(|weight| (weight / parts).round() as u64);
            lines.push(format!("{} {was} {is}", if node == 0 { "[narrow frames]" } else { &stack }));
            size += stack.len();
        }
        if size > MAX_TEXT {
            return None;
        }
    }
    Some(lines)
}
