//! Pairs the bytes of a file with the addresses that they have in it.

use std::sync::Arc;

/// Bytes that somebody else owns, such as part of a mapped file.
pub type Data = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Bytes at an ELF address.
#[derive(Clone)]
pub struct Section {
    /// The ELF address of the first byte.
    pub address: u64,
    /// The contents.
    pub data: Data,
}

impl Section {
    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.data).as_ref()
    }
}

/// Machine code at an address.
#[derive(Clone, Copy, Default)]
pub(crate) struct Text<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl<'a> Text<'a> {
    /// The bytes before `address`, and those from it on. Both are empty if the address is outside the text.
    pub fn split_at(&self, address: u64) -> (&'a [u8], &'a [u8]) {
        if let Some(offset) = address.checked_sub(self.start)
            && let Ok(offset) = usize::try_from(offset)
            && let Some(halves) = self.bytes.split_at_checked(offset)
        {
            return halves;
        }
        (&[], &[])
    }

    /// The bytes that end at `address`.
    pub fn before(&self, address: u64) -> &'a [u8] {
        self.split_at(address).0
    }

    /// The bytes from `address` on.
    pub fn after(&self, address: u64) -> &'a [u8] {
        self.split_at(address).1
    }

    pub fn contains(&self, address: u64) -> bool {
        !self.after(address).is_empty()
    }
}
