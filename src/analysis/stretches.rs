//! Arithmetic on stretches of time.

use std::ops::Range;

use crate::base::Time;

/// All times.
pub(super) const ALWAYS: Range<Time> = Time::ZERO..Time::MAX;

/// The same times as stretches that are sorted and apart.
pub(super) fn joined(mut stretches: Vec<Range<Time>>) -> Vec<Range<Time>> {
    stretches.sort_unstable_by_key(|stretch| stretch.start);
    let mut joined: Vec<Range<Time>> = Vec::new();
    for stretch in stretches {
        match joined.last_mut() {
            Some(last) if stretch.start <= last.end => last.end = last.end.max(stretch.end),
            _ => joined.push(stretch),
        }
    }
    joined
}

/// Those of `sorted`, which are sorted and apart, that overlap `stretch`.
pub(super) fn overlapping<'a>(sorted: &'a [Range<Time>], stretch: &Range<Time>) -> &'a [Range<Time>] {
    let later = &sorted[sorted.partition_point(|other| other.end <= stretch.start)..];
    &later[..later.partition_point(|other| other.start < stretch.end)]
}

/// What is left of `stretch` outside `holes`, which are sorted and apart.
pub(super) fn without(stretch: Range<Time>, holes: &[Range<Time>]) -> Vec<Range<Time>> {
    let mut left = Vec::new();
    let mut start = stretch.start;
    for hole in overlapping(holes, &stretch) {
        left.push(start..hole.start);
        start = hole.end;
    }
    left.push(start..stretch.end);
    left.retain(|piece| !piece.is_empty());
    left
}
