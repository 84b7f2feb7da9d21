//! One byte type for mapped and owned data, and small readers for slices.

use std::fmt;
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

use crate::guard::Registration;

/// Mapped or owned bytes that are cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

enum Backing {
    Owned(Vec<u8>),
    // The registration is dropped first, so the guard never claims addresses that are no longer ours.
    Mapped { _registration: Registration, map: Mmap },
}

impl Bytes {
    /// Maps the first `len` bytes of a file, if the kernel and the guard's table allow it.
    pub(crate) fn map(file: &File, len: u64) -> Option<Bytes> {
        let len = usize::try_from(len).ok()?;
        // SAFETY: the mapping is read-only and every reader checks bounds against its fixed length. A caller that
        // asks for `Access::Map` accepts that another process may change or truncate the file.
        let map = unsafe { MmapOptions::new().len(len).map(file) }.ok()?;
        let backing = Backing::Mapped { _registration: Registration::new(&map)?, map };
        Some(Bytes { backing: Arc::new(backing), range: 0..len })
    }

    /// The `len` bytes at `offset`, if they are all there.
    pub fn slice(&self, offset: u64, len: u64) -> Option<Bytes> {
        let start = self.range.start.checked_add(usize::try_from(offset).ok()?)?;
        let end = start.checked_add(usize::try_from(len).ok()?)?;
        if end > self.range.end {
            return None;
        }
        Some(Bytes { backing: self.backing.clone(), range: start..end })
    }

    /// Takes mapped pages out of resident memory. They come back when they are next read.
    pub(crate) fn release_pages(&self) {
        if let Backing::Mapped { map, .. } = &*self.backing
            && !self.range.is_empty()
        {
            // SAFETY: the mapping is never written, so a dropped page comes back with the same contents.
            let _ = unsafe { map.unchecked_advise_range(UncheckedAdvice::DontNeed, self.range.start, self.len()) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::Owned(bytes) => &bytes[self.range.clone()],
            Backing::Mapped { map, .. } => &map[self.range.clone()],
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        Bytes { range: 0..bytes.len(), backing: Arc::new(Backing::Owned(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Bytes {
        Vec::new().into()
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.len())
    }
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// What comes before the first NUL, and what comes after it.
pub(crate) fn split_at_nul(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    Some((text, bytes.get(text.len() + 1..)?))
}

/// A line without the white space around it, or the byte order mark that some editors start a file with.
pub(crate) fn trim_line(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim_ascii()
}

/// A number in hexadecimal, with no sign or prefix.
pub(crate) fn parse_hex(digits: &str) -> Option<u64> {
    const MAX_DIGITS: usize = 2 * size_of::<u64>();
    if digits.is_empty() || digits.len() > MAX_DIGITS {
        return None;
    }
    let mut value = 0;
    for digit in digits.bytes() {
        value = value * 16 + u64::from(char::from(digit).to_digit(16)?);
    }
    Some(value)
}

pub(crate) fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
