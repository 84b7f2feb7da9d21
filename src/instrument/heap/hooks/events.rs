//! What an allocator calls when it has given out a block, and before it takes one back.

use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use super::capture::{REGISTERS, STACK_POINTER, read_registers};
use super::channel::{Channel, Stamp, set_bit};
use super::countdown::Countdown;
use super::{blocks, os};

/// How much is copied of a stack whose end is not known, such as a fiber's.
const UNKNOWN_STACK_BYTES: usize = 64 << 10;

/// Null, or a mapping that is never removed.
pub static CHANNEL: AtomicPtr<Channel> = AtomicPtr::new(ptr::null_mut());

pub fn channel() -> Option<&'static Channel> {
    // SAFETY: see above.
    unsafe { CHANNEL.load(Ordering::Acquire).as_ref() }
}

/// Returns `block`, which is null if the allocation failed.
#[inline(always)]
pub fn allocated(countdown: &Countdown, block: *mut u8, size: usize) -> *mut u8 {
    if countdown.passes(size as u64) { block } else { count_down_again(block, size as u64, countdown) }
}

/// Call this before the block is freed, since its address may be given out again at once.
#[inline(always)]
pub fn freeing(block: *mut u8) {
    if blocks::may_be_sampled(block as usize) {
        note_if_sampled(block as usize);
    }
}

/// Counts `block` as freed, unless `reallocate` says with its second result that it has been left as it was.
#[inline(always)]
pub fn moving(block: *mut u8, reallocate: impl FnOnce() -> (*mut u8, bool)) -> *mut u8 {
    let stamp = if blocks::may_be_sampled(block as usize) { blocks::remove(block as usize) } else { None };
    let (moved, has_failed) = reallocate();
    if let Some(stamp) = stamp
        && !(has_failed && blocks::insert(block as usize, stamp))
    {
        note_free(stamp);
    }
    moved
}

#[cold]
#[inline(never)]
fn note_if_sampled(address: usize) {
    if let Some(stamp) = blocks::remove(address) {
        note_free(stamp);
    }
}

#[cold]
fn note_free(stamp: Stamp) {
    if let Some(channel) = channel() {
        channel.note_free(stamp, os::now());
    }
}

#[cold]
#[inline(never)]
fn count_down_again(block: *mut u8, size: u64, countdown: &Countdown) -> *mut u8 {
    let Some(channel) = channel() else {
        countdown.restart(0);
        return block;
    };
    // A signal's handler may allocate meanwhile, and so may a function that stands in for the clock.
    countdown.pause();
    countdown.seed(|| os::now() ^ (ptr::from_ref(countdown) as u64).rotate_left(u32::BITS));
    let interval = channel.interval.load(Ordering::Relaxed);
    if let Some(picked_at) = countdown.picked_at(size, interval)
        && !block.is_null()
        && os::keeping_errno(|| sample(channel, block as usize, size, picked_at)).is_none()
    {
        channel.dropped.fetch_add(1, Ordering::Relaxed);
    }
    countdown.restart(interval);
    block
}

/// Gives `None` if there is no room for it.
#[inline(never)]
fn sample(channel: &Channel, address: usize, size: u64, interval: u64) -> Option<()> {
    let mut registers = [0; REGISTERS];
    read_registers(&mut registers);
    let stack_pointer = registers[STACK_POINTER] as usize;
    let stack_bytes = os::stack_above(stack_pointer).unwrap_or(UNKNOWN_STACK_BYTES);

    let index = channel.claim(stack_bytes)?;
    let slot = channel.slots.get(index)?;
    // An earlier block here may have gone back by a way that has no hook.
    freeing(address as *mut u8);
    if !blocks::insert(address, Stamp(slot.stamp.load(Ordering::Relaxed))) {
        set_bit(&channel.vacant, index);
        return None;
    }
    let tid = os::thread_id();
    let copied = os::copy_memory(tid, stack_pointer, stack_bytes, channel.stack_of(index));
    slot.stack_bytes.store(copied as u64, Ordering::Relaxed);
    for (cell, value) in slot.registers.iter().zip(registers) {
        cell.store(value, Ordering::Relaxed);
    }
    slot.pid.store(os::process_id().into(), Ordering::Relaxed);
    slot.tid.store(tid.into(), Ordering::Relaxed);
    slot.size.store(size, Ordering::Relaxed);
    slot.interval.store(interval, Ordering::Relaxed);
    slot.time.store(os::now(), Ordering::Relaxed);
    set_bit(&channel.ready, index);
    Some(())
}
