//! Finds who calls a function, and whom it calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::weights::add;
use crate::profile::tables::{StackId, Table, Tables};
use crate::profile::{TRUNCATED, Trace};

/// Among the callees, the weight of the function itself.
const ITSELF: &str = "[self]";

/// Each list has names and weights, heaviest first. A name counts once a stack, however deep a recursion is.
pub(crate) struct Calls<'a> {
    pub callers: Vec<(&'a str, u64)>,
    pub callees: Vec<(&'a str, u64)>,
    /// Of the stacks that hold the function.
    pub total: u64,
}

/// The callers and the callees of the function or marker called `name`, in any choice of traces and weights.
pub(crate) fn calls_of<'a>(
    name: &str,
    tables: &'a Tables,
    traces: impl Iterator<Item = (&'a Trace, u64)>,
) -> Calls<'a> {
    let holds_function = stacks_that_hold(name, tables);
    let mut callers = Credits::default();
    let mut callees = Credits::default();
    let mut total = 0;
    for (number, (trace, weight)) in traces.enumerate() {
        if !holds_function[trace.stack] && !trace.leaf_markers().any(|marker| marker == name) {
            continue;
        }
        add(&mut total, weight);
        let mut inner = ITSELF;
        for outer in names_from_leaf(trace, tables) {
            if inner == name {
                callers.add_once(outer, number, weight);
            }
            if outer == name {
                callees.add_once(inner, number, weight);
            }
            inner = outer;
        }
    }
    Calls { callers: callers.heaviest_first(), callees: callees.heaviest_first(), total }
}

fn stacks_that_hold(name: &str, tables: &Tables) -> Table<StackId, bool> {
    let mut holds = tables.stacks.map(|_| false);
    let Some((function, _)) = tables.functions.iter().find(|(_, other)| ***other == *name) else { return holds };
    // A stack comes after its caller in the table.
    for (id, node) in tables.stacks.iter() {
        if id != StackId::EMPTY {
            let frames = &tables.locations[node.location].frames;
            holds[id] = holds[node.caller] || frames.iter().any(|frame| frame.function == function);
        }
    }
    holds
}

/// A trace's markers and functions, innermost first.
fn names_from_leaf<'a>(trace: &'a Trace, tables: &'a Tables) -> Vec<&'a str> {
    let mut names: Vec<&str> = trace.leaf_markers().rev().collect();
    names.extend(tables.frames_of(trace.stack).map(|frame| &*tables.functions[frame.function]));
    if trace.cut.is_some() {
        names.push(TRUNCATED);
    }
    names
}

#[derive(Default)]
struct Credit {
    weight: u64,
    /// The number of the last trace that added to it.
    last_trace: Option<usize>,
}

#[derive(Default)]
struct Credits<'a>(BTreeMap<&'a str, Credit>);

impl<'a> Credits<'a> {
    fn add_once(&mut self, name: &'a str, trace_number: usize, weight: u64) {
        let credit = self.0.entry(name).or_default();
        if credit.last_trace != Some(trace_number) {
            credit.last_trace = Some(trace_number);
            add(&mut credit.weight, weight);
        }
    }

    fn heaviest_first(self) -> Vec<(&'a str, u64)> {
        let mut rows: Vec<_> = self.0.into_iter().map(|(name, credit)| (name, credit.weight)).collect();
        rows.sort_by_key(|&(_, weight)| Reverse(weight));
        rows
    }
}
