//! Tells the date of a time in a recording. Only `perf record -k` notes that, so the rest are estimates.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nperf_sampler::sys;

use super::header::Header;
use crate::base::Time;

/// Files are dated by a clock that lags by up to a tick.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(10);

/// The time since 1970. Files can have any date, and this cannot overflow as a [`SystemTime`] can.
pub(super) type Date = Duration;

pub(super) fn date_of(time: SystemTime) -> Date {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn date_of_boot() -> Date {
    date_of(SystemTime::now()).saturating_sub(sys::now().since(Time::ZERO))
}

#[derive(Clone)]
pub(super) struct Dates {
    /// When the file was last written, or now for a stream. A copy may have a later date than the recording.
    pub written: Date,
    /// One moment on both clocks.
    anchor: Option<(Time, Date)>,
    sample_times: Option<Range<Time>>,
    /// When this machine's monotonic clock read 0, if the recording is from here.
    boot: Option<Date>,
}

impl Dates {
    pub fn new(header: &Header, written: SystemTime) -> Self {
        Self {
            written: date_of(written),
            anchor: header.anchor.map(|(time, date)| (time, Duration::from_nanos(date))),
            sample_times: header.sample_times.clone(),
            boot: header.is_same_host().then(date_of_boot),
        }
    }

    /// When a recording began whose records have these times.
    pub fn start_of(&self, times: Range<Time>) -> Date {
        if let Some(exact) = self.exact(times.start) {
            return exact;
        }
        let by_length = self.written.saturating_sub(times.end.since(times.start));
        self.at_latest(times.start).min(by_length)
    }

    fn exact(&self, time: Time) -> Option<Date> {
        let (anchor_time, anchor_date) = self.anchor?;
        Some((anchor_date + time.since(anchor_time)).saturating_sub(anchor_time.since(time)))
    }

    /// A date that is no earlier than `time`, and as little later as can be shown.
    pub fn at_latest(&self, mut time: Time) -> Date {
        let mut before_end = Duration::ZERO;
        if let Some(samples) = &self.sample_times {
            // What perf read from /proc when it attached has no time, and came before the first sample.
            if time == Time::ZERO {
                time = samples.start;
            }
            before_end = samples.end.since(time);
        }
        let by_file = self.written.saturating_sub(before_end) + FILE_CLOCK_LAG;
        if time == Time::ZERO {
            return by_file;
        }
        if let Some(exact) = self.exact(time) {
            return exact;
        }
        let Some(boot) = self.boot else { return by_file };
        // perf's usual clock starts at boot too, and drifts from the monotonic one by less than a thousandth.
        let since_boot = time.since(Time::ZERO);
        let greatest_drift = since_boot / 1000 + Duration::from_secs(1);
        by_file.min(boot + since_boot + greatest_drift)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_with_a_damaged_first_time_leaves_the_files_date() {
        let written = Duration::from_secs(1);
        let dates = Dates { written, anchor: None, sample_times: Some(Time::MAX..Time::ZERO), boot: Some(Date::ZERO) };
        assert_eq!(dates.at_latest(Time::ZERO), written + FILE_CLOCK_LAG);
    }
}
