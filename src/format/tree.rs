//! Adds a profile's stacks up by the text of their frames.

use rustc_hash::FxHashMap;

use super::Style;
use super::frames::{Label, Labels, Scale, foldable};
use crate::Profile;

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
    /// 0 stands for none in both, since the root is no one's child.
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
        // Room for what one thread would need spares most of the copying as the tree grows.
        let frames = tables.stacks.rows().skip(1).map(|node| tables.locations[node.location].frames.len());
        let mut nodes = Vec::with_capacity(frames.sum::<usize>().min(1 << 20));
        nodes.push(Node::default());
        let later_children = FxHashMap::with_capacity_and_hasher(tables.traces.len(), Default::default());
        let mut growth = Growth { nodes, later_children };
        // Where each stack led under each thread, span and cut: every stack is walked once for each of those.
        let mut reached = FxHashMap::with_capacity_and_hasher(tables.stacks.len(), Default::default());
        let mut outer = Vec::new();
        for (_, trace, total) in profile.traces() {
            labels.outer(trace, &mut outer);
            let base = outer.iter().fold(0, |node, &label| growth.child(node, label));
            let (missing, known) = tables.unknown_part(trace.stack, |stack| reached.get(&(base, stack)).copied());
            let mut node = known.unwrap_or(base);
            for stack in missing.into_iter().rev() {
                for frame in &tables.locations[tables.stacks[stack].location].frames {
                    node = growth.child(node, labels.function(frame.function));
                }
                reached.insert((base, stack), node);
            }
            for marker in labels.leaf(trace) {
                node = growth.child(node, marker);
            }
            growth.add(node, scale.weigh(trace.state, total));
        }
        Self { nodes: growth.finish(), labels, scale }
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
        let mut growth = Growth { nodes: vec![Node::default()], later_children: FxHashMap::default() };
        // For each node, the copy of its caller at the last of the outer frames, or else its own copy.
        let mut copies = vec![0; self.nodes.len()];
        let mut inner = Vec::new();
        for (at, node) in self.nodes.iter().enumerate().skip(1) {
            let caller = copies[node.parent as usize];
            copies[at] = if depths[at] <= outer_frames { growth.child(caller, node.label) } else { caller };
            let Some(own) = node.own else { continue };
            let is_too_deep = depths[at] > height;
            let kept = if is_too_deep { INNER_FRAMES } else { depths[at].saturating_sub(outer_frames) };
            let path = std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent as usize]));
            inner.extend(path.take(kept).map(|node| node.label));
            inner.extend(is_too_deep.then_some(marker));
            let leaf = inner.drain(..).rfold(copies[at], |caller, label| growth.child(caller, label));
            growth.add(leaf, own);
        }
        self.nodes = growth.finish();
    }

    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let exists = |at: u32| (at != 0).then_some(at as usize);
        std::iter::successors(exists(self.nodes[node].first_child), move |&at| exists(self.nodes[at].next_sibling))
    }

    pub fn text(&self, node: usize) -> &str {
        self.labels.text(self.nodes[node].label)
    }
}

struct Growth {
    nodes: Vec<Node>,
    /// Most nodes have one child, which needs no look-up.
    later_children: FxHashMap<(u32, Label), u32>,
}

impl Growth {
    /// Adds the weight of a stack that ends at `node`.
    fn add(&mut self, node: u32, weight: u64) {
        let node = &mut self.nodes[node as usize];
        node.total = node.total.saturating_add(weight);
        node.own = Some(node.total);
    }

    fn finish(self) -> Vec<Node> {
        let mut nodes = self.nodes;
        for at in (1..nodes.len()).rev() {
            let Node { parent, total, .. } = nodes[at];
            nodes[parent as usize].total = nodes[parent as usize].total.saturating_add(total);
        }
        nodes
    }

    fn child(&mut self, parent: u32, label: Label) -> u32 {
        let (first, new) = (self.nodes[parent as usize].first_child, self.nodes.len() as u32);
        let mut next_sibling = 0;
        if first == 0 {
            self.nodes[parent as usize].first_child = new;
        } else if self.nodes[first as usize].label == label {
            return first;
        } else {
            let child = *self.later_children.entry((parent, label)).or_insert(new);
            if child != new {
                return child;
            }
            next_sibling = std::mem::replace(&mut self.nodes[first as usize].next_sibling, new);
        }
        self.nodes.push(Node { label, parent, next_sibling, ..Node::default() });
        new
    }
}
