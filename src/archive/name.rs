//! The name of an agent's file, which is all the index that a folder has.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// It sorts by time, and has no colon to trouble `scp`.
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";

/// As in `20250601T031200.000Z-60s-5f3a9c21-86400000.data`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StretchName {
    /// On the wall clock, in whole milliseconds.
    pub start: Timestamp,
    /// The file is shorter if its recording ended early.
    pub length: Duration,
    /// Tells the files that were written in this folder from those that were copied there.
    pub folder_id: u32,
    /// When it began, in milliseconds on the folder's own clock, which never steps. No two files share one.
    pub serial: u64,
}

impl StretchName {
    /// Takes only what an agent would write, letter for letter.
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.strip_suffix(".data")?.split('-').collect();
        let [start, length, folder_id, serial] = fields[..] else { return None };
        let seconds: f64 = length.strip_suffix('s')?.parse().ok()?;
        let name = Self {
            start: Offset::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, start).ok()?).ok()?,
            length: Duration::from_millis((seconds * 1000.0).round() as u64),
            folder_id: u32::from_str_radix(folder_id, 16).ok()?,
            serial: serial.parse().ok()?,
        };
        (name.to_string() == text).then_some(name)
    }

    pub fn during(&self) -> Range<Timestamp> {
        self.start..self.start.checked_add(self.length).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for StretchName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.length.as_millis() as f64 / 1000.0;
        write!(out, "{}-{seconds}s-{:08x}-{}.data", self.start.strftime(TIME_FORMAT), self.folder_id, self.serial)
    }
}
