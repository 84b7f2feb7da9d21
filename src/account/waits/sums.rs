//! Bounds what a thread's waits cost when it switches thousands of times a second, by summing them for each millisecond.

use std::collections::VecDeque;
use std::time::Duration;

use crate::account::draft::Draft;
use crate::base::{Time, nanoseconds};
use crate::profile::StackSource;

/// Only waits that lie within this much time are summed.
const WINDOW: Duration = Duration::from_millis(1);
/// Up to this many waits in a window are logged one by one.
const FEW_WAITS: usize = 4;

/// One thread's ended waits that are not logged yet.
#[derive(Default)]
pub(super) struct Sums {
    /// Every wait is logged by itself, as a critical path needs it.
    pub is_off: bool,
    /// They all lie within [`WINDOW`] of the start of the first.
    window: Vec<Draft>,
    /// Those of earlier windows. They are held until the thread's CPU time is known; see [`Sums::shorten`].
    sums: Vec<Draft>,
}

impl Sums {
    pub fn add(&mut self, wait: Draft, out: &mut VecDeque<Draft>) {
        let length = Duration::from_nanos(wait.weight);
        self.advance(wait.time + length, out);
        if length < WINDOW && !self.is_off {
            self.window.push(wait);
        } else {
            out.push_back(wait);
        }
    }

    /// Closes the window if it is over by `now`.
    pub fn advance(&mut self, now: Time, out: &mut VecDeque<Draft>) {
        if self.window.first().is_some_and(|first| now > first.time + WINDOW) {
            self.close_window(out);
        }
    }

    pub fn close_window(&mut self, out: &mut VecDeque<Draft>) {
        if self.window.len() <= FEW_WAITS {
            return out.extend(self.window.drain(..));
        }
        let mut time = self.window[0].time;
        let mut merged: Vec<Draft> = Vec::new();
        for mut wait in self.window.drain(..) {
            // A wait that has its stack stays by itself, as it may lend that to others of its length.
            wait.wait.is_sum = wait.wait.source == StackSource::Missing;
            match merged.iter_mut().find(|sum| wait.wait.is_sum && is_alike(sum, &wait)) {
                Some(sum) => sum.weight += wait.weight,
                None => merged.push(wait),
            }
        }
        // They are laid end to end, and so still lie within the window.
        for mut wait in merged {
            wait.time = time;
            time = time + Duration::from_nanos(wait.weight);
            if wait.wait.is_sum { self.sums.push(wait) } else { out.push_back(wait) }
        }
    }

    /// Shortens the sums by up to `excess`, and returns by how much.
    ///
    /// The switch records enclose the switch itself, some microseconds that the kernel also counts as CPU time. With
    /// this many switches that adds up, and the thread would seem to have more time than there is.
    pub fn shorten(&mut self, excess: Duration) -> Duration {
        let summed: u64 = self.sums.iter().map(|sum| sum.weight).sum();
        let excess = nanoseconds(excess).min(summed);
        let mut shortened = 0;
        for sum in &mut self.sums {
            let share = (u128::from(sum.weight) * u128::from(excess) / u128::from(summed.max(1))) as u64;
            sum.weight -= share;
            shortened += share;
        }
        self.sums.retain(|sum| sum.weight > 0);
        Duration::from_nanos(shortened)
    }

    /// Logs the sums that began before `until`.
    pub fn release(&mut self, until: Time, out: &mut VecDeque<Draft>) {
        let count = self.sums.partition_point(|sum| sum.time < until);
        out.extend(self.sums.drain(..count));
    }

    pub fn is_empty(&self) -> bool {
        self.window.is_empty() && self.sums.is_empty()
    }

    pub fn unlogged(&self) -> impl Iterator<Item = Draft> {
        self.sums.iter().chain(&self.window).copied()
    }
}

/// Whether two waits would have the same trace and CPU.
fn is_alike(a: &Draft, b: &Draft) -> bool {
    a.state == b.state
        && a.span == b.span
        && a.stack == b.stack
        && a.kernel == b.kernel
        && a.wait == b.wait
        && a.cpu == b.cpu
}
