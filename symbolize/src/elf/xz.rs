//! Unpacks the xz stream of MiniDebugInfo, within a limit.

use std::io::Read;

use super::contents::expansion_limit;
use crate::Bytes;
use crate::error::{Result, damaged};

const MAGIC: &[u8] = b"\xfd7zXZ\0";
/// The dictionary of `xz -9`. The decoder grows its own only as far as the output goes.
const DICTIONARY: u32 = 64 << 20;

pub(crate) fn decompress_xz(stream: &[u8]) -> Result<Bytes> {
    unpack(stream).map(Bytes::from).ok_or_else(|| damaged("its MiniDebugInfo is corrupt or too large"))
}

/// A 12-byte header, then blocks up to a zero byte. Each block is a header, LZMA2 data, padding and a checksum.
fn unpack(stream: &[u8]) -> Option<Vec<u8>> {
    let check_kind = *stream.strip_prefix(MAGIC)?.get(1)? & 0xf;
    let check_len = if check_kind == 0 { 0 } else { 4 << ((check_kind - 1) / 3) };
    let limit = expansion_limit(stream.len() as u64);
    let mut output = Vec::new();
    let mut position = 12;
    while let header_words @ 1.. = *stream.get(position)? {
        let mut rest = stream.get(position + (usize::from(header_words) + 1) * 4..)?;
        let room = limit.checked_sub(output.len() as u64)?;
        lzma_rust2::Lzma2Reader::new(&mut rest, DICTIONARY, None).take(room + 1).read_to_end(&mut output).ok()?;
        position = (stream.len() - rest.len()).next_multiple_of(4) + check_len;
    }
    (output.len() as u64 <= limit).then_some(output)
}
