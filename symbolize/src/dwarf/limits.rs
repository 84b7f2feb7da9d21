//! Bounds the time and memory that one lookup may take.
//!
//! addr2line has no limits of its own, but it gets every byte through our `Reader`. The
//! reader reports here, and a read that would pass a limit fails, which makes addr2line return an error.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, damaged};
use crate::sync::lock;

/// How much one lookup may allocate, as estimated from what it reads.
const MAX_ALLOCATION: usize = 64 << 20;
/// Entries may share range lists and units may share abbreviations, so a small file could ask for endless work.
/// One lookup may read this many bytes, and every section `READS_PER_SECTION` times on top.
const BASE_READ_ALLOWANCE: usize = 16 << 20;
const READS_PER_SECTION: usize = 8;

/// The limits for one binary's DWARF, which all of its readers share.
///
/// Lookups hold a lock, so the counters are atomic only to make the readers `Send`.
pub(super) struct Limits {
    /// The addresses at which the binary has code.
    code: Range<u64>,
    /// The size of all the sections that were opened.
    section_bytes: AtomicUsize,
    bytes_read: AtomicUsize,
    bytes_allocated: AtomicUsize,
    /// Why a read last failed. gimli's errors cannot carry a message.
    failure: Mutex<Option<Error>>,
}

impl Limits {
    pub fn new(code: Range<u64>) -> Limits {
        Limits {
            code,
            section_bytes: AtomicUsize::new(0),
            bytes_read: AtomicUsize::new(0),
            bytes_allocated: AtomicUsize::new(0),
            failure: Mutex::new(None),
        }
    }

    /// Whether the binary has code at `address`. Linkers leave the functions that they discard at or near address 0.
    pub fn is_code(&self, address: u64) -> bool {
        self.code.contains(&address)
    }

    /// Raises the allowance of reads for a section of `len` bytes.
    pub fn add_section(&self, len: usize) {
        add(&self.section_bytes, len);
    }

    pub fn start_lookup(&self) {
        self.bytes_read.store(0, Relaxed);
        self.bytes_allocated.store(0, Relaxed);
    }

    /// Allows `len` more bytes to be read, unless the lookup has read too much.
    pub fn count_read(&self, len: usize) -> gimli::Result<()> {
        let allowance = self.section_bytes.load(Relaxed).saturating_mul(READS_PER_SECTION);
        if add(&self.bytes_read, len) > allowance.saturating_add(BASE_READ_ALLOWANCE) {
            return Err(self.fail(damaged("its DWARF repeats itself far more than any compiler's")));
        }
        Ok(())
    }

    /// Allows about `len` more bytes to be allocated, unless the lookup has allocated too much.
    pub fn count_allocation(&self, len: usize) -> gimli::Result<()> {
        if add(&self.bytes_allocated, len) > MAX_ALLOCATION {
            return Err(self.fail(damaged("the DWARF for one address needs more than 64 MiB of memory")));
        }
        Ok(())
    }

    /// Runs `work`, and returns its result with the estimate of what it allocated.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, usize) {
        let before = self.bytes_allocated.load(Relaxed);
        let result = work();
        (result, self.bytes_allocated.load(Relaxed) - before)
    }

    /// Keeps the reason why a read fails, and returns the error that stands for it in gimli.
    #[cold]
    pub fn fail(&self, reason: Error) -> gimli::Error {
        *lock(&self.failure) = Some(reason);
        gimli::Error::Io
    }

    /// The reason why a read failed, if one did, and otherwise `error` itself.
    pub fn explain(&self, error: Error) -> Error {
        lock(&self.failure).take().unwrap_or(error)
    }
}

/// Adds to a counter without the cost of a locked instruction, and returns the sum.
fn add(counter: &AtomicUsize, amount: usize) -> usize {
    let sum = counter.load(Relaxed).saturating_add(amount);
    counter.store(sum, Relaxed);
    sum
}
