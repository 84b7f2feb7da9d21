//! Finds functions by a part of their name, and weighs their source lines.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::ranking::{FunctionWeight, function_weights};
use crate::profile::Profile;
use crate::profile::tables::{FileId, Frame, FunctionId};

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

/// For each of `functions`, the weights of its lines in each file.
///
/// Each line is weighed as if it were a function of its own, which counts a recursive call's line once.
pub(crate) fn line_weights(profile: &Profile, functions: &[FunctionWeight]) -> Vec<BTreeMap<FileId, FileLines>> {
    let place_of = |function: FunctionId| functions.iter().position(|row| row.function == Some(function));

    let mut tables = profile.tables.clone();
    let mut stand_ins = FxHashMap::<Frame, FunctionId>::default();
    for location in profile.tables.locations.ids() {
        for frame in &mut tables.locations[location].frames {
            if place_of(frame.function).is_some() {
                frame.function = *stand_ins.entry(*frame).or_insert_with(|| tables.functions.push(Default::default()));
            }
        }
    }
    let frames: FxHashMap<_, _> = stand_ins.into_iter().map(|(frame, stand_in)| (stand_in, frame)).collect();

    let mut lines = vec![BTreeMap::<FileId, FileLines>::new(); functions.len()];
    for row in function_weights(&tables, profile.traces().map(|(_, trace, total)| (trace, total.weight))) {
        if let Some(stand_in) = row.function
            && let Some(frame) = frames.get(&stand_in)
            && let Some(place) = place_of(frame.function)
        {
            let weight = LineWeight { own: row.own, total: row.total };
            lines[place].entry(frame.file).or_default().insert(frame.line, weight);
        }
    }
    lines
}
