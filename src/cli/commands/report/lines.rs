//! `report --lines`: a function's weight by source line, beside the source.

use std::collections::BTreeSet;

use crate::analysis::Summary;
use crate::analysis::lines::{FileLines, functions_named, line_weights};
use crate::analysis::source::{self, read_source};
use crate::base::text::printable;
use crate::cli::ui::mismatch::no_such_function;
use crate::cli::ui::shorten::clip;
use crate::cli::ui::table::{Table, amount, share};
use crate::profile::tables::FileId;
use crate::{Profile, Result};

const MAX_FUNCTIONS: usize = 10;
/// Lines of source shown on each side of one that has weight.
const CONTEXT: u32 = 2;

pub(super) fn render(profile: &Profile, summary: &Summary, wanted: &str, width: Option<usize>) -> Result<String> {
    let functions = functions_named(profile, wanted);
    if functions.is_empty() {
        return Err(no_such_function(profile, wanted));
    }
    let shown = &functions[..functions.len().min(MAX_FUNCTIONS)];
    let figure = |weight| format!("{} ({})", share(weight, summary.weight), amount(weight, profile.unit()));
    let mut paragraphs = Vec::new();
    for function in shown {
        let files = function.function.map(|id| line_weights(profile, id)).unwrap_or_default();
        let name = printable(function.name);
        paragraphs.push(format!("{name}: {} self, {} total\n", figure(function.own), figure(function.total)));
        for (&file, lines) in &files {
            paragraphs.push(listing(profile, file, lines, function.total, width));
        }
    }
    if functions.len() > shown.len() {
        paragraphs.push(format!("{} more functions match; give more of the name\n", functions.len() - shown.len()));
    }
    Ok(paragraphs.join("\n"))
}

/// A warning for each source file of the function that is newer than the code that was sampled.
pub(super) fn stale_sources(profile: &Profile, wanted: &str) -> BTreeSet<String> {
    let functions = functions_named(profile, wanted).into_iter().take(MAX_FUNCTIONS);
    source::stale_sources(profile, &functions.filter_map(|row| row.function).collect::<Vec<_>>())
}

/// One file's lines, with shares of the function's `total`.
fn listing(profile: &Profile, file: FileId, lines: &FileLines, total: u64, width: Option<usize>) -> String {
    let path = &*profile.tables.files[file];
    let source = read_source(path);
    let title = match source {
        _ if file == FileId::UNKNOWN => "no lines are known; build with -g, or give --debug-dir".into(),
        Some(_) => printable(path).into_owned(),
        None => format!("{} (not readable here)", printable(path)),
    };
    let source: Vec<_> = source.as_deref().unwrap_or_default().lines().collect();

    let cells = |weight: u64| match weight {
        0 => [String::new(), String::new()],
        _ => [share(weight, total), amount(weight, profile.unit())],
    };
    let mut table = Table::new(&["self", "", "total", "", "line"], "");
    let mut previous = None;
    for line in shown_lines(lines, &source) {
        let follows_gap = previous.is_some_and(|previous| line - previous > 1);
        if follows_gap && !source.is_empty() {
            table.push(["", "", "", "", "…"].map(String::from), "");
        }
        previous = Some(line);

        let weight = lines.get(&line).copied().unwrap_or_default();
        let mut figures = [cells(weight.own), cells(weight.total)].concat();
        figures.push(if line == 0 { "?".into() } else { line.to_string() });
        table.push(figures, &text_of(line, &source).unwrap_or_default().replace('\t', "    "));
    }
    format!("{title}\n{}", table.render(width, clip))
}

/// The lines that have weight, and those around them that the source has.
fn shown_lines(lines: &FileLines, source: &[&str]) -> BTreeSet<u32> {
    let mut shown = BTreeSet::new();
    for &line in lines.keys() {
        shown.insert(line);
        if line > 0 {
            let around = line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT);
            shown.extend(around.filter(|&other| text_of(other, source).is_some()));
        }
    }
    shown
}

fn text_of<'a>(line: u32, source: &[&'a str]) -> Option<&'a str> {
    source.get(line.checked_sub(1)? as usize).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::sketch::Sketch;

    #[test]
    fn the_lines_of_a_recursive_function_add_up_to_it_and_show_its_source() {
        let mut profile = Sketch::new()
            .add(("main", 1), "tree::walk@9;tree::walk@9;tree::walk@2;visit", 0, 3)
            .add(("main", 1), "tree::walk@2;tree::walk@9", 1, 1)
            .add(("main", 1), "tree::walker@5", 2, 4)
            .finish();
        let source = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&source, (1..=10).map(|line| format!("code {line}\r\n")).collect::<String>()).unwrap();
        profile.tables.files[FileId(1)] = source.path().to_str().unwrap().into();

        let text = render(&profile, &profile.summary(), "walk", None).unwrap();
        let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(lines[0], "tree::walk: 12.5% (1.0 ms) self, 50.0% (4.0 ms) total");
        assert_eq!(lines[4..7], ["1 code 1", "75.0% 3.0 ms 2 code 2", "3 code 3"]);
        assert_eq!(lines[8..], ["…", "7 code 7", "8 code 8", "25.0% 1.0 ms 25.0% 1.0 ms 9 code 9", "10 code 10"]);
    }
}
