//! Makes one profile of the runs that are compared, for a picture.

use std::io;

use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::{Copier, Meta, Profile, ProfileBuilder, Tally};

/// The samples of all `runs`, as if each had begun at `start`. There is at least one run.
pub(crate) fn overlay(runs: &[Profile], start: Time) -> io::Result<Profile> {
    let duration = runs.iter().map(|run| run.meta.duration).max().unwrap_or_default();
    let mut builder = ProfileBuilder::new(Meta { start, duration, ..runs[0].meta.clone() }, Default::default());
    for run in runs {
        let quality = &mut builder.profile.quality;
        for tally in Tally::ALL {
            quality.count(tally, run.quality.total(tally), start..start + duration);
        }
        for warning in run.warnings() {
            quality.warn(warning);
        }
        Copier::new(run, &mut builder).replay(Time::ZERO, |entry, copier| {
            copier.push(Entry { time: start + entry.time.since(run.meta.start), ..entry });
        })?;
    }
    Ok(builder.finish())
}

/// A profile with the second side as its first series, and the first side as its second.
pub(crate) fn side_by_side([before, after]: [&[Profile]; 2]) -> io::Result<Profile> {
    let start = after[0].meta.start;
    Profile::combine(vec![overlay(after, start)?, overlay(before, start)?])
}
