//! A flame graph, drawn by inferno from only the frames that are wide enough to see.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options};

use super::Style;
use super::frames::{event_name, foldable};
use super::tree::{LEAST_HEIGHT, LEFT_OUT, Tree};
use crate::base::text::printable;
use crate::profile::TRUNCATED;
use crate::profile::tables::ModuleKind;
use crate::{Profile, State, Unit};

/// In percent, as inferno has it.
const DEFAULT_MIN_WIDTH: f64 = 0.01;
/// A picture that is too large loses the middle of its deepest stacks sooner than a frame of this width.
pub(crate) const WORTH_SEEING: f64 = 1.0;
/// The most frames that are drawn on top of each other.
pub(crate) const MAX_HEIGHT: usize = 1024;
/// Unless a minimum width is given, it rises until the picture is within these: a larger one is slow to make and open.
const USUAL: Size = Size { frames: 4000, text: 4 << 20 };
const LARGEST: Size = Size { frames: 1_000_000, text: 512 << 20 };
/// The most bytes of a name that are shown.
const MAX_NAME: usize = 4096;

const KERNEL: Color = Color { r: 90, g: 190, b: 130 };
const GREY: Color = Color { r: 190, g: 190, b: 190 };
const SPAN: Color = Color { r: 130, g: 210, b: 215 };
const STATES: [(State, Color, &str); 4] = [
    (State::Blocked, Color { r: 110, g: 150, b: 240 }, "blue: blocked"),
    (State::Preempted, Color { r: 190, g: 130, b: 230 }, "purple: preempted"),
    (State::Kernel, KERNEL, "green: kernel"),
    (State::Unsampled, GREY, "grey: unsampled"),
];

#[derive(Default)]
struct Size {
    frames: usize,
    /// The bytes of folded text that inferno has to read.
    text: usize,
}

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let title = printable(style.title.as_deref().unwrap_or("Flame Graph"));
    let mut tree = Tree::new(profile, style);
    let total = tree.nodes[0].total;
    if total == 0 {
        return write_empty(&title, style.svg.width.unwrap_or(1200), out);
    }
    let limit = if style.svg.min_width.is_some() { LARGEST } else { USUAL };
    let asked = style.svg.min_width.unwrap_or(DEFAULT_MIN_WIDTH);
    let weight_at = |percent: f64| ((total as f64 * percent / 100.0).ceil() as u64).clamp(1, total);
    let mut min_width = asked;
    let mut height = tree.height();
    let is_shortened = |tree: &Tree| tree.labels.texts().iter().any(|text| text == LEFT_OUT);
    if height > MAX_HEIGHT {
        height = MAX_HEIGHT;
        tree.shorten(height);
    }
    while min_width < 100.0 && !fits(&tree, weight_at(min_width), &limit) {
        if min_width >= WORTH_SEEING && height / 2 >= LEAST_HEIGHT {
            height /= 2;
            tree.shorten(height);
        } else {
            min_width = (min_width * 1.5).clamp(0.001, 100.0);
        }
    }
    let least = weight_at(min_width);
    let drawn = || (1..tree.nodes.len()).filter(|&node| tree.nodes[node].total >= least);

    let mut colors = PaletteMap::default();
    let mut notes = color_frames(profile, &tree, drawn(), &mut colors);
    if min_width > asked {
        notes.push(format!("frames under {min_width:.3}% are not drawn"));
    }
    if is_shortened(&tree) {
        notes.push(format!("stacks of over {height} frames are shortened"));
    }
    // inferno shows whole numbers, so take the largest unit in which no frame rounds to nothing.
    let narrowest = drawn().map(|node| tree.nodes[node].total).min().unwrap_or(total);
    let (unit, parts) = match (tree.scale.unit, narrowest) {
        (Unit::Nanoseconds, 1_000_000..) => ("ms", 1_000_000),
        (Unit::Nanoseconds, 1_000..) => ("µs", 1_000),
        (Unit::Nanoseconds, _) => ("ns", 1),
        (Unit::Events, _) => (event_name(profile), 1),
        (Unit::Samples, _) => ("samples", tree.scale.parts),
    };

    let mut options = Options::default();
    options.title = title.into_owned();
    options.subtitle = (!notes.is_empty()).then(|| notes.join(", "));
    options.count_name = printable(unit).into_owned();
    options.factor = 1.0 / parts as f64;
    options.image_width = style.svg.width;
    options.min_width = min_width.min(99.0) * 0.999;
    options.direction = if style.svg.inverted { Direction::Inverted } else { Direction::Straight };
    options.colors = style.svg.palette.as_deref().unwrap_or("hot").parse().map_err(io::Error::other)?;
    options.hash = style.svg.hash;
    options.deterministic = true;
    options.palette_map = Some(&mut colors);
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    // This has inferno take the lines in the order given, last first, and spares it a sort.
    options.flame_chart = true;
    let (text, ends) = lines(&tree, least);
    let lines = ends.windows(2).map(|ends| &text[ends[0]..ends[1]]);
    flamegraph::from_lines(&mut options, lines, out)
}

fn fits(tree: &Tree, least: u64, limit: &Size) -> bool {
    let mut size = Size::default();
    let mut pending = vec![(0, 0)];
    while let Some((node, length)) = pending.pop() {
        let mut rest = tree.nodes[node].total;
        for child in tree.children(node).filter(|&child| tree.nodes[child].total >= least) {
            rest = rest.saturating_sub(tree.nodes[child].total);
            pending.push((child, length + tree.text(child).len().min(MAX_NAME) + 1));
        }
        size.frames += 1;
        size.text += if rest > 0 { length } else { 0 };
        if size.frames > limit.frames || size.text > limit.text {
            return false;
        }
    }
    true
}

/// Folded lines from right to left, and where each ends. A frame takes on the weight of callees that are not drawn.
fn lines(tree: &Tree, least: u64) -> (String, Vec<usize>) {
    let (mut text, mut ends, mut line) = (String::with_capacity(USUAL.text), vec![0], String::new());
    let mut pending = vec![(0, 0)];
    while let Some((node, after)) = pending.pop() {
        line.truncate(after);
        if node != 0 {
            line.extend([if after > 0 { ";" } else { "" }, &shown(tree.text(node))]);
        }
        let first = pending.len();
        let children = tree.children(node).filter(|&child| tree.nodes[child].total >= least);
        pending.extend(children.map(|child| (child, line.len())));
        pending[first..].sort_unstable_by_key(|&(child, _)| tree.text(child));
        let drawn = pending[first..].iter().fold(0u64, |sum, &(child, _)| sum.saturating_add(tree.nodes[child].total));
        let rest = tree.nodes[node].total - drawn;
        if rest > 0 {
            let _ = write!(text, "{} {rest}", if node == 0 { "[narrow frames]" } else { &line });
            ends.push(text.len());
        }
    }
    (text, ends)
}

/// inferno trims lines, takes `# ` for a comment, and takes a number at the end of a name for a second weight.
pub(crate) fn shown(name: &str) -> Cow<'_, str> {
    let name = name[..name.floor_char_boundary(MAX_NAME)].trim();
    let ends_in_number = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(' ');
    match name {
        "" => "[unnamed]".into(),
        "#" => "#\u{200b}".into(),
        _ if ends_in_number || name.starts_with("# ") => name.replace(' ', "\u{a0}").into(),
        _ => name.into(),
    }
}

/// Gives markers and kernel functions their colours, and returns the key to those that are drawn.
fn color_frames(
    profile: &Profile,
    tree: &Tree,
    drawn: impl Iterator<Item = usize>,
    colors: &mut PaletteMap,
) -> Vec<String> {
    let tables = &profile.tables;
    let in_kernel = tables.locations.rows().filter(|at| tables.modules[at.module].kind == ModuleKind::Kernel);
    let kernel_names: rustc_hash::FxHashSet<_> =
        in_kernel.flat_map(|at| &at.frames).map(|frame| foldable(&tables.functions[frame.function])).collect();
    let mut is_drawn = [false; STATES.len()];
    let mut is_done = vec![false; tree.labels.texts().len()];
    for node in drawn.filter(|&node| !std::mem::replace(&mut is_done[tree.nodes[node].label.0 as usize], true)) {
        let name = tree.text(node);
        let marker = if kernel_names.contains(name) { State::Kernel.marker() } else { Some(name) };
        if let Some(at) = STATES.iter().position(|row| row.0.marker() == marker) {
            is_drawn[at] = true;
            colors.insert(shown(name), STATES[at].1);
        } else if name == TRUNCATED || name == LEFT_OUT {
            colors.insert(name, GREY);
        } else if name.starts_with("[span:") {
            colors.insert(shown(name), SPAN);
        }
    }
    STATES.iter().zip(is_drawn).filter(|(_, is_drawn)| *is_drawn).map(|(row, _)| row.2.to_owned()).collect()
}

/// inferno treats a profile with no samples as an error.
fn write_empty(title: &str, width: usize, out: &mut dyn Write) -> io::Result<()> {
    let title = title.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="80" font-family="monospace" text-anchor="middle">
<rect width="100%" height="100%" fill="#eeeeee"/>
<text x="50%" y="24" font-size="17">{title}</text>
<text x="50%" y="56" font-size="12">no samples</text>
</svg>"##
    )
}
