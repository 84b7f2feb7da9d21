//! Holds the log's chunks: in memory, and the older ones in an unlinked temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::chunk::{CHUNK_ENTRIES, Chunk, Entry};
use crate::base::Time;

/// In the file, each chunk follows its length and its end, of 8 bytes each.
const HEADER_BYTES: u64 = 16;
/// Less than this is not worth a file.
const WORTH_SPILLING: usize = 256 * 1024;

/// A place between two chunks: the number of chunks before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(usize);

impl Position {
    pub const START: Self = Self(0);
}

/// Chunks in the order that they were made. A clone shares them, and does not see later ones.
///
/// A log either spills its older chunks or forgets them, never both.
#[derive(Clone, Default)]
pub(crate) struct Log {
    /// Holds the chunks before `memory_start`, unless those were forgotten.
    file: Option<Arc<File>>,
    file_len: u64,
    memory_start: Position,
    in_memory: VecDeque<Chunk>,
    memory_size: usize,
    /// A chunk has come unpacked, and no thread has been asked to pack it.
    pub needs_packing: bool,
}

impl Log {
    pub fn push(&mut self, chunk: Chunk) {
        self.memory_size += chunk.size;
        self.in_memory.push_back(chunk);
    }

    pub fn extend(&mut self, entries: &[Entry]) {
        for entries in entries.chunks(CHUNK_ENTRIES) {
            self.push(Chunk::encode(entries));
        }
    }

    pub fn end(&self) -> Position {
        Position(self.memory_start.0 + self.in_memory.len())
    }

    /// Drops the leading chunks that hold nothing from `time` on.
    pub fn forget_before(&mut self, time: Time) {
        while self.in_memory.front().is_some_and(|chunk| chunk.end < time) {
            self.drop_first_from_memory();
        }
    }

    fn drop_first_from_memory(&mut self) {
        if let Some(chunk) = self.in_memory.pop_front() {
            self.memory_start.0 += 1;
            self.memory_size -= chunk.size;
        }
    }

    /// Packs the chunks that are not packed yet, for this log and all its clones.
    pub fn pack(&self) {
        for chunk in &self.in_memory {
            chunk.bytes();
        }
    }

    pub fn is_worth_spilling(&self) -> bool {
        self.memory_size >= WORTH_SPILLING
    }

    /// Moves the chunks to disk. If that fails they stay in memory.
    pub fn spill(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(tempfile::tempfile()?)).clone(),
        };
        while let Some(chunk) = self.in_memory.front() {
            let bytes = chunk.bytes();
            let len = bytes.len() as u64;
            let record = [&len.to_le_bytes()[..], &chunk.end.as_nanos().to_le_bytes(), &bytes].concat();
            file.write_all_at(&record, self.file_len)?;
            self.file_len += HEADER_BYTES + len;
            self.drop_first_from_memory();
        }
        Ok(())
    }

    /// Lets go of the chunks that a clone of this log has spilled, so that another thread can wait for the disk.
    pub fn take_over_file_of(&mut self, clone: Self) {
        if clone.file.is_none() {
            return;
        }
        self.file = clone.file;
        self.file_len = clone.file_len;
        for _ in self.memory_start.0..clone.memory_start.0 {
            self.drop_first_from_memory();
        }
    }

    /// Visits the chunks from `from` on that may hold something from the time `since` on.
    pub fn each_chunk(
        &self,
        from: Position,
        since: Time,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        if from < self.memory_start
            && let Some(file) = &self.file
        {
            let mut offset = 0;
            let mut bytes = Vec::new();
            for number in 0..self.memory_start.0 {
                let mut header = [[0; 8]; 2];
                file.read_exact_at(header.as_flattened_mut(), offset)?;
                let [len, end] = header.map(u64::from_le_bytes);
                let len = len.min(self.file_len);
                if number >= from.0 && Time::from_nanos(end) >= since {
                    bytes.resize(len as usize, 0);
                    file.read_exact_at(&mut bytes, offset + HEADER_BYTES)?;
                    visit(&bytes)?;
                }
                offset += HEADER_BYTES + len;
            }
        }
        for chunk in self.in_memory.iter().skip(from.0.saturating_sub(self.memory_start.0)) {
            if chunk.end >= since {
                visit(&chunk.bytes())?;
            }
        }
        Ok(())
    }

    /// Visits every entry.
    pub fn replay(&self, visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        self.replay_since(Time::ZERO, visit)
    }

    /// Visits at least the entries that reach `since` or lie after it.
    pub fn replay_since(&self, since: Time, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        let mut entries = Vec::new();
        self.each_chunk(Position::START, since, |bytes| {
            Chunk::decode(bytes, &mut entries)?;
            entries.iter().copied().try_for_each(&mut visit)
        })
    }

    /// Visits every entry in exact time order, holding back only those that a later one may precede.
    pub fn replay_in_order(&self, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        const BATCH: usize = 16_384;
        // A wait can be logged hours after it began. Such latecomers are few, so they are sorted apart, and do not
        // make the others wait for them.
        const LATE_AFTER: std::time::Duration = std::time::Duration::from_secs(2);
        let is_late = |entry: Entry, latest: &mut Time| {
            *latest = entry.time.max(*latest);
            entry.time + LATE_AFTER < *latest
        };

        // For each batch of the other entries, the earliest time in it or in any later one.
        let mut earliest = Vec::new();
        let mut latecomers = Vec::new();
        let mut latest = Time::ZERO;
        let mut seen = 0;
        self.replay(|entry| {
            if is_late(entry, &mut latest) {
                latecomers.push(entry);
            } else {
                earliest.resize(seen / BATCH + 1, Time::MAX);
                earliest[seen / BATCH] = entry.time.min(earliest[seen / BATCH]);
                seen += 1;
            }
            Ok(())
        })?;
        for batch in (1..earliest.len()).rev() {
            earliest[batch - 1] = earliest[batch - 1].min(earliest[batch]);
        }
        latecomers.sort_by_key(|entry| entry.time);

        let mut latecomers = latecomers.into_iter().peekable();
        let mut visit_after_latecomers = |entry: Entry| {
            while let Some(latecomer) = latecomers.next_if(|latecomer| latecomer.time < entry.time) {
                visit(latecomer)?;
            }
            visit(entry)
        };
        let mut held = Vec::<Entry>::new();
        let mut left_over = 0;
        let mut latest = Time::ZERO;
        let mut seen = 0_usize;
        self.replay(|entry| {
            if is_late(entry, &mut latest) {
                return Ok(());
            }
            // Waiting until the entries have doubled keeps the sorting from growing quadratic.
            if seen.is_multiple_of(BATCH) && held.len() >= 2 * left_over {
                held.sort_by_key(|entry| entry.time);
                let ready = held.partition_point(|entry| entry.time <= earliest[seen / BATCH]);
                held.drain(..ready).try_for_each(&mut visit_after_latecomers)?;
                left_over = held.len();
            }
            held.push(entry);
            seen += 1;
            Ok(())
        })?;
        // The latest of all entries is no latecomer, so none of those is left after it.
        held.sort_by_key(|entry| entry.time);
        held.into_iter().try_for_each(visit_after_latecomers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::table::TraceId;

    fn random_entries(count: usize) -> Vec<Entry> {
        let mut dice = fastrand::Rng::with_seed(1);
        let entry = || Entry {
            time: Time::from_nanos(dice.u64(..) >> dice.u32(0..64)),
            trace: TraceId(dice.u32(..)),
            cpu: dice.bool().then(|| dice.u32(..)),
            weight: dice.u64(..) >> dice.u32(0..64),
        };
        std::iter::repeat_with(entry).take(count).collect()
    }

    fn entries_from(log: &Log, from: Position) -> Vec<Entry> {
        let mut all = Vec::new();
        let mut entries = Vec::new();
        let visited = log.each_chunk(from, Time::ZERO, |bytes| {
            Chunk::decode(bytes, &mut entries)?;
            all.append(&mut entries);
            Ok(())
        });
        visited.unwrap();
        all
    }

    #[test]
    fn entries_come_back_unchanged_from_any_position_in_memory_and_on_disk() {
        let entries = random_entries(40_000);
        let mut log = Log::default();
        let mut positions = Vec::new();
        for part in entries.chunks(1500) {
            // The log goes on growing while its clone is spilled.
            let mut clone = log.clone();
            positions.push(log.end());
            log.push(if positions.len() % 3 == 0 { Chunk::unpacked(part.into()) } else { Chunk::encode(part) });
            if clone.is_worth_spilling() {
                clone.spill().unwrap();
                log.take_over_file_of(clone);
            }
        }
        assert!(log.file.is_some() && !log.in_memory.is_empty());
        for index in [0, 3, positions.len() - 1] {
            assert!(entries_from(&log, positions[index]) == entries[1500 * index..]);
        }
    }

    #[test]
    fn entries_are_visited_in_time_order_however_they_were_logged() {
        let mut dice = fastrand::Rng::with_seed(5);
        let mut entries = random_entries(70_000);
        for (millisecond, entry) in (0..).zip(&mut entries) {
            let delay = if dice.u32(..1000) == 0 { dice.u64(..=millisecond) } else { dice.u64(..500).min(millisecond) };
            entry.time = Time::from_nanos((millisecond - delay) * 1_000_000);
        }
        let mut log = Log::default();
        for part in entries.chunks(9000) {
            log.push(Chunk::encode(part));
        }
        let mut visited = Vec::new();
        let replayed = log.replay_in_order(|entry| {
            visited.push(entry.time);
            Ok(())
        });
        replayed.unwrap();
        entries.sort_by_key(|entry| entry.time);
        assert!(visited.into_iter().eq(entries.iter().map(|entry| entry.time)));
    }
}
