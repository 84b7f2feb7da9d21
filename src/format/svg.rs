//! A flame graph, drawn by inferno from only the frames that are wide enough to see.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options};
use rustc_hash::FxHashSet;

use super::frames::{event_name, foldable};
use super::style::Style;
use super::tree::{LEAST_HEIGHT, LEFT_OUT, ROOT, Tree};
use crate::base::text::printable;
use crate::profile::tables::ModuleKind;
use crate::profile::{BORROWED, Profile, State, TRUNCATED, UNCERTAIN, Unit};

/// In percent, as inferno has it.
const DEFAULT_MIN_WIDTH: f64 = 0.01;
/// A picture that is too large loses the middle of its deepest stacks sooner than a frame of this width.
pub(crate) const WORTH_SEEING: f64 = 1.0;
/// The most frames that are drawn on top of each other.
pub(crate) const MAX_HEIGHT: usize = 1024;
/// Unless a minimum width is given, it rises until the picture is within these: a larger one is slow to make and open.
const USUAL: Size = Size { frames: 4000, text: 4 << 20 };
const LARGEST: Size = Size { frames: 1_000_000, text: 512 << 20 };
/// The minimum width rises by this factor at each try.
const WIDTH_STEP: f64 = 1.5;
/// In percent. A minimum width of 0 rises to this, since multiplying would not raise it.
const LEAST_RAISED_WIDTH: f64 = 0.001;
/// The most bytes of a name that are shown.
const MAX_NAME: usize = 4096;
/// In pixels, as inferno has it.
const DEFAULT_IMAGE_WIDTH: usize = 1200;

const GREY: Color = Color { r: 190, g: 190, b: 190 };
const SPAN: Color = Color { r: 130, g: 210, b: 215 };

/// A colour that the key under the title explains.
struct KeyRow {
    marker: Option<&'static str>,
    color: Color,
    text: &'static str,
}

fn key_rows() -> [KeyRow; 6] {
    let row = |marker, color, text| KeyRow { marker, color, text };
    [
        row(State::Blocked.marker(), Color { r: 110, g: 150, b: 240 }, "blue: blocked"),
        row(State::Preempted.marker(), Color { r: 190, g: 130, b: 230 }, "purple: preempted"),
        row(State::Kernel.marker(), Color { r: 90, g: 190, b: 130 }, "green: kernel"),
        row(State::Unsampled.marker(), GREY, "grey: unsampled"),
        row(Some(BORROWED), Color { r: 195, g: 215, b: 250 }, "pale blue: stack of a similar wait"),
        row(Some(UNCERTAIN), Color { r: 245, g: 170, b: 210 }, "pink: records were lost"),
    ]
}

#[derive(Default)]
struct Size {
    frames: usize,
    /// The bytes of folded text that inferno has to read.
    text: usize,
}

/// What is left out of a picture to keep it small.
struct Pruning {
    /// In percent. Narrower frames are not drawn.
    min_width: f64,
    /// The weight of a frame of that width.
    min_weight: u64,
    /// What the picture tells its reader about this.
    notes: Vec<String>,
}

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let title = printable(style.title.as_deref().unwrap_or("Flame Graph"));
    let mut tree = Tree::new(profile, style);
    if tree.nodes[ROOT].total == 0 {
        return write_empty(&title, style.svg.width.unwrap_or(DEFAULT_IMAGE_WIDTH), out);
    }
    let pruning = prune(&mut tree, style.svg.min_width);
    let drawn: Vec<usize> =
        (1..tree.nodes.len()).filter(|&node| tree.nodes[node].total >= pruning.min_weight).collect();

    let mut colors = PaletteMap::default();
    let mut notes = color_frames(profile, &tree, &drawn, &mut colors);
    notes.extend(pruning.notes);
    let (unit, weight_of_unit) = display_unit(profile, &tree, &drawn);

    let mut options = Options::default();
    options.title = title.into_owned();
    if !notes.is_empty() {
        options.subtitle = Some(notes.join(", "));
    }
    options.count_name = printable(unit).into_owned();
    options.factor = 1.0 / weight_of_unit as f64;
    options.image_width = style.svg.width;
    // A little under our own limit, so that inferno's rounding drops none of the frames that we kept.
    options.min_width = pruning.min_width.min(99.0) * 0.999;
    options.direction = if style.svg.inverted { Direction::Inverted } else { Direction::Straight };
    options.colors = style.svg.palette.as_deref().unwrap_or("hot").parse().map_err(io::Error::other)?;
    options.hash = style.svg.hash;
    options.deterministic = true;
    options.palette_map = Some(&mut colors);
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    // This has inferno take the lines in the order given, last first, and spares it a sort.
    options.flame_chart = true;

    let folded = FoldedLines::of(&tree, pruning.min_weight);
    flamegraph::from_lines(&mut options, folded.lines(), out)
}

/// Shortens the tree's deepest stacks and raises the minimum width, until the picture is small enough.
fn prune(tree: &mut Tree, asked_width: Option<f64>) -> Pruning {
    let limit = if asked_width.is_some() { LARGEST } else { USUAL };
    let asked_width = asked_width.unwrap_or(DEFAULT_MIN_WIDTH);
    let total = tree.nodes[ROOT].total;
    let weight_at = |percent: f64| ((total as f64 * percent / 100.0).ceil() as u64).clamp(1, total);

    let mut height = tree.height();
    if height > MAX_HEIGHT {
        height = MAX_HEIGHT;
        tree.shorten(height);
    }
    let mut min_width = asked_width;
    while min_width < 100.0 && !fits(tree, weight_at(min_width), &limit) {
        if min_width >= WORTH_SEEING && height / 2 >= LEAST_HEIGHT {
            height /= 2;
            tree.shorten(height);
        } else {
            min_width = (min_width * WIDTH_STEP).clamp(LEAST_RAISED_WIDTH, 100.0);
        }
    }

    let mut notes = Vec::new();
    if min_width > asked_width {
        notes.push(format!("frames under {min_width:.3}% are not drawn"));
    }
    if tree.labels.texts().iter().any(|text| text == LEFT_OUT) {
        notes.push(format!("stacks of over {height} frames are shortened"));
    }
    Pruning { min_width, min_weight: weight_at(min_width), notes }
}

/// The unit's name, and the weight that makes one.
///
/// inferno shows whole numbers, so this is the largest unit in which no frame rounds to nothing.
fn display_unit<'a>(profile: &'a Profile, tree: &Tree, drawn: &[usize]) -> (&'a str, u64) {
    let narrowest = drawn.iter().map(|&node| tree.nodes[node].total).min().unwrap_or(tree.nodes[ROOT].total);
    match tree.scale.unit {
        Unit::Nanoseconds if narrowest >= 1_000_000 => ("ms", 1_000_000),
        Unit::Nanoseconds if narrowest >= 1_000 => ("µs", 1_000),
        Unit::Nanoseconds => ("ns", 1),
        Unit::Bytes if narrowest >= 1_000 => ("kB", 1_000),
        Unit::Bytes => ("bytes", 1),
        Unit::Events => (event_name(profile), 1),
        Unit::Samples => ("samples", tree.scale.parts),
    }
}

fn drawn_children(tree: &Tree, node: usize, min_weight: u64) -> impl Iterator<Item = usize> {
    tree.children(node).filter(move |&child| tree.nodes[child].total >= min_weight)
}

fn fits(tree: &Tree, min_weight: u64, limit: &Size) -> bool {
    let mut size = Size::default();
    // Each is a node, and the length of the folded line that ends in it.
    let mut pending = vec![(ROOT, 0)];
    while let Some((node, line_length)) = pending.pop() {
        let mut own_weight = tree.nodes[node].total;
        for child in drawn_children(tree, node, min_weight) {
            own_weight = own_weight.saturating_sub(tree.nodes[child].total);
            pending.push((child, line_length + tree.text(child).len().min(MAX_NAME) + 1));
        }
        size.frames += 1;
        if own_weight > 0 {
            size.text += line_length;
        }
        if size.frames > limit.frames || size.text > limit.text {
            return false;
        }
    }
    true
}

/// inferno's input: the folded lines of the picture, from right to left.
struct FoldedLines {
    text: String,
    /// Where in `text` each line begins, and where the last one ends.
    bounds: Vec<usize>,
}

impl FoldedLines {
    /// A frame takes on the weight of its callees that are not drawn.
    fn of(tree: &Tree, min_weight: u64) -> Self {
        let mut text = String::with_capacity(USUAL.text);
        let mut bounds = vec![0];
        let mut line = String::new();
        // Each is a node, and the length of its callers' part of the line.
        let mut pending = vec![(ROOT, 0)];
        while let Some((node, callers_length)) = pending.pop() {
            line.truncate(callers_length);
            if callers_length > 0 {
                line.push(';');
            }
            if node != ROOT {
                line.push_str(&shown(tree.text(node)));
            }

            let first_child = pending.len();
            let mut own_weight = tree.nodes[node].total;
            for child in drawn_children(tree, node, min_weight) {
                own_weight = own_weight.saturating_sub(tree.nodes[child].total);
                pending.push((child, line.len()));
            }
            pending[first_child..].sort_unstable_by_key(|&(child, _)| tree.text(child));

            if own_weight > 0 {
                let stack = if node == ROOT { "[narrow frames]" } else { &line };
                write!(text, "{stack} {own_weight}").expect("writing to a String cannot fail");
                bounds.push(text.len());
            }
        }
        Self { text, bounds }
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.bounds.windows(2).map(|bounds| &self.text[bounds[0]..bounds[1]])
    }
}

/// A name that inferno reads whole.
///
/// It trims lines, takes `# ` for a comment, and takes a number at the end of a name for a second weight.
pub(crate) fn shown(name: &str) -> Cow<'_, str> {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    const HASH_AND_ZERO_WIDTH_SPACE: &str = "#\u{200b}";
    let name = name[..name.floor_char_boundary(MAX_NAME)].trim();
    let ends_in_number = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(' ');
    if name.is_empty() {
        "[unnamed]".into()
    } else if name == "#" {
        HASH_AND_ZERO_WIDTH_SPACE.into()
    } else if ends_in_number || name.starts_with("# ") {
        name.replace(' ', NO_BREAK_SPACE).into()
    } else {
        name.into()
    }
}

/// Gives markers and kernel functions their colours, and returns the key to those that are drawn.
fn color_frames(profile: &Profile, tree: &Tree, drawn: &[usize], colors: &mut PaletteMap) -> Vec<String> {
    let kernel_names = kernel_function_names(profile);
    let key = key_rows();
    let mut is_row_used = vec![false; key.len()];
    let mut labels_seen = FxHashSet::default();
    for &node in drawn {
        if !labels_seen.insert(tree.nodes[node].label) {
            continue;
        }
        let name = tree.text(node);
        let marker = if kernel_names.contains(name) { State::Kernel.marker() } else { Some(name) };
        if let Some(row) = key.iter().position(|row| row.marker == marker) {
            is_row_used[row] = true;
            colors.insert(shown(name), key[row].color);
        } else if name == TRUNCATED || name == LEFT_OUT {
            colors.insert(name, GREY);
        } else if name.starts_with("[span:") {
            colors.insert(shown(name), SPAN);
        }
    }

    let mut texts = Vec::new();
    for (row, is_used) in key.iter().zip(is_row_used) {
        if is_used {
            texts.push(row.text.to_owned());
        }
    }
    texts
}

fn kernel_function_names(profile: &Profile) -> FxHashSet<Cow<'_, str>> {
    let tables = &profile.tables;
    let mut names = FxHashSet::default();
    for location in tables.locations.rows() {
        if tables.modules[location.module].kind == ModuleKind::Kernel {
            names.extend(location.frames.iter().map(|frame| foldable(&tables.functions[frame.function])));
        }
    }
    names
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
