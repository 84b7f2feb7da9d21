//! Ranks functions by their weight.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::weights::add;
use crate::profile::tables::{FunctionId, StackId, Table, Tables};
use crate::profile::{NO_STACK, Profile, Trace};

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
        let node = nodes[id];
        let caller = tables.stacks[id].caller;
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
        // Go down if there is a callee, and else up to the first node that has a sibling.
        let mut next = nodes[id].first_callee;
        while next == StackId::EMPTY && id != StackId::EMPTY {
            for frame in frames(id) {
                times_on_path[frame.function] -= 1;
            }
            next = nodes[id].next_sibling;
            id = tables.stacks[id].caller;
        }
        id = next;
    }
}
