//! The first bytes of the binary formats.

use std::io::{self, BufReader, Chain, Cursor, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::native;

pub(crate) const GZIP: &[u8] = &[0x1f, 0x8b];
pub(crate) const PERF_DATA: &[u8] = b"PERFILE2";

pub(crate) type Peeked<R> = BufReader<Chain<Cursor<Vec<u8>>, R>>;

/// The first eight bytes, and the whole stream.
pub(crate) fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(8).read_to_end(&mut head)?;
    Ok((head.clone(), BufReader::with_capacity(64 << 10, Cursor::new(head).chain(input))))
}

/// Whether a file begins as nperf's or perf's own do, gzipped or not. It may be cut inside those bytes.
pub(super) fn is_recording(path: &Path) -> bool {
    let starts_a_recording =
        |head: Vec<u8>| !head.is_empty() && (native::MAGIC.starts_with(&head) || PERF_DATA.starts_with(&head));
    unpacked_head(path).is_ok_and(starts_a_recording)
}

fn unpacked_head(path: &Path) -> io::Result<Vec<u8>> {
    let (head, input) = peek(nperf_symbolize::open_regular(path, None)?)?;
    if head.starts_with(GZIP) { Ok(peek(MultiGzDecoder::new(input))?.0) } else { Ok(head) }
}
