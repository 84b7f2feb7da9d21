//! Parsers for the values that several commands take.

use std::time::Duration;

const SECONDS_A_DAY: f64 = 86_400.0;
/// Ten years, which keeps all arithmetic on times far from overflow.
const MOST_SECONDS: f64 = 10.0 * 365.0 * SECONDS_A_DAY;

/// A petabyte.
const MOST_BYTES: f64 = (1_u64 << 50) as f64;

/// A list of process ids, thread ids or CPUs, from one flag.
#[derive(Clone, Debug)]
pub(crate) struct Ids(pub Vec<u32>);

/// The ids from every use of a flag.
pub(crate) fn all_ids(lists: &[Ids]) -> impl Iterator<Item = u32> {
    lists.iter().flat_map(|list| list.0.iter().copied())
}

/// `1,2,3`, which may end in a comma.
pub(crate) fn ids(text: &str) -> Result<Ids, String> {
    let mut ids = Vec::new();
    for word in text.split([',', ' ', '\n', '\r']).filter(|word| !word.is_empty()) {
        match word.parse::<i32>() {
            Ok(id @ 1..) => ids.push(id as u32),
            _ => return Err(format!("`{word}` is not an id; give numbers, as in 1234,1235")),
        }
    }
    if ids.is_empty() {
        return Err("the list is empty; give numbers, as in 1234,1235".into());
    }
    Ok(Ids(ids))
}

pub(crate) fn percentage(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0.0..=100.0) => Ok(percent),
        _ => Err("give a percentage from 0 to 100, as in 0.1".into()),
    }
}

/// Splits `500ms` into `500` and `ms`.
pub(super) fn split_off_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()))
}

/// `4096`, `512K`, `1.5G`, `2GiB`. The units are powers of 1,024.
pub(crate) fn bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = split_off_unit(text);
    let unit = unit.to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == unit.trim_end_matches(['B', 'I']));
    match number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024_f64.powi(power as i32)) {
        Some(bytes @ 1.0..=MOST_BYTES) => Ok(bytes as u64),
        _ => Err(format!("`{text}` is not a size; write it as 512K, 100M or 2G")),
    }
}

/// `30`, `1.5`, `1s`, `500ms`, `2m`; a bare number is in seconds.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    duration(text, "s")
}

/// As [`seconds`], but a bare number is in milliseconds.
pub(crate) fn milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, "ms")
}

fn duration(text: &str, default_unit: &str) -> Result<Duration, String> {
    let malformed = || format!("`{text}` is not a time; write it as 30, 1.5s, 500ms or 2m");
    let (number, unit) = split_off_unit(text);
    let unit = if unit.is_empty() { default_unit } else { unit };
    let seconds_a_unit = match unit {
        "us" | "µs" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        "d" => SECONDS_A_DAY,
        _ => return Err(malformed()),
    };
    let number: f64 = number.trim().parse().map_err(|_| malformed())?;
    let seconds = number * seconds_a_unit;
    if !(0.0..=MOST_SECONDS).contains(&seconds) {
        return Err(malformed());
    }
    // `-0` is within the range.
    Ok(Duration::from_secs_f64(seconds.abs()))
}
