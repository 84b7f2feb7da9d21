//! Reads the value of `--time`: offsets from the start, or wall-clock times as logs print them.

use std::time::Duration;

use super::values;
use crate::profile::filter::Moment;

const DAY: i64 = 86_400;
const CURE: &str = "write it as 0.5s..1.5s, 2s.., 12:30:01..12:30:02.5 or 2025-06-01T12:30:01Z..";

/// The two ends of a stretch. A missing one is the recording's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TimeRange(pub Option<Moment>, pub Option<Moment>);

pub(super) fn parse(text: &str) -> Result<TimeRange, String> {
    let malformed = |at: usize, why: &str| {
        format!("the range is malformed at character {}: {why}\n  {CURE}", text[..at].chars().count() + 1)
    };
    let (from, to) = text.split_once("..").ok_or_else(|| malformed(text.len(), "the `..` is missing"))?;
    let end = |part: &str, at: usize| match part.trim() {
        "" => Ok(None),
        part => moment(part).map(Some).ok_or_else(|| malformed(at, &format!("`{part}` is not a time"))),
    };
    let range = TimeRange(end(from, 0)?, end(to, from.len() + 2)?);
    match range {
        TimeRange(Some(Moment::SinceStart(start)), Some(Moment::SinceStart(end)))
        | TimeRange(Some(Moment::SinceEpoch(start)), Some(Moment::SinceEpoch(end)))
            if end <= start =>
        {
            Err(malformed(from.len() + 2, "the end is not after the start"))
        }
        _ => Ok(range),
    }
}

fn moment(text: &str) -> Option<Moment> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    if let Some(time) = unix_time(text) {
        return Some(Moment::SinceEpoch(time));
    }
    if !text.contains(':') {
        return values::seconds(text).ok().map(Moment::SinceStart);
    }
    if let Some((seconds, nanoseconds)) = time_of_day(text) {
        return Some(Moment::TimeOfDay(Duration::new(seconds.rem_euclid(DAY) as u64, nanoseconds)));
    }
    let (date, time) = text.split_once(['T', 't', ' ', '_'])?;
    let (seconds, nanoseconds) = time_of_day(time.trim())?;
    Some(Moment::SinceEpoch(Duration::new((days(date)? * DAY + seconds).try_into().ok()?, nanoseconds)))
}

/// Digits alone, and few enough for any arithmetic here.
fn number(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| text.len() <= 10 && text.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The nanoseconds that the digits after a decimal point stand for.
fn fraction(digits: &str) -> Option<u32> {
    number(&format!("{digits:0<9.9}")).map(|nanoseconds| nanoseconds as u32)
}

/// Seconds since 1970, which take ten digits, or milli-, micro- or nanoseconds.
fn unix_time(text: &str) -> Option<Duration> {
    let (seconds, rest) = text.strip_prefix('@').unwrap_or(text).split_at_checked(10)?;
    let digits = rest.strip_prefix('.').or([0, 3, 6, 9].contains(&rest.len()).then_some(rest))?;
    Some(Duration::new(number(seconds)? as u64, fraction(digits)?))
}

/// `12:30`, `12:30:01.25`, `12:30:01,250Z` or `14:30:01 +02:00`, as seconds and nanoseconds from midnight UTC.
fn time_of_day(text: &str) -> Option<(i64, u32)> {
    let (clock, zone) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (clock, digits) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let seconds = match clock.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
        [hours @ 0..24, minutes @ 0..60] if digits.is_empty() => hours * 3600 + minutes * 60,
        [hours @ 0..24, minutes @ 0..60, seconds @ 0..=60] => hours * 3600 + minutes * 60 + seconds,
        _ => return None,
    };
    Some((seconds - zone_offset(zone)?, fraction(digits)?))
}

/// Seconds east of UTC.
fn zone_offset(zone: &str) -> Option<i64> {
    let zone = zone.replace("UTC", "").replace("GMT", "").replace([' ', ':'], "");
    let sign = match zone.get(..1) {
        Some("+") => 1,
        Some("-") => -1,
        _ => return ["", "Z", "z"].contains(&&*zone).then_some(0),
    };
    let (hours, minutes) = zone[1..].split_at_checked(2)?;
    let (hours, minutes) = (number(hours)?, if minutes.is_empty() { 0 } else { number(minutes)? });
    (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
}

fn month_lengths(year: i64) -> [i64; 12] {
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
}

/// The days from 1970 to `2025-06-01` or `2025/06/01`.
fn days(date: &str) -> Option<i64> {
    let [year @ 1970..=9999, month @ 1..=12, day @ 1..=31] =
        date.split(['-', '/']).map(number).collect::<Option<Vec<_>>>()?[..]
    else {
        return None;
    };
    let (months, month) = (month_lengths(year), month as usize - 1);
    let before: i64 = (1970..year).flat_map(month_lengths).chain(months.into_iter().take(month)).sum();
    (day <= months[month]).then_some(before + day - 1)
}

/// Nanoseconds since 1970 as `2025-06-01T12:30:01.250Z`.
pub(super) fn utc(nanoseconds: u64) -> String {
    let (seconds, milliseconds) = ((nanoseconds / 1_000_000_000) as i64, nanoseconds / 1_000_000 % 1000);
    let (mut year, mut month, mut day) = (1970, 0, seconds / DAY);
    while day >= month_lengths(year)[month] {
        day -= month_lengths(year)[month];
        (year, month) = if month == 11 { (year + 1, 0) } else { (year, month + 1) };
    }
    let clock = format!("{:02}:{:02}:{:02}", seconds % DAY / 3600, seconds % 3600 / 60, seconds % 60);
    format!("{year}-{:02}-{:02}T{clock}.{milliseconds:03}Z", month + 1, day + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_of_one_moment_agree() {
        for text in [
            "2024-02-29T12:30:01.25Z",
            "2024-02-29 12:30:01,250",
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
        assert_eq!(moment("01:00+02:00"), Some(Moment::TimeOfDay(Duration::from_secs(23 * 3600))));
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
