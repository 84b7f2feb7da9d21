//! `report --lines`: a function's weight by source line, beside the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::filters::suggestions;
use super::table::{self, amount};
use crate::analysis::ranking::FunctionWeight;
use crate::analysis::ranking::function_weights;
use crate::base::text::{percent, printable};
use crate::profile::tables::{FileId, Frame, FunctionId, Id, LocationId};
use crate::{Error, ErrorKind, Profile, Result};

const MAX_FUNCTIONS: usize = 10;
const MAX_SOURCE_BYTES: u64 = 32 << 20;
/// Lines of source shown on each side of one that has weight.
const CONTEXT: u32 = 2;

/// Own and total weight, by file and line.
type Lines = BTreeMap<FileId, BTreeMap<u32, (u64, u64)>>;

pub(super) fn render(profile: &Profile, wanted: &str, width: Option<usize>) -> Result<String> {
    let functions = matching(profile, wanted);
    if functions.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("no sampled function is named `{wanted}`"))
            .with_cure(suggestions(profile, wanted)));
    }
    let shown = &functions[..functions.len().min(MAX_FUNCTIONS)];
    let (whole, unit) = (profile.summary().weight, profile.unit());
    let mut parts = Vec::new();
    for (function, lines) in shown.iter().zip(line_weights(profile, shown)) {
        let figure = |weight| format!("{:.1}% ({})", percent(weight, whole), amount(weight, unit));
        let name = printable(function.name);
        parts.push(format!("{name}: {} self, {} total\n", figure(function.own), figure(function.total)));
        parts.extend(lines.iter().map(|(&file, lines)| listing(profile, file, lines, function.total, width)));
    }
    if functions.len() > shown.len() {
        parts.push(format!("{} more functions match; give more of the name\n", functions.len() - shown.len()));
    }
    Ok(parts.join("\n"))
}

/// A warning for each source file of the function that is newer than the code that was sampled.
pub(super) fn stale_sources(profile: &Profile, wanted: &str) -> BTreeSet<String> {
    let functions: BTreeSet<_> = matching(profile, wanted).iter().take(MAX_FUNCTIONS).map(|row| row.function).collect();
    let mut uses = BTreeSet::new();
    for location in profile.tables.locations.rows() {
        let frames = location.frames.iter().filter(|frame| functions.contains(&Some(frame.function)));
        uses.extend(frames.map(|frame| (frame.file, location.module)));
    }
    let modified = |path: &str| fs::metadata(path).and_then(|facts| facts.modified()).ok();
    let warning = |(file, module)| {
        let (source, binary) = (&profile.tables.files[file], &profile.tables.modules[module].path);
        // The binary may have been built again since, but what was sampled is no newer than the recording.
        let built = [modified(binary), profile.started_at()].into_iter().flatten().min()?;
        (modified(source)? > built).then(|| {
            format!(
                "{source} is newer than the {binary} that was sampled, so its lines may be the wrong ones\n  \
                 restore that version of the source, or build and record again"
            )
        })
    };
    uses.into_iter().filter_map(warning).collect()
}

/// The function of that name, else those whose path ends in it, else those that contain it; heaviest first.
fn matching<'a>(profile: &'a Profile, wanted: &str) -> Vec<FunctionWeight<'a>> {
    let closeness = |name: &str| {
        let is_last_part = name.strip_suffix(wanted).is_some_and(|path| path.ends_with("::"));
        [name.contains(wanted), is_last_part, name == wanted].iter().rposition(|&holds| holds)
    };
    let mut functions = profile.function_weights();
    functions.retain(|row| row.function.is_some());
    let best = functions.iter().filter_map(|row| closeness(row.name)).max();
    functions.retain(|row| best.is_some() && closeness(row.name) == best);
    functions
}

/// Weighs each line as if it were a function of its own, which counts a recursive call's line once.
fn line_weights(profile: &Profile, functions: &[FunctionWeight]) -> Vec<Lines> {
    let mut tables = profile.tables.clone();
    let mut ids = FxHashMap::<Frame, FunctionId>::default();
    for location in (0..tables.locations.len()).map(LocationId::from_index) {
        for frame in &mut tables.locations[location].frames {
            if functions.iter().any(|row| row.function == Some(frame.function)) {
                frame.function = *ids.entry(*frame).or_insert_with(|| tables.functions.push(Default::default()));
            }
        }
    }
    let frames: FxHashMap<_, _> = ids.into_iter().map(|(frame, id)| (Some(id), frame)).collect();
    let mut lines = vec![Lines::new(); functions.len()];
    for row in function_weights(&tables, profile.traces().map(|(_, trace, total)| (trace, total.weight))) {
        if let Some(frame) = frames.get(&row.function)
            && let Some(at) = functions.iter().position(|function| function.function == Some(frame.function))
        {
            lines[at].entry(frame.file).or_default().insert(frame.line, (row.own, row.total));
        }
    }
    lines
}

/// One file's lines, with shares of the function's `total`.
fn listing(
    profile: &Profile,
    file: FileId,
    lines: &BTreeMap<u32, (u64, u64)>,
    total: u64,
    width: Option<usize>,
) -> String {
    let path = &*profile.tables.files[file];
    let source = read_source(path);
    let title = match source {
        _ if file == FileId::UNKNOWN => "no lines are known; build with -g, or give --debug-dir".into(),
        Some(_) => printable(path).into_owned(),
        None => format!("{} (not readable here)", printable(path)),
    };
    let source: Vec<_> = source.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').lines().collect();
    let text_of = |line: u32| source.get((line as usize).checked_sub(1)?);
    let near = lines.keys().filter(|&&line| line > 0);
    let near = near.flat_map(|&line| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
    let numbers: BTreeSet<_> = near.filter(|&line| text_of(line).is_some()).chain(lines.keys().copied()).collect();

    let cells = |weight: u64| match weight {
        0 => [String::new(), String::new()],
        _ => [format!("{:.1}%", percent(weight, total)), amount(weight, profile.unit())],
    };
    let mut rows = vec![(["self", "", "total", "", "line"].map(String::from).to_vec(), String::new())];
    for &line in &numbers {
        if rows.len() > 1 && !source.is_empty() && !numbers.contains(&line.wrapping_sub(1)) {
            rows.push((["", "", "", "", "…"].map(String::from).to_vec(), String::new()));
        }
        let (own, total) = lines.get(&line).copied().unwrap_or_default();
        let number = if line == 0 { "?".into() } else { line.to_string() };
        let figures = cells(own).into_iter().chain(cells(total)).chain([number]).collect();
        rows.push((figures, text_of(line).map_or(String::new(), |text| text.replace('\t', "    "))));
    }
    format!("{title}\n{}", table::columns(&rows, width, table::clip))
}

fn read_source(path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    nperf_symbolize::open_regular(Path::new(path), None).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::sketch::Sketch;

    #[test]
    fn a_line_of_a_recursive_function_counts_once_and_shows_its_source() {
        let mut profile = Sketch::new()
            .add(("main", 1), "tree::walk@2;tree::walk@2;tree::walk@9", 0, 3)
            .add(("main", 1), "tree::walk@9", 1, 1)
            .add(("main", 1), "tree::walker@5", 2, 4)
            .finish();
        let source = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&source, (1..=10).map(|line| format!("code {line}\r\n")).collect::<String>()).unwrap();
        profile.tables.files[FileId(1)] = source.path().to_str().unwrap().into();

        let text = render(&profile, "walk", None).unwrap();
        let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(lines[0], "tree::walk: 50.0% (4.0 ms) self, 50.0% (4.0 ms) total");
        assert_eq!(lines[4..7], ["1 code 1", "75.0% 3.0 ms 2 code 2", "3 code 3"]);
        assert_eq!(lines[8..], ["…", "7 code 7", "8 code 8", "100.0% 4.0 ms 100.0% 4.0 ms 9 code 9", "10 code 10"]);
    }

    #[test]
    fn only_regular_files_are_read() {
        assert_eq!(read_source("/dev/zero"), None);
    }
}
