//! Parsers for the values that several commands take.

use std::time::Duration;

/// A list of process or thread ids.
#[derive(Clone, Debug)]
pub(super) struct Ids(pub Vec<u32>);

/// `1,2,3`, which may end in a comma.
pub(super) fn ids(text: &str) -> Result<Ids, String> {
    let parse = |word: &str| match word.parse::<i32>() {
        Ok(id @ 1..) => Ok(id as u32),
        _ => Err(format!("`{word}` is not an id; give numbers, as in 1234,1235")),
    };
    let ids: Vec<_> =
        text.split([',', ' ', '\n', '\r']).filter(|word| !word.is_empty()).map(parse).collect::<Result<_, _>>()?;
    if ids.is_empty() { Err("the list is empty; give numbers, as in 1234,1235".into()) } else { Ok(Ids(ids)) }
}

/// `30`, `1.5`, `1s`, `500ms`, `2m`; a bare number is in seconds.
pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    duration(text, 1.0)
}

/// As [`seconds`], but a bare number is in milliseconds.
pub(super) fn milliseconds(text: &str) -> Result<Duration, String> {
    duration(text, 1e-3)
}

fn duration(text: &str, bare_unit: f64) -> Result<Duration, String> {
    const TEN_YEARS: f64 = 10.0 * 365.0 * 86_400.0;
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit {
        "" => Some(bare_unit),
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        "d" => Some(86_400.0),
        _ => None,
    };
    match number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit) {
        Some(seconds @ 0.0..=TEN_YEARS) => Ok(Duration::from_secs_f64(seconds.abs())),
        _ => Err(format!("`{text}` is not a time; write it as 30, 1.5s, 500ms or 2m")),
    }
}
