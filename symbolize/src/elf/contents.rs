//! A section's contents, read and decompressed only as far as they are needed.

use std::io::{self, BufReader, Read};
use std::sync::{Arc, Mutex};

use memmap2::{MmapMut, MmapOptions};
use object::{LittleEndian as Le, elf};
use ruzstd::decoding::StreamingDecoder;

use super::headers::{Headers, SectionHeader, records};
use super::source::{MAX_PIECE, Source};
use crate::bytes::{Bytes, split_at_nul};
use crate::demangle::MAX_SYMBOL_LEN;
use crate::error::{Error, Result, damaged};
use crate::sync::lock;

/// Compressed input is read, and output made, in steps of this size.
const STEP: usize = 64 << 10;
/// How many times over a compressed section may expand. Real debug info stays under a tenth of this.
const MAX_EXPANSION: u64 = 256;
/// Any section may expand to this size.
const ALWAYS_ALLOWED: u64 = 16 << 20;
/// A string is read with the first of these sizes that holds it.
const STRING_READS: [usize; 3] = [256, 2048, MAX_SYMBOL_LEN];

/// How far `compressed` bytes may expand.
pub(super) fn expansion_limit(compressed: u64) -> u64 {
    compressed.saturating_mul(MAX_EXPANSION).clamp(ALWAYS_ALLOWED, MAX_PIECE)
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
    /// Room for all that the section claims to hold. Only the part that has been written takes up memory.
    output: MmapMut,
    written: usize,
}

/// What the header of a compressed section says.
struct Compression {
    method: elf::CompressionType,
    expanded_len: u64,
    header_len: usize,
}

impl Compression {
    /// The header of a section that has `SHF_COMPRESSED`.
    fn standard<H: object::read::elf::CompressionHeader<Endian = Le>>(start: &[u8]) -> Option<Compression> {
        let header = records::<H>(start).first()?;
        Some(Compression {
            method: header.ch_type(Le),
            expanded_len: header.ch_size(Le).into(),
            header_len: size_of::<H>(),
        })
    }

    /// The header of a `.zdebug` section: four magic bytes, then the size in big-endian order.
    fn gnu(start: &[u8]) -> Option<Compression> {
        let (magic, rest) = start.split_first_chunk::<4>()?;
        let size = *rest.first_chunk()?;
        let expanded_len = u64::from_be_bytes(size);
        Some(Compression { method: elf::ELFCOMPRESS_ZLIB, expanded_len, header_len: magic.len() + size.len() })
    }
}

impl Contents {
    /// The contents of a section, which may be compressed.
    pub(super) fn of(source: &Arc<Source>, headers: &Headers, section: &SectionHeader) -> Result<Contents> {
        let stored = Contents::plain(source, section.offset, section.size)?;
        let parse_header = if headers.name(section).starts_with(b".zdebug") {
            Compression::gnu
        } else if !section.compressed {
            return Ok(stored);
        } else if headers.is_64 {
            Compression::standard::<elf::CompressionHeader64<Le>>
        } else {
            Compression::standard::<elf::CompressionHeader32<Le>>
        };
        let start = stored.peek(0, size_of::<elf::CompressionHeader64<Le>>())?;
        let compression = parse_header(&start).ok_or_else(|| damaged("a compressed section has no header"))?;
        if compression.expanded_len > expansion_limit(section.size) {
            return Err(damaged("a compressed section claims a size past the limit"));
        }
        let input = BufReader::with_capacity(STEP, Input { contents: stored, position: compression.header_len as u64 });
        let decoder: Box<dyn Read + Send> = match compression.method {
            elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            elf::ELFCOMPRESS_ZSTD => Box::new(ZstdFrames { input: Some(input), frame: None }),
            _ => return Err(damaged("a section is compressed by an unknown method")),
        };
        let output = MmapOptions::new().len(compression.expanded_len as usize).no_reserve_swap().map_anon()?;
        let stream = Stream { decoder: Some(decoder), output, written: 0 };
        Ok(Contents { len: compression.expanded_len, storage: Storage::Compressed(Mutex::new(stream)) })
    }

    /// A range of a file, as it is stored.
    pub(super) fn plain(source: &Arc<Source>, offset: u64, len: u64) -> Result<Contents> {
        source.check_range(offset, len)?;
        Ok(Contents { len, storage: Storage::Plain { source: source.clone(), offset } })
    }

    pub fn from_bytes(bytes: Bytes) -> Contents {
        let source = Arc::new(Source::memory(bytes));
        Contents { len: source.len(), storage: Storage::Plain { source, offset: 0 } }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.storage, Storage::Compressed(_))
    }

    /// Unpacks all of a compressed section and hands it to `take`, unless it is corrupt.
    pub fn with_unpacked(&self, take: impl FnOnce(&[u8])) {
        let Storage::Compressed(stream) = &self.storage else { return };
        let mut stream = lock(stream);
        if stream.extend_to(self.len as usize).is_ok() {
            take(&stream.output);
        }
    }

    /// Fills `buffer` with the bytes at `at`. This makes no page of a mapping resident.
    pub fn fill(&self, at: u64, buffer: &mut [u8]) -> Result<()> {
        let end = at.saturating_add(buffer.len() as u64);
        if end > self.len {
            return Err(outside());
        }
        match &self.storage {
            Storage::Plain { source, offset } => source.fill(offset + at, buffer),
            Storage::Compressed(stream) => {
                let mut stream = lock(stream);
                stream.extend_to(end as usize)?;
                buffer.copy_from_slice(&stream.output[at as usize..end as usize]);
                Ok(())
            }
        }
    }

    /// A copy of up to `len` bytes at `at`.
    pub fn peek(&self, at: u64, len: usize) -> Result<Vec<u8>> {
        let available = self.len.checked_sub(at).ok_or_else(outside)?;
        let mut bytes = vec![0; available.min(len as u64) as usize];
        self.fill(at, &mut bytes)?;
        Ok(bytes)
    }

    /// The C string at `at`, cut at the limit for symbols.
    pub fn string(&self, at: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for len in STRING_READS {
            text = self.peek(at, len)?;
            if let Some((string, _)) = split_at_nul(&text) {
                text.truncate(string.len());
                return Ok(text);
            }
        }
        if text.len() == MAX_SYMBOL_LEN { Ok(text) } else { Err(outside()) }
    }

    /// All of the contents, without a copy where the file is mapped.
    pub fn into_bytes(self) -> Result<Bytes> {
        match self.storage {
            Storage::Plain { source, offset } => source.read(offset, self.len),
            Storage::Compressed(stream) => {
                let mut stream = lock(&stream);
                stream.extend_to(self.len as usize)?;
                Ok(stream.output.to_vec().into())
            }
        }
    }
}

impl Default for Contents {
    fn default() -> Contents {
        Contents::from_bytes(Bytes::default())
    }
}

fn outside() -> Error {
    damaged("an offset points outside its section")
}

impl Stream {
    fn extend_to(&mut self, end: usize) -> Result<()> {
        while self.written < end {
            let decoder = self.decoder.as_mut().ok_or_else(|| damaged("a compressed section is corrupt"))?;
            let step_end = self.output.len().min(self.written + STEP);
            match decoder.read_exact(&mut self.output[self.written..step_end]) {
                Ok(()) => self.written = step_end,
                Err(_) => self.decoder = None,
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
        let len = self.contents.len.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        self.contents.fill(self.position, &mut buffer[..len]).map_err(io::Error::other)?;
        self.position += len as u64;
        Ok(len)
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
