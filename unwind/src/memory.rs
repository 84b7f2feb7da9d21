//! Gives a walk the words of a thread's stack.

/// The stack of a thread.
pub trait Memory {
    /// The word at `address`, or `None` if it is out of reach.
    fn read(&mut self, address: u64) -> Option<u64>;
}

impl<F: FnMut(u64) -> Option<u64>> Memory for F {
    fn read(&mut self, address: u64) -> Option<u64> {
        self(address)
    }
}

/// The bytes that the kernel copied, from the stack pointer up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    sp: u64,
    bytes: &'a [u8],
}

impl<'a> StackCopy<'a> {
    /// A copy whose first byte was at the address `sp`.
    pub fn new(sp: u64, bytes: &'a [u8]) -> Self {
        Self { sp, bytes }
    }
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn read(&mut self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.sp)?).ok()?;
        let word = self.bytes.get(offset..)?.first_chunk()?;
        Some(u64::from_ne_bytes(*word))
    }
}

/// Holds nothing, and notes the first address that it is asked for.
#[derive(Default)]
pub(crate) struct FirstRead {
    pub address: Option<u64>,
}

impl Memory for FirstRead {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.address.get_or_insert(address);
        None
    }
}
