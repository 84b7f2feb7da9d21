//! Counts the steps that a walker has computed, by who made them and how.

use std::iter::Sum;
use std::ops::AddAssign;

/// How many steps from a frame to its caller were computed, and in which way.
///
/// Frames that a walk takes over from the thread's previous one are not steps. A walk that is made a second time,
/// with all registers, counts twice. The counts of several walkers add up with `+=` or [`Iterator::sum`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
#[non_exhaustive]
pub struct StepCounts {
    /// By framehop. All the other steps are this crate's own.
    pub framehop: u64,
    /// Through an ordinary frame, in a walk that needs more registers than framehop restores.
    pub all_registers: u64,
    /// By an unwind entry that framehop cannot read or follow, or that its caches have no room for.
    pub unusual_entry: u64,
    /// From a signal handler to the code that it interrupted.
    pub signal: u64,
    /// By the table that a Go program has of its frames.
    pub go_table: u64,
    /// By reading the instructions of code that has no usable unwind entry.
    pub instructions: u64,
    /// By the frame pointer, in such code.
    pub frame_pointer: u64,
}

/// The field of [`StepCounts`] that a step adds to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepKind {
    Framehop,
    AllRegisters,
    UnusualEntry,
    Signal,
    GoTable,
    Instructions,
    FramePointer,
}

impl StepCounts {
    /// All the steps, framehop's included.
    pub fn total(&self) -> u64 {
        let by_tables = self.framehop + self.all_registers + self.unusual_entry + self.go_table;
        by_tables + self.signal + self.instructions + self.frame_pointer
    }

    /// framehop's part of all the steps, from 0 to 1, or `None` if there were none.
    pub fn framehop_share(&self) -> Option<f64> {
        match self.total() {
            0 => None,
            total => Some(self.framehop as f64 / total as f64),
        }
    }

    #[inline]
    pub(crate) fn count(&mut self, kind: StepKind) {
        match kind {
            StepKind::Framehop => self.framehop += 1,
            StepKind::AllRegisters => self.all_registers += 1,
            StepKind::UnusualEntry => self.unusual_entry += 1,
            StepKind::Signal => self.signal += 1,
            StepKind::GoTable => self.go_table += 1,
            StepKind::Instructions => self.instructions += 1,
            StepKind::FramePointer => self.frame_pointer += 1,
        }
    }
}

impl AddAssign for StepCounts {
    fn add_assign(&mut self, other: Self) {
        self.framehop += other.framehop;
        self.all_registers += other.all_registers;
        self.unusual_entry += other.unusual_entry;
        self.signal += other.signal;
        self.go_table += other.go_table;
        self.instructions += other.instructions;
        self.frame_pointer += other.frame_pointer;
    }
}

impl Sum for StepCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for counts in all {
            sum += counts;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_field_by_field() {
        let counts = |n| StepCounts {
            framehop: 21 * n,
            go_table: 6 * n,
            all_registers: n,
            unusual_entry: 2 * n,
            signal: 3 * n,
            instructions: 4 * n,
            frame_pointer: 5 * n,
        };
        let sum: StepCounts = [counts(1), counts(2)].into_iter().sum();
        assert_eq!(sum, counts(3));
        assert_eq!(sum.total(), 126);
        assert_eq!(sum.framehop_share(), Some(0.5));
        assert_eq!(StepCounts::default().framehop_share(), None);
    }
}
