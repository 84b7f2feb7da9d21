//! The first bytes of the binary formats.

use std::io::{self, BufReader, Chain, Cursor, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::native;

pub(crate) const GZIP: &[u8] = &[0x1f, 0x8b];
pub(crate) const PERF_DATA: &[u8] = b"PERFILE2";

/// No format's magic number is longer.
const HEAD_BYTES: u64 = 8;
const BUFFER_BYTES: usize = 64 << 10;

/// A stream with its first bytes put back in front.
pub(crate) type Peeked<R> = BufReader<Chain<Cursor<Vec<u8>>, R>>;

/// The first eight bytes, and the whole stream.
pub(crate) fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let whole = Cursor::new(head.clone()).chain(input);
    Ok((head, BufReader::with_capacity(BUFFER_BYTES, whole)))
}

/// Whether a file begins as nperf's or perf's own do, gzipped or not. It may be cut inside those bytes.
pub(crate) fn is_recording(path: &Path) -> bool {
    let Ok(head) = unpacked_head(path) else { return false };
    !head.is_empty() && (native::MAGIC.starts_with(&head) || PERF_DATA.starts_with(&head))
}

fn unpacked_head(path: &Path) -> io::Result<Vec<u8>> {
    let (head, input) = peek(nperf_symbolize::open_regular(path, None)?)?;
    if !head.starts_with(GZIP) {
        return Ok(head);
    }
    let (unpacked_head, _) = peek(MultiGzDecoder::new(input))?;
    Ok(unpacked_head)
}
