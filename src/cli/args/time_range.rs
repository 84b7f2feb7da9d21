//! Reads the value of `--time`: offsets from the start, or wall-clock times as logs print them.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::values;
use crate::analysis::filter::Moment;
use crate::cli::ui::{Console, dates};
use crate::profile::Meta;

const CURE: &str = "write it as 0.5s..1.5s, 2s.., -15m, 03:10..03:15 or 2025-06-01T12:30:01Z..";

/// Seconds since 1970 take this many digits, from 2001 to 2286.
const UNIX_SECONDS_DIGITS: usize = 10;

/// One end of a stretch, as it was typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bound {
    SinceStart(Duration),
    Instant(Timestamp),
    /// With no date it is on the day nearest to the recording, and with no offset it is local.
    Clock {
        date: Option<Date>,
        time: Time,
        offset: Option<Offset>,
    },
}

/// The two ends of a stretch. A missing one is the recording's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TimeRange {
    from: Option<Bound>,
    to: Option<Bound>,
}

impl TimeRange {
    /// The moments that it means in a recording, for a user in `zone`.
    pub fn moments(self, meta: &Meta, zone: &TimeZone) -> (Option<Moment>, Option<Moment>) {
        let moment = |bound: Bound| bound.moment(meta, zone);
        (self.from.map(moment), self.to.map(moment))
    }

    /// The moments that it means in a recording, in the local zone. Says what a clock time came to.
    pub fn resolve(self, meta: &Meta, console: Console) -> (Option<Moment>, Option<Moment>) {
        let zone = TimeZone::system();
        if let Some(description) = self.describe(meta, &zone) {
            console.say(description);
        }
        self.moments(meta, &zone)
    }

    /// What it came to, unless it counts from the start and so needs no telling.
    pub fn describe(self, meta: &Meta, zone: &TimeZone) -> Option<String> {
        let is_plain = [self.from, self.to].iter().flatten().all(|bound| matches!(bound, Bound::SinceStart(_)));
        if is_plain || meta.started_at.is_none() {
            return None;
        }
        let start = dates::start_of(meta);
        let timestamp = |moment| match moment {
            Moment::SinceStart(time) => start.checked_add(time).unwrap_or(Timestamp::MAX),
            Moment::SinceEpoch(time) => Timestamp::UNIX_EPOCH.checked_add(time).unwrap_or(Timestamp::MAX),
        };
        let (from, to) = self.moments(meta, zone);
        let from = from.map_or(start, timestamp);
        let to = to.map_or(dates::end_of(meta), timestamp);
        Some(format!(
            "--time is {}..{}, or {:.3}s..{:.3}s of the recording",
            dates::local(from, zone),
            dates::local(to, zone),
            from.duration_since(start).as_secs_f64(),
            to.duration_since(start).as_secs_f64()
        ))
    }

    /// The same with both ends as instants, for a folder that covers `span`. A time of day is the latest such.
    pub fn pinned(self, span: &Range<Timestamp>, zone: &TimeZone) -> Self {
        let instant = |bound: Bound, after: Option<Timestamp>| match bound {
            Bound::SinceStart(time) => span.start.checked_add(time).unwrap_or(Timestamp::MAX),
            Bound::Instant(instant) => instant,
            Bound::Clock { date, time, offset } => {
                let zone = offset.map_or_else(|| zone.clone(), TimeZone::fixed);
                let instants = readings(date, time, &zone, after.unwrap_or(span.end));
                let chosen = match after {
                    Some(after) => instants.iter().find(|&&instant| instant > after),
                    None => instants.iter().rfind(|&&instant| instant < span.end),
                };
                chosen.or(instants.first()).copied().unwrap_or(Timestamp::MAX)
            }
        };
        let from = self.from.map(|from| instant(from, None));
        Self { from: from.map(Bound::Instant), to: self.to.map(|to| Bound::Instant(instant(to, from))) }
    }

    /// The instants that it lies within, whatever the recording.
    pub fn outer_bounds(self) -> Range<Timestamp> {
        self.from.and_then(Bound::instant).unwrap_or(Timestamp::MIN)
            ..self.to.and_then(Bound::instant).unwrap_or(Timestamp::MAX)
    }

    /// Whether the end is known not to be after the start, whatever the recording.
    fn is_backwards(self) -> bool {
        let (Some(from), Some(to)) = (self.from, self.to) else { return false };
        match (from, to) {
            (Bound::SinceStart(from), Bound::SinceStart(to)) => to <= from,
            (
                Bound::Clock { date: Some(from_date), time: from_time, offset: None },
                Bound::Clock { date: Some(to_date), time: to_time, offset: None },
            ) => to_date.to_datetime(to_time) <= from_date.to_datetime(from_time),
            _ => self.outer_bounds().is_empty(),
        }
    }
}

impl Bound {
    /// What it is in any recording and any zone.
    fn instant(self) -> Option<Timestamp> {
        match self {
            Self::Instant(instant) => Some(instant),
            Self::Clock { date: Some(date), time, offset: Some(offset) } => {
                offset.to_timestamp(date.to_datetime(time)).ok()
            }
            _ => None,
        }
    }

    /// As the end of a range, a bare time of day has the date and the zone of the start.
    fn following(self, start: Option<Self>) -> Self {
        match (start, self) {
            (Some(Self::Clock { date, time: start, offset }), Self::Clock { date: None, time, offset: None }) => {
                let date = date.map(|date| if time > start { date } else { date.saturating_add(1.day()) });
                Self::Clock { date, time, offset }
            }
            _ => self,
        }
    }

    fn moment(self, meta: &Meta, zone: &TimeZone) -> Moment {
        let instant = match self {
            Self::SinceStart(time) => return Moment::SinceStart(time),
            Self::Instant(instant) => instant,
            Self::Clock { date, time, offset: None } => nearest(date, time, zone, meta),
            Self::Clock { date, time, offset: Some(offset) } => nearest(date, time, &TimeZone::fixed(offset), meta),
        };
        Moment::SinceEpoch(instant.as_duration().try_into().unwrap_or_default())
    }
}

/// Of the instants at which clocks show that time, the first in the recording, or else the nearest to it. When
/// clocks go back, one day has two.
fn nearest(date: Option<Date>, time: Time, zone: &TimeZone, meta: &Meta) -> Timestamp {
    let start = dates::start_of(meta);
    let end = dates::end_of(meta);
    let distance = |&instant: &Timestamp| instant.duration_until(instant.clamp(start, end)).abs();
    readings(date, time, zone, start).into_iter().min_by_key(distance).unwrap_or(Timestamp::MAX)
}

/// The instants at which clocks show that time, in order: on that date, or else within a day of `near`.
fn readings(date: Option<Date>, time: Time, zone: &TimeZone, near: Timestamp) -> Vec<Timestamp> {
    let day = zone.to_datetime(near).date();
    let days = match date {
        Some(date) => vec![date],
        None => vec![day.saturating_sub(1.day()), day, day.saturating_add(1.day())],
    };
    let mut instants = Vec::new();
    for day in days {
        let reading = zone.to_ambiguous_timestamp(day.to_datetime(time));
        instants.extend(reading.earlier().ok());
        instants.extend(reading.later().ok());
    }
    instants
}

pub(crate) fn parse(text: &str) -> Result<TimeRange, String> {
    let malformed = |at: usize, why: &str| {
        format!("the range is malformed at character {}: {why}\n  {CURE}", text[..at].chars().count() + 1)
    };
    let Some((from, to)) = text.split_once("..") else {
        return single(text.trim()).ok_or_else(|| malformed(text.len(), "the `..` is missing"));
    };
    let end = |part: &str, at: usize| match part.trim() {
        "" => Ok(None),
        part => bound(part).map(Some).ok_or_else(|| malformed(at, &format!("`{part}` is not a time"))),
    };
    let to_position = from.len() + "..".len();
    let from = end(from, 0)?;
    let range = TimeRange { from, to: end(to, to_position)?.map(|to| to.following(from)) };
    if range.is_backwards() {
        return Err(malformed(to_position, "the end is not after the start"));
    }
    Ok(range)
}

/// `-15m` is the time since then. A date, a minute or a second of the clock stands for all of it.
fn single(text: &str) -> Option<TimeRange> {
    let from = bound(text)?;
    let to = match from {
        Bound::Instant(_) if text.starts_with('-') => None,
        Bound::Clock { date: Some(day), time, offset } if !text.contains(':') => {
            Some(Bound::Clock { date: Some(day.tomorrow().ok()?), time, offset })
        }
        Bound::Clock { time, .. } => {
            let length = if time.second() == 0 && time.subsec_nanosecond() == 0 { 1.minute() } else { 1.second() };
            let end = Bound::Clock { date: None, time: time.wrapping_add(length), offset: None };
            Some(end.following(Some(from)))
        }
        Bound::Instant(_) | Bound::SinceStart(_) => return None,
    };
    Some(TimeRange { from: Some(from), to })
}

fn bound(text: &str) -> Option<Bound> {
    let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    if let Some(time) = unix_time(text) {
        return Some(Bound::Instant(time));
    }
    if let Some(ago) = text.strip_prefix('-') {
        return Timestamp::now().checked_sub(values::seconds(ago).ok()?).ok().map(Bound::Instant);
    }
    if let Some(day) = date(text) {
        return Some(Bound::Clock { date: Some(day), time: Time::midnight(), offset: None });
    }
    if !text.contains(':') {
        return values::seconds(text).ok().map(Bound::SinceStart);
    }
    if let Some((time, offset)) = time_of_day(text) {
        return Some(Bound::Clock { date: None, time, offset });
    }
    let (day, time) = text.split_once(['T', 't', ' ', '_'])?;
    let day = date(day)?;
    let (time, offset) = time_of_day(time.trim())?;
    Some(Bound::Clock { date: Some(day), time, offset })
}

/// Digits alone, and few enough for any arithmetic here.
fn number(text: &str) -> Option<i64> {
    if text.len() > UNIX_SECONDS_DIGITS || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

/// The nanoseconds that the digits after a decimal point stand for.
fn fraction(digits: &str) -> Option<i32> {
    let nine_digits = format!("{digits:0<9.9}");
    number(&nine_digits)?.try_into().ok()
}

/// Seconds since 1970, or milli-, micro- or nanoseconds.
fn unix_time(text: &str) -> Option<Timestamp> {
    let (seconds, rest) = text.strip_prefix('@').unwrap_or(text).split_at_checked(UNIX_SECONDS_DIGITS)?;
    let digits = match rest.strip_prefix('.') {
        Some(decimals) => decimals,
        None if matches!(rest.len(), 0 | 3 | 6 | 9) => rest,
        None => return None,
    };
    Timestamp::new(number(seconds)?, fraction(digits)?).ok()
}

/// `12:30`, `12:30:01.25`, `12:30:01,250Z` or `14:30:01 +02:00`.
fn time_of_day(text: &str) -> Option<(Time, Option<Offset>)> {
    let zone_position = text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c));
    let (clock, zone) = text.split_at(zone_position.unwrap_or(text.len()));
    let (clock, digits) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let fields = clock.split(':').map(|field| number(field)?.try_into().ok()).collect::<Option<Vec<i8>>>()?;
    let time = match fields[..] {
        [hours, minutes] if digits.is_empty() => Time::new(hours, minutes, 0, 0),
        // Clocks repeat a second where a log may show a leap second.
        [hours, minutes, seconds @ 0..=60] => Time::new(hours, minutes, seconds.min(59), fraction(digits)?),
        _ => return None,
    };
    let offset = if zone.is_empty() { None } else { Some(offset(zone)?) };
    Some((time.ok()?, offset))
}

fn offset(zone: &str) -> Option<Offset> {
    let zone = zone.replace("UTC", "").replace("GMT", "").replace([' ', ':'], "");
    let sign = match zone.get(..1) {
        Some("+") => 1,
        Some("-") => -1,
        _ if matches!(zone.as_str(), "" | "Z" | "z") => return Some(Offset::UTC),
        _ => return None,
    };
    let (hours, minutes) = zone[1..].split_at_checked(2)?;
    let hours = number(hours)?;
    let minutes = if minutes.is_empty() { 0 } else { number(minutes)? };
    if hours >= 24 || minutes >= 60 {
        return None;
    }
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60) as i32).ok()
}

/// `2025-06-01` or `2025/06/01`.
fn date(text: &str) -> Option<Date> {
    let fields = text.split(['-', '/']).map(number).collect::<Option<Vec<_>>>()?;
    let [year @ 1970..=9998, month, day] = fields[..] else { return None };
    Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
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
    fn in_a_folder_a_time_of_day_is_the_latest_such() {
        let at = |text: &str| format!("2025-06-{text}Z").parse::<Timestamp>().unwrap();
        let span = at("01T10:00")..at("08T07:00");
        for (text, from, to) in [
            ("03:10..03:15", "08T01:10", "08T01:15"),
            ("23:50..00:10", "07T21:50", "07T22:10"),
            ("08:55..09:05", "08T06:55", "08T07:05"),
            ("09:30..09:35", "07T07:30", "07T07:35"),
            ("03:10Z..03:15", "08T03:10", "08T03:15"),
            ("03:12", "08T01:12", "08T01:13"),
            ("2025-06-03", "02T22:00", "03T22:00"),
            ("2025-06-03 23:59Z", "03T23:59", "04T00:00"),
            ("2025-06-03 23:50..00:10", "03T21:50", "03T22:10"),
            ("2025-06-03T03:10Z..03:15", "03T03:10", "03T03:15"),
            ("1h..2h", "01T11:00", "01T12:00"),
        ] {
            let pinned = parse(text).unwrap().pinned(&span, &TimeZone::fixed(Offset::constant(2)));
            assert_eq!(pinned.outer_bounds(), at(from)..at(to), "{text}");
        }
    }

    #[test]
    fn a_negative_time_counts_back_from_now() {
        let minutes_ago = |instant: Timestamp| instant.duration_until(Timestamp::now()).as_mins();
        let Range { start, end } = parse("-15m..-10m").unwrap().outer_bounds();
        assert_eq!([minutes_ago(start), minutes_ago(end)], [15, 10]);
        assert_eq!(parse("-15m").unwrap().outer_bounds().end, Timestamp::MAX);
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
            let printed = dates::utc(Timestamp::UNIX_EPOCH + time);
            assert_eq!(moment(&printed), Some(Moment::SinceEpoch(time)));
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
