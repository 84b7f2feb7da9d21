//! The log's entries, and the compressed chunks that hold them.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::base::{Time, lock, nanoseconds};
use crate::profile::table::TraceId;
use crate::profile::varint::{self, damaged, narrow};

/// The most entries in one chunk.
pub(crate) const CHUNK_ENTRIES: usize = 65_536;
/// An entry is four numbers of up to ten bytes.
const LONGEST_CHUNK: usize = 40 * CHUNK_ENTRIES;
/// What a packed entry takes, from about 3 bytes for a steady thread's sample to 7 for a wait.
const USUAL_ENTRY: usize = 5;

/// One sample, or one measured stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// When the sample was taken, or when the stretch began. A stretch is logged once it is over, so the log is not
    /// in the order of these times.
    pub time: Time,
    pub trace: TraceId,
    pub cpu: Option<u32>,
    pub weight: u64,
}

impl Entry {
    /// The time that it covers, if it is a stretch.
    pub fn stretch(&self) -> Range<Time> {
        self.time..self.time + Duration::from_nanos(self.weight)
    }

    /// The same stretch at other times.
    pub fn during(self, stretch: Range<Time>) -> Self {
        Self { time: stretch.start, weight: nanoseconds(stretch.end.since(stretch.start)), ..self }
    }
}

/// Up to [`CHUNK_ENTRIES`] entries, stored by column and deflated. A clone shares them.
#[derive(Clone)]
pub(crate) struct Chunk {
    contents: Arc<Mutex<Contents>>,
    /// About how many bytes it takes when it is packed.
    pub size: usize,
    /// Nothing in it lasts beyond this time.
    pub end: Time,
}

enum Contents {
    Unpacked(Vec<Entry>),
    Packed(Arc<[u8]>),
}

impl Chunk {
    pub fn encode(entries: &[Entry]) -> Self {
        Self::from_encoded(pack(entries), entries)
    }

    /// Skips the compression. It is about twice the size, and much quicker to make and to read.
    pub fn encode_loosely(entries: &[Entry]) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::none());
        let stored = encoder.write_all(&columns_of(entries)).and_then(|()| encoder.finish());
        Self::from_encoded(stored.expect("a vector takes every write").into(), entries)
    }

    /// A chunk's bytes, compressed if they are not yet.
    pub fn tightened(bytes: &[u8]) -> io::Result<Cow<'_, [u8]>> {
        /// The bits that give the type of deflate's first block. They are zero where it is stored as it is.
        const BLOCK_TYPE: u8 = 0b110;
        Ok(match bytes.first() {
            Some(first) if first & BLOCK_TYPE == 0 => deflate(&inflate(bytes, LONGEST_CHUNK)?).into(),
            _ => bytes.into(),
        })
    }

    /// `bytes` is the encoded form of `entries`.
    pub fn from_encoded(bytes: Arc<[u8]>, entries: &[Entry]) -> Self {
        Self::packed(bytes, end_of(entries))
    }

    /// One of any encoding, in which nothing lasts beyond `end`.
    pub fn packed(bytes: Arc<[u8]>, end: Time) -> Self {
        Self { size: bytes.len(), end, contents: Arc::new(Mutex::new(Contents::Packed(bytes))) }
    }

    /// Leaves the encoding to the thread that first asks for [`Chunk::bytes`].
    pub fn unpacked(entries: Vec<Entry>) -> Self {
        let size = USUAL_ENTRY * entries.len();
        Self { size, end: end_of(&entries), contents: Arc::new(Mutex::new(Contents::Unpacked(entries))) }
    }

    pub fn bytes(&self) -> Arc<[u8]> {
        let mut contents = lock(&self.contents);
        let bytes = match &*contents {
            Contents::Packed(bytes) => return bytes.clone(),
            Contents::Unpacked(entries) => pack(entries),
        };
        *contents = Contents::Packed(bytes.clone());
        bytes
    }

    /// Replaces the contents of `entries`. It is for the caller to check that their traces exist.
    pub fn decode(bytes: &[u8], entries: &mut Vec<Entry>) -> io::Result<()> {
        let plain = inflate(bytes, LONGEST_CHUNK)?;
        let plain = &mut &plain[..];
        let count = varint::take(plain)?;
        if count > CHUNK_ENTRIES as u64 {
            return Err(damaged("a chunk holds too many samples"));
        }
        entries.clear();
        let mut time = 0_u64;
        let mut gap = 0;
        for _ in 0..count {
            gap = varint::take_step(plain, gap)?;
            time = time.wrapping_add(gap);
            entries.push(Entry { time: Time::from_nanos(time), trace: TraceId(0), cpu: None, weight: 0 });
        }
        for entry in entries.iter_mut() {
            entry.trace = TraceId(narrow(varint::take(plain)?)?);
        }
        for entry in entries.iter_mut() {
            entry.cpu = varint::take(plain)?.checked_sub(1).map(narrow).transpose()?;
        }
        let mut weight = 0;
        for entry in entries.iter_mut() {
            weight = varint::take_step(plain, weight)?;
            entry.weight = weight;
        }
        Ok(())
    }
}

/// Taking samples for stretches too only keeps a chunk for a period longer.
fn end_of(entries: &[Entry]) -> Time {
    entries.iter().map(|entry| entry.stretch().end).max().unwrap_or_default()
}

fn pack(entries: &[Entry]) -> Arc<[u8]> {
    deflate(&columns_of(entries)).into()
}

fn columns_of(entries: &[Entry]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(8 * entries.len());
    varint::put(&mut plain, entries.len() as u64);
    // Samples come at a steady pace, so the change in the gap between them is small.
    let mut previous_time = 0;
    let mut previous_gap = 0;
    for entry in entries {
        let gap = entry.time.as_nanos().wrapping_sub(previous_time);
        varint::put_step(&mut plain, previous_gap, gap);
        previous_time = entry.time.as_nanos();
        previous_gap = gap;
    }
    for entry in entries {
        varint::put(&mut plain, entry.trace.0.into());
    }
    for entry in entries {
        varint::put(&mut plain, entry.cpu.map_or(0, |cpu| u64::from(cpu) + 1));
    }
    let mut previous_weight = 0;
    for entry in entries {
        varint::put_step(&mut plain, previous_weight, entry.weight);
        previous_weight = entry.weight;
    }
    plain
}

pub(crate) fn deflate(plain: &[u8]) -> Vec<u8> {
    thread_local! {
        /// A new encoder clears a third of a megabyte, which costs more than packing most chunks.
        static ENCODER: RefCell<DeflateEncoder<Vec<u8>>> = RefCell::new(new_encoder());
    }
    fn new_encoder() -> DeflateEncoder<Vec<u8>> {
        DeflateEncoder::new(Vec::new(), Compression::new(3))
    }
    let pack = |encoder: &mut DeflateEncoder<Vec<u8>>| {
        encoder.write_all(plain)?;
        encoder.reset(Vec::new())
    };
    // A thread that is ending has lost its own.
    let packed = ENCODER.try_with(|encoder| pack(&mut encoder.borrow_mut()));
    packed.unwrap_or_else(|_| pack(&mut new_encoder())).expect("a vector takes every write")
}

/// Refuses to produce more than `limit` bytes.
pub(crate) fn inflate(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    // The decoder is quickest with room to spare, and numbers seldom shrink to less than a third.
    let mut plain = Vec::with_capacity(limit.min(3 * packed.len()));
    DeflateDecoder::new(packed).take(limit as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > limit { Err(damaged("a chunk is too large")) } else { Ok(plain) }
}
