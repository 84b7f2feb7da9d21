//! Prints wall-clock times.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::profile::Meta;

/// When a recording began, or the start of 1970 if that is not known.
pub(crate) fn start_of(meta: &Meta) -> Timestamp {
    Timestamp::from_nanosecond(meta.unix_start().into()).unwrap_or_default()
}

pub(crate) fn end_of(meta: &Meta) -> Timestamp {
    start_of(meta).checked_add(meta.duration).unwrap_or(Timestamp::MAX)
}

/// As in `2025-06-01T12:30:01.250Z`.
pub(crate) fn utc(time: Timestamp) -> String {
    format!("{time:.3}")
}

/// As in `2025-06-01T14:30:01.250+02:00`.
pub(crate) fn local(time: Timestamp, zone: &TimeZone) -> String {
    format!("{:.3}", time.display_with_offset(zone.to_offset(time)))
}
