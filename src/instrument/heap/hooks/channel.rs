//! The memory through which allocating threads hand their samples to one reader. Any bytes are valid in it.
//!
//! A sample goes in a *slot*. The reader marks a slot as vacant once it has put a *stamp* in it, a thread claims and
//! fills it, and marks it as ready. A stamp names one of the *tickets*, and is also that ticket's value until the block
//! is freed. So a free needs no room of its own, and is never dropped.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use super::capture::REGISTERS;

/// The last digit changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"nperfhp1");
/// The variable in which a launched program finds the id of the launcher's channel.
pub const VARIABLE: &core::ffi::CStr = c"NPERF_HEAP";

/// The most sampled blocks that can live at once.
pub const TICKETS: usize = 1 << 20;
/// The ticket of a freed block has this bit, and the time.
pub const FREED: u64 = 1 << 63;
/// The bits in a word of a bitmap.
pub const BITS: usize = u64::BITS as usize;
const GREETINGS: usize = 4096;

/// Some slots, which all have the same room for a stack.
pub struct Shelf {
    pub slots: Range<usize>,
    pub stack_bytes: usize,
    /// Where the first one's stack begins.
    offset: usize,
}

const fn shelf_after(previous: &Shelf, count: usize, stack_bytes: usize) -> Shelf {
    let offset = previous.offset + (previous.slots.end - previous.slots.start) * previous.stack_bytes;
    Shelf { slots: previous.slots.end..previous.slots.end + count, stack_bytes, offset }
}

const SMALL: Shelf = Shelf { slots: 0..2048, stack_bytes: 16 << 10, offset: 0 };
const MEDIUM: Shelf = shelf_after(&SMALL, 256, 128 << 10);
const LARGE: Shelf = shelf_after(&MEDIUM, 64, 512 << 10);
pub const SHELVES: [Shelf; 3] = [SMALL, MEDIUM, LARGE];
pub const SLOTS: usize = LARGE.slots.end;
const STACK_WORDS: usize = shelf_after(&LARGE, 0, 0).offset / size_of::<u64>();

/// Only the pages that are used take memory.
#[repr(C)]
pub struct Channel {
    pub magic: AtomicU64,
    /// The mean number of bytes between samples, or 0 while none are wanted.
    pub interval: AtomicU64,
    /// Until when the present reader has the channel to itself.
    pub lease: AtomicU64,
    /// How many stamps have been made, by all readers.
    pub stamps: AtomicU64,
    /// How many samples found no room.
    pub dropped: AtomicU64,
    pub vacant: [AtomicU64; SLOTS / BITS],
    pub ready: [AtomicU64; SLOTS / BITS],
    pub slots: [Slot; SLOTS],
    greetings: [Greeting; GREETINGS],
    /// A bit for each ticket that has changed.
    pub freed: [AtomicU64; TICKETS / BITS],
    pub tickets: [AtomicU64; TICKETS],
    stacks: [AtomicU64; STACK_WORDS],
}

#[repr(C)]
pub struct Slot {
    pub stamp: AtomicU64,
    pub time: AtomicU64,
    pub pid: AtomicU64,
    pub tid: AtomicU64,
    /// Of the block.
    pub size: AtomicU64,
    /// The one that it was picked at.
    pub interval: AtomicU64,
    pub stack_bytes: AtomicU64,
    pub registers: [AtomicU64; REGISTERS],
}

/// A launched program says that it has found the channel.
#[repr(C)]
pub struct Greeting {
    pub pid: AtomicU64,
    pub time: AtomicU64,
    /// A [`Greeter`].
    pub from: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Greeter {
    /// The preloaded library, which gets the calls of `malloc`.
    Preload = 1,
    /// The same, in a program that has a `malloc` of its own.
    BypassedPreload = 2,
    Heap = 3,
}

/// Tells one sampled block from every other.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp(pub u64);

impl Stamp {
    pub fn ticket(self) -> usize {
        self.0 as usize % TICKETS
    }
}

pub fn set_bit(bitmap: &[AtomicU64], index: usize) {
    if let Some(word) = bitmap.get(index / BITS) {
        word.fetch_or(1 << (index % BITS), Ordering::Release);
    }
}

impl Channel {
    /// The room for a slot's stack.
    pub fn stack_of(&self, slot: usize) -> &[AtomicU64] {
        let room = |shelf: &Shelf| {
            let start = shelf.offset + (slot - shelf.slots.start) * shelf.stack_bytes;
            self.stacks.get(start / size_of::<u64>()..(start + shelf.stack_bytes) / size_of::<u64>())
        };
        SHELVES.iter().find(|shelf| shelf.slots.contains(&slot)).and_then(room).unwrap_or_default()
    }

    pub fn greeting_of(&self, pid: u32) -> &Greeting {
        &self.greetings[pid as usize % GREETINGS]
    }

    /// Takes a slot with room for that much stack, or else the largest that is vacant.
    pub fn claim(&self, stack_bytes: usize) -> Option<usize> {
        let fits = |shelf: &&Shelf| shelf.stack_bytes >= stack_bytes;
        let mut best_first = SHELVES.iter().filter(fits).chain(SHELVES.iter().rev().filter(|shelf| !fits(shelf)));
        best_first.find_map(|shelf| self.claim_on(shelf))
    }

    /// The lowest slot is taken, so that few pages are ever used.
    fn claim_on(&self, shelf: &Shelf) -> Option<usize> {
        let without_lowest = |bits: u64| bits.checked_sub(1).map(|lower| bits & lower);
        (shelf.slots.start / BITS..shelf.slots.end / BITS).find_map(|index| {
            let bits =
                self.vacant.get(index)?.fetch_update(Ordering::Acquire, Ordering::Relaxed, without_lowest).ok()?;
            Some(index * BITS + bits.trailing_zeros() as usize)
        })
    }

    /// Does nothing if the reader has given up on the block.
    pub fn note_free(&self, stamp: Stamp, time: u64) {
        let ticket = &self.tickets[stamp.ticket()];
        if ticket.compare_exchange(stamp.0, FREED | time, Ordering::Release, Ordering::Relaxed).is_ok() {
            set_bit(&self.freed, stamp.ticket());
        }
    }
}
