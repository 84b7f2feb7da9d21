//! The tables that `report` prints by default: the places of waits, the hottest functions, and the busiest threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use clap::ValueEnum;

use crate::Profile;
use crate::analysis::ranking::{FunctionWeight, function_weights};
use crate::analysis::threads::SplitWeight;
use crate::base::text::percent;
use crate::cli::ui::shorten::clip;
use crate::cli::ui::stdout::TerminalSize;
use crate::cli::ui::table::{self, Table};
use crate::cli::ui::waits;
use crate::format::frames::Scale;
use crate::format::{GroupBy, Style};

/// The most threads or processes listed under the functions.
const MAX_GROUPS: usize = 8;
const MAX_TASKS_OR_MODULES: usize = 20;
const USUAL_WAITS: waits::Limits = waits::Limits { working: 10, idle: 4 };
/// Lines of the screen for the heading, the line on what is left out, a gap, and the shell's prompt.
const RESERVED_LINES: usize = 5;
/// This many functions are listed however small the terminal is.
const LEAST_FUNCTIONS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(super) enum Sort {
    /// The function's own code
    #[default]
    #[value(name = "self", aliases = ["overhead", "sym", "symbol", "overhead,sym", "overhead,symbol"])]
    Own,
    /// The function and all that it calls
    #[value(alias = "overhead_children")]
    Total,
}

/// Which functions to list, and in what order.
pub(super) struct Ranking {
    pub sort: Sort,
    /// Without one, as many are listed as fit the terminal.
    pub limit: Option<usize>,
    pub least_percent: f64,
    /// How many lines of the screen are taken already.
    pub lines_above: usize,
}

impl Ranking {
    pub fn render(&self, profile: &Profile, style: &Style) -> String {
        let scale = Scale::new(profile, style);
        let whole = scale.whole(profile);
        if whole == 0 {
            return String::new();
        }
        let screen = TerminalSize::of(&std::io::stdout());
        let width = screen.map(|screen| screen.columns);
        let groups = groups_table(profile, style, self.limit, width);
        let limits = self.limit.map_or(USUAL_WAITS, |limit| waits::Limits { working: limit, idle: limit });
        let waits = waits::tables(profile, profile.summary().weight, limits, width);

        let mut rows = self.functions(profile, scale);
        let limit = self.most_rows(screen, waits.lines().count() + groups.lines().count());
        let left_out = rows.len().saturating_sub(limit);
        rows.truncate(limit);

        let mut text = table::functions(&rows, scale.round(whole), scale.unit, &profile.ratios(), width);
        if left_out > 0 && self.limit.is_none() {
            text += &format!("and {left_out} more; use --limit or a pipe to see them\n");
        }
        // Whoever asked for tasks or modules wants those first.
        if style.group_by.grouping().is_some() && !groups.is_empty() {
            return format!("{groups}\n{waits}{text}");
        }
        format!("{waits}{text}{}{groups}", if groups.is_empty() { "" } else { "\n" })
    }

    /// All that have the least share, in their order and in whole units.
    pub fn functions<'a>(&self, profile: &'a Profile, scale: Scale) -> Vec<FunctionWeight<'a>> {
        let whole = scale.whole(profile);
        let mut rows = function_weights(&profile.tables, scale.traces(profile));
        if self.sort == Sort::Total {
            rows.sort_by_key(|row| Reverse(row.total));
        }
        rows.retain(|row| percent(self.ranked_weight(row), whole) >= self.least_percent);
        for row in &mut rows {
            row.own = scale.round(row.own);
            row.total = scale.round(row.total);
            row.off_cpu = scale.round(row.off_cpu);
        }
        rows
    }

    fn ranked_weight(&self, row: &FunctionWeight) -> u64 {
        match self.sort {
            Sort::Own => row.own,
            Sort::Total => row.total,
        }
    }

    fn most_rows(&self, screen: Option<TerminalSize>, lines_of_other_tables: usize) -> usize {
        match (self.limit, screen) {
            (Some(limit), _) => limit,
            (None, Some(screen)) => {
                let other_lines = self.lines_above + lines_of_other_tables + RESERVED_LINES;
                screen.rows.saturating_sub(other_lines).max(LEAST_FUNCTIONS)
            }
            (None, None) => usize::MAX,
        }
    }
}

/// The weight under each root frame, with the most CPU time first.
pub(super) fn groups(profile: &Profile, style: &Style) -> Vec<(String, SplitWeight)> {
    let roots = profile.tables.threads.map(|thread| style.group_by.root(thread));
    let mut groups = BTreeMap::<&str, SplitWeight>::new();
    for (trace, weight) in Scale::new(profile, style).traces(profile) {
        if let Some(root) = &roots[trace.thread] {
            groups.entry(root).or_default().add(trace.state, weight);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().map(|(name, weight)| (name.to_owned(), weight)).collect();
    groups.sort_by_key(|&(_, weights)| Reverse(weights));
    groups
}

/// It is empty for a single thread or process.
fn groups_table(profile: &Profile, style: &Style, limit: Option<usize>, width: Option<usize>) -> String {
    let scale = Scale::new(profile, style);
    let groups = groups(profile, style);
    let (kind, most) = match style.group_by {
        GroupBy::Task => ("task or thread", limit.unwrap_or(MAX_TASKS_OR_MODULES)),
        GroupBy::Module => ("module", limit.unwrap_or(MAX_TASKS_OR_MODULES)),
        _ if groups.len() < 2 => return String::new(),
        GroupBy::Process => ("process", MAX_GROUPS),
        GroupBy::Name | GroupBy::Tid | GroupBy::None => ("thread", MAX_GROUPS),
    };

    let has_waits = groups.iter().any(|(_, weight)| weight.off_cpu > 0);
    let titles: &[&str] = if has_waits { &["on CPU", "", "off CPU"] } else { &["total", ""] };
    let heading = if groups.len() > most { format!("{kind}, the busiest of {}", groups.len()) } else { kind.into() };
    let all_on_cpu = groups.iter().map(|(_, weight)| weight.on_cpu).fold(0, u64::saturating_add);
    let amount = |weight| table::amount(scale.round(weight), scale.unit);
    let mut table = Table::new(titles, &heading);
    for (name, weight) in groups.iter().take(most) {
        table.push([table::share(weight.on_cpu, all_on_cpu), amount(weight.on_cpu), amount(weight.off_cpu)], name);
    }
    table.render(width, clip)
}
