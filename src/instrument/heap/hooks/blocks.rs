//! The addresses of this process's sampled blocks, each with its stamp.

use core::ptr;
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering};

use super::channel::Stamp;
use super::os;

/// How many sampled blocks begin in each kilobyte of addresses, which wrap around. Neighbours share a line of the cache,
/// so a free seldom has to wait for it. A count that has reached its most stays there.
static COUNTS: [AtomicU8; COUNTED] = [const { AtomicU8::new(0) }; COUNTED];
const COUNTED: usize = 1 << 21;
const KILOBYTE: usize = 1024;

static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

/// Each level has four times the buckets of the one before, and is used only where all those before are full. So the
/// table grows without moving anything.
const LEVELS: usize = 5;
const FIRST_LEVEL_BUCKETS: usize = 512;
const BUCKET_CELLS: usize = 8;
const NO_BLOCK: usize = 0;

const fn buckets_before(level: usize) -> usize {
    FIRST_LEVEL_BUCKETS * ((1 << (2 * level)) - 1) / 3
}

#[repr(C)]
struct Table {
    buckets: [Bucket; buckets_before(LEVELS)],
    used_levels: AtomicUsize,
}

#[repr(C)]
struct Bucket {
    addresses: [AtomicUsize; BUCKET_CELLS],
    stamps: [AtomicU64; BUCKET_CELLS],
}

impl Table {
    fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or that of a mapping which is never removed. Zeros are a valid table.
        unsafe { TABLE.load(Ordering::Acquire).as_ref() }
    }

    /// A child of `fork` finds it empty, so what it frees of its parent's blocks goes unnoticed, as it should.
    fn get_or_make() -> Option<&'static Self> {
        if Self::get().is_none() {
            let table = os::map_wiped_on_fork(size_of::<Self>())?;
            if TABLE.compare_exchange(ptr::null_mut(), table.cast(), Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, and nothing refers to this mapping.
                unsafe { os::unmap(table, size_of::<Self>()) };
            }
        }
        Self::get()
    }

    /// The places that an address can have in a level.
    fn cells(&self, address: usize, level: usize) -> impl Iterator<Item = (&AtomicUsize, &AtomicU64)> {
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let index = buckets_before(level) + (hash & ((FIRST_LEVEL_BUCKETS << (2 * level)) - 1));
        self.buckets.get(index).into_iter().flat_map(|bucket| bucket.addresses.iter().zip(&bucket.stamps))
    }
}

#[inline(always)]
fn count_of(address: usize) -> &'static AtomicU8 {
    &COUNTS[address / KILOBYTE % COUNTED]
}

fn change_count(address: usize, by: i8) {
    let change = |count: u8| count.checked_add_signed(by).filter(|_| count != u8::MAX);
    let _ = count_of(address).fetch_update(Ordering::Relaxed, Ordering::Relaxed, change);
}

/// False for all but a few of the blocks that are not sampled.
#[inline(always)]
pub fn may_be_sampled(address: usize) -> bool {
    count_of(address).load(Ordering::Relaxed) != 0
}

/// Returns whether there was room. The caller owns the block, so no other thread looks for it meanwhile.
pub(super) fn insert(address: usize, stamp: Stamp) -> bool {
    let Some(table) = Table::get_or_make() else { return false };
    for level in 0..LEVELS {
        for (cell, its_stamp) in table.cells(address, level) {
            if cell.load(Ordering::Relaxed) == NO_BLOCK
                && cell.compare_exchange(NO_BLOCK, address, Ordering::Acquire, Ordering::Relaxed).is_ok()
            {
                its_stamp.store(stamp.0, Ordering::Relaxed);
                table.used_levels.fetch_max(level + 1, Ordering::Relaxed);
                change_count(address, 1);
                return true;
            }
        }
    }
    false
}

pub(super) fn remove(address: usize) -> Option<Stamp> {
    let table = Table::get().filter(|_| address != NO_BLOCK)?;
    let levels = 0..table.used_levels.load(Ordering::Relaxed).min(LEVELS);
    let mut cells = levels.flat_map(|level| table.cells(address, level));
    let (cell, stamp) = cells.find(|(cell, _)| cell.load(Ordering::Relaxed) == address)?;
    let stamp = Stamp(stamp.load(Ordering::Relaxed));
    cell.store(NO_BLOCK, Ordering::Release);
    change_count(address, -1);
    Some(stamp)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_back_each_stamp_once_from_a_table_that_has_grown() {
        let work = |thread: usize| {
            let addresses = || (1..50_000).map(move |index| (thread << 40) + index * 48);
            assert!(addresses().all(|address| insert(address, Stamp(!address as u64))));
            for address in addresses() {
                assert!(may_be_sampled(address) && remove(address + 8).is_none());
                assert!(remove(address) == Some(Stamp(!address as u64)) && remove(address).is_none());
            }
        };
        std::thread::scope(|scope| {
            for thread in 1..=4 {
                scope.spawn(move || work(thread));
            }
        });
    }
}
