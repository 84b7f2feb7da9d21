//! A recording as the session held it at one moment, and the profiles that can be cut from that.

use std::ops::Range;
use std::time::Duration;

use crate::analysis::{Extract, RawProfile};
use crate::base::{Error, Result, Time};
use crate::profile::Profile;
use crate::profile::tables::Thread;

/// Whoever asked for it trims it and estimates its waits, so that the session's thread is not delayed.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(super) raw: RawProfile,
    /// The recording has ended, so every location has frames.
    pub(super) is_last: bool,
    pub(super) history: Option<Duration>,
    /// Everything before this time is in here, with its names.
    pub end: Time,
}

impl Snapshot {
    /// All that is kept.
    pub fn whole(&self) -> Result<Profile> {
        if !(self.is_last && self.history.is_none()) {
            return self.since(Time::ZERO);
        }
        if self.raw.needs_no_copy() {
            return Ok(self.raw.current.clone());
        }
        self.raw.extract(&Extract::EVERYTHING).map_err(|cause| Error::io("read the samples back", &cause))
    }

    /// What is kept from that time on.
    pub fn since(&self, time: Time) -> Result<Profile> {
        self.between(time..self.end)
    }

    /// What is kept of that stretch.
    pub fn between(&self, times: Range<Time>) -> Result<Profile> {
        self.cut(times.start.max(self.oldest())..times.end.min(self.end), Extract::EVERYTHING.narrow)
    }

    /// Nothing before this time is kept.
    pub(super) fn oldest(&self) -> Time {
        self.history.map_or(Time::ZERO, |history| self.end - history)
    }

    /// The entries in `window`, and within that in the stretch that `narrow` gives for their thread and time.
    pub(super) fn cut(
        &self,
        window: Range<Time>,
        narrow: &dyn Fn(&Thread, Time) -> Option<Range<Time>>,
    ) -> Result<Profile> {
        let window = window.start.max(self.raw.current.meta.start)..window.end;
        // A profiler with a history writes no file.
        let extract = Extract { window, narrow, may_spill: self.history.is_none() };
        let mut part = self.raw.extract(&extract).map_err(|cause| Error::io("read the samples back", &cause))?;
        part.quality.drop_foreign_warnings(&part.tables);
        Ok(part)
    }
}
