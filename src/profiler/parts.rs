//! A recording as the session holds it at one moment, and how to cut a profile from that.

use std::ops::Range;
use std::sync::Arc;

use crate::pipeline::SECOND;
use crate::profile::tables::Thread;
use crate::profile::{Copier, Meta, ProfileBuilder, State, Unit, clip};
use crate::{Error, Profile, Result};

/// Cutting is left to whoever asked, so that it holds up no sample.
pub(crate) struct Parts {
    /// What was recorded before the tables last started afresh, while that is within the history.
    pub(super) earlier: Option<Arc<Profile>>,
    /// Unless `is_finished`, some locations have no frames yet.
    pub(super) current: Profile,
    pub(super) is_finished: bool,
    pub(super) history: Option<u64>,
    /// Everything up to this time is in here, with its names.
    pub end: u64,
}

impl Parts {
    /// All that is kept.
    pub fn whole(&self) -> Result<Profile> {
        self.since(0)
    }

    pub(super) fn into_whole(self) -> Result<Profile> {
        if self.is_finished && self.history.is_none() { Ok(self.current) } else { self.whole() }
    }

    /// What is kept from that time on.
    pub fn since(&self, time: u64) -> Result<Profile> {
        self.between(time..self.end)
    }

    /// What is kept of that stretch.
    pub fn between(&self, times: Range<u64>) -> Result<Profile> {
        let start = times.start.max(self.history.map_or(0, |history| self.end.saturating_sub(history)));
        self.cut(start..times.end.min(self.end), |_, _| Some(0..u64::MAX))
    }

    /// The entries in `window`, and within that in the stretch that `narrow` gives for their thread and time.
    pub(super) fn cut(
        &self,
        window: Range<u64>,
        narrow: impl Fn(&Thread, u64) -> Option<Range<u64>>,
    ) -> Result<Profile> {
        let Profile { meta, quality, .. } = &self.current;
        let window = window.start.max(meta.start)..window.end;
        let meta = Meta {
            start: window.start,
            start_unix: meta.start_unix + (window.start - meta.start),
            duration: window.end.saturating_sub(window.start).max(1),
            ..meta.clone()
        };
        let is_timed = meta.unit == Unit::Nanoseconds;
        let mut builder = ProfileBuilder::new(meta, quality.within(&window));
        for part in self.earlier.as_deref().into_iter().chain([&self.current]) {
            let mut copier = Copier::new(&part.tables);
            // A stretch is logged within a second or so, and so begins no earlier than that.
            let replayed = part.log.replay_since(window.start.saturating_sub(2 * SECOND), |entry| {
                let trace = &part.tables.traces[entry.trace];
                let is_stretch = is_timed && trace.state != State::Running;
                let kept = clip(entry, is_stretch, &window).and_then(|entry| {
                    clip(entry, is_stretch, &narrow(&part.tables.threads[trace.thread], entry.time)?)
                });
                if let Some(mut entry) = kept {
                    entry.trace = copier.trace(entry.trace, &mut builder);
                    if builder.push(entry).is_some() && self.history.is_none() {
                        let _ = builder.profile.log.spill();
                    }
                }
                Ok(())
            });
            replayed.map_err(|cause| Error::io("read the samples back", &cause))?;
        }
        let mut part = builder.finish();
        part.drop_foreign_warnings();
        Ok(part)
    }
}
