//! The differential flame graph: the second profile's shape, coloured by each frame's change in own weight.

use std::io::{self, Write};

use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;

use crate::format::Style;
use crate::format::frames::event_name;
use crate::format::svg::shown;
use crate::format::tree::Tree;
use crate::text::printable;
use crate::{Profile, Unit};

/// Of the whole width. It doubles until the folded text is within [`MAX_TEXT`].
const MIN_WIDTH: f64 = 0.0005;
const MAX_TEXT: usize = 16 << 20;
/// inferno's colour scale overflows not far above this.
const MAX_WEIGHT: f64 = 1e16;

pub(super) fn write(profiles: &[Profile; 2], style: &Style, absolute: bool, out: &mut dyn Write) -> io::Result<()> {
    let trees = profiles.each_ref().map(|profile| Tree::new(profile, style));
    let [before, after] = trees.each_ref().map(|tree| tree.nodes[0].total as f64);
    // inferno takes whole numbers, and its `factor` would distort the changes that it shows.
    let (unit, parts) = match profiles[1].unit() {
        Unit::Nanoseconds if after >= 1e10 => ("ms", 1e6),
        Unit::Nanoseconds => ("µs", 1e3),
        Unit::Events => (event_name(&profiles[1]), 1.0),
        Unit::Samples => ("samples", 1.0),
    };
    let (prefix, parts) = if before.max(after) / parts > MAX_WEIGHT { ("million ", parts * 1e6) } else { ("", parts) };
    let scales = [if absolute { 1.0 } else { after / before } / parts, 1.0 / parts];
    let mut least = after * MIN_WIDTH;
    let lines = loop {
        match lines(&trees, scales, least) {
            Some(lines) => break lines,
            None => least *= 2.0,
        }
    };

    let mut options = Options::default();
    options.title = printable(style.title.as_deref().unwrap_or("Differential Flame Graph")).into_owned();
    let measure = if absolute { "weight" } else { "share" };
    options.subtitle = Some(format!("widths are B's; red: own {measure} grew, blue: it shrank"));
    options.count_name = format!("{prefix}{}", printable(unit));
    options.min_width = 0.0;
    options.direction = if style.svg.inverted { Direction::Inverted } else { Direction::Straight };
    options.text_truncate_direction = TextTruncateDirection::Right;
    // inferno then takes the lines unsorted, last first. It gives a frame the change of the first line that holds it.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

/// `STACK BEFORE AFTER`, each caller ahead of its callees, unless that is too much text.
/// A frame takes on the weight of its callees that are lighter than `least`, or gone.
fn lines([before, after]: &[Tree; 2], scales: [f64; 2], least: f64) -> Option<Vec<String>> {
    let (mut lines, mut size, mut stack) = (Vec::new(), 0, String::new());
    let mut pending = vec![(Some(0), 0, 0)];
    while let Some((twin, node, length)) = pending.pop() {
        stack.truncate(length);
        if node != 0 {
            stack.extend([if length > 0 { ";" } else { "" }, &shown(after.text(node))]);
        }
        let twins: FxHashMap<_, _> =
            twin.into_iter().flat_map(|twin| before.children(twin)).map(|child| (before.text(child), child)).collect();
        let weight_before = |twin: Option<usize>| twin.map_or(0, |twin| before.nodes[twin].total);
        let mut rest = [weight_before(twin), after.nodes[node].total];
        let mut callees: Vec<_> =
            after.children(node).filter(|&child| after.nodes[child].total as f64 >= least).collect();
        callees.sort_unstable_by_key(|&child| after.text(child));
        for &child in callees.iter().rev() {
            let twin = twins.get(after.text(child)).copied();
            rest = [rest[0].saturating_sub(weight_before(twin)), rest[1].saturating_sub(after.nodes[child].total)];
            pending.push((twin, child, stack.len()));
        }
        if rest[1] > 0 || (rest[0] > 0 && node != 0) {
            let [was, is] = [0, 1].map(|side| (rest[side] as f64 * scales[side]).round() as u64);
            lines.push(format!("{} {was} {is}", if node == 0 { "[narrow frames]" } else { &stack }));
            size += stack.len();
        }
        if size > MAX_TEXT {
            return None;
        }
    }
    Some(lines)
}
