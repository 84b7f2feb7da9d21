//! The file's header, and the kind, length and checksum around each chunk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use flate2::Crc;

use super::layout::{END, Kind, MAGIC, MAX_CHUNK, MAX_EXPANSION, MAX_ROWS, VERSION, too_new};
use crate::profile::log::deflate;
use crate::profile::varint::{damaged, put};

pub(super) struct ChunkWriter<W> {
    pub out: W,
    /// Runs on from chunk to chunk, so that one which is missing, repeated or from another file does not check.
    checksum: Crc,
}

impl<W: Write> ChunkWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        let mut checksum = Crc::new();
        checksum.update(&header);
        Ok(Self { out, checksum })
    }

    pub fn continue_in<Next>(self, out: Next) -> ChunkWriter<Next> {
        ChunkWriter { out, checksum: self.checksum }
    }

    pub fn put(&mut self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        refuse_oversize(payload)?;
        let mut chunk = Vec::with_capacity(payload.len() + 12);
        chunk.extend(kind);
        chunk.extend((payload.len() as u32).to_le_bytes());
        chunk.extend(payload);
        self.checksum.update(&chunk);
        chunk.extend(self.checksum.sum().to_le_bytes());
        self.out.write_all(&chunk)
    }

    /// Deflates the payload, and pads it so that it keeps to [`MAX_EXPANSION`].
    pub fn put_packed(&mut self, kind: Kind, plain: &[u8]) -> io::Result<()> {
        refuse_oversize(plain)?;
        let mut packed = deflate(plain);
        packed.resize(packed.len().max(plain.len().div_ceil(MAX_EXPANSION)), 0);
        self.put(kind, &packed)
    }

    /// Writes rows in as many chunks as they need. `encode` appends the columns of each chunk's rows.
    pub fn put_rows<T>(&mut self, kind: Kind, mut rows: &[T], encode: impl Fn(&mut Vec<u8>, &[T])) -> io::Result<()> {
        let mut plain = Vec::new();
        let mut most_rows = MAX_ROWS;
        while !rows.is_empty() {
            let (these, rest) = rows.split_at(most_rows.min(rows.len()));
            plain.clear();
            put(&mut plain, these.len() as u64);
            encode(&mut plain, these);
            if plain.len() > MAX_CHUNK / 2 && these.len() > 1 {
                most_rows = these.len() / 2;
            } else {
                self.put_packed(kind, &plain)?;
                rows = rest;
            }
        }
        Ok(())
    }
}

fn refuse_oversize(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_CHUNK { Err(io::Error::other("a name is longer than the limit of 64 MiB")) } else { Ok(()) }
}

/// Whether a file's last bytes are those of a finished one. Nothing else of it is read.
pub(crate) fn has_end(path: &Path) -> bool {
    let mut last_chunk = [0; 12];
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::End(-(last_chunk.len() as i64)))?;
        file.read_exact(&mut last_chunk)
    });
    read.is_ok() && last_chunk.starts_with(&END)
}

/// What comes next in a file.
pub(super) enum Next {
    /// Its payload is in [`ChunkReader::payload`].
    Chunk(Kind),
    CutShort,
    Altered,
}

pub(super) struct ChunkReader<'a> {
    input: &'a mut dyn Read,
    checksum: Crc,
    /// Where the next chunk begins.
    pub offset: u64,
    pub payload: Vec<u8>,
}

impl<'a> ChunkReader<'a> {
    /// Reads the header, whose magic number the caller has looked at.
    pub fn new(input: &'a mut dyn Read) -> io::Result<Self> {
        let mut reader = Self { input, checksum: Crc::new(), offset: 0, payload: Vec::new() };
        let Some(header) = reader.read_array::<12>()? else {
            return Err(damaged("it ends inside its header"));
        };
        reader.checksum.update(&header);
        let [.., a, b, c, d] = header;
        match u32::from_le_bytes([a, b, c, d]) {
            VERSION => Ok(reader),
            version => Err(too_new(format_args!("format version {version}"))),
        }
    }

    pub fn next(&mut self) -> io::Result<Next> {
        let Some(kind) = self.read_array()? else { return Ok(Next::CutShort) };
        let Some(len) = self.read_array()? else { return Ok(Next::CutShort) };
        let payload_len = u32::from_le_bytes(len) as usize;
        if payload_len > MAX_CHUNK {
            return Ok(Next::Altered);
        }
        // The payload grows only as bytes come, so a length that lies takes no memory.
        self.payload.clear();
        self.offset += payload_len as u64;
        let read = self.input.take(payload_len as u64).read_to_end(&mut self.payload);
        if unless_cut_short(read)? != Some(payload_len) {
            return Ok(Next::CutShort);
        }
        let Some(stated_checksum) = self.read_array()? else { return Ok(Next::CutShort) };

        for part in [&kind[..], &len, &self.payload] {
            self.checksum.update(part);
        }
        Ok(if u32::from_le_bytes(stated_checksum) == self.checksum.sum() { Next::Chunk(kind) } else { Next::Altered })
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        Ok(self.input.take(1).read_to_end(&mut Vec::new())? == 0)
    }

    fn read_array<const LEN: usize>(&mut self) -> io::Result<Option<[u8; LEN]>> {
        let mut bytes = [0; LEN];
        self.offset += LEN as u64;
        Ok(unless_cut_short(self.input.read_exact(&mut bytes))?.map(|()| bytes))
    }
}

fn unless_cut_short<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error),
    }
}
