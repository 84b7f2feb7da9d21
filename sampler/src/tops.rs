//! Where threads' stacks end, so that the drain need not copy what lies above: the environment, thread-local
//! storage, or a neighbouring mapping.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::ids::{ProcessAddress, Tid};

const SLOTS: u32 = 4096;
const ADDRESS_BITS: u32 = 52;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;

/// A table that one thread writes while the drain reads it. The low bits of a thread's id pick its slot, and the slot
/// holds the other bits above the address. Another thread may take a slot over, which only costs some copying.
pub(crate) struct StackTops(Box<[AtomicU64]>);

impl Default for StackTops {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| AtomicU64::new(0)).collect())
    }
}

impl StackTops {
    pub fn set(&self, tid: Tid, top: Option<ProcessAddress>) {
        let top = match top {
            Some(ProcessAddress(top)) if top <= ADDRESS_MASK => top,
            _ => 0,
        };
        self.slot(tid).store(tag(tid) | top, Relaxed);
    }

    /// How many bytes from `stack_pointer` up are of use, if it is below the thread's top.
    pub fn useful_bytes(&self, tid: Tid, stack_pointer: ProcessAddress) -> Option<u64> {
        let slot = self.slot(tid).load(Relaxed);
        let top = slot & ADDRESS_MASK;
        if slot & !ADDRESS_MASK != tag(tid) || top == 0 {
            return None;
        }
        top.checked_sub(stack_pointer.0)
    }

    fn slot(&self, tid: Tid) -> &AtomicU64 {
        &self.0[(tid.0 % SLOTS) as usize]
    }
}

fn tag(tid: Tid) -> u64 {
    u64::from(tid.0 / SLOTS) << ADDRESS_BITS
}
