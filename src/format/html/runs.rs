//! Merges the entries of a long recording, so that its page stays small enough to open.

use std::io;

use crate::base::{Time, nanoseconds};
use crate::profile::tables::{Id, TraceId};
use crate::profile::{Profile, State};

/// Past this many in all series, entries are merged, so that a browser can still open a recording of hours.
const MOST_ENTRIES: u64 = 2_000_000;
/// The pixels across a very wide timeline. A stretch that is longer than one of them is never merged.
const TIMELINE_PIXELS: u64 = 4000;

/// Successive entries of one trace, at the time of the last.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub time: Time,
    pub trace: TraceId,
    pub weight: u64,
    pub entries: u64,
}

/// For each series, how many of its entries are merged into one.
pub(super) fn strides(profile: &Profile) -> Vec<u64> {
    let entries_of = |id| profile.totals_of(id).iter().map(|(_, total)| total.entries).sum();
    let entries: Vec<u64> = profile.series_ids().map(entries_of).collect();
    let most = fair_share(&entries, MOST_ENTRIES);
    entries.iter().map(|entries| entries.div_ceil(most)).collect()
}

/// The most of `room` that one series may take. Small series get all that they need, and the rest share alike.
fn fair_share(needs: &[u64], mut room: u64) -> u64 {
    let mut needs = needs.to_vec();
    needs.sort_unstable();
    for (served, &need) in needs.iter().enumerate() {
        let share = room / (needs.len() - served) as u64;
        if need > share {
            return share;
        }
        room -= need;
    }
    u64::MAX
}

/// The log in runs of up to `stride` entries. Totals stay exact, and a stretch long enough to see keeps its place.
pub(super) fn runs(profile: &Profile, stride: u64) -> io::Result<Vec<Run>> {
    let mut runs = Vec::new();
    if !profile.meta.has_times() {
        for (trace, _, total) in profile.traces() {
            runs.push(Run { time: Time::ZERO, trace, weight: total.weight, entries: total.entries });
        }
        return Ok(runs);
    }

    let pixel_length = nanoseconds(profile.meta.duration) / TIMELINE_PIXELS;
    // For each trace, the run that is not full yet.
    let mut open_runs = vec![Run::default(); profile.totals.len()];
    profile.log.replay(|entry| {
        let is_visible_stretch =
            profile.tables.traces[entry.trace].state != State::Running && entry.weight > pixel_length;
        if stride <= 1 || is_visible_stretch {
            runs.push(Run { time: entry.time, trace: entry.trace, weight: entry.weight, entries: 1 });
            return Ok(());
        }
        let run = &mut open_runs[entry.trace.index()];
        run.time = entry.time;
        run.trace = entry.trace;
        run.weight = run.weight.saturating_add(entry.weight);
        run.entries += 1;
        if run.entries == stride {
            runs.push(std::mem::take(run));
        }
        Ok(())
    })?;
    runs.extend(open_runs.into_iter().filter(|run| run.entries > 0));
    Ok(runs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_series_are_merged() {
        assert_eq!(fair_share(&[5000, 0, 100, 700], 1000), 450);
        assert_eq!(fair_share(&[5000], 1000), 1000);
        assert!(fair_share(&[900, 0, 100], 1000) >= 900);
    }

    #[test]
    fn merging_entries_keeps_every_total() {
        let profile = crate::format::html::fixtures::server();
        let all = runs(&profile, 1).unwrap();
        let merged = runs(&profile, 7).unwrap();
        assert!(merged.len() < all.len() / 4, "{} of {}", merged.len(), all.len());
        for (id, _, total) in profile.traces() {
            let own: Vec<&Run> = merged.iter().filter(|run| run.trace == id).collect();
            assert_eq!(own.iter().map(|run| run.weight).sum::<u64>(), total.weight);
            assert_eq!(own.iter().map(|run| run.entries).sum::<u64>(), total.entries);
        }
    }
}
