//! Unpacks a gzipped input, unless it grows by more than any real profile does.

use std::io::{self, Read, Take};

use flate2::read::MultiGzDecoder;

/// Gzip can reach 1,032 to 1, and folded stacks come to about 50.
const MAX_RATIO: u64 = 250;
/// This much is quick to read, whatever it came from.
const ALWAYS_ALLOWED: u64 = 4 << 20;

pub(super) struct Gunzip<R> {
    /// What is left of the `Take` tells how much has been read.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
    pub is_limited: bool,
}

impl<R: Read> Gunzip<R> {
    pub fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), unpacked: 0, is_limited: true }
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.unpacked += length as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.is_limited && self.unpacked > ALWAYS_ALLOWED + MAX_RATIO * packed {
            return Err(io::Error::other(format!(
                "it unpacks to more than the limit of {MAX_RATIO} times its size; unpack it with gunzip first"
            )));
        }
        Ok(length)
    }
}
