//! The memory that `expose` shares, and how a profiler finds it.
//!
//! It is a memfd whose name states its descriptor. The name shows in the process's mappings, and for a moment as the
//! name of the thread that made it, which tells a profiler that is already there.

use std::fs::File;
use std::io;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use super::mapping::{Mapping, Shareable};
use super::rings::{MAX_PATHS, PathId, Rings};
use crate::base::Time;

/// The last digit changes with the layout.
pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"nperfsp2");
/// What stands before the descriptor in the name.
pub(super) const NAME_PREFIX: &str = "nperf@";
/// The spans of any further threads that live at the same time are not shared.
const MAX_THREADS: usize = 2048;
/// A longer name is cut.
const LONGEST_NAME: usize = 120;

/// This process's own region, or null.
pub(super) static EXPOSED: AtomicPtr<Region> = AtomicPtr::new(ptr::null_mut());

/// Only the pages that are used take memory.
#[repr(C)]
pub(super) struct Region {
    pub magic: AtomicU64,
    /// For how long a profiler wants spans, and the polls and wakes of futures too.
    pub spans: Lease,
    pub wakers: Lease,
    /// How many threads have come, how many of `threads` were ever used, and how many threads found none free.
    pub arrivals: AtomicU64,
    pub used: AtomicU64,
    pub turned_away: AtomicU64,
    /// One more than the descriptor of the channel of its heap's samples, or 0 if it has none.
    pub heap: AtomicU64,
    paths: [SharedPath; MAX_PATHS],
    pub threads: [Rings; MAX_THREADS],
}

/// A time, or 0 once that has passed. So a profiler that is killed costs the process nothing for long.
#[repr(transparent)]
pub(super) struct Lease(AtomicU64);

#[repr(C)]
struct SharedPath {
    /// Set last: the length of the name plus one in the high half, and the parent in the low one.
    head: AtomicU64,
    name: [AtomicU8; LONGEST_NAME],
}

impl Lease {
    pub fn renew(&self, now: Time, length: Duration) {
        self.0.fetch_max((now + length).as_nanos(), Ordering::Relaxed);
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub fn end_if_over(&self, now: Time) {
        let until = self.0.load(Ordering::Relaxed);
        if until != 0 && until < now.as_nanos() {
            let _ = self.0.compare_exchange(until, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

// SAFETY: it has only atomic integers.
unsafe impl Shareable for Region {}

impl Region {
    /// That of another process.
    pub fn map(memory: &File) -> io::Result<Mapping<Self>> {
        let region = Mapping::<Self>::new(memory)?;
        if region.magic.load(Ordering::Relaxed) == MAGIC { Ok(region) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    pub fn heap_descriptor(&self) -> Option<u32> {
        self.heap.load(Ordering::Relaxed).checked_sub(1)?.try_into().ok()
    }

    #[inline]
    pub fn own() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or that of a mapping which is never removed.
        unsafe { EXPOSED.load(Ordering::SeqCst).as_ref() }
    }

    /// The rings that some thread has had.
    pub fn used_threads(&self) -> &[Rings] {
        &self.threads[..self.used.load(Ordering::Acquire).min(MAX_THREADS as u64) as usize]
    }

    pub fn share_path(&self, path: PathId, parent: PathId, name: &str) {
        let Some(shared) = self.paths.get(usize::from(path.0)) else { return };
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        for (cell, byte) in shared.name.iter().zip(name.bytes()) {
            cell.store(byte, Ordering::Relaxed);
        }
        shared.head.store((name.len() as u64 + 1) << u32::BITS | u64::from(parent.0), Ordering::Release);
    }

    /// A path's parent and its innermost name.
    pub fn path(&self, path: PathId) -> Option<(PathId, String)> {
        let shared = self.paths.get(usize::from(path.0)).filter(|_| path != PathId::NONE)?;
        let head = shared.head.load(Ordering::Acquire);
        let name = shared.name.get(..(head >> u32::BITS).checked_sub(1)? as usize)?;
        let name: Vec<u8> = name.iter().map(|cell| cell.load(Ordering::Relaxed)).collect();
        Some((PathId(head as u16), String::from_utf8_lossy(&name).into_owned()))
    }
}

/// The descriptor that a thread's name tells of.
pub(crate) fn exposed_in_name(name: &[u8]) -> Option<u32> {
    str::from_utf8(name).ok()?.strip_prefix(NAME_PREFIX)?.parse().ok()
}

/// The descriptor that the text of a process's `maps` tells of.
pub(crate) fn exposed_in_maps(maps: &[u8]) -> Option<u32> {
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let path = line.strip_suffix(b" (deleted)")?.rsplit(|&byte| byte == b' ').next()?;
        exposed_in_name(path.strip_prefix(b"/memfd:")?)
    })
}
