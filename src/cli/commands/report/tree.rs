//! `report --callers` and `--callees`: which nodes of the tree are listed, and how they are drawn.

use crate::analysis::call_tree::{CallTree, Direction};
use crate::analysis::pattern::Pattern;
use crate::base::text::percent;
use crate::cli::ui::mismatch::suggestions;
use crate::cli::ui::shorten::{clip, shorten};
use crate::cli::ui::table::{Table, amount, share};
use crate::format::frames::Scale;
use crate::{Error, ErrorKind, Profile, Result};

/// By default, a branch is listed if it has this much of its matching function's weight.
const LEAST_PERCENT_OF_MATCH: f64 = 1.0;
/// The columns that the figures take at most, and that a name gets at least.
const FIGURES_WIDTH: usize = 20;
const LEAST_NAME_WIDTH: usize = 24;

pub(super) struct Query {
    pub pattern: Pattern,
    pub direction: Direction,
    /// Of the whole profile. With 0, the default applies.
    pub least_percent: f64,
    /// The most matching functions.
    pub limit: Option<usize>,
}

pub(super) struct Row<'a> {
    /// `None` stands for the branches that are too light to list.
    pub name: Option<&'a str>,
    /// In parts of the scale.
    pub weight: u64,
    /// 0 for a matching function.
    pub level: usize,
    /// The lines that lead to it. Only a fork indents, so that a deep stack fits the screen.
    branches: String,
}

impl Query {
    /// Each row comes before those below it in the tree.
    pub fn rows<'a>(&self, profile: &'a Profile, scale: Scale) -> Result<Vec<Row<'a>>> {
        let tree = CallTree::new(&profile.tables, scale.traces(profile), &self.pattern, self.direction);
        if tree.matches().is_empty() {
            let text = self.pattern.text();
            let error = Error::new(ErrorKind::NotFound, format!("no frame matches `{text}`"));
            return Err(error.with_cure(suggestions(profile, text)));
        }
        let whole = scale.whole(profile);
        let mut rows = Vec::new();
        for &node in tree.matches().iter().take(self.limit.unwrap_or(usize::MAX)) {
            let of_match = tree.nodes[node].weight;
            let is_listed = |weight| match self.least_percent {
                0.0 => percent(weight, of_match) >= LEAST_PERCENT_OF_MATCH,
                least => percent(weight, whole) >= least,
            };
            rows.push(Row { name: Some(tree.nodes[node].name), weight: of_match, level: 0, branches: String::new() });
            list_children(&tree, node, 1, "", &is_listed, &mut rows);
        }
        Ok(rows)
    }

    pub fn render(&self, profile: &Profile, scale: Scale, width: Option<usize>) -> Result<String> {
        let whole = scale.whole(profile);
        let heading = match self.direction {
            Direction::Callers => "function, and below it its callers",
            Direction::Callees => "function, and below it what it calls",
        };
        let mut table = Table::new(&["total", ""], heading);
        for (at, row) in self.rows(profile, scale)?.into_iter().enumerate() {
            if row.level == 0 && at > 0 {
                table.push([], "");
            }
            let taken = FIGURES_WIDTH + row.branches.chars().count();
            let room = width.map_or(usize::MAX, |width| width.saturating_sub(taken).max(LEAST_NAME_WIDTH));
            let name = shorten(row.name.unwrap_or("(lighter ones)"), room);
            let figures = [share(row.weight, whole), amount(scale.round(row.weight), scale.unit)];
            table.push(figures, &format!("{}{name}", row.branches));
        }
        Ok(table.render(width, clip))
    }
}

/// The tree has few enough levels for this to recurse.
fn list_children<'a>(
    tree: &CallTree<'a>,
    node: usize,
    level: usize,
    indent: &str,
    is_listed: &dyn Fn(u64) -> bool,
    rows: &mut Vec<Row<'a>>,
) {
    let children = &tree.nodes[node].children;
    let (listed, lighter) = children.split_at(children.partition_point(|&child| is_listed(tree.nodes[child].weight)));
    let rest = lighter.iter().map(|&child| tree.nodes[child].weight).fold(0, u64::saturating_add);
    let count = listed.len() + usize::from(!lighter.is_empty() && is_listed(rest));
    for at in 0..count {
        let (branch, below) = match count - at {
            _ if count == 1 => ("", ""),
            1 => ("└ ", "  "),
            _ => ("├ ", "│ "),
        };
        let branches = format!("{indent}{branch}");
        let Some(&child) = listed.get(at) else {
            rows.push(Row { name: None, weight: rest, level, branches });
            continue;
        };
        rows.push(Row { name: Some(tree.nodes[child].name), weight: tree.nodes[child].weight, level, branches });
        list_children(tree, child, level + 1, &format!("{indent}{below}"), is_listed, rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Style;
    use crate::profile::sketch::Sketch;

    fn tree(regex: &str, direction: Direction) -> Vec<String> {
        let profile = Sketch::new()
            .add(("main", 1), "main;verify&check;hash;hash;mix", 0, 50)
            .add(("main", 1), "main;store;hash", 50, 20)
            .add(("main", 1), "[truncated];store;hash;sleep;[off-cpu]", 70, 10)
            .add(("main", 1), "main;reply", 80, 20)
            .finish();
        let query = Query { pattern: Pattern::new(regex).unwrap(), direction, least_percent: 0.0, limit: None };
        let text = query.render(&profile, Scale::new(&profile, &Style::default()), None).unwrap();
        text.lines()
            .skip(1)
            .map(|line| line.split_once(" ms  ").unwrap())
            .map(|(figures, name)| format!("{} {name}", &figures[..5]))
            .collect()
    }

    #[test]
    fn callers_fork_where_they_differ_and_recursion_counts_once() {
        let expected = [
            "80.0% hash",
            "50.0% ├ check",
            "50.0% │ verify",
            "50.0% │ main",
            "30.0% └ store",
            "20.0%   ├ main",
            "10.0%   └ [truncated]",
        ];
        assert_eq!(tree("^hash", Direction::Callers), expected);
        assert_eq!(tree("verify", Direction::Callers), ["50.0% verify", "50.0% main"]);
        assert_eq!(tree("off-cpu", Direction::Callers)[..2], ["10.0% [off-cpu]", "10.0% sleep"]);
    }

    #[test]
    fn callees_go_down_to_the_markers() {
        let expected = ["80.0% hash", "50.0% ├ hash", "50.0% │ mix", "10.0% └ sleep", "10.0%   [off-cpu]"];
        assert_eq!(tree("^hash", Direction::Callees), expected);
    }
}
