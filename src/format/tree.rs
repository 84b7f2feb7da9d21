//! Adds a profile's stacks up by the text of their frames.

use rustc_hash::FxHashMap;

use super::frames::{Label, Labels, Scale, foldable};
use super::style::Style;
use crate::profile::Profile;
use crate::profile::tables::{StackId, Tables};

/// The index of the node that stands outside all frames.
pub(super) const ROOT: usize = 0;
/// In a link to a child or a sibling, the root's index stands for none, since the root is no one's child.
const NO_NODE: u32 = 0;
/// No more nodes than this are reserved before they are needed.
const MAX_RESERVED_NODES: usize = 1 << 20;

/// Stands for the middle of a stack that is too deep to draw.
#[cfg(feature = "svg")]
pub(crate) const LEFT_OUT: &str = "[frames left out]";
/// How many of such a stack's innermost frames are kept.
#[cfg(feature = "svg")]
const INNER_FRAMES: usize = 16;
#[cfg(feature = "svg")]
pub(crate) const LEAST_HEIGHT: usize = 4 * INNER_FRAMES;

/// A frame under one chain of callers.
#[derive(Default)]
pub(crate) struct Node {
    pub label: Label,
    pub parent: u32,
    first_child: u32,
    next_sibling: u32,
    /// The weight of the stacks that end here, if any do.
    pub own: Option<u64>,
    /// The same, with all that it calls.
    pub total: u64,
}

pub(crate) struct Tree<'a> {
    /// The first is the root, which is no frame. A parent comes before its children.
    pub nodes: Vec<Node>,
    pub labels: Labels<'a>,
    pub scale: Scale,
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile, style: &Style) -> Self {
        let tables = &profile.tables;
        let mut labels = Labels::new(profile, style.group_by, foldable);
        let scale = Scale::new(profile, style);
        let mut builder = TreeBuilder::with_room_for(tables);
        // The node that each stack leads to, below each base: the node of a thread, its spans and `[truncated]`.
        // So a stack is walked only once for each base.
        let mut reached: FxHashMap<(u32, StackId), u32> = FxHashMap::default();
        reached.reserve(tables.stacks.len());
        let mut outer = Vec::new();
        for (_, trace, total) in profile.traces() {
            labels.outer(trace, &mut outer);
            let mut base = ROOT as u32;
            for &label in &outer {
                base = builder.child(base, label);
            }

            let (missing, known) = tables.unknown_part(trace.stack, |stack| reached.get(&(base, stack)).copied());
            let mut node = known.unwrap_or(base);
            for stack in missing.into_iter().rev() {
                for frame in &tables.locations[tables.stacks[stack].location].frames {
                    node = builder.child(node, labels.function(frame.function));
                }
                reached.insert((base, stack), node);
            }

            for marker in trace.leaf_markers() {
                node = builder.child(node, labels.marker(marker));
            }
            builder.add(node, scale.weigh(trace.state, total));
        }
        Self { nodes: builder.finish(), labels, scale }
    }

    /// For each node, how many frames it is from the root.
    #[cfg(feature = "svg")]
    fn depths(&self) -> Vec<usize> {
        let mut depths = vec![0; self.nodes.len()];
        for at in 1..self.nodes.len() {
            depths[at] = depths[self.nodes[at].parent as usize] + 1;
        }
        depths
    }

    #[cfg(feature = "svg")]
    pub fn height(&self) -> usize {
        self.depths().into_iter().max().unwrap_or(0)
    }

    /// Takes the middle out of each stack that has more than `height` frames, and marks the place. `height` is at
    /// least [`LEAST_HEIGHT`].
    #[cfg(feature = "svg")]
    pub fn shorten(&mut self, height: usize) {
        let marker = self.labels.marker(LEFT_OUT);
        let depths = self.depths();
        let outer_frames = height - INNER_FRAMES - 1;
        let mut builder = TreeBuilder::new();
        // For a node among the outer frames, its copy. For a deeper one, the copy of the last of its outer frames.
        let mut copies = vec![ROOT as u32; self.nodes.len()];
        let mut inner_labels = Vec::new();
        for (at, node) in self.nodes.iter().enumerate().skip(1) {
            let caller = copies[node.parent as usize];
            copies[at] = if depths[at] <= outer_frames { builder.child(caller, node.label) } else { caller };
            let Some(own) = node.own else { continue };

            let is_too_deep = depths[at] > height;
            let inner_frames = if is_too_deep { INNER_FRAMES } else { depths[at].saturating_sub(outer_frames) };
            let mut inner = node;
            for _ in 0..inner_frames {
                inner_labels.push(inner.label);
                inner = &self.nodes[inner.parent as usize];
            }
            if is_too_deep {
                inner_labels.push(marker);
            }

            let mut leaf = copies[at];
            while let Some(label) = inner_labels.pop() {
                leaf = builder.child(leaf, label);
            }
            builder.add(leaf, own);
        }
        self.nodes = builder.finish();
    }

    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let follow = |link: u32| (link != NO_NODE).then_some(link as usize);
        let first = follow(self.nodes[node].first_child);
        std::iter::successors(first, move |&child| follow(self.nodes[child].next_sibling))
    }

    pub fn text(&self, node: usize) -> &str {
        self.labels.text(self.nodes[node].label)
    }
}

struct TreeBuilder {
    /// Until `finish`, a node's total is only its own weight.
    nodes: Vec<Node>,
    /// By parent and label. Most nodes have one child, which is not listed here and needs no look-up.
    later_children: FxHashMap<(u32, Label), u32>,
}

impl TreeBuilder {
    fn new() -> Self {
        Self { nodes: vec![Node::default()], later_children: FxHashMap::default() }
    }

    /// Reserves what one thread would need, which spares most of the copying as the tree grows.
    fn with_room_for(tables: &Tables) -> Self {
        let frames: usize = tables.stacks.rows().skip(1).map(|node| tables.locations[node.location].frames.len()).sum();
        let mut builder = Self::new();
        builder.nodes.reserve(frames.min(MAX_RESERVED_NODES));
        builder.later_children.reserve(tables.traces.len());
        builder
    }

    /// Adds the weight of a stack that ends at `node`.
    fn add(&mut self, node: u32, weight: u64) {
        let node = &mut self.nodes[node as usize];
        node.total = node.total.saturating_add(weight);
        node.own = Some(node.total);
    }

    /// Adds each node's total to its parent's.
    fn finish(self) -> Vec<Node> {
        let mut nodes = self.nodes;
        for at in (1..nodes.len()).rev() {
            let parent = nodes[at].parent as usize;
            nodes[parent].total = nodes[parent].total.saturating_add(nodes[at].total);
        }
        nodes
    }

    /// Finds the child with that label, or adds it.
    fn child(&mut self, parent: u32, label: Label) -> u32 {
        let first = self.nodes[parent as usize].first_child;
        let new = self.nodes.len() as u32;
        if first == NO_NODE {
            self.nodes[parent as usize].first_child = new;
            self.nodes.push(Node { label, parent, ..Node::default() });
            return new;
        }
        if self.nodes[first as usize].label == label {
            return first;
        }
        let child = *self.later_children.entry((parent, label)).or_insert(new);
        if child == new {
            // It goes second in the list of siblings, so that the first child stays the one that needs no look-up.
            let next_sibling = std::mem::replace(&mut self.nodes[first as usize].next_sibling, new);
            self.nodes.push(Node { label, parent, next_sibling, ..Node::default() });
        }
        child
    }
}
