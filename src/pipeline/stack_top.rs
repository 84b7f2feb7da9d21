//! Learns where a thread's stack ends, for the drain's sake.

/// How many walks in a row must reach the same root.
const AGREEING_WALKS: u32 = 50;
/// A walk may look a little past the root frame's stack pointer.
const MARGIN: u64 = 256;

#[derive(Default)]
pub(super) struct StackTop {
    root: u64,
    agreeing: u32,
    /// The thread has shown two roots, as with coroutines, whose stacks may lie inside its own.
    is_given_up: bool,
}

impl StackTop {
    /// Takes the stack pointer of a walk's root frame, or `None` for a walk that ran out of stack. Returns what
    /// the drain must be told, if anything.
    pub fn observe(&mut self, root: Option<u64>) -> Option<Option<u64>> {
        if self.is_given_up {
            return None;
        }
        if root == Some(self.root) {
            self.agreeing = self.agreeing.saturating_add(1);
            return (self.agreeing == AGREEING_WALKS).then_some(self.root.checked_add(MARGIN));
        }
        self.is_given_up = self.agreeing >= AGREEING_WALKS;
        (self.root, self.agreeing) = (root.unwrap_or(0), 1);
        self.is_given_up.then_some(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_top_is_given_once_and_taken_back_for_good() {
        let mut top = StackTop::default();
        let roots = [[Some(4096); 100], [None; 100], [Some(4096); 100]].concat();
        let told: Vec<_> = roots.into_iter().filter_map(|root| top.observe(root)).collect();
        assert_eq!(told, [Some(4096 + MARGIN), None]);
    }
}
