//! Pieces of JIT code, found by address and time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rangemap::RangeMap;

use crate::{Bytes, Frame, Section};

/// The most loads that are held for one process and kind of file.
const MAX_LOADS: usize = 4_000_000;

/// One piece of JIT code at one address.
#[derive(Debug)]
pub struct JitLoad {
    /// Tells this load from every other; later loads have greater ids.
    pub id: u64,
    /// The process address of the first byte.
    pub start: u64,
    /// The size in bytes.
    pub len: u64,
    /// When the code appeared there.
    pub time: u64,
    /// The name that the runtime gave it.
    pub name: Arc<str>,
    /// A place for the caller to keep what it derives from this load, for as long as the load lasts.
    pub attachment: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
    pub(super) details: Option<Arc<Details>>,
}

/// What stays the same when code moves.
#[derive(Debug, Default)]
pub(super) struct Details {
    /// Sorted by offset.
    pub lines: Vec<Line>,
    /// `.eh_frame` and `.eh_frame_hdr`.
    pub unwinding: Option<(Bytes, Bytes)>,
}

#[derive(Debug)]
pub(super) struct Line {
    pub offset: u32,
    pub line: u32,
    pub file: Option<Arc<str>>,
}

impl JitLoad {
    pub(super) fn new(start: u64, len: u64, time: u64, name: Arc<str>, details: Option<Arc<Details>>) -> JitLoad {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        JitLoad {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            start,
            len,
            time,
            name,
            attachment: Default::default(),
            details,
        }
    }

    /// Appends the frame at a process address, with its line if the jitdump gave any.
    pub fn frames(&self, address: u64, frames: &mut Vec<Frame>) {
        let lines = self.details.as_ref().map_or(&[][..], |details| &details.lines);
        let offset = address.saturating_sub(self.start);
        let row = lines[..lines.partition_point(|row| u64::from(row.offset) <= offset)].last();
        let (file, line) = row.map_or((None, 0), |row| (row.file.clone(), row.line));
        frames.push(Frame { function: self.name.clone(), file, line });
    }

    /// `.eh_frame` and `.eh_frame_hdr` at process addresses. Their relative pointers assume that they follow the
    /// code in that order, from the next multiple of 8 bytes.
    pub fn unwind_info(&self) -> Option<(Section, Option<Section>)> {
        let (table, header) = self.details.as_ref()?.unwinding.clone()?;
        let address = self.start.checked_add(self.len.checked_next_multiple_of(8)?)?;
        let header = Section { address: address.checked_add(table.len() as u64)?, data: header };
        Some((Section { address, data: table }, Some(header).filter(|header| !header.data.is_empty())))
    }

    fn order(&self) -> (u64, u64) {
        (self.time, self.id)
    }
}

/// Size class, start and length. Within a class no load is more than twice as long as another, so the loads that
/// cover an address start close before it.
type Place = (u32, u64, u64);

fn place(load: &JitLoad) -> Place {
    (load.len.ilog2(), load.start, load.len)
}

#[derive(Default)]
pub(super) struct Loads {
    /// The loads that have been at each place, oldest first.
    places: BTreeMap<Place, Vec<Entry>>,
    /// For each address, the place of the load that was added over it last. That answers most searches at once.
    newest: RangeMap<u64, Place>,
    /// A bit for each size class in use.
    classes: u64,
    held: usize,
    added: u64,
}

struct Entry {
    load: Arc<JitLoad>,
    moved_at: Option<u64>,
}

impl Loads {
    /// How many loads were ever added.
    pub fn added(&self) -> u64 {
        self.added
    }

    pub fn add(&mut self, mut load: JitLoad) -> Result<(), &'static str> {
        if load.len == 0 {
            return Ok(());
        }
        load.start.checked_add(load.len).ok_or("it has code past the end of the address space")?;
        if self.held >= MAX_LOADS {
            return Err("it lists more than 4 million functions");
        }
        self.classes |= 1 << load.len.ilog2();
        self.newest.insert(load.start..load.start + load.len, place(&load));
        let history = self.places.entry(place(&load)).or_insert_with(|| Vec::with_capacity(1));
        // At one place the order in the file is the true one, whatever the clocks of racing threads said.
        load.time = history.last().map_or(load.time, |last| last.load.time.max(load.time));
        history.push(Entry { load: Arc::new(load), moved_at: None });
        self.held += 1;
        self.added += 1;
        Ok(())
    }

    /// Ends the load that starts at `start`, and returns it.
    pub fn vacate(&mut self, start: u64, time: u64) -> Option<Arc<JitLoad>> {
        let load = self.at(start, u64::MAX).filter(|load| load.start == start)?.clone();
        self.places.get_mut(&place(&load))?.last_mut()?.moved_at = Some(time);
        Some(load)
    }

    /// The latest load at `address` up to `time`, unless it has moved away.
    pub fn at(&self, address: u64, time: u64) -> Option<&Arc<JitLoad>> {
        let entry = self.latest(address, time)?;
        entry.moved_at.is_none_or(|moved| time < moved).then_some(&entry.load)
    }

    /// What stood at `address` when anything first did.
    pub fn first(&self, address: u64) -> Option<&Arc<JitLoad>> {
        self.at(address, self.covering(address).filter_map(|history| Some(history.first()?.load.time)).min()?)
    }

    pub fn forget_before(&mut self, time: u64) {
        let Some(time) = time.checked_sub(1) else { return };
        let is_gone = |Entry { load, moved_at }: &Entry| {
            let replaced = |address| self.latest(address, time).is_some_and(|now| now.load.order() > load.order());
            moved_at.is_some_and(|moved| moved <= time) || (replaced(load.start) && replaced(load.start + load.len - 1))
        };
        let gone: Vec<usize> =
            self.places.values().map(|history| history.iter().take_while(|entry| is_gone(entry)).count()).collect();
        self.held -= gone.iter().sum::<usize>();
        let mut gone = gone.into_iter();
        self.places.retain(|_, history| {
            history.drain(..gone.next().unwrap_or(0));
            !history.is_empty()
        });
        self.newest =
            std::mem::take(&mut self.newest).into_iter().filter(|(_, at)| self.places.contains_key(at)).collect();
    }

    fn latest(&self, address: u64, time: u64) -> Option<&Entry> {
        let newest = self.places.get(self.newest.get(&address)?)?.last()?;
        if newest.load.time <= time {
            return Some(newest);
        }
        self.covering(address)
            .filter_map(|history| history[..history.partition_point(|entry| entry.load.time <= time)].last())
            .max_by_key(|entry| entry.load.order())
    }

    fn covering(&self, address: u64) -> impl Iterator<Item = &Vec<Entry>> {
        /// Places of one size class that are looked at, so that deep overlap cannot make a search slow.
        const MAX_OVERLAP: usize = 4096;
        let classes = (0..u64::BITS - self.classes.leading_zeros()).filter(|class| self.classes >> class & 1 == 1);
        classes.flat_map(move |class| {
            let longest = u64::MAX >> (63 - class);
            let near = self.places.range((class, address.saturating_sub(longest), 0)..=(class, address, u64::MAX));
            let covering = near.rev().take(MAX_OVERLAP).filter(move |((_, start, len), _)| address - start < *len);
            covering.map(|(_, history)| history)
        })
    }
}
