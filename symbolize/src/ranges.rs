//! A sorted list of address ranges that may overlap.

use std::ops::Range;

/// A search looks at no more ranges than this, so that deep overlap cannot make it slow.
const MAX_OVERLAP: usize = 1024;

pub(crate) struct RangeMap<T> {
    entries: Vec<Entry<T>>,
}

struct Entry<T> {
    range: Range<u64>,
    /// The greatest end among this entry and those before it.
    reach: u64,
    value: T,
}

impl<T> RangeMap<T> {
    pub fn new(ranges: Vec<(Range<u64>, T)>) -> RangeMap<T> {
        let mut entries: Vec<_> = ranges.into_iter().map(|(range, value)| Entry { range, reach: 0, value }).collect();
        entries.sort_by_key(|entry| entry.range.start);
        let mut reach = 0;
        for entry in &mut entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        RangeMap { entries }
    }

    /// How much memory the list takes.
    pub fn size(&self) -> usize {
        size_of_val(self.entries.as_slice())
    }

    /// The ranges that start at or before `address`, the nearest first.
    pub fn preceding(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        self.up_to(address).map(|entry| (&entry.range, &entry.value))
    }

    /// The ranges that hold `address`, beginning with the one that starts nearest to it.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        self.up_to(address)
            .take_while(move |entry| entry.reach > address)
            .filter(move |entry| entry.range.end > address)
            .map(|entry| (&entry.range, &entry.value))
    }

    fn up_to(&self, address: u64) -> impl Iterator<Item = &Entry<T>> {
        let count = self.entries.partition_point(|entry| entry.range.start <= address);
        self.entries[..count].iter().rev().take(MAX_OVERLAP)
    }
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        RangeMap { entries: Vec::new() }
    }
}
