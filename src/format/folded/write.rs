//! Writes folded stacks, in the order of their bytes, without holding the lines in memory.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::format::style::Style;
use crate::format::tree::{ROOT, Tree};
use crate::profile::Profile;

/// A frame that is still to be written: either the end of a line, or the start of all the lines through it.
struct Step {
    node: usize,
    /// The length of the callers' part of the line.
    callers_length: usize,
    /// At the end of a line, a space and the weight.
    weight_text: Option<String>,
}

impl Step {
    /// What follows the frame's name.
    fn suffix(&self) -> &str {
        self.weight_text.as_deref().unwrap_or(";")
    }
}

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let tree = Tree::new(profile, style);
    let mut steps = Vec::new();
    let mut line = String::new();
    plan_children(&tree, ROOT, 0, &mut steps);
    while let Some(step) = steps.pop() {
        line.truncate(step.callers_length);
        line.push_str(tree.text(step.node));
        line.push_str(step.suffix());
        if step.weight_text.is_some() {
            line.push('\n');
            out.write_all(line.as_bytes())?;
        } else {
            plan_children(&tree, step.node, line.len(), &mut steps);
        }
    }
    Ok(())
}

/// Pushes the steps for a node's children, so that they are popped in the order of their bytes.
fn plan_children(tree: &Tree, parent: usize, callers_length: usize, steps: &mut Vec<Step>) {
    let first = steps.len();
    for node in tree.children(parent) {
        if let Some(weight) = tree.nodes[node].own {
            let weight_text = format!(" {}", tree.scale.round(weight));
            steps.push(Step { node, callers_length, weight_text: Some(weight_text) });
        }
        if tree.children(node).next().is_some() {
            steps.push(Step { node, callers_length, weight_text: None });
        }
    }
    steps[first..].sort_by_cached_key(|step| Reverse([tree.text(step.node), step.suffix()].concat()));
}
