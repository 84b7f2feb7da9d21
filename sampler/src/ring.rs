//! The memory that the kernel writes one CPU's or one thread's records to.

use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::fd::EventFd;
use crate::sys;

/// Bytes that are ready to be read, in two parts when they wrap around the ring's end.
#[derive(Clone, Copy)]
pub(crate) struct Window<'a>(pub &'a [u8], pub &'a [u8]);

impl Window<'_> {
    pub fn len(&self) -> usize {
        self.0.len() + self.1.len()
    }

    /// Records are made of aligned words, so no word straddles the ring's end.
    pub fn word(&self, at: usize) -> Option<u64> {
        let bytes = if at < self.0.len() { &self.0[at..] } else { self.1.get(at - self.0.len()..)? };
        bytes.first_chunk().copied().map(u64::from_ne_bytes)
    }

    /// Appends the first `len` bytes, of which there must be that many.
    pub fn copy_to(&self, len: usize, out: &mut Vec<u8>) {
        let before_end = len.min(self.0.len());
        out.extend_from_slice(&self.0[..before_end]);
        out.extend_from_slice(&self.1[..len - before_end]);
    }
}

/// A control page and a power of two of data pages, mapped from the event that owns them.
pub(crate) struct Ring {
    pub owner: Arc<EventFd>,
    mapping: *mut u8,
    page: usize,
    size: usize,
    head: u64,
    tail: u64,
}

// SAFETY: the mapping belongs to the process, and only its one `Ring` touches it.
unsafe impl Send for Ring {}

impl Ring {
    pub fn map(owner: EventFd, size: usize) -> io::Result<Self> {
        let page = sys::page_size();
        // The kernel respects the tail, and so never overwrites unread records, only if the mapping is writable.
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choosing disturbs no other memory.
        let mapping = unsafe { mmap(std::ptr::null_mut(), page + size, access, MapFlags::SHARED, &owner, 0) }?;
        Ok(Self { owner: Arc::new(owner), mapping: mapping.cast(), page, size, head: 0, tail: 0 })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned `u64` in the control page, which lives as long as `self`,
        // and the kernel accesses it in one piece.
        unsafe { AtomicU64::from_ptr(self.mapping.add(offset).cast()) }
    }

    /// Takes in what the kernel has written since the last call.
    pub fn refresh(&mut self) {
        self.head = self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
    }

    pub fn unread(&self) -> Window<'_> {
        let len = (self.head.wrapping_sub(self.tail) as usize).min(self.size);
        let start = self.tail as usize & (self.size - 1);
        let before_end = len.min(self.size - start);
        // SAFETY: both parts lie in the data pages, between tail and head. The kernel finished them before it
        // moved the head, and leaves them alone until `consume`, which ends this borrow, moves the tail.
        unsafe {
            let data = self.mapping.add(self.page);
            Window(
                std::slice::from_raw_parts(data.add(start), before_end),
                std::slice::from_raw_parts(data, len - before_end),
            )
        }
    }

    /// Whether it has so little room that it may have dropped a record.
    pub fn is_mostly_full(&self) -> bool {
        // A record takes at most 64 KiB, and at most a little over a quarter of a small ring.
        let room_for_any_record = (self.size / 3).min(128 << 10);
        self.unread().len() > self.size - room_for_any_record
    }

    /// Gives that many of the unread bytes back to the kernel.
    pub fn consume(&mut self, len: usize) {
        self.tail += len.min(self.unread().len()) as u64;
        self.control(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.mapping.cast(), self.page + self.size) };
    }
}
