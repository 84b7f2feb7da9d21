//! Picks the CPUs on which the profiler's own threads disturb the targets least.

use std::collections::BTreeSet;

/// `pins` are the affinities of the threads that may not use all of `allowed`, and `siblings` gives the CPUs that share a
/// core with one. The result has at least `needed` CPUs, if `allowed` has.
pub(super) fn least_disturbing(
    allowed: &[u32],
    pins: &BTreeSet<&[u32]>,
    siblings: impl Fn(u32) -> Vec<u32>,
    needed: usize,
) -> Vec<u32> {
    let pinned: BTreeSet<u32> = pins.iter().copied().flatten().copied().collect();
    let pinned_alone: BTreeSet<u32> = pins.iter().filter(|cpus| cpus.len() == 1).map(|cpus| cpus[0]).collect();
    let with_siblings = |cpus: &BTreeSet<u32>| cpus.iter().flat_map(|&cpu| siblings(cpu)).chain(cpus.clone()).collect();
    // A thread that has just one CPU has a better claim to it than one that has several.
    let to_avoid = [with_siblings(&pinned), pinned, with_siblings(&pinned_alone), pinned_alone];
    for avoided in to_avoid {
        let left: Vec<_> = allowed.iter().copied().filter(|cpu| !avoided.contains(cpu)).collect();
        if left.len() >= needed {
            return left;
        }
    }
    allowed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On four cores, where CPU `n` shares one with `n + 4`.
    fn chosen(pins: &[&[u32]], needed: usize) -> Vec<u32> {
        let siblings = |cpu| vec![cpu % 4, cpu % 4 + 4];
        least_disturbing(&[0, 1, 2, 3, 4, 5, 6, 7], &pins.iter().copied().collect(), siblings, needed)
    }

    #[test]
    fn a_pinned_threads_whole_core_is_avoided() {
        assert_eq!(chosen(&[&[1], &[6]], 1), [0, 3, 4, 7]);
    }

    #[test]
    fn siblings_are_given_up_first_and_a_lone_pin_last() {
        let pins: [&[u32]; 3] = [&[0], &[1], &[2, 6]];
        assert_eq!(chosen(&pins, 2), [3, 7]);
        assert_eq!(chosen(&pins, 3), [3, 4, 5, 7]);
        assert_eq!(chosen(&pins, 5), [2, 3, 4, 5, 6, 7]);
        assert_eq!(chosen(&pins, 7).len(), 8);
    }
}
