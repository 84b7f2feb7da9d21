//! Where threads' stacks end, so that the drain need not copy what lies above: the environment, thread-local
//! storage, or a neighbouring mapping.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SLOTS: u32 = 4096;
const ADDRESS_BITS: u32 = 52;

/// A thread's slot holds the rest of its id above the address. Another thread may take the slot over.
pub(crate) struct StackTops(Box<[AtomicU64]>);

impl Default for StackTops {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl StackTops {
    pub fn set(&self, tid: u32, top: Option<u64>) {
        let top = top.filter(|top| top >> ADDRESS_BITS == 0).unwrap_or(0);
        self.0[(tid % SLOTS) as usize].store(u64::from(tid / SLOTS) << ADDRESS_BITS | top, Relaxed);
    }

    /// How many bytes from `sp` up are of use, if `sp` is below the thread's top.
    pub fn useful_bytes(&self, tid: u32, sp: u64) -> Option<u64> {
        let top = self.0[(tid % SLOTS) as usize].load(Relaxed) ^ u64::from(tid / SLOTS) << ADDRESS_BITS;
        top.checked_sub(sp).filter(|_| top >> ADDRESS_BITS == 0 && top != 0)
    }
}
