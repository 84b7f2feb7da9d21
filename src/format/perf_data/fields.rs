//! Reads the fields of a record or a header in turn. Each read gives `None` past the end.

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes(count.checked_mul(8)?)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    /// The word with this number, counted from here.
    pub fn word_at(mut self, index: u64) -> Option<u64> {
        self.words(index).and_then(|_| self.u64())
    }

    /// The rest, up to a NUL.
    pub fn name(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A length, and text that is padded to it.
    pub fn string(&mut self) -> Option<String> {
        let len = self.u32()?;
        Some(String::from_utf8_lossy(Fields(self.bytes(len.into())?).name()).into())
    }
}

/// One record, of the kernel's or of perf's own.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a> {
    pub kind: u32,
    pub flags: u16,
    pub body: &'a [u8],
}

impl<'a> Raw<'a> {
    pub const HEAD: usize = 8;

    /// The length of the body that follows, unless no record can begin like this.
    pub fn body_len(head: &[u8; Raw::HEAD]) -> Option<usize> {
        let is_plausible = head[0] != 0 && head[1..4] == [0; 3];
        usize::from(u16::from_le_bytes([head[6], head[7]])).checked_sub(Self::HEAD).filter(|_| is_plausible)
    }

    pub fn new(head: &[u8; Raw::HEAD], body: &'a [u8]) -> Self {
        Self { kind: head[0].into(), flags: u16::from_le_bytes([head[4], head[5]]), body }
    }
}
