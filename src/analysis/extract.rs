//! Makes the profile that users see from what a recorder holds or has written.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::estimate::Estimator;
use super::live_heap::is_allocator_frame;
use super::stretches::ALWAYS;
use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::tables::Thread;
use crate::profile::{Copier, FrameChoice, Meta, Profile, ProfileBuilder, is_heap_series};

/// How long before an extract a wait may have been and still lend its stack to one in it.
const LENDING_TIME: Duration = Duration::from_secs(5);

/// A recording at one moment, as facts. Some locations may have no frames yet, and some waits no stacks.
#[derive(Clone)]
pub(crate) struct RawProfile {
    /// What was recorded before the tables last started afresh, if that is still kept.
    pub earlier: Option<Profile>,
    pub current: Profile,
    /// The waits that are not in the log yet, as far as they have got. Their traces are those of `current`.
    pub open_waits: Arc<[Entry]>,
}

/// Which part of a [`RawProfile`] is wanted.
pub(crate) struct Extract<'a> {
    pub window: Range<Time>,
    /// Given an entry's thread and time, a further stretch to clip it to, or `None` to leave it out.
    pub narrow: &'a dyn Fn(&Thread, Time) -> Option<Range<Time>>,
    /// Whether the result may keep its log in a temporary file.
    pub may_spill: bool,
}

impl Extract<'_> {
    pub const EVERYTHING: Self = Self { window: ALWAYS, narrow: &|_, _| Some(ALWAYS), may_spill: true };
}

impl RawProfile {
    /// Whether `current` is the whole profile as it stands, provided that all its locations have frames.
    pub fn needs_no_copy(&self) -> bool {
        let Meta { has_raw_waits, place_among_series, .. } = self.current.meta;
        let is_one_part = self.earlier.is_none() && self.open_waits.is_empty();
        is_one_part && !has_raw_waits && place_among_series == 0 && self.current.ledgers().is_none()
    }

    /// A finished profile of that part, in which every wait has the best stack that can be found for it.
    pub fn extract(&self, extract: &Extract<'_>) -> io::Result<Profile> {
        let Extract { window, narrow, may_spill } = extract;
        let Profile { meta, quality, .. } = &self.current;
        let mut builder =
            ProfileBuilder::new(Meta { has_raw_waits: false, ..meta.within(window) }, quality.within(window));
        if *may_spill {
            builder = builder.spilling();
        }
        for series in &self.current.others {
            builder.add_series(series.measure.clone(), series.quality.within(window))?;
        }

        builder.profile.marks = self.current.marks.within(window, *may_spill)?;

        let mut current = self.current.clone();
        current.log.extend(&self.open_waits);
        // A stored earlier part has no facts of its own.
        let earlier = self.earlier.clone().map(|earlier| Profile { meta: meta.clone(), ..earlier });
        let parts = earlier.iter().chain([&current]).map(|part| part.carrying_to(window.start));
        let parts = parts.collect::<io::Result<Vec<_>>>()?;
        // A damaged file's earlier part may have other series.
        let series_of = |part: &Profile| current.all_series_ids().zip(part.all_series_ids());
        for (series, part) in parts.iter().flat_map(|part| series_of(part).map(|(id, _)| (id, part.alone(id)))) {
            let wanted = |entry: Entry| {
                let thread = &part.tables.threads[part.tables.traces[entry.trace].thread];
                let entry = part.clip(entry, window)?;
                part.clip(entry, &narrow(thread, entry.time)?)
            };
            let of_allocator =
                is_heap_series(part.event()).then(|| part.tables.functions.map(|name| is_allocator_frame(name)));
            let keeps_frame = |frame: FrameChoice| of_allocator.as_ref().is_none_or(|is_its| !is_its[frame.function]);
            let copier = Copier::new(&part, &mut builder).into_series(series).keeping(&keeps_frame);
            if part.meta.has_raw_waits {
                let lending = window.start - LENDING_TIME..window.end;
                let mut estimator = Estimator::new(&part, quality, &lending)?;
                copier.replay(lending.start, |entry, copier| estimator.copy(entry, wanted(entry), copier))?;
            } else {
                copier.replay(window.start, |entry, copier| {
                    if let Some(entry) = wanted(entry) {
                        copier.push(entry);
                    }
                })?;
            }
        }
        let mut profile = builder.finish();
        profile.put_series_in_order();
        profile.settle_live_heap()?;
        Ok(profile)
    }
}
