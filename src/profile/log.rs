//! The sample-by-sample log: compressed chunks, of which the older can move to an unlinked temporary file.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::tables::TraceId;
use super::varint::{self, damaged};

/// The most entries in one chunk.
pub(crate) const CHUNK_ENTRIES: usize = 65_536;

/// One sample, or one measured stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// When the sample was taken, or when the stretch began. Stretches are logged once they are over, so the
    /// log is in time order only to within a few seconds.
    pub time: u64,
    pub trace: TraceId,
    pub cpu: Option<u32>,
    pub weight: u64,
}

/// Up to [`CHUNK_ENTRIES`] entries, stored by column and deflated.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub bytes: Arc<[u8]>,
    /// No entry in it begins after this time.
    pub latest: u64,
}

impl Chunk {
    pub fn encode(entries: &[Entry]) -> Self {
        let mut plain = Vec::with_capacity(8 * entries.len());
        varint::put(&mut plain, entries.len() as u64);
        // Samples come at a steady pace, so the change in the gap between them is small.
        let (mut time, mut gap, mut weight) = (0u64, 0, 0);
        for entry in entries {
            let new_gap = entry.time.wrapping_sub(time);
            varint::put_step(&mut plain, gap, new_gap);
            (time, gap) = (entry.time, new_gap);
        }
        entries.iter().for_each(|entry| varint::put(&mut plain, entry.trace.0.into()));
        entries.iter().for_each(|entry| varint::put(&mut plain, entry.cpu.map_or(0, |cpu| u64::from(cpu) + 1)));
        for entry in entries {
            varint::put_step(&mut plain, weight, entry.weight);
            weight = entry.weight;
        }
        Self { bytes: deflate(&plain).into(), latest: entries.iter().map(|entry| entry.time).max().unwrap_or(0) }
    }

    /// Replaces the contents of `entries`. It is for the caller to check that their traces exist.
    pub fn decode(bytes: &[u8], entries: &mut Vec<Entry>) -> io::Result<()> {
        let plain = inflate(bytes, 40 * CHUNK_ENTRIES)?;
        let plain = &mut &plain[..];
        let count = varint::take(plain)?;
        if count > CHUNK_ENTRIES as u64 {
            return Err(damaged("a chunk holds too many samples"));
        }
        let narrow = |number: u64| u32::try_from(number).map_err(|_| damaged("a number is out of range"));
        entries.clear();
        let (mut time, mut gap, mut weight) = (0u64, 0, 0);
        for _ in 0..count {
            gap = varint::take_step(plain, gap)?;
            time = time.wrapping_add(gap);
            entries.push(Entry { time, trace: TraceId(0), cpu: None, weight: 0 });
        }
        for entry in entries.iter_mut() {
            entry.trace = TraceId(narrow(varint::take(plain)?)?);
        }
        for entry in entries.iter_mut() {
            entry.cpu = varint::take(plain)?.checked_sub(1).map(narrow).transpose()?;
        }
        for entry in entries.iter_mut() {
            weight = varint::take_step(plain, weight)?;
            entry.weight = weight;
        }
        Ok(())
    }
}

pub(crate) fn deflate(plain: &[u8]) -> Vec<u8> {
    thread_local! {
        /// A new encoder clears a third of a megabyte, which costs more than packing most chunks.
        static ENCODER: RefCell<DeflateEncoder<Vec<u8>>> = RefCell::new(new_encoder());
    }
    fn new_encoder() -> DeflateEncoder<Vec<u8>> {
        DeflateEncoder::new(Vec::new(), Compression::new(3))
    }
    let pack = |encoder: &mut DeflateEncoder<_>| encoder.write_all(plain).and_then(|()| encoder.reset(Vec::new()));
    let packed = ENCODER.try_with(|encoder| pack(&mut encoder.borrow_mut()));
    packed.unwrap_or_else(|_| pack(&mut new_encoder())).expect("a vector takes every write")
}

/// Refuses to produce more than `limit` bytes.
pub(crate) fn inflate(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    DeflateDecoder::new(packed).take(limit as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > limit { Err(damaged("a chunk is too large")) } else { Ok(plain) }
}

/// Chunks in the order that they were made. A clone shares them, and does not see later ones.
#[derive(Clone, Default)]
pub(crate) struct Log {
    /// The older chunks, each behind its length and latest time, and where they end.
    spilled: Option<(Arc<File>, u64)>,
    chunks: VecDeque<Chunk>,
}

impl Log {
    pub fn push(&mut self, chunk: Chunk) {
        self.chunks.push_back(chunk);
    }

    /// Drops the leading chunks that hold nothing from `time` on.
    pub fn forget_before(&mut self, time: u64) {
        while self.chunks.pop_front_if(|chunk| chunk.latest < time).is_some() {}
    }

    /// Moves the chunks to disk once they are worth it. If that fails they stay in memory.
    pub fn spill(&mut self) -> io::Result<()> {
        if self.chunks.iter().map(|chunk| chunk.bytes.len() + 64).sum::<usize>() < 256 * 1024 {
            return Ok(());
        }
        let (file, end) = match &mut self.spilled {
            Some(spilled) => spilled,
            None => self.spilled.insert((Arc::new(tempfile::tempfile()?), 0)),
        };
        while let Some(chunk) = self.chunks.front() {
            let record =
                [&(chunk.bytes.len() as u64).to_le_bytes()[..], &chunk.latest.to_le_bytes(), &chunk.bytes].concat();
            file.write_all_at(&record, *end)?;
            *end += record.len() as u64;
            self.chunks.pop_front();
        }
        Ok(())
    }

    /// Visits the chunks that may hold entries from `since` on.
    pub fn each_chunk(&self, since: u64, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if let Some((file, end)) = &self.spilled {
            let word = |at| {
                let mut bytes = [0; 8];
                file.read_exact_at(&mut bytes, at).map(|()| u64::from_le_bytes(bytes))
            };
            let (mut at, mut bytes) = (0, Vec::new());
            while at < *end {
                let length = word(at)?.min(end - at);
                if word(at + 8)? >= since {
                    bytes.resize(length as usize, 0);
                    file.read_exact_at(&mut bytes, at + 16)?;
                    visit(&bytes)?;
                }
                at += 16 + length;
            }
        }
        self.chunks.iter().filter(|chunk| chunk.latest >= since).try_for_each(|chunk| visit(&chunk.bytes))
    }

    /// Visits every entry.
    pub fn replay(&self, visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        self.replay_since(0, visit)
    }

    /// Visits at least the entries that begin at `since` or later.
    pub fn replay_since(&self, since: u64, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        let mut entries = Vec::new();
        self.each_chunk(since, |bytes| {
            Chunk::decode(bytes, &mut entries)?;
            entries.iter().copied().try_for_each(&mut visit)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_unchanged_from_memory_and_disk() {
        let mut dice = fastrand::Rng::with_seed(1);
        let entries: Vec<_> = (0..40_000)
            .map(|_| Entry {
                time: dice.u64(..) >> dice.u32(0..64),
                trace: TraceId(dice.u32(..)),
                cpu: dice.bool().then(|| dice.u32(..)),
                weight: dice.u64(..) >> dice.u32(0..64),
            })
            .collect();
        let mut log = Log::default();
        for part in entries.chunks(1500) {
            log.push(Chunk::encode(part));
            log.spill().unwrap();
        }
        assert!(log.spilled.is_some() && !log.chunks.is_empty());
        let mut replayed = Vec::new();
        log.replay(|entry| {
            replayed.push(entry);
            Ok(())
        })
        .unwrap();
        assert_eq!(replayed, entries);
    }
}
