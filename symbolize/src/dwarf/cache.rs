//! A cache that drops what was used least recently when its contents grow past a size.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Every entry counts as at least this large, so that empty ones are bounded too.
const ENTRY_OVERHEAD: usize = 512;

pub(super) struct Cache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    capacity: usize,
    size: usize,
    /// Counts uses, to order them.
    clock: u64,
}

struct Entry<V> {
    value: V,
    size: usize,
    last_used: u64,
}

impl<K: Copy + Eq + Hash, V> Cache<K, V> {
    /// A cache that holds about `capacity` bytes. The entry that was used last stays, however large it is.
    pub fn new(capacity: usize) -> Self {
        Cache { entries: FxHashMap::default(), capacity, size: 0, clock: 0 }
    }

    pub fn contains(&self, key: K) -> bool {
        self.entries.contains_key(&key)
    }

    pub fn get(&mut self, key: K) -> Option<&V> {
        let entry = self.entries.get_mut(&key)?;
        self.clock += 1;
        entry.last_used = self.clock;
        Some(&entry.value)
    }

    /// Adds a value that takes about `size` bytes.
    pub fn insert(&mut self, key: K, value: V, size: usize) {
        self.clock += 1;
        if let Some(replaced) = self.entries.insert(key, Entry { value, size: 0, last_used: self.clock }) {
            self.size -= replaced.size;
        }
        self.grow(key, size + ENTRY_OVERHEAD);
    }

    /// Notes that the value of `key` has grown by about `size` bytes.
    pub fn grow(&mut self, key: K, size: usize) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.size += size;
        self.size += size;
        if self.size > self.capacity {
            self.shrink(key);
        }
    }

    /// Frees a quarter of the capacity at once, so that the entries are seldom sorted.
    fn shrink(&mut self, kept: K) {
        let target = self.capacity - self.capacity / 4;
        let mut by_age: Vec<(u64, K)> = self.entries.iter().map(|(&key, entry)| (entry.last_used, key)).collect();
        by_age.sort_unstable_by_key(|&(last_used, _)| last_used);
        for (_, key) in by_age {
            if self.size <= target {
                break;
            }
            if key != kept
                && let Some(dropped) = self.entries.remove(&key)
            {
                self.size -= dropped.size;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn the_least_recently_used_entries_go_first_and_the_newest_stays() {
        let mut cache = Cache::new(100_000);
        for key in 0..3 {
            cache.insert(key, (), 30_000);
        }
        cache.get(0);
        cache.insert(3, (), 30_000);
        assert_eq!([0, 1, 2, 3].map(|key| cache.contains(key)), [true, false, false, true]);
        cache.grow(3, 500_000);
        assert_eq!([0, 3].map(|key| cache.contains(key)), [false, true]);
    }
}
