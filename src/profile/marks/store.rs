//! A profile's marks: their log, and those that have yet to enter it.

use std::io;
use std::ops::Range;

use super::chunk::{CHUNK_MARKS, decode, encode};
use super::mark::Mark;
use crate::base::Time;
use crate::profile::log::{Chunk, Log, Position};

/// They are in no set order.
#[derive(Clone, Default)]
pub(crate) struct Marks {
    pub log: Log,
    unsealed: Vec<Mark>,
}

impl Marks {
    pub fn push(&mut self, mark: Mark) {
        self.unsealed.push(mark);
        if self.unsealed.len() == CHUNK_MARKS {
            self.seal();
        }
    }

    /// Moves the newest marks to the log.
    pub fn seal(&mut self) {
        if !self.unsealed.is_empty() {
            self.log.push(Chunk::packed(encode(&self.unsealed).into(), end_of(&self.unsealed)));
            self.unsealed.clear();
        }
    }

    /// Adds a chunk from a file, unless it is damaged.
    pub fn push_chunk(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut end = Time::ZERO;
        decode(bytes, |mark| end = end.max(mark.during().end))?;
        self.log.push(Chunk::packed(bytes.into(), end));
        self.spill();
        Ok(())
    }

    /// Moves a log that has grown large to a temporary file. With no room for one, it stays in memory.
    pub fn spill(&mut self) {
        if self.log.is_worth_spilling() {
            let _ = self.log.spill();
        }
    }

    /// Visits the marks that touch `window`.
    pub fn replay(&self, window: &Range<Time>, mut visit: impl FnMut(Mark)) -> io::Result<()> {
        let mut visit_if_touching = |mark: Mark| {
            let during = mark.during();
            if during.start < window.end && during.end >= window.start {
                visit(mark);
            }
        };
        self.log.each_chunk(Position::START, window.start, |bytes| decode(bytes, &mut visit_if_touching))?;
        self.unsealed.iter().cloned().for_each(visit_if_touching);
        Ok(())
    }

    /// Those that touch `window`. If they `may_spill`, they may be kept in a temporary file.
    pub fn within(&self, window: &Range<Time>, may_spill: bool) -> io::Result<Self> {
        if *window == (Time::ZERO..Time::MAX) {
            return Ok(self.clone());
        }
        let mut part = Self::default();
        self.replay(window, |mark| {
            part.push(mark);
            if may_spill && part.unsealed.is_empty() {
                part.spill();
            }
        })?;
        part.seal();
        Ok(part)
    }
}

fn end_of(marks: &[Mark]) -> Time {
    marks.iter().map(|mark| mark.during().end).max().unwrap_or_default()
}
