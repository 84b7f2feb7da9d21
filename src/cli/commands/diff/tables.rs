//! Lays a comparison out, for a terminal and as Markdown.

use super::flags::DiffArgs;
use crate::analysis::diff::{Basis, Change, Comparison, Row};
use crate::analysis::folded_counts;
use crate::base::text::{count, counted, printable};
use crate::cli::ui::shorten::shorten;
use crate::cli::ui::summary::whole_weight;
use crate::cli::ui::table::{Table, amount};
use crate::{Profile, Unit};

const HEADINGS: [&str; 6] = ["self A", "self B", "change", "total A", "total B", "change"];
const NOISE_KEY: &str = "~ marks a change that sampling noise could explain.";
const SPREAD_KEY: &str = "~ marks a change that sampling noise or the spread between runs could explain.";
const CUT_KEY: &str = "? marks one that the difference in whole stacks could explain; it is not judged.";
const MARKDOWN_NAME_WIDTH: usize = 100;
/// A smaller share of cut stacks would show as 100% whole.
const LEAST_CUT_SHARE: f64 = 0.001;

pub(super) struct Report<'a> {
    pub args: &'a DiffArgs,
    pub labels: [String; 2],
    pub sides: [&'a [Profile]; 2],
    pub comparison: &'a Comparison<'a>,
    /// Those that fail the gate come first, and there are `failures` of them.
    pub rows: Vec<&'a Row<'a>>,
    pub failures: usize,
}

impl<'a> Report<'a> {
    pub fn new(comparison: &'a Comparison, sides: [&'a [Profile]; 2], args: &'a DiffArgs) -> Self {
        let changed = comparison.rows.iter().filter(|row| row.own.points != 0.0 || row.total.points != 0.0);
        let (mut rows, passing): (Vec<_>, Vec<_>) =
            changed.partition(|row| args.fail_above.is_some_and(|threshold| row.exceeds(threshold)));
        let failures = rows.len();
        rows.extend(passing);
        Self { args, labels: args.labels(), sides, comparison, rows, failures }
    }

    pub fn whole_has_failed(&self) -> bool {
        self.args.fail_total_above.is_some_and(|threshold| self.comparison.whole.exceeds(threshold))
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0 || self.whole_has_failed()
    }

    pub fn plain(&self, width: Option<usize>) -> String {
        let side = |side: usize| format!("{}, {}", printable(&self.labels[side]), self.size(side));
        let mut text = format!("A: {}\nB: {}\n\n", side(0), side(1));
        let mut headings = HEADINGS.to_vec();
        if self.failures > 0 {
            // A column for the marks.
            headings.push("");
        }
        let mut table = Table::new(&headings, "function");
        for (place, row) in self.shown().iter().enumerate() {
            let mut figures = self.figures(row);
            figures.push(if place < self.failures { "!" } else { "" }.into());
            table.push(figures, row.name);
        }
        text += &table.render(width, shorten);
        for note in self.notes("!") {
            text += &format!("\n{note}");
        }
        text + "\n"
    }

    pub fn markdown(&self) -> String {
        let side = |side: usize| format!("{}, {}", code(&self.labels[side]), self.size(side));
        let mut text = self.args.title.as_ref().map_or(String::new(), |title| format!("### {}\n\n", printable(title)));
        text += &format!("- A: {}\n- B: {}\n\n", side(0), side(1));
        text += &format!("| function | {} |\n|:--|{}\n", HEADINGS.join(" | "), "--:|".repeat(HEADINGS.len()));
        for (place, row) in self.shown().iter().enumerate() {
            let name = code(&shorten(row.name, MARKDOWN_NAME_WIDTH)).replace('|', "\\|");
            let name = if place < self.failures { format!("**{name}**") } else { name };
            text += &format!("| {name} | {} |\n", self.figures(row).join(" | ").replace('~', "\\~"));
        }
        for note in self.notes("bold") {
            text += &format!("\n{}\n", note.replace('~', "\\~"));
        }
        text
    }

    fn shown(&self) -> &[&Row<'_>] {
        &self.rows[..self.rows.len().min(self.args.limit)]
    }

    pub fn unit(&self) -> Unit {
        self.sides[0][0].unit()
    }

    pub fn size(&self, side: usize) -> String {
        let runs = self.sides[side];
        let weight = self.comparison.wholes[side].weight;
        let samples = counted(runs.iter().map(|run| run.sample_count() / runs.len() as u64).sum(), "sample");
        let mut size = match self.unit() {
            Unit::Nanoseconds => format!("{samples}, {}", amount(weight, Unit::Nanoseconds)),
            Unit::Bytes if runs[0].meta.is_level() => whole_weight(&runs[0], weight),
            Unit::Bytes | Unit::Events => format!("{samples}, {}", whole_weight(&runs[0], weight)),
            Unit::Samples => match folded_counts::period(&runs[0]) {
                Some(1) => samples,
                Some(period) => format!("about {}, weighing {}", counted(weight / period, "sample"), count(weight)),
                None => format!("weighing {}", count(weight)),
            },
        };
        if runs.len() > 1 {
            size += " a run";
        }
        let growth = 100.0 * (weight as f64 / self.comparison.wholes[0].weight as f64 - 1.0);
        if side == 1 {
            size += &format!(" ({growth:+.1}%)");
        }
        let cut_shares = self.comparison.cut_shares;
        if cut_shares.iter().any(|&share| share >= LEAST_CUT_SHARE) {
            size += &format!(", {:.1}% of stacks whole", 100.0 * (1.0 - cut_shares[side]));
        }
        size
    }

    fn figures(&self, row: &Row) -> Vec<String> {
        [self.before_after_change(&row.own), self.before_after_change(&row.total)].concat()
    }

    pub fn before_after_change(&self, change: &Change) -> [String; 3] {
        let [a, b] = change.parts;
        let mark = Certainty::of(change).mark();
        match self.comparison.basis {
            Basis::Share => {
                let percent = |share: f64| format!("{:.1}%", 100.0 * share);
                [percent(a.share), percent(b.share), format!("{mark}{:+.1}", change.points)]
            }
            Basis::Weight => {
                let sign = if b.weight < a.weight { '-' } else { '+' };
                let difference = amount(a.weight.abs_diff(b.weight), self.unit());
                [amount(a.weight, self.unit()), amount(b.weight, self.unit()), format!("{mark}{sign}{difference}")]
            }
        }
    }

    pub fn noise_key(&self) -> &'static str {
        if self.comparison.whole.spread_percent.is_some() { SPREAD_KEY } else { NOISE_KEY }
    }

    /// The lines under the table. `failure_mark` is how a failing function is marked.
    fn notes(&self, failure_mark: &str) -> Vec<String> {
        let mut notes = Vec::new();
        let left_out = self.rows.len() - self.shown().len();
        if self.rows.is_empty() {
            notes.push("No function changed.".into());
        } else if left_out == 0 {
            notes.push(self.noise_key().into());
        } else {
            notes.push(format!("{} {left_out} more changed less.", self.noise_key()));
        }
        if self.shown().iter().any(|row| Certainty::of(&row.total) == Certainty::MayBeCutStacks) {
            notes.push(CUT_KEY.into());
        }
        notes.extend(self.verdicts(failure_mark));
        notes
    }

    /// What the gates have found.
    pub fn verdicts(&self, failure_mark: &str) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(threshold) = self.args.fail_above {
            let spared = self.rows[self.failures..].iter().filter(|row| row.share_exceeds(threshold)).count();
            if spared > 0 {
                let functions = counted(spared as u64, "function");
                notes.push(format!("Not judged: {functions} whose share rose only as others shrank."));
            }
            notes.push(self.verdict(threshold, failure_mark));
        }
        notes.extend(self.verdict_on_whole());
        notes
    }

    fn verdict_on_whole(&self) -> Option<String> {
        let whole = self.comparison.whole;
        let spread = match whole.spread_percent {
            Some(percent) => format!("The spread between runs could explain {percent:.1}%."),
            None => "One run a side does not show how much runs differ; give several with --base and --new.".into(),
        };
        let change = format!("whole changed by {:+.1}%", whole.percent);
        Some(match self.args.fail_total_above {
            Some(limit) if self.whole_has_failed() => format!("Failed: the {change}, which is over {limit}%. {spread}"),
            Some(limit) if whole.percent > limit => format!("Passed: the {change}, which may be noise. {spread}"),
            Some(limit) => format!("Passed: the {change}, which is within {limit}%. {spread}"),
            None if whole.spread_percent.is_some() => format!("The {change}. {spread}"),
            None => return None,
        })
    }

    fn verdict(&self, threshold: f64, failure_mark: &str) -> String {
        let growth = match self.comparison.basis {
            Basis::Share => format!("{threshold} points"),
            Basis::Weight => format!("{threshold}% of A"),
        };
        if self.failures == 0 {
            return format!("Passed: no function grew by more than {growth} and beyond noise.");
        }
        format!("Failed: {} ({failure_mark}) grew by more than {growth}.", counted(self.failures as u64, "function"))
    }
}

/// Whether a change is a real one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    Certain,
    MayBeNoise,
    MayBeCutStacks,
}

impl Certainty {
    pub fn of(change: &Change) -> Self {
        if change.points == 0.0 {
            Self::Certain
        } else if !change.is_beyond_noise {
            Self::MayBeNoise
        } else if change.certain_points == 0.0 {
            Self::MayBeCutStacks
        } else {
            Self::Certain
        }
    }

    fn mark(self) -> &'static str {
        match self {
            Self::Certain => "",
            Self::MayBeNoise => "~",
            Self::MayBeCutStacks => "?",
        }
    }
}

/// A code span, in which Markdown takes no character for markup.
fn code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'"))
}
