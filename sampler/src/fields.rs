//! Splits bytes into records, and records into fields.

/// Reads little-endian fields in turn. Each read gives `None` past the end.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// The next `len` bytes.
    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    /// The bytes of the next `count` 64-bit words.
    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes(count.checked_mul(8)?)
    }

    /// The next 32 bits.
    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    /// The next 64 bits.
    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    /// The 64-bit word with this number, counted from here.
    pub fn word_at(mut self, index: u64) -> Option<u64> {
        self.words(index)?;
        self.u64()
    }

    /// The rest, up to a NUL.
    pub fn name(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// What every record begins with.
#[derive(Clone, Copy, Debug)]
pub struct RecordHeader {
    /// One of the kernel's `PERF_RECORD_*` numbers, or one of perf's own.
    pub kind: u32,
    /// The kernel's `misc` field.
    pub flags: u16,
    /// The record's length in bytes, with the header.
    pub len: u16,
}

impl RecordHeader {
    /// Its own length in bytes.
    pub const LEN: usize = 8;

    /// From a record's first word.
    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self { kind: word as u32, flags: (word >> 32) as u16, len: (word >> 48) as u16 }
    }

    /// The length of what follows, unless the record claims to be shorter than its header.
    #[inline]
    pub fn body_len(self) -> Option<usize> {
        usize::from(self.len).checked_sub(Self::LEN)
    }

    /// Joins it to what follows it.
    #[inline]
    pub fn with_body(self, body: &[u8]) -> RawRecord<'_> {
        RawRecord { kind: self.kind, flags: self.flags, body }
    }
}

/// A record that has not been parsed.
#[derive(Clone, Copy, Debug)]
pub struct RawRecord<'a> {
    /// As in its [`RecordHeader`].
    pub kind: u32,
    /// As in its [`RecordHeader`].
    pub flags: u16,
    /// All that follows the header.
    pub body: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// Takes a record off the front of `fields`, if a whole one is there.
    #[inline]
    pub fn take(fields: &mut Fields<'a>) -> Option<Self> {
        let header = RecordHeader::from_word(fields.u64()?);
        let body = fields.bytes(header.body_len()? as u64)?;
        Some(header.with_body(body))
    }
}
