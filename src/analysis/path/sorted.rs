//! A list in time order that is searched from where the last search ended.
//!
//! A path mostly moves forward in small steps. A search of the whole list would miss the cache at each of its own.

use std::cell::Cell;

pub(super) struct Sorted<T> {
    /// It is for the owner to put them in order before the first search.
    pub items: Vec<T>,
    last_found: Cell<usize>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { items: Vec::new(), last_found: Cell::new(0) }
    }
}

impl<T> Sorted<T> {
    /// How many items lie before a place.
    pub fn count(&self, is_before: impl Fn(&T) -> bool) -> usize {
        self.last_found.set(partition_point_near(&self.items, self.last_found.get(), is_before));
        self.last_found.get()
    }

    /// The items from one place to another.
    pub fn between(&self, is_before_start: impl Fn(&T) -> bool, is_before_end: impl Fn(&T) -> bool) -> &[T] {
        let later = &self.items[self.count(is_before_start)..];
        &later[..partition_point_near(later, 0, is_before_end)]
    }
}

/// As [`slice::partition_point`], in a time that grows only with the logarithm of the distance from `guess`.
fn partition_point_near<T>(items: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut low = guess.min(items.len());
    let mut high = low;
    let mut step = 1;
    while low > 0 && !is_before(&items[low - 1]) {
        high = low - 1;
        low = low.saturating_sub(step);
        step *= 2;
    }
    while high < items.len() && is_before(&items[high]) {
        low = high + 1;
        high = items.len().min(high + step);
        step *= 2;
    }
    low + items[low..high].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_series_of_searches_finds_what_a_scan_does() {
        let mut dice = fastrand::Rng::with_seed(7);
        for len in 0..100 {
            let mut list = Sorted::default();
            list.items.extend(std::iter::repeat_with(|| dice.u8(1..60)).take(len));
            list.items.sort_unstable();
            for _ in 0..50 {
                let wanted = dice.u8(..62)..dice.u8(..62);
                let scanned: Vec<_> = list.items.iter().copied().filter(|item| wanted.contains(item)).collect();
                assert_eq!(list.between(|&item| item < wanted.start, |&item| item < wanted.end), scanned);
            }
        }
    }
}
