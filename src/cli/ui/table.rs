//! Lays out tables of figures and names.

use std::borrow::Cow;

use super::shorten::shorten;
use crate::Unit;
use crate::analysis::ranking::FunctionWeight;
use crate::base::text::{self, percent};

const COLUMN_GAP: &str = "  ";
/// However narrow the terminal is, names get this many characters.
const LEAST_NAME_WIDTH: usize = 16;

/// A weight in its unit, such as `1.25 s` or `12,345`.
pub(crate) fn amount(weight: u64, unit: Unit) -> String {
    if unit == Unit::Nanoseconds { text::time_weight(weight) } else { text::count(weight) }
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

/// A line for each function, with its own and total weight as shares of `whole` and in `unit`.
pub(crate) fn functions(rows: &[FunctionWeight], whole: u64, unit: Unit, width: Option<usize>) -> String {
    let mut headings = vec!["self", "", "total", ""];
    if rows.iter().any(|row| row.off_cpu > 0) {
        headings.push("off CPU");
    }
    let mut table = Table::new(&headings, "function");
    for row in rows {
        let figures = [
            share(row.own, whole),
            amount(row.own, unit),
            share(row.total, whole),
            amount(row.total, unit),
            amount(row.off_cpu, unit),
        ];
        table.push(figures, row.name);
    }
    table.render(width, shorten)
}
