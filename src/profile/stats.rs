//! Adds a profile up: its summary figures, and the weight of each function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::tables::{FunctionId, ModuleKind, StackId, Table, Tables, Trace};
use super::{Cut, Gap, Profile, State, Total, Unit};
use crate::format::frames::NO_STACK;
use crate::text::percent;

pub(crate) const STATES: [State; 5] =
    [State::Running, State::Blocked, State::Preempted, State::Kernel, State::Unsampled];

/// Adds without overflow: weights come from files.
pub(crate) fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

/// Those that have weight.
pub(crate) fn heaviest_first<T>(weights: BTreeMap<T, u64>) -> Vec<(T, u64)> {
    let mut rows: Vec<_> = weights.into_iter().filter(|row| row.1 > 0).collect();
    rows.sort_by_key(|row| Reverse(row.1));
    rows
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Entries in [`State::Running`]. The next four fields count among these.
    pub samples: u64,
    pub truncated_samples: u64,
    pub stitched_samples: u64,
    /// Those whose innermost function has no name.
    pub unnamed_samples: u64,
    /// What most of those are in.
    pub unnamed_kind: Option<ModuleKind>,
    /// The commonest reason first.
    pub cuts: Vec<(Cut, u64)>,
    /// Of everything, in the profile's unit.
    pub weight: u64,
    /// 0 unless weights are times.
    pub on_cpu_ns: u64,
    pub off_cpu_ns: u64,
    /// The weight on a CPU, and the part of that which is in no sample, by cause, the largest first.
    pub on_cpu: u64,
    pub gaps: Vec<(Gap, u64)>,
    /// The part of `off_cpu_ns` whose stacks are cut, by reason, the largest first.
    pub cut_waits: Vec<(Cut, u64)>,
}

impl Summary {
    pub fn percent_whole(&self) -> f64 {
        percent(self.samples - self.truncated_samples, self.samples)
    }

    /// The weight on a CPU that is in no sample.
    pub fn unsampled(&self) -> u64 {
        self.gaps.iter().map(|row| row.1).fold(0, u64::saturating_add)
    }

    pub fn percent_unsampled(&self) -> f64 {
        percent(self.unsampled(), self.on_cpu)
    }

    /// Whether enough is unsampled to warn of. Each thread leaves part of a period, which is much of a short run.
    pub fn lacks_much(&self, period: u64) -> bool {
        const WARN_ABOVE_PERCENT: f64 = 5.0;
        const FEW_PERIODS: u64 = 5;
        self.percent_unsampled() > WARN_ABOVE_PERCENT && self.unsampled() > period.saturating_mul(FEW_PERIODS)
    }

    /// What would name most of the functions that have no name.
    pub fn naming_cure(&self) -> &'static str {
        match self.unnamed_kind {
            Some(ModuleKind::Jit) => "they are generated code, which only its runtime's perf map or jitdump names",
            Some(ModuleKind::Kernel) => "they are the kernel's; `nperf doctor` says what hides its names",
            Some(ModuleKind::Unknown) => "their file could not be read, or they are in none",
            Some(ModuleKind::Elf) | None => {
                "install their debug info, or give its folder to `nperf report --debug-dir`"
            }
        }
    }

    pub fn percent_unnamed(&self) -> f64 {
        percent(self.unnamed_samples, self.samples)
    }
}

/// The weight of one function, or of one marker such as `[off-cpu]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FunctionWeight<'a> {
    pub name: &'a str,
    /// `None` for a marker.
    pub function: Option<FunctionId>,
    /// Of the stacks that end in it. One that ends in a marker counts for the marker, so a wait is no function's own.
    pub own: u64,
    /// Of the stacks that hold it, however often.
    pub total: u64,
    /// The part of `total` that was spent blocked or preempted.
    pub off_cpu: u64,
}

impl Profile {
    /// How many samples a trace's total stands for. A folded line is one entry, whatever count it gives.
    pub(crate) fn samples_of(&self, trace: &Trace, total: Total) -> u64 {
        match (trace.state, self.meta.unit) {
            (State::Running, Unit::Samples) => total.weight,
            (State::Running, _) => total.entries,
            _ => 0,
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        let mut cuts = BTreeMap::new();
        let mut cut_waits = BTreeMap::new();
        let mut gaps = BTreeMap::new();
        let mut unnamed = BTreeMap::new();
        for (_, trace, total) in self.traces() {
            add(&mut summary.weight, total.weight);
            if self.meta.unit == Unit::Nanoseconds {
                add(
                    if trace.state.is_on_cpu() { &mut summary.on_cpu_ns } else { &mut summary.off_cpu_ns },
                    total.weight,
                );
                if let Some(cut) = trace.cut.filter(|_| !trace.state.is_on_cpu()) {
                    add(cut_waits.entry(cut).or_default(), total.weight);
                }
            }
            if trace.state.is_on_cpu() {
                add(&mut summary.on_cpu, total.weight);
            }
            if let Some(gap) = Gap::of(trace) {
                add(gaps.entry(gap).or_default(), total.weight);
            }
            let samples = self.samples_of(trace, total);
            add(&mut summary.samples, samples);
            if let Some(cut) = trace.cut.filter(|_| samples > 0) {
                add(&mut summary.truncated_samples, samples);
                add(cuts.entry(cut).or_default(), samples);
            }
            if trace.stitched {
                add(&mut summary.stitched_samples, samples);
            }
            let leaf = self.tables.locations_of(trace.stack).next().map(|leaf| &self.tables.locations[leaf]);
            if let Some(leaf) = leaf.filter(|leaf| !leaf.named) {
                add(&mut summary.unnamed_samples, samples);
                add(unnamed.entry(leaf.module).or_default(), samples);
            }
        }
        summary.unnamed_kind = heaviest_first(unnamed).first().map(|&(module, _)| self.tables.modules[module].kind);
        summary.cuts = heaviest_first(cuts);
        summary.cut_waits = heaviest_first(cut_waits);
        summary.gaps = heaviest_first(gaps);
        summary
    }

    /// Every function and marker that has weight, by own weight and then by total, heaviest first.
    pub(crate) fn function_weights(&self) -> Vec<FunctionWeight<'_>> {
        function_weights(&self.tables, self.traces().map(|(_, trace, total)| (trace, total.weight)))
    }
}

/// As [`Profile::function_weights`], for any choice of traces and weights.
pub(crate) fn function_weights<'a, 'b>(
    tables: &'a Tables,
    traces: impl IntoIterator<Item = (&'b Trace, u64)>,
) -> Vec<FunctionWeight<'a>> {
    let rows =
        tables.functions.iter().map(|(id, name)| FunctionWeight { name, function: Some(id), ..Default::default() });
    let mut functions: Table<FunctionId, _> = rows.collect::<Vec<_>>().into();
    let mut markers = BTreeMap::new();
    let mut nodes = tables.stacks.map(|_| Node::default());
    for (trace, weight) in traces {
        let off_cpu = if trace.state.is_on_cpu() { 0 } else { weight };
        add(&mut nodes[trace.stack].total, weight);
        add(&mut nodes[trace.stack].off_cpu, off_cpu);
        let leaf = tables.locations_of(trace.stack).next().and_then(|leaf| tables.locations[leaf].frames.last());
        match (trace.state.marker(), leaf) {
            (None, Some(leaf)) => add(&mut functions[leaf.function].own, weight),
            (marker, _) => {
                let name = marker.unwrap_or(NO_STACK);
                let row = markers.entry(name).or_insert(FunctionWeight { name, ..Default::default() });
                add(&mut row.own, weight);
                add(&mut row.total, weight);
                add(&mut row.off_cpu, off_cpu);
            }
        }
    }
    add_totals(tables, nodes, &mut functions);
    let mut rows: Vec<_> =
        functions.rows().iter().chain(markers.values()).filter(|row| row.total > 0).copied().collect();
    rows.sort_unstable_by_key(|row| (Reverse(row.own), Reverse(row.total), row.name));
    rows
}

/// A node of the tree of stacks, with the weight at and below it. The root's id stands for "no node".
#[derive(Clone, Copy, Default)]
struct Node {
    total: u64,
    off_cpu: u64,
    first_callee: StackId,
    next_sibling: StackId,
}

/// Walks the tree once, and credits each subtree to the functions that first appear at its top.
fn add_totals(tables: &Tables, mut nodes: Table<StackId, Node>, functions: &mut Table<FunctionId, FunctionWeight>) {
    for id in (1..nodes.len() as u32).rev().map(StackId) {
        let (node, caller) = (nodes[id], tables.stacks[id].caller);
        if node.total > 0 {
            add(&mut nodes[caller].total, node.total);
            add(&mut nodes[caller].off_cpu, node.off_cpu);
            nodes[id].next_sibling = std::mem::replace(&mut nodes[caller].first_callee, id);
        }
    }
    let frames = |id: StackId| &tables.locations[tables.stacks[id].location].frames;
    let mut times_on_path = tables.functions.map(|_| 0usize);
    let mut id = nodes[StackId::EMPTY].first_callee;
    while id != StackId::EMPTY {
        for frame in frames(id) {
            if times_on_path[frame.function] == 0 {
                add(&mut functions[frame.function].total, nodes[id].total);
                add(&mut functions[frame.function].off_cpu, nodes[id].off_cpu);
            }
            times_on_path[frame.function] += 1;
        }
        let mut next = nodes[id].first_callee;
        while next == StackId::EMPTY && id != StackId::EMPTY {
            frames(id).iter().for_each(|frame| times_on_path[frame.function] -= 1);
            (next, id) = (nodes[id].next_sibling, tables.stacks[id].caller);
        }
        id = next;
    }
}
