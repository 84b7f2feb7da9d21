//! Lays out tables of figures and names.

use std::borrow::Cow;

use super::shorten::shorten;
use crate::Unit;
use crate::analysis::ranking::FunctionWeight;
use crate::analysis::ratios::{Ratio, RatioKind};
use crate::base::text::{self, percent};

const COLUMN_GAP: &str = "  ";
/// However narrow the terminal is, names get this many characters.
const LEAST_NAME_WIDTH: usize = 16;
const LONGEST_EVENT_IN_HEADING: usize = 32;

/// A weight in its unit, such as `1.25 s` or `12,345`.
pub(crate) fn amount(weight: u64, unit: Unit) -> String {
    match unit {
        Unit::Nanoseconds => text::time_weight(weight),
        Unit::Bytes => text::size(weight),
        Unit::Events | Unit::Samples => text::count(weight),
    }
}

/// `part` as a percentage of `whole`, such as `12.5%`.
pub(crate) fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", percent(part, whole))
}

struct Row {
    figures: Vec<String>,
    name: String,
}

/// Lines of right-aligned figures, each followed by a name.
pub(crate) struct Table {
    /// The first is the heading.
    rows: Vec<Row>,
    column_count: usize,
}

impl Table {
    pub fn new(figure_headings: &[&str], name_heading: &str) -> Self {
        let mut table = Self { rows: Vec::new(), column_count: figure_headings.len() };
        table.push(figure_headings.iter().map(ToString::to_string), name_heading);
        table
    }

    /// Figures that have no heading are left out.
    pub fn push(&mut self, figures: impl IntoIterator<Item = String>, name: &str) {
        let figures = figures.into_iter().take(self.column_count).collect();
        self.rows.push(Row { figures, name: name.into() });
    }

    /// `fit` makes each name printable, and short enough for `width` if there is one.
    pub fn render(&self, width: Option<usize>, fit: fn(&str, usize) -> Cow<'_, str>) -> String {
        let mut widths = vec![0; self.column_count];
        for row in &self.rows {
            for (width, figure) in widths.iter_mut().zip(&row.figures) {
                *width = figure.chars().count().max(*width);
            }
        }
        let figures_width = widths.iter().sum::<usize>() + COLUMN_GAP.len() * self.column_count;
        let name_width = match width {
            Some(width) => width.saturating_sub(figures_width).max(LEAST_NAME_WIDTH),
            None => usize::MAX,
        };

        let mut text = String::new();
        for row in &self.rows {
            let mut line = String::new();
            for (figure, width) in row.figures.iter().zip(&widths) {
                line += &format!("{figure:>width$}{COLUMN_GAP}");
            }
            line += &fit(&row.name, name_width);
            text += line.trim_end_matches(' ');
            text.push('\n');
        }
        text
    }
}

/// A line for each function, with its own and total weight as shares of `whole` and in `unit`, and its `ratios`.
pub(crate) fn functions(
    rows: &[FunctionWeight],
    whole: u64,
    unit: Unit,
    ratios: &[Ratio],
    width: Option<usize>,
) -> String {
    let ratio_headings: Vec<_> = ratios.iter().map(ratio_heading).collect();
    let mut headings = vec!["self", "", "total", ""];
    headings.extend(ratio_headings.iter().map(String::as_str));
    if rows.iter().any(|row| row.off_cpu > 0) {
        headings.push("off CPU");
    }
    let mut table = Table::new(&headings, "function");
    for row in rows {
        let mut figures =
            vec![share(row.own, whole), amount(row.own, unit), share(row.total, whole), amount(row.total, unit)];
        figures.extend(ratios.iter().map(|ratio| ratio_of(row, ratio).unwrap_or_default()));
        figures.push(amount(row.off_cpu, unit));
        table.push(figures, row.name);
    }
    table.render(width, shorten)
}

fn ratio_heading(ratio: &Ratio) -> String {
    let event = shorten(&ratio.event, LONGEST_EVENT_IN_HEADING);
    match ratio.kind {
        RatioKind::PerCycle => "insn/cycle".into(),
        RatioKind::Share => event.into(),
        RatioKind::PerSecond => format!("{event}/s"),
    }
}

fn ratio_of(row: &FunctionWeight, ratio: &Ratio) -> Option<String> {
    let value = *ratio.by_function.get(&row.function?)?;
    Some(match ratio.kind {
        RatioKind::PerCycle => format!("{value:.2}"),
        RatioKind::Share => format!("{:.1}%", 100.0 * value),
        RatioKind::PerSecond => text::count(value.round() as u64),
    })
}
