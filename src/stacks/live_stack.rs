//! Reads a live thread's stack, a window at a time and only where a walk goes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::base::{ProcessAddress, Tid};
use crate::machine::Memory;

const FIRST_WINDOW: usize = 16 << 10;
const LARGEST_WINDOW: usize = 256 << 10;
/// The most that is read of one thread before [`LiveStack::forget`].
const BUDGET: usize = 16 << 20;
/// The smallest page of any machine.
const PAGE: u64 = 4096;
/// Saved registers lie up to this far below the return address that a walk may ask for first.
const SAVED_REGISTERS: u64 = 128;

struct Window {
    address: u64,
    /// Where it lies in `bytes`.
    offset: usize,
    len: usize,
}

pub(super) struct LiveStack {
    memory: Arc<dyn Memory>,
    tid: Tid,
    windows: Vec<Window>,
    bytes: Vec<u8>,
    /// How many windows it has read, ever.
    pub reads: u64,
    /// The kernel did not allow a read of this thread.
    pub was_denied: bool,
}

impl LiveStack {
    pub fn new(memory: Arc<dyn Memory>) -> Self {
        Self { memory, tid: Tid::NONE, windows: Vec::new(), bytes: Vec::new(), reads: 0, was_denied: false }
    }

    /// Turns to a thread. What was read is kept if it is the same one.
    pub fn select(&mut self, tid: Tid) {
        if self.tid != tid {
            self.tid = tid;
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        self.windows.clear();
        self.was_denied = false;
        // One very deep stack should not keep its memory for good.
        if self.bytes.len() > 4 * LARGEST_WINDOW {
            self.bytes = Vec::new();
        }
    }

    /// The word at `address` now, whatever was read there before.
    pub fn read_afresh(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        let len = self.memory.read(self.tid, ProcessAddress(address), &mut word).ok()?;
        (len == word.len()).then_some(u64::from_ne_bytes(word))
    }

    /// Forgets what was read, and reads no more than this range now, so that the read is as brief as it can be.
    pub fn read_anew(&mut self, range: Range<u64>) {
        self.forget();
        self.read_bytes(range.start, range.end.saturating_sub(range.start).min(LARGEST_WINDOW as u64) as usize);
    }

    fn read_window(&mut self, address: u64) {
        // Many small frames in a row are worth a longer read. A jump over one huge frame is not.
        let len = match self.windows.last() {
            Some(window) if address.wrapping_sub(window.address) < window.len as u64 + PAGE => {
                (4 * window.len).clamp(FIRST_WINDOW, LARGEST_WINDOW)
            }
            _ => FIRST_WINDOW,
        };
        // The page before may not be mapped.
        self.read_bytes(address.saturating_sub(SAVED_REGISTERS).max(address / PAGE * PAGE), len);
    }

    fn read_bytes(&mut self, address: u64, len: usize) {
        let offset = self.windows.last().map_or(0, |window| window.offset + window.len);
        if offset + len > BUDGET {
            return;
        }
        if self.bytes.len() < offset + len {
            self.bytes.resize(offset + len, 0);
        }
        self.reads += 1;
        match self.memory.read(self.tid, ProcessAddress(address), &mut self.bytes[offset..offset + len]) {
            Ok(len) if len >= size_of::<u64>() => self.windows.push(Window { address, offset, len }),
            Ok(_) => {}
            Err(cause) => {
                self.was_denied |= matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported);
            }
        }
    }

    fn cached(&self, address: u64) -> Option<u64> {
        self.windows.iter().rev().find_map(|window| {
            let bytes = &self.bytes[window.offset..window.offset + window.len];
            let index = usize::try_from(address.checked_sub(window.address)?).ok()?;
            bytes.get(index..)?.first_chunk().copied().map(u64::from_ne_bytes)
        })
    }
}

impl nperf_unwind::Memory for LiveStack {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.cached(address).or_else(|| {
            self.read_window(address);
            self.cached(address)
        })
    }
}
