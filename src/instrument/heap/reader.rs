//! The profiler's side of a channel. The processes may write anything there, so it keeps its own books.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nperf_sampler::sys;

use super::allocator::is_global;
use super::hooks::channel::{BITS, Channel, FREED, Greeter, MAGIC, SHELVES, SLOTS, Stamp, TICKETS, VARIABLE, set_bit};
use super::own;
use crate::base::{Pid, Task, Tid, Time};
use crate::instrument::mapping::Mapping;
use crate::instrument::region::Region;

/// For how long no other profiler may have a channel after its reader last looked.
const LEASE: Duration = Duration::from_secs(5);
/// No address space is larger.
const LARGEST_BLOCK: u64 = 1 << 48;
/// When this part of a shelf fills between two readings, they should come sooner.
const PART_TO_HURRY: usize = 8;

/// Why a process's allocations cannot be read.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// Its global allocator is not a `Heap`.
    NoHeap,
    /// Another profiler has them.
    Busy,
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        Self::Failed(cause)
    }
}

/// Stands for a sampled block, until it is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(usize);

/// A sample. It holds its slot until [`HeapReader::vacate`].
pub(crate) struct Allocation {
    slot: usize,
    pub ticket: Ticket,
    pub time: Time,
    /// By the ids that the thread itself sees.
    pub task: Task,
    pub size: u64,
    pub interval: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum SlotState {
    /// An earlier reader may have offered it.
    Unknown,
    Offered(Stamp),
    /// Its sample has been handed out.
    Taken,
    /// It waits for a ticket.
    Idle,
}

enum Memory {
    Own(&'static Channel),
    Mapped(Mapping<Channel>),
}

pub(crate) struct HeapReader {
    memory: Memory,
    /// What this reader last wrote there.
    lease: u64,
    slots: Vec<SlotState>,
    idle_slots: Vec<usize>,
    /// How many tickets have ever been in use, and those of them that are not now.
    used_tickets: usize,
    spare_tickets: Vec<Ticket>,
    dropped: u64,
}

impl Memory {
    fn channel(&self) -> &Channel {
        match self {
            Self::Own(channel) => channel,
            Self::Mapped(mapping) => mapping,
        }
    }
}

fn bits_of(word_index: usize, mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(word_index * BITS + bit)
    })
}

/// Clears a bitmap, and gives the bits that were set.
fn take_bits(bitmap: &[AtomicU64]) -> Vec<usize> {
    let words = bitmap.iter().enumerate().filter(|(_, word)| word.load(Ordering::Relaxed) != 0);
    words.flat_map(|(index, word)| bits_of(index, word.swap(0, Ordering::Acquire))).collect()
}

impl HeapReader {
    pub fn of_own_process(interval: u64) -> Result<Self, Refusal> {
        if !is_global() {
            return Err(Refusal::NoHeap);
        }
        let (_, channel) = own::channel()?.ok_or(Refusal::Busy)?;
        Self::take_over(Memory::Own(channel), interval)
    }

    /// `open` opens a descriptor of the process, and `exposed` is the one that it has told of.
    pub fn of_other_process(
        open: impl Fn(u32) -> io::Result<File>,
        exposed: u32,
        interval: u64,
    ) -> Result<Self, Refusal> {
        let descriptor = Region::map(&open(exposed)?)?.heap_descriptor().ok_or(Refusal::NoHeap)?;
        Self::of_memory(&open(descriptor)?, interval)
    }

    pub(super) fn of_memory(memory: &File, interval: u64) -> Result<Self, Refusal> {
        let mapping = Mapping::<Channel>::new(memory)?;
        if mapping.magic.load(Ordering::Acquire) != MAGIC {
            return Err(io::Error::from(io::ErrorKind::InvalidData).into());
        }
        Self::take_over(Memory::Mapped(mapping), interval)
    }

    /// Makes a channel that the command and all its descendants will find.
    pub fn of_command(command: &mut Command, interval: u64) -> Result<Self, Refusal> {
        let (mapping, id) = Mapping::<Channel>::system_v()?;
        own::prepare(&mapping);
        command.env(OsStr::from_bytes(VARIABLE.to_bytes()), id.to_string());
        Self::take_over(Memory::Mapped(mapping), interval)
    }

    fn take_over(memory: Memory, interval: u64) -> Result<Self, Refusal> {
        let channel = memory.channel();
        let now = sys::now();
        let lease = (now + LEASE).as_nanos();
        let if_over = |until: u64| (until < now.as_nanos()).then_some(lease);
        channel.lease.fetch_update(Ordering::AcqRel, Ordering::Acquire, if_over).map_err(|_| Refusal::Busy)?;
        // A slot that is neither of these is being filled, and will turn up as ready.
        let unused = [take_bits(&channel.vacant), take_bits(&channel.ready)].concat();
        let dropped = channel.dropped.load(Ordering::Relaxed);
        let mut reader = Self {
            memory,
            lease,
            slots: vec![SlotState::Unknown; SLOTS],
            idle_slots: Vec::new(),
            used_tickets: 0,
            spare_tickets: Vec::new(),
            dropped,
        };
        for slot in unused {
            reader.offer(slot);
        }
        reader.channel().interval.store(interval, Ordering::Relaxed);
        Ok(reader)
    }

    fn channel(&self) -> &Channel {
        self.memory.channel()
    }

    /// Returns false if this reader was held up for so long that another has taken over.
    pub fn renew_lease(&mut self) -> bool {
        let lease = (sys::now() + LEASE).as_nanos();
        let renewed = self.channel().lease.compare_exchange(self.lease, lease, Ordering::AcqRel, Ordering::Acquire);
        if renewed.is_ok() {
            self.lease = lease;
        }
        renewed.is_ok()
    }

    fn new_ticket(&mut self) -> Option<Ticket> {
        if self.spare_tickets.is_empty() && self.used_tickets < TICKETS {
            self.used_tickets += 1;
            return Some(Ticket(self.used_tickets - 1));
        }
        self.spare_tickets.pop()
    }

    fn offer(&mut self, slot: usize) {
        let Some(Ticket(ticket)) = self.new_ticket() else {
            self.slots[slot] = SlotState::Idle;
            return self.idle_slots.push(slot);
        };
        let channel = self.memory.channel();
        let serial = channel.stamps.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let stamp = Stamp(serial.wrapping_mul(TICKETS as u64) & !FREED | ticket as u64);
        channel.tickets[ticket].store(stamp.0, Ordering::Relaxed);
        channel.slots[slot].stamp.store(stamp.0, Ordering::Relaxed);
        self.slots[slot] = SlotState::Offered(stamp);
        set_bit(&channel.vacant, slot);
    }

    /// The samples that have come since the last call, in no order.
    pub fn new_allocations(&mut self) -> Vec<Allocation> {
        while !self.spare_tickets.is_empty()
            && let Some(slot) = self.idle_slots.pop()
        {
            self.offer(slot);
        }
        let mut allocations = Vec::new();
        for slot in take_bits(&self.channel().ready) {
            match self.slots[slot] {
                SlotState::Unknown => self.offer(slot),
                SlotState::Offered(stamp) => {
                    self.slots[slot] = SlotState::Taken;
                    allocations.push(self.read(slot, Ticket(stamp.ticket())));
                }
                SlotState::Taken | SlotState::Idle => {}
            }
        }
        allocations
    }

    /// Drops the samples that have come so far.
    pub fn skip_the_past(&mut self) {
        for allocation in self.new_allocations() {
            self.offer(allocation.slot);
            self.give_back(allocation.ticket);
        }
        self.newly_dropped();
    }

    fn read(&self, slot: usize, ticket: Ticket) -> Allocation {
        let cells = &self.channel().slots[slot];
        let load = |cell: &AtomicU64| cell.load(Ordering::Relaxed);
        Allocation {
            slot,
            ticket,
            time: Time::from_nanos(load(&cells.time)),
            task: Task { pid: Pid(load(&cells.pid) as u32), tid: Tid(load(&cells.tid) as u32) },
            size: load(&cells.size).clamp(1, LARGEST_BLOCK),
            interval: load(&cells.interval).clamp(1, LARGEST_BLOCK),
        }
    }

    /// Whether so many came at once that the next might find no room.
    pub fn are_many(allocations: &[Allocation]) -> bool {
        SHELVES.iter().any(|shelf| {
            let taken = allocations.iter().filter(|allocation| shelf.slots.contains(&allocation.slot)).count();
            taken > shelf.slots.len() / PART_TO_HURRY
        })
    }

    /// Replaces the contents of `registers` and `stack`, and lets the slot be used again.
    pub fn vacate(&mut self, allocation: &Allocation, registers: &mut Vec<u8>, stack: &mut Vec<u8>) {
        let channel = self.channel();
        let cells = &channel.slots[allocation.slot];
        let room = channel.stack_of(allocation.slot);
        let words = (cells.stack_bytes.load(Ordering::Relaxed) as usize / size_of::<u64>()).min(room.len());
        copy_words(&cells.registers, registers);
        copy_words(&room[..words], stack);
        self.offer(allocation.slot);
    }

    /// The tickets whose blocks may have been freed since the last call. Some may not be in use.
    pub fn new_frees(&self) -> impl Iterator<Item = Ticket> + use<> {
        take_bits(&self.channel().freed[..self.used_tickets.div_ceil(BITS)]).into_iter().map(Ticket)
    }

    pub fn freed_at(&self, Ticket(ticket): Ticket) -> Option<Time> {
        let value = self.channel().tickets[ticket].load(Ordering::Acquire);
        (value & FREED != 0).then(|| Time::from_nanos(value & !FREED))
    }

    /// Its block is of no more interest.
    pub fn give_back(&mut self, ticket: Ticket) {
        self.spare_tickets.push(ticket);
    }

    /// How many samples have found no room since the last call.
    pub fn newly_dropped(&mut self) -> u64 {
        let dropped = self.channel().dropped.load(Ordering::Relaxed);
        dropped.saturating_sub(std::mem::replace(&mut self.dropped, dropped))
    }

    /// What has greeted the channel from a process since that time. A greeting that another process has overwritten
    /// counts as a good one.
    pub fn greeter_of(&self, pid: Pid, since: Time) -> Option<Greeter> {
        let greeting = self.channel().greeting_of(pid.0);
        if greeting.time.load(Ordering::Acquire) < since.as_nanos() {
            return None;
        }
        let is_own = greeting.pid.load(Ordering::Relaxed) == u64::from(pid.0);
        let from = greeting.from.load(Ordering::Relaxed);
        let others = [Greeter::BypassedPreload, Greeter::Heap];
        Some(others.into_iter().find(|&other| is_own && other as u64 == from).unwrap_or(Greeter::Preload))
    }
}

fn copy_words(words: &[AtomicU64], into: &mut Vec<u8>) {
    into.resize(size_of_val(words), 0);
    // SAFETY: both are that long, and apart. A process that writes to the slot out of turn can only change which bytes
    // are copied, and those are checked as any others from a target are.
    unsafe { std::ptr::copy_nonoverlapping(words.as_ptr().cast(), into.as_mut_ptr(), into.len()) };
}

impl Drop for HeapReader {
    fn drop(&mut self) {
        if self.renew_lease() {
            self.channel().interval.store(0, Ordering::Relaxed);
            self.channel().lease.store(0, Ordering::Release);
        }
    }
}
