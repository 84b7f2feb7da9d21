//! The kinds of record that perf adds to the kernel's, and how to tell a record from garbage.

use nperf_sampler::{Fields, RecordHeader};

/// The kernel's kinds that are looked at before they are parsed.
pub(super) const SAMPLE: u32 = 9;
pub(super) const DEFERRED_CHAIN: u32 = 22;

pub(super) const ATTRIBUTES: u32 = 64;
pub(super) const TRACING_DATA: u32 = 66;
pub(super) const BUILD_ID: u32 = 67;
/// perf has emptied each CPU's ring once more.
pub(super) const ROUND: u32 = 68;
pub(super) const AUX_TRACE: u32 = 71;
pub(super) const FEATURE: u32 = 80;
pub(super) const COMPRESSED: u32 = 81;
pub(super) const COMPRESSED2: u32 = 83;

/// Whether it is one of the kernel's kinds.
pub(super) fn is_from_kernel(kind: u32) -> bool {
    kind < ATTRIBUTES
}

/// A header and the length of its body, unless no record can begin like this.
pub(super) fn plausible_header(bytes: [u8; RecordHeader::LEN]) -> Option<(RecordHeader, usize)> {
    let header = RecordHeader::from_word(u64::from_le_bytes(bytes));
    if !(1..=u8::MAX.into()).contains(&header.kind) {
        return None;
    }
    Some((header, header.body_len()?))
}

/// Takes a length, and text that is padded to it.
pub(super) fn take_string(fields: &mut Fields<'_>) -> Option<String> {
    let len = fields.u32()?;
    let padded = Fields(fields.bytes(len.into())?);
    Some(String::from_utf8_lossy(padded.name()).into())
}
