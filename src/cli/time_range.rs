//! Reads the value of `--time`: offsets from the start, or wall-clock times as logs print them.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::values;
use crate::analysis::filter::Moment;
use crate::profile::Meta;

const CURE: &str = "write it as 0.5s..1.5s, 2s.., 12:30:01..12:30:02.5 or 2025-06-01T12:30:01Z..";

/// One end of a stretch, as it was typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bound {
    SinceStart(Duration),
    Instant(Timestamp),
    /// With no date it is on the day nearest to the recording, and with no offset it is local.
    Clock(Option<Date>, Time, Option<Offset>),
}

/// The two ends of a stretch. A missing one is the recording's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TimeRange(Option<Bound>, Option<Bound>);

impl TimeRange {
    /// The moments that it means in a recording, for a user in `zone`.
    pub fn moments(self, meta: &Meta, zone: &TimeZone) -> (Option<Moment>, Option<Moment>) {
        (self.0.map(|bound| bound.moment(meta, zone)), self.1.map(|bound| bound.moment(meta, zone)))
    }

    /// What it came to, unless it counts from the start and so needs no telling.
    pub fn describe(self, meta: &Meta, zone: &TimeZone) -> Option<String> {
        let is_plain = [self.0, self.1].iter().flatten().all(|bound| matches!(bound, Bound::SinceStart(_)));
        if is_plain || meta.started_at.is_none() {
            return None;
        }
        let since_1970 = |moment| match moment {
            Moment::SinceStart(time) => i128::from(meta.unix_start()) + time.as_nanos() as i128,
            Moment::SinceEpoch(time) => time.as_nanos() as i128,
        };
        let (from, to) = self.moments(meta, zone);
        let from = from.map_or(meta.unix_start().into(), since_1970);
        let to = to.map_or(i128::from(meta.unix_start()) + meta.duration.as_nanos() as i128, since_1970);
        let offset = |time: i128| (time - i128::from(meta.unix_start())) as f64 / 1e9;
        let (first, last) = (local(from, zone), local(to, zone));
        Some(format!("--time is {first}..{last}, or {:.3}s..{:.3}s of the recording", offset(from), offset(to)))
    }
}

impl Bound {
    fn moment(self, meta: &Meta, zone: &TimeZone) -> Moment {
        let instant = match self {
            Self::SinceStart(time) => return Moment::SinceStart(time),
            Self::Instant(instant) => instant,
            Self::Clock(date, time, offset) => {
                nearest(date, time, &offset.map_or_else(|| zone.clone(), TimeZone::fixed), meta)
            }
        };
        Moment::SinceEpoch(instant.as_duration().try_into().unwrap_or_default())
    }
}

/// Of the instants at which clocks show that time, the first in the recording, or else the nearest to it. When
/// clocks go back, one day has two.
fn nearest(date: Option<Date>, time: Time, zone: &TimeZone, meta: &Meta) -> Timestamp {
    let start = timestamp(meta.unix_start().into());
    let end = timestamp(i128::from(meta.unix_start()) + meta.duration.as_nanos() as i128);
    let first_day = zone.to_datetime(start).date();
    let days = date.map_or_else(|| [-1, 0, 1].map(|days| first_day.saturating_add(days.days())), |date| [date; 3]);
    let readings = days.map(|day| zone.to_ambiguous_timestamp(day.to_datetime(time)));
    let instants = readings.into_iter().flat_map(|reading| [reading.earlier(), reading.later()]).flatten();
    let distance =
        |instant: &Timestamp| -> SignedDuration { instant.duration_until((*instant).clamp(start, end)).abs() };
    instants.min_by_key(distance).unwrap_or(Timestamp::MAX)
}

fn timestamp(nanoseconds: i128) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.clamp(0, Timestamp::MAX.as_nanosecond())).unwrap_or_default()
}

pub(super) fn parse(text: &str) -> Result<TimeRange, String> {
    let malformed = |at: usize, why: &str| {
        format!("the range is malformed at character {}: {why}\n  {CURE}", text[..at].chars().count() + 1)
    };
    let (from, to) = text.split_once("..").ok_or_else(|| malformed(text.len(), "the `..` is missing"))?;
    let end = |part: &str, at: usize| match part.trim() {
        "" => Ok(None),
        part => bound(part).map(Some).ok_or_else(|| malformed(at, &format!("`{part}` is not a time"))),
    };
    let range = TimeRange(end(from, 0)?, end(to, from.len() + 2)?);
    let is_backwards = match range {
        TimeRange(Some(Bound::SinceStart(start)), Some(Bound::SinceStart(end))) => end <= start,
        TimeRange(Some(Bound::Instant(start)), Some(Bound::Instant(end))) => end <= start,
        TimeRange(Some(Bound::Clock(Some(a), start, None)), Some(Bound::Clock(Some(b), end, None))) => {
            (b, end) <= (a, start)
        }
        _ => false,
    };
    if is_backwards { Err(malformed(from.len() + 2, "the end is not after the start")) } else { Ok(range) }
}

fn bound(text: &str) -> Option<Bound> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    if let Some(time) = unix_time(text) {
        return Some(Bound::Instant(time));
    }
    if !text.contains(':') {
        return values::seconds(text).ok().map(Bound::SinceStart);
    }
    if let Some((time, offset)) = time_of_day(text) {
        return Some(Bound::Clock(None, time, offset));
    }
    let (day, time) = text.split_once(['T', 't', ' ', '_'])?;
    let (day, (time, offset)) = (date(day)?, time_of_day(time.trim())?);
    match offset {
        Some(offset) => offset.to_timestamp(day.to_datetime(time)).ok().map(Bound::Instant),
        None => Some(Bound::Clock(Some(day), time, None)),
    }
}

/// Digits alone, and few enough for any arithmetic here.
fn number(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.len() <= 10 && text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The nanoseconds that the digits after a decimal point stand for.
fn fraction(digits: &str) -> Option<i32> {
    number(&format!("{digits:0<9.9}")).map(|nanoseconds| nanoseconds as i32)
}

/// Seconds since 1970, which take ten digits, or milli-, micro- or nanoseconds.
fn unix_time(text: &str) -> Option<Timestamp> {
    let (seconds, rest) = text.strip_prefix('@').unwrap_or(text).split_at_checked(10)?;
    let digits = rest.strip_prefix('.').or([0, 3, 6, 9].contains(&rest.len()).then_some(rest))?;
    Timestamp::new(number(seconds)?, fraction(digits)?).ok()
}

/// `12:30`, `12:30:01.25`, `12:30:01,250Z` or `14:30:01 +02:00`.
fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let (clock, zone) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (clock, digits) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let small = |text| number(text)?.try_into().ok();
    let time = match clock.split(':').map(small).collect::<Option<Vec<i8>>>()?[..] {
        [hours, minutes] if digits.is_empty() => Time::new(hours, minutes, 0, 0),
        // Clocks repeat a second where a log may show a leap second.
        [hours, minutes, seconds @ 0..=60] => Time::new(hours, minutes, seconds.min(59), fraction(digits)?),
        _ => return None,
    };
    Some((time.ok()?, if zone.is_empty() { None } else { Some(offset(zone)?) }))
}

fn offset(zone: &str) -> Option<Offset> {
    let zone = zone.replace("UTC", "").replace("GMT", "").replace([' ', ':'], "");
    let sign = match zone.get(..1) {
        Some("+") => 1,
        Some("-") => -1,
        _ => return ["", "Z", "z"].contains(&&*zone).then_some(Offset::UTC),
    };
    let (hours, minutes) = zone[1..].split_at_checked(2)?;
    let (hours, minutes) = (number(hours)?, if minutes.is_empty() { 0 } else { number(minutes)? });
    if hours >= 24 || minutes >= 60 {
        return None;
    }
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60) as i32).ok()
}

/// `2025-06-01` or `2025/06/01`.
fn date(text: &str) -> Option<Date> {
    let [year @ 1970..=9998, month, day] = text.split(['-', '/']).map(number).collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
}

/// Nanoseconds since 1970 as `2025-06-01T12:30:01.250Z`.
pub(super) fn utc(nanoseconds: u64) -> String {
    format!("{:.3}", timestamp(nanoseconds.into()))
}

/// Nanoseconds since 1970 as `2025-06-01T14:30:01.250+02:00`.
pub(super) fn local(nanoseconds: i128, zone: &TimeZone) -> String {
    let time = timestamp(nanoseconds);
    format!("{:.3}", time.display_with_offset(zone.to_offset(time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a text means for a minute's recording that began at `start`, two hours east of UTC in summer.
    fn moment_in(start: &str, text: &str) -> Option<Moment> {
        let started_at = Some(start.parse::<Timestamp>().unwrap().into());
        let meta = Meta { started_at, duration: Duration::from_secs(60), ..Meta::default() };
        Some(bound(text)?.moment(&meta, &TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()))
    }

    fn moment(text: &str) -> Option<Moment> {
        moment_in("2024-02-29T12:30:00Z", text)
    }

    #[test]
    fn a_time_of_day_is_local_and_the_nearest_to_the_recording() {
        for (start, text, expected) in [
            ("2025-06-01T10:30:00Z", "12:30:05", "2025-06-01T10:30:05Z"),
            ("2025-06-01T21:59:30Z", "00:00:10", "2025-06-01T22:00:10Z"),
            ("2025-06-01T22:00:10Z", "23:59", "2025-06-01T21:59:00Z"),
            ("2025-06-01T23:00:10Z", "01:00+02:00", "2025-06-01T23:00:00Z"),
            // On this night, clocks show 02:30 twice.
            ("2025-10-26T00:30:00Z", "02:30:05", "2025-10-26T00:30:05Z"),
            ("2025-10-26T01:30:00Z", "2025-10-26 02:30:05", "2025-10-26T01:30:05Z"),
        ] {
            assert_eq!(moment_in(start, text), moment(expected), "{text}");
        }
    }

    #[test]
    fn the_usual_spellings_of_one_moment_agree() {
        for text in [
            "2024-02-29T12:30:01.25Z",
            "2024-02-29 13:30:01,250",
            "[2024-02-29T12:30:01.250000000123Z]",
            "2024/02/29 12:30:01.250 UTC",
            "2024-02-29 12:30:01.25 +0000 UTC",
            "2024-02-29T14:30:01.25+02:00",
            "2024-02-29 06:30:01.25 GMT-06",
            "1709209801.25",
            "@1709209801250",
        ] {
            assert_eq!(moment(text), Some(Moment::SinceEpoch(Duration::from_millis(1_709_209_801_250))), "{text}");
        }
    }

    #[test]
    fn a_printed_time_reads_back() {
        let mut dice = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let time = Duration::from_millis(dice.u64(..4_200_000_000_000));
            assert_eq!(moment(&utc(time.as_nanos() as u64)), Some(Moment::SinceEpoch(time)));
        }
    }

    #[test]
    fn a_malformed_range_is_refused_with_its_position() {
        for (text, at) in
            [("1s", 3), ("x..2s", 1), ("1s..2q", 5), ("2s..1s", 5), ("..2023-02-29T01:00", 3), ("..25:00", 3)]
        {
            assert!(parse(text).unwrap_err().contains(&format!("character {at}:")), "{text}");
        }
    }
}
