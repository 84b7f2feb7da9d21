//! Unpacks a gzipped input, unless it grows by more than any real profile does.

use std::cell::Cell;
use std::io::{self, Read, Take};

use flate2::read::MultiGzDecoder;

/// Gzip can reach 1,032 to 1, and folded stacks come to about 50.
pub(super) const USUAL_MAX_RATIO: u64 = 250;
/// Deep recursion makes `perf script` repeat one line, and gzip packs a line of that length by at most 413 to 1.
pub(super) const SCRIPT_MAX_RATIO: u64 = 450;
/// This much is quick to read, whatever it came from.
const ALWAYS_ALLOWED: u64 = 4 << 20;

pub(super) struct Gunzip<'a, R> {
    /// What is left of the `Take` tells how much has been read.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
    /// The caller changes this once it knows the format. With `None` there is no limit.
    max_ratio: &'a Cell<Option<u64>>,
}

impl<'a, R: Read> Gunzip<'a, R> {
    pub fn new(input: R, max_ratio: &'a Cell<Option<u64>>) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), unpacked: 0, max_ratio }
    }
}

impl<R: Read> Read for Gunzip<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.unpacked += length as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if let Some(ratio) = self.max_ratio.get()
            && self.unpacked > ALWAYS_ALLOWED + ratio * packed
        {
            return Err(io::Error::other(format!(
                "it unpacks to more than the limit of {ratio} times its size; unpack it with gunzip first"
            )));
        }
        Ok(length)
    }
}
