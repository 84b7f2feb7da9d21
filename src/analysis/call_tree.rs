//! The tree of what calls the functions that a pattern matches, or of what they call.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::pattern::Pattern;
use super::weights::add;
use crate::profile::tables::{FunctionId, StackId, Table, Tables};
use crate::profile::{TRUNCATED, Trace};

/// A tree ends this many frames from the matching one.
pub(crate) const MAX_LEVELS: usize = 256;
const ROOT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    Callers,
    Callees,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Function(FunctionId),
    Marker(&'static str),
}

pub(crate) struct Node<'a> {
    pub name: &'a str,
    pub weight: u64,
    /// The heaviest first.
    pub children: Vec<usize>,
    parent: usize,
    level: usize,
}

/// Node 0 stands for no frame, and its children are the matching ones. A stack counts once, for its outermost match.
pub(crate) struct CallTree<'a> {
    pub nodes: Vec<Node<'a>>,
    tables: &'a Tables,
    index: FxHashMap<(usize, Item), usize>,
}

/// Where in a stack its outermost match is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Match {
    stack: StackId,
    /// Among the frames of that stack's last location.
    depth: usize,
}

impl<'a> CallTree<'a> {
    pub fn new<'b>(
        tables: &'a Tables,
        traces: impl Iterator<Item = (&'b Trace, u64)>,
        pattern: &Pattern,
        direction: Direction,
    ) -> Self {
        let root = Node { name: "", weight: 0, children: Vec::new(), parent: ROOT, level: 0 };
        let mut tree = Self { nodes: vec![root], tables, index: FxHashMap::default() };
        match direction {
            Direction::Callers => tree.add_callers(traces, pattern),
            Direction::Callees => tree.add_callees(traces, pattern),
        }
        tree.finish();
        tree
    }

    fn child(&mut self, parent: usize, item: Item) -> usize {
        let level = self.nodes[parent].level + 1;
        if level > MAX_LEVELS {
            return parent;
        }
        *self.index.entry((parent, item)).or_insert_with(|| {
            let name = match item {
                Item::Function(function) => &self.tables.functions[function],
                Item::Marker(marker) => marker,
            };
            self.nodes.push(Node { name, weight: 0, children: Vec::new(), parent, level });
            self.nodes.len() - 1
        })
    }

    fn add_callees<'b>(&mut self, traces: impl Iterator<Item = (&'b Trace, u64)>, pattern: &Pattern) {
        let tables = self.tables;
        let matches = tables.functions.map(|name| pattern.matches(name));
        let mut reached = Table::from(vec![ROOT]);
        for stack in tables.stacks.rows().skip(1) {
            let mut node = reached[stack.caller];
            for frame in &tables.locations[stack.location].frames {
                if node != ROOT || matches[frame.function] {
                    node = self.child(node, Item::Function(frame.function));
                }
            }
            reached.push(node);
        }
        for (trace, weight) in traces {
            let mut node = reached[trace.stack];
            for marker in trace.leaf_markers() {
                if node != ROOT || pattern.matches(marker) {
                    node = self.child(node, Item::Marker(marker));
                }
            }
            if node != ROOT {
                add(&mut self.nodes[node].weight, weight);
            }
        }
    }

    fn add_callers<'b>(&mut self, traces: impl Iterator<Item = (&'b Trace, u64)>, pattern: &Pattern) {
        let tables = self.tables;
        let matches = tables.functions.map(|name| pattern.matches(name));
        let mut outermost: Table<StackId, Option<Match>> = vec![None].into();
        for (stack, node) in tables.stacks.iter().skip(1) {
            let depth = || tables.locations[node.location].frames.iter().position(|frame| matches[frame.function]);
            outermost.push(outermost[node.caller].or_else(|| Some(Match { stack, depth: depth()? })));
        }

        // Many traces have the same callers, and those are walked once.
        let mut of_functions = BTreeMap::new();
        let mut of_markers = BTreeMap::new();
        for (trace, weight) in traces {
            let is_cut = trace.cut.is_some();
            if let Some(found) = outermost[trace.stack] {
                add(of_functions.entry((found, is_cut)).or_default(), weight);
            } else if let Some(marker) = trace.leaf_markers().find(|marker| pattern.matches(marker)) {
                add(of_markers.entry((marker, trace.stack, is_cut)).or_default(), weight);
            }
        }
        let functions_of = |stack| tables.frames_of(stack).map(|frame| Item::Function(frame.function));
        for ((Match { stack, depth }, is_cut), weight) in of_functions {
            let inlined_into_match = tables.locations[tables.stacks[stack].location].frames.len() - depth - 1;
            self.add_path(functions_of(stack).skip(inlined_into_match), is_cut, weight);
        }
        for ((marker, stack, is_cut), weight) in of_markers {
            self.add_path([Item::Marker(marker)].into_iter().chain(functions_of(stack)), is_cut, weight);
        }
    }

    fn add_path(&mut self, items: impl Iterator<Item = Item>, is_cut: bool, weight: u64) {
        let mut node = ROOT;
        for item in items.chain(is_cut.then_some(Item::Marker(TRUNCATED))).take(MAX_LEVELS) {
            node = self.child(node, item);
        }
        add(&mut self.nodes[node].weight, weight);
    }

    /// Adds each node's weight to its parent's, and lists the children that have any.
    fn finish(&mut self) {
        for at in (1..self.nodes.len()).rev() {
            let Node { weight, parent, .. } = self.nodes[at];
            add(&mut self.nodes[parent].weight, weight);
        }
        let mut order: Vec<_> = (1..self.nodes.len()).filter(|&at| self.nodes[at].weight > 0).collect();
        order.sort_by_key(|&at| (Reverse(self.nodes[at].weight), self.nodes[at].name));
        for at in order {
            let parent = self.nodes[at].parent;
            self.nodes[parent].children.push(at);
        }
    }

    /// The nodes of the matching frames.
    pub fn matches(&self) -> &[usize] {
        &self.nodes[ROOT].children
    }
}
