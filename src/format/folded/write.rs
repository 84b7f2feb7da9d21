//! Writes folded stacks, in the order of their bytes, without holding the lines in memory.

use std::io::{self, Write};

use crate::Profile;
use crate::format::Style;
use crate::format::tree::Tree;

/// A frame that is still to be written: either the end of a line, or the start of all the lines through it.
struct Step {
    node: usize,
    /// The length of the callers' text.
    after: usize,
    /// At the end of a line, a space and the weight.
    suffix: Option<String>,
}

impl Step {
    fn suffix(&self) -> &str {
        self.suffix.as_deref().unwrap_or(";")
    }
}

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let tree = Tree::new(profile, style);
    let (mut steps, mut line) = (Vec::new(), String::new());
    plan_children(&tree, 0, 0, &mut steps);
    while let Some(step) = steps.pop() {
        line.truncate(step.after);
        line.extend([tree.text(step.node), step.suffix()]);
        if step.suffix.is_some() {
            line.push('\n');
            out.write_all(line.as_bytes())?;
        } else {
            plan_children(&tree, step.node, line.len(), &mut steps);
        }
    }
    Ok(())
}

fn plan_children(tree: &Tree, parent: usize, after: usize, steps: &mut Vec<Step>) {
    let first = steps.len();
    for node in tree.children(parent) {
        if let Some(weight) = tree.nodes[node].own {
            steps.push(Step { node, after, suffix: Some(format!(" {}", tree.scale.round(weight))) });
        }
        if tree.children(node).next().is_some() {
            steps.push(Step { node, after, suffix: None });
        }
    }
    steps[first..].sort_by_cached_key(|step| std::cmp::Reverse([tree.text(step.node), step.suffix()].concat()));
}
