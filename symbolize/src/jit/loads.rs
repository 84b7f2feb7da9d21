//! Pieces of JIT code, found by address and time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rangemap::RangeMap;

use crate::bytes::Bytes;
use crate::code::MachineCode;
use crate::elf::Section;
use crate::frame::Frame;

/// The most loads that are held for one process and kind of file.
const MAX_LOADS: usize = 4_000_000;
/// The places of one size class that a search looks at, so that deep overlap cannot make it slow.
const MAX_OVERLAP: usize = 4096;
/// Unwinding info lies after the code, at the next multiple of this.
const UNWINDING_ALIGNMENT: u64 = 8;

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
    pub unwinding: Option<Unwinding>,
    pub code: Option<MachineCode>,
}

#[derive(Clone, Debug)]
pub(super) struct Unwinding {
    pub eh_frame: Bytes,
    /// It may be empty.
    pub eh_frame_hdr: Bytes,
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
        let mut frame = Frame::named(self.name.clone());
        if let Some(details) = &self.details {
            let offset = address.saturating_sub(self.start);
            let count = details.lines.partition_point(|row| u64::from(row.offset) <= offset);
            if let Some(row) = details.lines[..count].last() {
                frame.file = row.file.clone();
                frame.line = row.line;
            }
        }
        frames.push(frame);
    }

    /// `.eh_frame` and `.eh_frame_hdr` at process addresses. Their relative pointers assume that they follow the
    /// code in that order, from the next multiple of 8 bytes.
    pub fn unwind_info(&self) -> Option<(Section, Option<Section>)> {
        let Unwinding { eh_frame, eh_frame_hdr } = self.details.as_ref()?.unwinding.clone()?;
        let table_address = self.start.checked_add(self.len.checked_next_multiple_of(UNWINDING_ALIGNMENT)?)?;
        let header_address = table_address.checked_add(eh_frame.len() as u64)?;
        let table = Section { address: table_address, data: eh_frame };
        if eh_frame_hdr.is_empty() {
            return Some((table, None));
        }
        Some((table, Some(Section { address: header_address, data: eh_frame_hdr })))
    }

    /// Its instructions, if it is from a jitdump that was read by [`JitCode::keeping_code`](super::JitCode::keeping_code).
    pub fn code(&self) -> Option<&MachineCode> {
        self.details.as_ref()?.code.as_ref()
    }

    /// Later loads have greater values.
    fn order(&self) -> (u64, u64) {
        (self.time, self.id)
    }
}

/// The extent of a load. Places are ordered by size class first. Within a class no load is more than twice as long as
/// another, so the loads that cover an address start close before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// The logarithm of the length, to base 2.
    size_class: u32,
    start: u64,
    len: u64,
}

impl Place {
    fn of(load: &JitLoad) -> Place {
        Place { size_class: load.len.ilog2(), start: load.start, len: load.len }
    }
}

#[derive(Default)]
pub(super) struct Loads {
    /// The loads that have been at each place, oldest first.
    places: BTreeMap<Place, Vec<Entry>>,
    /// For each address, the place of the load that was added over it last. That answers most searches at once.
    newest: RangeMap<u64, Place>,
    /// A bit for each size class in use.
    classes: u64,
    /// How many loads `places` has.
    held: usize,
    added: u64,
    /// When the file that is being read was last written to.
    pub file_modified: Option<SystemTime>,
    pub keeps_code: bool,
}

struct Entry {
    load: Arc<JitLoad>,
    moved_at: Option<u64>,
    /// Its file had it by then, in nanoseconds since 1970. It is 0 if that is not known.
    written_by: u64,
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
        let end = load.start.checked_add(load.len).ok_or("it has code past the end of the address space")?;
        if self.held >= MAX_LOADS {
            return Err("it lists more than 4 million functions");
        }
        let place = Place::of(&load);
        self.classes |= 1 << place.size_class;
        self.newest.insert(load.start..end, place);
        let history = self.places.entry(place).or_insert_with(|| Vec::with_capacity(1));
        // At one place the order in the file is the true one, whatever the clocks of racing threads said.
        if let Some(last) = history.last() {
            load.time = load.time.max(last.load.time);
        }
        history.push(Entry {
            load: Arc::new(load),
            moved_at: None,
            written_by: self.file_modified.map_or(0, nanoseconds),
        });
        self.held += 1;
        self.added += 1;
        Ok(())
    }

    /// Ends the load that starts at `start`, and returns it.
    pub fn vacate(&mut self, start: u64, time: u64) -> Option<Arc<JitLoad>> {
        let load = self.current(start).filter(|load| load.start == start)?.clone();
        self.places.get_mut(&Place::of(&load))?.last_mut()?.moved_at = Some(time);
        Some(load)
    }

    /// The load that is at `address` after all that was read.
    pub fn current(&self, address: u64) -> Option<&Arc<JitLoad>> {
        self.at(address, u64::MAX)
    }

    /// The latest load at `address` up to `time`, unless it has moved away.
    pub fn at(&self, address: u64, time: u64) -> Option<&Arc<JitLoad>> {
        let entry = self.latest(address, time)?;
        entry.moved_at.is_none_or(|moved| time < moved).then_some(&entry.load)
    }

    /// What stood at `address` when anything first did.
    pub fn first(&self, address: u64) -> Option<&Arc<JitLoad>> {
        let first_entries = self.covering(address).filter_map(|history| history.first());
        let time = first_entries.map(|entry| entry.load.time).min()?;
        self.at(address, time)
    }

    /// For a file without times: the last load at `address` that is known to have been written by `date`, or else the
    /// first that was written at all.
    pub fn as_of(&self, address: u64, date: SystemTime) -> Option<&Arc<JitLoad>> {
        let date = nanoseconds(date);
        let last_by_then = self
            .covering(address)
            .filter_map(|history| history[..history.partition_point(|entry| entry.written_by <= date)].last())
            .max_by_key(|entry| entry.load.id);
        let first = || self.covering(address).filter_map(|history| history.first()).min_by_key(|entry| entry.load.id);
        last_by_then.or_else(first).map(|entry| &entry.load)
    }

    /// Drops the loads that were replaced or moved before `time`.
    pub fn forget_before(&mut self, time: u64) {
        let Some(just_before) = time.checked_sub(1) else { return };
        let mut gone = Vec::new();
        for (&place, history) in &self.places {
            let count = history.iter().take_while(|entry| self.is_gone_at(entry, just_before)).count();
            if count > 0 {
                gone.push((place, count));
            }
        }
        for (place, count) in gone {
            let Some(history) = self.places.get_mut(&place) else { continue };
            history.drain(..count);
            self.held -= count;
            if history.is_empty() {
                self.places.remove(&place);
            }
        }
        let newest = std::mem::take(&mut self.newest);
        self.newest = newest.into_iter().filter(|(_, place)| self.places.contains_key(place)).collect();
    }

    /// Whether a load had moved by `time`, or both of its ends had been replaced.
    fn is_gone_at(&self, entry: &Entry, time: u64) -> bool {
        if entry.moved_at.is_some_and(|moved| moved <= time) {
            return true;
        }
        let load = &entry.load;
        let is_replaced = |address| self.latest(address, time).is_some_and(|now| now.load.order() > load.order());
        is_replaced(load.start) && is_replaced(load.start + load.len - 1)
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

    /// The histories of the places that hold `address`.
    fn covering(&self, address: u64) -> impl Iterator<Item = &Vec<Entry>> {
        let classes_in_use = (0..u64::BITS).filter(|class| self.classes & (1 << class) != 0);
        classes_in_use.flat_map(move |class| self.covering_in_class(class, address))
    }

    fn covering_in_class(&self, size_class: u32, address: u64) -> impl Iterator<Item = &Vec<Entry>> {
        let longest = u64::MAX >> (u64::BITS - 1 - size_class);
        let first = Place { size_class, start: address.saturating_sub(longest), len: 0 };
        let last = Place { size_class, start: address, len: u64::MAX };
        let nearest = self.places.range(first..=last).rev().take(MAX_OVERLAP);
        nearest.filter(move |(place, _)| address - place.start < place.len).map(|(_, history)| history)
    }
}

fn nanoseconds(date: SystemTime) -> u64 {
    date.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
