//! Lays a comparison out, for a terminal and as Markdown.

use super::compare::{Change, Comparison, Row};
use super::{DiffArgs, folded_counts};
use crate::base::text::{count, counted, printable};
use crate::cli::table::{self, amount, shorten};
use crate::{Profile, Unit};

const HEADINGS: [&str; 6] = ["self A", "self B", "change", "total A", "total B", "change"];
const NOISE: &str = "~ marks a change that sampling noise could explain.";
const CUT_DOUBT: &str = "? marks one that the difference in whole stacks could explain; it is not judged.";
const MARKDOWN_NAME_WIDTH: usize = 100;

pub(super) struct Report<'a> {
    args: &'a DiffArgs,
    labels: &'a [String; 2],
    profiles: &'a [Profile; 2],
    comparison: &'a Comparison<'a>,
    /// Those that fail the gate come first, and there are `failures` of them.
    rows: Vec<&'a Row<'a>>,
    pub failures: usize,
}

impl<'a> Report<'a> {
    pub fn new(
        comparison: &'a Comparison,
        profiles: &'a [Profile; 2],
        labels: &'a [String; 2],
        args: &'a DiffArgs,
    ) -> Self {
        let changed = comparison.rows.iter().filter(|row| row.own.points != 0.0 || row.total.points != 0.0);
        let (mut rows, passing): (Vec<_>, Vec<_>) =
            changed.partition(|row| args.fail_above.is_some_and(|threshold| row.exceeds(threshold)));
        let failures = rows.len();
        rows.extend(passing);
        Self { args, labels, profiles, comparison, rows, failures }
    }

    pub fn plain(&self, width: Option<usize>) -> String {
        let side = |side: usize| format!("{}, {}", printable(&self.labels[side]), self.size(side));
        let mut text = format!("A: {}\nB: {}\n\n", side(0), side(1));
        let mut lines = vec![(HEADINGS.map(String::from).into_iter().chain([String::new()]).collect(), "function")];
        for (row, fails) in self.shown() {
            let flag = if fails { "!" } else { "" };
            lines.push((self.figures(row).into_iter().chain([flag.into()]).collect(), row.name));
        }
        if self.failures == 0 {
            lines.iter_mut().for_each(|(figures, _): &mut (Vec<_>, _)| figures.truncate(HEADINGS.len()));
        }
        text += &table::columns(&lines, width, shorten);
        text + &self.notes("!").map(|note| format!("\n{note}")).collect::<String>() + "\n"
    }

    pub fn markdown(&self) -> String {
        let side = |side: usize| format!("{}, {}", code(&self.labels[side]), self.size(side));
        let mut text = self.args.title.as_ref().map_or(String::new(), |title| format!("### {}\n\n", printable(title)));
        text += &format!("- A: {}\n- B: {}\n\n", side(0), side(1));
        text += &format!("| function | {} |\n|:--|{}\n", HEADINGS.join(" | "), "--:|".repeat(HEADINGS.len()));
        for (row, fails) in self.shown() {
            let name = code(&shorten(row.name, MARKDOWN_NAME_WIDTH)).replace('|', "\\|");
            let name = if fails { format!("**{name}**") } else { name };
            text += &format!("| {name} | {} |\n", self.figures(row).join(" | ").replace('~', "\\~"));
        }
        text + &self.notes("bold").map(|note| format!("\n{}\n", note.replace('~', "\\~"))).collect::<String>()
    }

    fn shown(&self) -> impl Iterator<Item = (&Row<'_>, bool)> {
        self.rows.iter().enumerate().take(self.args.limit).map(|(at, &row)| (row, at < self.failures))
    }

    fn unit(&self) -> Unit {
        self.profiles[0].unit()
    }

    fn size(&self, side: usize) -> String {
        let (profile, weight) = (&self.profiles[side], self.comparison.wholes[side].weight);
        let samples = counted(profile.sample_count(), "sample");
        let mut size = match self.unit() {
            Unit::Nanoseconds => format!("{samples}, {}", amount(weight, Unit::Nanoseconds)),
            Unit::Events => format!("{samples}, {}", counted(weight, "event")),
            Unit::Samples => match folded_counts::period(profile) {
                Some(1) => samples,
                Some(period) => format!("about {}, weighing {}", counted(weight / period, "sample"), count(weight)),
                None => format!("weighing {}", count(weight)),
            },
        };
        let growth = 100.0 * (weight as f64 / self.comparison.wholes[0].weight as f64 - 1.0);
        if side == 1 {
            size += &format!(" ({growth:+.1}%)");
        }
        let cut_shares = self.comparison.cut_shares;
        if cut_shares.iter().any(|&share| share >= 0.001) {
            size += &format!(", {:.1}% of stacks whole", 100.0 * (1.0 - cut_shares[side]));
        }
        size
    }

    fn figures(&self, row: &Row) -> Vec<String> {
        let figures = |change: Change| {
            let (Change { parts: [a, b], points, .. }, doubt) = (change, doubt(&change));
            if self.args.absolute {
                let sign = if b.weight < a.weight { '-' } else { '+' };
                let [a, b, change] =
                    [a.weight, b.weight, a.weight.abs_diff(b.weight)].map(|weight| amount(weight, self.unit()));
                [a, b, format!("{doubt}{sign}{change}")]
            } else {
                [format!("{:.1}%", 100.0 * a.share), format!("{:.1}%", 100.0 * b.share), format!("{doubt}{points:+.1}")]
            }
        };
        [row.own, row.total].into_iter().flat_map(figures).collect()
    }

    /// The lines under the table. `flag` is how a failing function is marked.
    fn notes(&self, flag: &str) -> impl Iterator<Item = String> {
        let key = match self.rows.len().saturating_sub(self.args.limit) {
            _ if self.rows.is_empty() => "No function changed.".into(),
            0 => NOISE.into(),
            more => format!("{NOISE} {more} more changed less."),
        };
        let verdict = self.args.fail_above.map(|threshold| {
            let growth = if self.args.absolute { format!("{threshold}% of A") } else { format!("{threshold} points") };
            match self.failures {
                0 => format!("Passed: no function grew by more than {growth} and beyond noise."),
                failures => {
                    format!("Failed: {} ({flag}) grew by more than {growth}.", counted(failures as u64, "function"))
                }
            }
        });
        let has_cut_doubt = self.shown().any(|(row, _)| doubt(&row.total) == "?");
        let cut_key = has_cut_doubt.then(|| CUT_DOUBT.to_owned());
        [key].into_iter().chain(cut_key).chain(self.note_on_shares()).chain(verdict)
    }

    fn note_on_shares(&self) -> Option<String> {
        let threshold = self.args.fail_above?;
        let spared = self.rows[self.failures..].iter().filter(|row| row.share_exceeds(threshold)).count();
        (spared > 0).then(|| {
            format!("Not judged: {} whose share rose only as others shrank.", counted(spared as u64, "function"))
        })
    }
}

/// The mark for a change that may be none.
fn doubt(change: &Change) -> &'static str {
    match change {
        Change { points: 0.0, .. } => "",
        Change { is_beyond_noise: false, .. } => "~",
        Change { certain_points: 0.0, .. } => "?",
        _ => "",
    }
}

/// A code span, in which Markdown takes no character for markup.
fn code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'"))
}
