//! What the page needs to show the live heap at any moment.

use std::io;

use serde_json::{Value, json};

use super::runs::{Run, runs};
use crate::base::{Time, nanoseconds};
use crate::profile::marks::Mark;
use crate::profile::{Ledger, Profile};

/// About one for each pixel across a very wide timeline.
const MOST_READINGS: usize = 4000;

/// The blocks that came, and those that went. `stride` entries are merged into one.
pub(super) fn gains_and_frees(profile: &Profile, ledger: Ledger, stride: u64) -> io::Result<[Vec<Run>; 2]> {
    let mut gains = runs(&profile.alone(ledger.carried), 1)?;
    gains.extend(runs(&profile.alone(ledger.allocated), stride)?);
    Ok([gains, runs(&profile.alone(ledger.freed), stride)?])
}

/// Which series is the live heap, and the resident size as pairs of a time and bytes.
pub(super) fn head(profile: &Profile, ledger: Ledger) -> io::Result<Value> {
    let start = profile.meta.start;
    let mut readings = Vec::new();
    // The readings of several hosts do not make one line.
    if !profile.meta.host.contains(", ") {
        profile.marks.replay(&(start..Time::MAX), |mark| {
            if let Mark::Resident { time, bytes } = mark {
                readings.push([nanoseconds(time.since(start)), bytes]);
            }
        })?;
    }
    readings.sort_unstable();
    let groups = readings.chunks(readings.len().div_ceil(MOST_READINGS).max(1));
    let peaks: Vec<_> = groups.filter_map(|group| group.iter().max_by_key(|[_, bytes]| bytes)).collect();
    Ok(json!({ "series": ledger.live.0, "resident": peaks }))
}
