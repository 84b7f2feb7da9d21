//! Makes names and quantities fit to show.

use std::borrow::Cow;
use std::time::Duration;

/// Replaces whatever could move a terminal's cursor, reorder its text or split a line.
pub(crate) fn printable(name: &str) -> Cow<'_, str> {
    let is_control = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if name.contains(is_control) { name.replace(is_control, "?").into() } else { name.into() }
}

/// A duration in the unit that suits it, such as `1.25 s` or `40.0 ms`.
pub(crate) fn duration(length: Duration) -> String {
    time_weight(nperf_sampler::nanoseconds(length))
}

/// As [`duration`], for a weight in nanoseconds.
pub(crate) fn time_weight(nanoseconds: u64) -> String {
    let amount = nanoseconds as f64;
    match nanoseconds {
        1_000_000_000.. => format!("{:.2} s", amount / 1e9),
        1_000_000.. => format!("{:.1} ms", amount / 1e6),
        1_000.. => format!("{:.1} µs", amount / 1e3),
        _ => format!("{nanoseconds} ns"),
    }
}

/// A size in the decimal unit that suits it, such as `120.3 MB`.
pub(crate) fn size(bytes: u64) -> String {
    let amount = bytes as f64;
    match bytes {
        1_000_000_000.. => format!("{:.2} GB", amount / 1e9),
        1_000_000.. => format!("{:.1} MB", amount / 1e6),
        1_000.. => format!("{:.1} kB", amount / 1e3),
        _ => format!("{bytes} B"),
    }
}

/// A count with its thousands set apart, such as `12,345`.
pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 sample`, `2,000 samples`.
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `part` as a percentage of `whole`, or 0 of nothing.
pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
