//! Learns where a thread's stack ends, so that the drain need not copy what lies above.

use crate::base::ProcessAddress;

/// How many walks in a row must reach the same root.
const AGREEING_WALKS: u32 = 50;
/// A walk may look a little past the root frame's stack pointer.
const MARGIN: u64 = 256;

#[derive(Default)]
pub(super) struct StackTop {
    root: Option<ProcessAddress>,
    agreeing_walks: u32,
    /// The thread has shown two roots, as with coroutines, whose stacks may lie inside its own.
    is_given_up: bool,
}

impl StackTop {
    /// Where the stack ends, once that is certain.
    pub fn get(&self) -> Option<ProcessAddress> {
        if self.is_given_up || self.agreeing_walks < AGREEING_WALKS {
            return None;
        }
        self.root?.0.checked_add(MARGIN).map(ProcessAddress)
    }

    /// Takes the stack pointer of a walk's root frame, or `None` for a walk that ran out of stack.
    pub fn observe(&mut self, root: Option<ProcessAddress>) {
        if root.is_some() && root == self.root {
            self.agreeing_walks = self.agreeing_walks.saturating_add(1);
        } else {
            self.is_given_up |= self.agreeing_walks >= AGREEING_WALKS;
            self.root = root;
            self.agreeing_walks = 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_top_is_given_once_and_taken_back_for_good() {
        let root = Some(ProcessAddress(4096));
        let mut top = StackTop::default();
        let mut history = Vec::new();
        for root in [[root; 100], [None; 100], [root; 100]].concat() {
            top.observe(root);
            history.push(top.get());
        }
        history.dedup();
        assert_eq!(history, [None, Some(ProcessAddress(4096 + MARGIN)), None]);
    }
}
