//! Unpacks the xz stream of MiniDebugInfo, within a limit.

use std::io::Read;

use lzma_rust2::XzReader;

use super::contents::expansion_limit;
use crate::bytes::Bytes;
use crate::error::{Result, damaged};

/// A little more than the 64 MiB dictionary of `xz -9`.
const MEMORY_LIMIT_KIB: u32 = 66 << 10;

pub(crate) fn decompress_xz(stream: &[u8]) -> Result<Bytes> {
    let limit = expansion_limit(stream.len() as u64);
    let allow_multiple_streams = false;
    let reader = XzReader::new_mem_limit(stream, allow_multiple_streams, MEMORY_LIMIT_KIB);
    let mut output = Vec::new();
    match reader.take(limit + 1).read_to_end(&mut output) {
        Ok(size) if size as u64 <= limit => Ok(Bytes::from(output)),
        _ => Err(damaged("its MiniDebugInfo is corrupt or too large")),
    }
}
