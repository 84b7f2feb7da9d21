//! Reads a running thread's stack, a window at a time and only where a walk goes.

use std::io;

use nperf_sampler::sys;
use nperf_unwind::Memory;

const FIRST_WINDOW: usize = 16 << 10;
const LARGEST_WINDOW: usize = 256 << 10;
/// The most that is read of one thread before [`LiveStack::forget`].
const BUDGET: usize = 16 << 20;

struct Window {
    address: u64,
    /// Where it lies in `bytes`.
    at: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct LiveStack {
    tid: u32,
    windows: Vec<Window>,
    bytes: Vec<u8>,
    /// How many reads it has made, ever.
    pub reads: u64,
    /// The kernel did not allow a read of this thread.
    pub was_denied: bool,
}

impl LiveStack {
    /// Turns to a thread. What was read is kept if it is the same one.
    pub fn select(&mut self, tid: u32) {
        if std::mem::replace(&mut self.tid, tid) != tid {
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        self.windows.clear();
        self.was_denied = false;
        if self.bytes.len() > 4 * LARGEST_WINDOW {
            self.bytes = Vec::new();
        }
    }

    fn fetch(&mut self, address: u64) -> Option<()> {
        let previous = self.windows.last();
        let at = previous.map_or(0, |window| window.at + window.len);
        // Many small frames in a row are worth a longer read. A jump over one huge frame is not.
        let continues = previous.filter(|window| address.wrapping_sub(window.address) < window.len as u64 + 4096);
        let len = continues.map_or(FIRST_WINDOW, |window| (4 * window.len).clamp(FIRST_WINDOW, LARGEST_WINDOW));
        if at + len > BUDGET {
            return None;
        }
        if self.bytes.len() < at + len {
            self.bytes.resize(at + len, 0);
        }
        // Saved registers lie just below the return address that a walk may ask for first.
        let address = address.saturating_sub(128).max(address & !0xfff);
        self.reads += 1;
        let read = sys::read_memory(self.tid, address, &mut self.bytes[at..at + len]);
        self.was_denied |= read
            .as_ref()
            .is_err_and(|cause| matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported));
        self.windows.push(Window { address, at, len: read.ok().filter(|&len| len >= 8)? });
        Some(())
    }

    fn cached(&self, address: u64) -> Option<u64> {
        self.windows.iter().rev().find_map(|window| {
            let offset = usize::try_from(address.checked_sub(window.address)?).ok()?;
            self.bytes[window.at..window.at + window.len].get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
        })
    }
}

impl Memory for LiveStack {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.cached(address).or_else(|| self.fetch(address).and_then(|()| self.cached(address)))
    }
}
