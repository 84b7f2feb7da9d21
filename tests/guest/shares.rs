//! Assertions on shares of stacks that show the heaviest stacks when they fail, since a guest's files are gone by then.

use std::cmp::Reverse;

use crate::folded::Folded;

const STACKS_SHOWN: usize = 6;

/// A page fault of a program that is starting or exiting. On arm64 it flushes the other CPU's TLB too, and so waits for
/// that CPU's turn in the emulator, while the clock runs on. A program's few dozen have taken 200 ms.
fn is_fault_outside_main(frames: &[String]) -> bool {
    let has = |name: &str| frames.iter().any(|frame| frame == name);
    has("do_page_fault") && !has("main") && !has("[truncated]")
}

/// At least that percentage of the sampled weight, less those faults, is in whole stacks under the path.
#[track_caller]
pub fn assert_share(stacks: &Folded, path: &[&str], least: f64) {
    let share = stacks.only(|frames| !is_fault_outside_main(frames)).share(path);
    let mut path = path.to_vec();
    path.dedup();
    assert!(share >= least, "{share:.1}% is whole and under {path:?}; the heaviest stacks:\n{}", heaviest(stacks));
}

/// As folded text, with each recursion shown as one frame.
pub fn heaviest(stacks: &Folded) -> String {
    let mut rows = stacks.0.clone();
    rows.sort_by_key(|&(_, weight)| Reverse(weight));
    let mut text = String::new();
    for (mut frames, weight) in rows.into_iter().take(STACKS_SHOWN) {
        frames.dedup();
        text += &format!("{} {weight}\n", frames.join(";"));
    }
    text
}
