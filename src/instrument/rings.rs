//! One thread's two rings, as they lie in memory. That thread writes them and overwrites the oldest entries.
//!
//! They are nothing but atomic words, so any bytes are valid, and a reader may not trust what they say.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::Time;
use crate::profile::marks::FutureId;

/// How many entries each ring holds.
pub(super) const CHANGES: u64 = 8192;
pub(super) const NOTES: u64 = 2048;
/// There are fewer paths than this.
pub(super) const MAX_PATHS: usize = 8192;

/// A span together with those around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathId(pub(super) u16);

impl PathId {
    pub const NONE: Self = Self(0);
}

/// One change of a thread's innermost span, in one word: the time in the high bits, and the path in the low ones.
#[derive(Clone, Copy)]
pub(super) struct Change(u64);

impl Change {
    const PATH_BITS: u32 = u16::BITS;

    pub fn new(time: Time, path: PathId) -> Self {
        Self(time.as_nanos() << Self::PATH_BITS | u64::from(path.0))
    }

    pub fn path(self) -> PathId {
        PathId(self.0 as u16)
    }

    /// It keeps only the low bits of its time, so this is right for a time within a day and a half of that.
    pub fn is_after(self, time: Time) -> bool {
        let own_time = self.0 & !u64::from(u16::MAX);
        let other_time = time.as_nanos() << Self::PATH_BITS;
        own_time.wrapping_sub(other_time).cast_signed() > 0
    }
}

/// What becomes a mark of the profile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Note {
    Instance { path: PathId, start: Time, end: Time, value: Option<u64>, future: Option<FutureId>, skipped: u32 },
    Poll { future: FutureId, start: Time, end: Time },
    FutureWoken { future: FutureId, time: Time, awaited_in: PathId },
}

const NOTE_WORDS: usize = 5;
// A note's first word has its kind and flags in the low 16 bits, then a path, then a count.
const INSTANCE: u64 = 1;
const POLL: u64 = 2;
const FUTURE_WOKEN: u64 = 3;
const KIND_BITS: u64 = 0xff;
const HAS_VALUE: u64 = 1 << 8;
const IS_FUTURE: u64 = 1 << 9;
const PATH_SHIFT: u32 = 16;
const SKIPPED_SHIFT: u32 = 32;

impl Note {
    pub fn end(&self) -> Time {
        match *self {
            Self::Instance { end, .. } | Self::Poll { end, .. } | Self::FutureWoken { time: end, .. } => end,
        }
    }

    fn to_words(self) -> [u64; NOTE_WORDS] {
        let bits_of = |path: PathId| u64::from(path.0) << PATH_SHIFT;
        match self {
            Self::Instance { path, start, end, value, future, skipped } => {
                let flags = value.map_or(0, |_| HAS_VALUE) | future.map_or(0, |_| IS_FUTURE);
                let head = INSTANCE | flags | bits_of(path) | u64::from(skipped) << SKIPPED_SHIFT;
                [head, start.as_nanos(), end.as_nanos(), future.map_or(0, |future| future.0), value.unwrap_or(0)]
            }
            Self::Poll { future, start, end } => [POLL, start.as_nanos(), end.as_nanos(), future.0, 0],
            Self::FutureWoken { future, time, awaited_in } => {
                [FUTURE_WOKEN | bits_of(awaited_in), time.as_nanos(), time.as_nanos(), future.0, 0]
            }
        }
    }

    fn from_words([head, start, end, future, value]: [u64; NOTE_WORDS]) -> Option<Self> {
        let path = PathId((head >> PATH_SHIFT) as u16);
        let [start, end] = [start, end].map(Time::from_nanos);
        let future = FutureId(future);
        match head & KIND_BITS {
            _ if end < start => None,
            INSTANCE => Some(Self::Instance {
                path,
                start,
                end,
                value: (head & HAS_VALUE != 0).then_some(value),
                future: (head & IS_FUTURE != 0).then_some(future),
                skipped: (head >> SKIPPED_SHIFT) as u32,
            }),
            POLL => Some(Self::Poll { future, start, end }),
            FUTURE_WOKEN => Some(Self::FutureWoken { future, time: start, awaited_in: path }),
            _ => None,
        }
    }
}

#[repr(C, align(64))]
pub(super) struct Rings {
    /// The thread's id in its own PID namespace.
    pub tid: AtomicU64,
    /// How many threads have had these rings.
    pub tenant: AtomicU64,
    /// When the thread ended, or 0.
    pub ended: AtomicU64,
    written: AtomicU64,
    noted: AtomicU64,
    changes: [AtomicU64; CHANGES as usize],
    notes: [[AtomicU64; NOTE_WORDS]; NOTES as usize],
}

impl Rings {
    pub fn on_heap() -> Box<Self> {
        // SAFETY: it has only atomic integers, for which zero is a valid value.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Empties them for another thread.
    pub fn clear(&self) {
        self.written.store(0, Ordering::Relaxed);
        self.noted.store(0, Ordering::Relaxed);
    }

    #[inline]
    pub fn push_change(&self, change: Change) {
        let at = self.written.load(Ordering::Relaxed);
        self.changes[(at % CHANGES) as usize].store(change.0, Ordering::Release);
        self.written.store(at.wrapping_add(1), Ordering::Release);
    }

    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// The change with that number, unless it has been overwritten.
    pub fn change(&self, number: u64) -> Option<Change> {
        let change = Change(self.changes[(number % CHANGES) as usize].load(Ordering::Acquire));
        (self.written().wrapping_sub(number) < CHANGES).then_some(change)
    }

    pub fn push_note(&self, note: Note) {
        let at = self.noted.load(Ordering::Relaxed);
        for (cell, word) in self.notes[(at % NOTES) as usize].iter().zip(note.to_words()) {
            cell.store(word, Ordering::Release);
        }
        self.noted.store(at.wrapping_add(1), Ordering::Release);
    }

    pub fn noted(&self) -> u64 {
        self.noted.load(Ordering::Acquire)
    }

    /// The note with that number, unless it has been overwritten or makes no sense.
    pub fn note(&self, number: u64) -> Option<Note> {
        let words = self.notes[(number % NOTES) as usize].each_ref().map(|cell| cell.load(Ordering::Acquire));
        Note::from_words(words).filter(|_| self.noted().wrapping_sub(number) < NOTES)
    }
}
