//! Makes the rows of a function's listing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use nperf_symbolize::Frame;
use rustc_hash::FxHashMap;

use super::code::{CodeFinder, Function, Lack};
use super::disassemble::disassemble;
use crate::analysis::lines::location_weights;
use crate::analysis::source::read_source;
use crate::analysis::weights::add;
use crate::profile::Profile;
use crate::profile::tables::{FileId, FunctionId, Location, LocationId};

/// One stretch of code that has the function: its own, a cold part of it, or another function that it is inlined into.
pub(crate) struct Block<'a> {
    /// The name of the physical function, if that is another.
    pub host: Option<&'a str>,
    pub module: &'a str,
    pub weight: u64,
    pub rows: Vec<Row>,
    /// With one, the rows are only those that were sampled, and have no text.
    pub lack: Option<Lack>,
}

pub(crate) struct Row {
    pub address: u64,
    pub text: String,
    pub is_jump_target: bool,
    /// It is there if it differs from that of the row before.
    pub source: Option<SourceLine>,
    /// With what the instruction calls.
    pub weight: u64,
    /// Those that lie in the instruction.
    pub locations: Vec<LocationId>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct SourceLine {
    /// The functions that are inlined there, outermost first.
    pub inlined: Vec<Arc<str>>,
    /// As in `main.c:12`. It is empty if that is not known, and so is the text.
    pub place: String,
    pub text: String,
}

pub(crate) struct Annotator<'a> {
    profile: &'a Profile,
    finder: CodeFinder<'a>,
    sources: FxHashMap<Arc<str>, Vec<String>>,
}

/// The sampled locations of one physical function, in the order of their addresses.
struct Sampled {
    weight: u64,
    locations: Vec<(LocationId, u64)>,
}

impl<'a> Annotator<'a> {
    /// `folders` are searched for binaries, debug files and jitdumps.
    pub fn new(profile: &'a Profile, folders: &'a [PathBuf]) -> Self {
        Self { profile, finder: CodeFinder::new(profile, folders), sources: FxHashMap::default() }
    }

    /// Up to `most` blocks, the heaviest first, and how many are left out.
    pub fn blocks(&mut self, function: FunctionId, most: usize) -> (Vec<Block<'a>>, usize) {
        let locations = &self.profile.tables.locations;
        let mut by_start = BTreeMap::new();
        for (id, weight) in location_weights(self.profile, function) {
            let Location { module, start, .. } = locations[id];
            let sampled = by_start.entry((module, start.0)).or_insert(Sampled { weight: 0, locations: Vec::new() });
            add(&mut sampled.weight, weight.total);
            sampled.locations.push((id, weight.total));
        }
        let mut all: Vec<_> = by_start.into_values().collect();
        all.sort_by_key(|sampled| Reverse(sampled.weight));
        let left_out = all.len().saturating_sub(most);
        all.truncate(most);
        (all.into_iter().filter_map(|sampled| self.block(function, sampled)).collect(), left_out)
    }

    fn block(&mut self, function: FunctionId, mut sampled: Sampled) -> Option<Block<'a>> {
        let tables = &self.profile.tables;
        sampled.locations.sort_by_key(|&(id, _)| tables.locations[id].address.0);
        let last = &tables.locations[sampled.locations.last()?.0];
        let physical = last.frames.first()?.function;
        let host = (physical != function).then(|| &*tables.functions[physical]);
        let (mut rows, lack) = match self.finder.function_of(last) {
            Ok(code) => (self.instructions(&code, function, host.is_some(), &sampled), None),
            Err(lack) => (self.sampled_rows(function, &sampled), Some(lack)),
        };
        let mut last_source = None;
        for row in &mut rows {
            if row.source == last_source {
                row.source = None;
            } else {
                last_source.clone_from(&row.source);
            }
        }
        Some(Block { host, module: &tables.modules[last.module].path, weight: sampled.weight, rows, lack })
    }

    /// Of a function that is inlined, only its own instructions are listed.
    fn instructions(&mut self, code: &Function, function: FunctionId, is_inlined: bool, sampled: &Sampled) -> Vec<Row> {
        let tables = &self.profile.tables;
        let name = &tables.functions[function];
        let start = tables.locations[sampled.locations[0].0].start.0;
        let instructions = disassemble(&code.code, start);
        let targets: BTreeSet<_> = instructions.iter().filter_map(|instruction| instruction.target).collect();
        let mut unplaced = sampled.locations.iter().peekable();
        let mut rows = Vec::new();
        for (at, instruction) in instructions.iter().enumerate() {
            let end = instructions.get(at + 1).map_or(u64::MAX, |next| next.address);
            let within: Vec<_> =
                std::iter::from_fn(|| unplaced.next_if(|(id, _)| tables.locations[*id].address.0 < end)).collect();
            let frames = code.frames_at(instruction.address);
            let is_it = |frame: &Frame| frame.function == *name || frame.signature.as_ref() == Some(name);
            let depth = if is_inlined { frames.iter().position(is_it) } else { Some(0) };
            if depth.is_none() && within.is_empty() {
                continue;
            }

            let mut text = instruction.text.clone();
            if let Some(target) = instruction.target
                && !(1..code.code.bytes.len() as u64).contains(&target.wrapping_sub(start))
                && let Some(callee) = code.frames_at(target).first()
            {
                text += &format!(" <{}>", callee.function);
            }
            rows.push(Row {
                address: instruction.address,
                text,
                is_jump_target: targets.contains(&instruction.address),
                source: self.source_line(&frames[depth.unwrap_or(0)..]),
                weight: within.iter().map(|(_, weight)| *weight).fold(0, u64::saturating_add),
                locations: within.iter().map(|(id, _)| *id).collect(),
            });
        }
        rows
    }

    /// What the profile itself knows.
    fn sampled_rows(&mut self, function: FunctionId, sampled: &Sampled) -> Vec<Row> {
        let tables = &self.profile.tables;
        let mut rows = Vec::new();
        for &(id, weight) in &sampled.locations {
            let location = &tables.locations[id];
            let own = location.frames.iter().skip_while(|frame| frame.function != function);
            let frames = own.map(|frame| Frame {
                file: (frame.file != FileId::UNKNOWN).then(|| tables.files[frame.file].clone()),
                line: frame.line,
                ..Frame::named(tables.functions[frame.function].clone())
            });
            rows.push(Row {
                address: location.address.0,
                text: String::new(),
                is_jump_target: false,
                source: self.source_line(&frames.collect::<Vec<_>>()),
                weight,
                locations: vec![id],
            });
        }
        rows
    }

    /// `frames` are the annotated function's, and those inlined into it.
    fn source_line(&mut self, frames: &[Frame]) -> Option<SourceLine> {
        let inlined: Vec<_> = frames.iter().skip(1).map(|frame| frame.function.clone()).collect();
        let Frame { file, line, .. } = frames.last()?;
        let (Some(path), 1..) = (file, line) else {
            return (!inlined.is_empty()).then(|| SourceLine { inlined, place: String::new(), text: String::new() });
        };
        let read =
            || read_source(path).unwrap_or_default().lines().map(|line| line.trim().replace('\t', " ")).collect();
        let lines = self.sources.entry(path.clone()).or_insert_with(read);
        let text = lines.get(*line as usize - 1).cloned().unwrap_or_default();
        Some(SourceLine { inlined, place: format!("{}:{line}", path.rsplit('/').next().unwrap_or_default()), text })
    }
}
