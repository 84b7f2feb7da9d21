//! Tells the date of a time in a recording. Only `perf record -k` notes that, so the rest are estimates.

use std::time::{SystemTime, UNIX_EPOCH};

use nperf_sampler::sys;

use super::header::Header;
use crate::pipeline::{MILLISECOND, SECOND};

/// In nanoseconds since 1970, as are all dates here.
pub(super) fn date_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(u64::MAX))
}

#[derive(Clone, Copy)]
pub(super) struct Dates {
    /// When the file was last written, or now for a stream. A copy may have a later date than the recording.
    pub written: u64,
    anchor: Option<(u64, u64)>,
    sample_times: Option<(u64, u64)>,
    /// When this machine's monotonic clock read 0, if the recording is from here.
    boot: Option<u64>,
}

impl Dates {
    pub fn new(header: &Header, written: SystemTime) -> Self {
        let boot = header.is_same_host().then(|| date_of(SystemTime::now()).saturating_sub(sys::now()));
        Self { written: date_of(written), anchor: header.anchor, sample_times: header.sample_times, boot }
    }

    pub fn exact(&self, time: u64) -> Option<u64> {
        self.anchor.map(|(clock, date)| date.saturating_add(time).saturating_sub(clock))
    }

    /// A date that is no earlier than `time`, and as little later as can be shown.
    pub fn at_latest(&self, time: u64) -> u64 {
        // What perf read from /proc when it attached has no time, and came before the first sample.
        let time = if time == 0 { self.sample_times.map_or(0, |(first, _)| first) } else { time };
        let by_file = self.written.saturating_sub(self.sample_times.map_or(0, |(_, last)| last.saturating_sub(time)));
        // perf's usual clock starts at boot too, and drifts from the monotonic one by less than a thousandth.
        let since_boot = time.saturating_add(time / 1000 + SECOND);
        let by_boot = self.boot.filter(|_| time > 0).map(|boot| boot.saturating_add(since_boot));
        // Files are dated by a clock that lags by up to a tick.
        let estimate = by_file.saturating_add(10 * MILLISECOND).min(by_boot.unwrap_or(u64::MAX));
        self.exact(time).filter(|_| time > 0).unwrap_or(estimate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_with_a_damaged_first_time_leaves_the_files_date() {
        let dates = Dates { written: SECOND, anchor: None, sample_times: Some((u64::MAX, 0)), boot: Some(1) };
        assert_eq!(dates.at_latest(0), SECOND + 10 * MILLISECOND);
    }
}
