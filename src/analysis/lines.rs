//! Finds functions by a part of their name, and weighs their source lines.

use std::collections::BTreeMap;

use super::ranking::FunctionWeight;
use super::weights::add;
use crate::profile::tables::{FileId, FunctionId, LocationId, Table};
use crate::profile::{Profile, State};

#[derive(Clone, Copy, Default)]
pub(crate) struct LineWeight {
    pub own: u64,
    pub total: u64,
}

/// By line number, where 0 stands for a line that is not known.
pub(crate) type FileLines = BTreeMap<u32, LineWeight>;

/// How well a name fits what was asked for. A later variant fits better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Substring,
    EndOfPath,
    Exact,
}

fn fit(name: &str, wanted: &str) -> Option<Fit> {
    if name == wanted {
        Some(Fit::Exact)
    } else if name.strip_suffix(wanted).is_some_and(|path| path.ends_with("::")) {
        Some(Fit::EndOfPath)
    } else if name.contains(wanted) {
        Some(Fit::Substring)
    } else {
        None
    }
}

/// The function of that name, else those whose path ends in it, else those that contain it; heaviest first.
pub(crate) fn functions_named<'a>(profile: &'a Profile, wanted: &str) -> Vec<FunctionWeight<'a>> {
    let mut functions = profile.function_weights();
    functions.retain(|row| row.function.is_some());
    let Some(best) = functions.iter().filter_map(|row| fit(row.name, wanted)).max() else { return Vec::new() };
    functions.retain(|row| fit(row.name, wanted) == Some(best));
    functions
}

/// For each location, the weight of the stacks whose innermost call of `function` is there. So under recursion too,
/// the weights add up to the function's.
pub(crate) fn location_weights(profile: &Profile, function: FunctionId) -> BTreeMap<LocationId, LineWeight> {
    let tables = &profile.tables;
    let has_function = tables.locations.map(|location| location.frames.iter().any(|frame| frame.function == function));
    let mut innermost = Table::from(vec![None]);
    for node in tables.stacks.rows().skip(1) {
        innermost.push(if has_function[node.location] { Some(node.location) } else { innermost[node.caller] });
    }

    let mut weights = BTreeMap::<_, LineWeight>::new();
    for (_, trace, total) in profile.traces() {
        let Some(location) = innermost[trace.stack] else { continue };
        let weight = weights.entry(location).or_default();
        add(&mut weight.total, total.weight);
        let is_leaf = tables.frames_of(trace.stack).next().is_some_and(|leaf| leaf.function == function);
        if is_leaf && trace.state == State::Running {
            add(&mut weight.own, total.weight);
        }
    }
    weights
}

/// The weights of a function's lines in each file.
pub(crate) fn line_weights(profile: &Profile, function: FunctionId) -> BTreeMap<FileId, FileLines> {
    let mut files = BTreeMap::<_, FileLines>::new();
    for (location, weight) in location_weights(profile, function) {
        let frames = &profile.tables.locations[location].frames;
        if let Some(frame) = frames.iter().rfind(|frame| frame.function == function) {
            let line = files.entry(frame.file).or_default().entry(frame.line).or_default();
            add(&mut line.own, weight.own);
            add(&mut line.total, weight.total);
        }
    }
    files
}
