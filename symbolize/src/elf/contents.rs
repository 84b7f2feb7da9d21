//! A section's contents, read and decompressed only as far as they are needed.

use std::io::{self, BufReader, Read};
use std::sync::{Arc, Mutex};

use object::elf;
use ruzstd::decoding::StreamingDecoder;

use super::Elf;
use super::headers::SectionHeader;
use super::source::{MAX_PIECE, Source};
use crate::bytes::{split_at_nul, u32_at, u64_at};
use crate::demangle::MAX_SYMBOL_LEN;
use crate::error::{Error, Result, damaged};
use crate::{Bytes, lock};

/// Compressed input is read, and output made, in steps of this size.
const STEP: usize = 64 << 10;

/// How far `compressed` bytes may expand. Real debug info stays under a tenth of this.
pub(super) fn expansion_limit(compressed: u64) -> u64 {
    compressed.saturating_mul(256).clamp(16 << 20, MAX_PIECE)
}

pub(crate) struct Contents {
    len: u64,
    storage: Storage,
}

enum Storage {
    Plain { source: Arc<Source>, offset: u64 },
    Compressed(Mutex<Stream>),
}

struct Stream {
    /// `None` once it has failed.
    decoder: Option<Box<dyn Read + Send>>,
    output: Vec<u8>,
}

impl Contents {
    pub(super) fn of(elf: &Elf, section: &SectionHeader) -> Result<Contents> {
        let plain = Contents::plain(elf, section.offset, section.size)?;
        let is_gnu_style = elf.headers.name(section).starts_with(b".zdebug");
        if !section.compressed && !is_gnu_style {
            return Ok(plain);
        }
        let header = plain.peek(0, 24)?;
        let (method, len, header_len) = match (is_gnu_style, elf.headers.is_64) {
            (true, _) => (Some(elf::ELFCOMPRESS_ZLIB.0), u64_at(&header, 4).map(u64::swap_bytes), 12),
            (false, true) => (u32_at(&header, 0), u64_at(&header, 8), 24),
            (false, false) => (u32_at(&header, 0), u32_at(&header, 4).map(u64::from), 12),
        };
        let len = len
            .filter(|&len| len <= expansion_limit(section.size))
            .ok_or_else(|| damaged("a compressed section claims a size past the limit"))?;
        let input = BufReader::with_capacity(STEP, Input { contents: plain, position: header_len });
        let decoder: Box<dyn Read + Send> = match method.map(elf::CompressionType) {
            Some(elf::ELFCOMPRESS_ZLIB) => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            Some(elf::ELFCOMPRESS_ZSTD) => Box::new(ZstdFrames { input: Some(input), frame: None }),
            _ => return Err(damaged("a section is compressed by an unknown method")),
        };
        Ok(Contents {
            len,
            storage: Storage::Compressed(Mutex::new(Stream { decoder: Some(decoder), output: vec![] })),
        })
    }

    pub(super) fn plain(elf: &Elf, offset: u64, len: u64) -> Result<Contents> {
        elf.source.check_range(offset, len)?;
        Ok(Contents { len, storage: Storage::Plain { source: elf.source.clone(), offset } })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Exactly `len` bytes at `at`.
    pub fn read(&self, at: u64, len: u64) -> Result<Bytes> {
        if at.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(outside());
        }
        match &self.storage {
            Storage::Plain { source, offset } => source.read(offset + at, len),
            Storage::Compressed(_) => self.peek(at, len as usize).map(Bytes::from),
        }
    }

    /// A copy of up to `len` bytes at `at`, which makes no page resident.
    pub fn peek(&self, at: u64, len: usize) -> Result<Vec<u8>> {
        let len = self.len.checked_sub(at).ok_or_else(outside)?.min(len as u64);
        match &self.storage {
            Storage::Plain { source, offset } => source.copy(offset + at, len),
            Storage::Compressed(stream) => {
                let mut stream = lock(stream);
                stream.extend_to(at + len, self.len)?;
                Ok(stream.output[at as usize..][..len as usize].to_vec())
            }
        }
    }

    /// The C string at `at`, cut at the limit for symbols.
    pub fn string(&self, at: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for len in [256, 2048, MAX_SYMBOL_LEN] {
            text = self.peek(at, len)?;
            if let Some((string, _)) = split_at_nul(&text) {
                text.truncate(string.len());
                return Ok(text);
            }
        }
        if text.len() == MAX_SYMBOL_LEN { Ok(text) } else { Err(outside()) }
    }

    pub fn release_pages(&self) {
        if let Storage::Plain { source, offset } = &self.storage {
            source.release_pages(*offset, self.len);
        }
    }

    pub fn into_bytes(self) -> Result<Bytes> {
        match self.storage {
            Storage::Plain { source, offset } => source.read(offset, self.len),
            Storage::Compressed(stream) => {
                let mut stream = lock(&stream);
                stream.extend_to(self.len, self.len)?;
                Ok(std::mem::take(&mut stream.output).into())
            }
        }
    }
}

impl From<Bytes> for Contents {
    fn from(bytes: Bytes) -> Contents {
        let source = Arc::new(Source::memory(bytes));
        Contents { len: source.len(), storage: Storage::Plain { source, offset: 0 } }
    }
}

impl Default for Contents {
    fn default() -> Contents {
        Bytes::default().into()
    }
}

fn outside() -> Error {
    damaged("an offset points outside its section")
}

impl Stream {
    /// Memory grows with what the stream really holds, not with what its header claims.
    fn extend_to(&mut self, end: u64, total: u64) -> Result<()> {
        while (self.output.len() as u64) < end {
            let done = self.output.len();
            let failed = || damaged("a compressed section is corrupt");
            let decoder = self.decoder.as_mut().ok_or_else(failed)?;
            self.output.resize(done + (total - done as u64).min(STEP as u64) as usize, 0);
            if decoder.read_exact(&mut self.output[done..]).is_err() {
                self.output.truncate(done);
                self.decoder = None;
            }
        }
        Ok(())
    }
}

/// Compressed bytes, as a stream.
struct Input {
    contents: Contents,
    position: u64,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let piece = self.contents.peek(self.position, buffer.len()).map_err(io::Error::other)?;
        buffer[..piece.len()].copy_from_slice(&piece);
        self.position += piece.len() as u64;
        Ok(piece.len())
    }
}

/// lld and mold compress a section in parallel, as one frame after another.
struct ZstdFrames<R: Read> {
    input: Option<R>,
    frame: Option<StreamingDecoder<R, ruzstd::decoding::FrameDecoder>>,
}

impl<R: Read> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(input) = self.input.take() {
                self.frame = Some(StreamingDecoder::new(input).map_err(io::Error::other)?);
            }
            let Some(frame) = &mut self.frame else { return Ok(0) };
            match frame.read(buffer)? {
                0 if !buffer.is_empty() => self.input = self.frame.take().map(StreamingDecoder::into_inner),
                count => return Ok(count),
            }
        }
    }
}
