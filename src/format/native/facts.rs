//! Encodes and decodes the chunks about a recording as a whole: its settings, counts, warnings and open waits.

use std::io;
use std::time::Duration;

use super::columns::{Columns, put_numbers, put_steps, put_texts};
use super::layout::{
    ABOUT_MODULE, ABOUT_PROCESS, ABOUT_RECORDING, ABOUT_STRETCH, MAX_ROWS, UNITS, WAKERS, number_of, too_new, value_of,
};
use crate::base::{Pid, Time, nanoseconds};
use crate::profile::log::Entry;
use crate::profile::quality::{Count, Warning};
use crate::profile::tables::TraceId;
use crate::profile::varint::{damaged, narrow, put, take};
use crate::profile::{Measure, Meta, Profile, Quality, SeriesId, Subject, Tally};

pub(super) fn encode_info(meta: &Meta) -> Vec<u8> {
    let mut out = Vec::new();
    put_texts(&mut out, [&meta.target, &meta.host, &meta.event].into_iter().map(String::as_bytes));
    put_numbers(&mut out, [number_of(&UNITS, meta.unit), meta.period, meta.frequency, meta.off_cpu.into()]);
    put_numbers(&mut out, [meta.start.as_nanos(), meta.unix_start()]);
    put_numbers(&mut out, [meta.stack_bytes, meta.as_root.into(), meta.is_stretch.into(), meta.has_raw_waits.into()]);
    put_numbers(
        &mut out,
        [meta.place_among_series as u64, number_of(&WAKERS, meta.wakers), meta.has_single_threads.into()],
    );
    out
}

/// Which release wrote a file, as its `INFO` shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Release {
    First,
    Later,
}

/// Sets all of `meta` but its duration.
pub(super) fn decode_info(bytes: &[u8], meta: &mut Meta) -> io::Result<Release> {
    let mut columns = Columns { bytes, rows: 3 };
    let texts = columns.texts()?;
    let bytes = &mut columns.bytes;
    *meta = Meta {
        target: texts[0].into(),
        host: texts[1].into(),
        event: texts[2].into(),
        unit: value_of(&UNITS, take(bytes)?).ok_or_else(|| too_new("a unit"))?,
        period: take(bytes)?,
        frequency: take(bytes)?,
        off_cpu: take(bytes)? != 0,
        start: Time::from_nanos(take(bytes)?),
        duration: meta.duration,
        ..Meta::default()
    };
    meta.set_unix_start(take(bytes)?);
    let release = if bytes.is_empty() { Release::First } else { Release::Later };
    meta.stack_bytes = take_or_zero(bytes)?;
    meta.as_root = take_or_zero(bytes)? != 0;
    meta.is_stretch = take_or_zero(bytes)? != 0;
    meta.has_raw_waits = take_or_zero(bytes)? != 0;
    meta.place_among_series = narrow(take_or_zero(bytes)?)? as usize;
    meta.wakers = value_of(&WAKERS, take_or_zero(bytes)?).unwrap_or_default();
    meta.has_single_threads = take_or_zero(bytes)? != 0;
    Ok(release)
}

pub(super) fn encode_measures(out: &mut Vec<u8>, measures: &[&Measure]) {
    put_texts(out, measures.iter().map(|measure| measure.event.as_bytes()));
    put_numbers(out, measures.iter().map(|measure| number_of(&UNITS, measure.unit)));
    put_numbers(out, measures.iter().map(|measure| measure.period));
    put_numbers(out, measures.iter().map(|measure| measure.frequency));
    put_numbers(out, measures.iter().map(|measure| measure.off_cpu.into()));
    put_numbers(out, measures.iter().map(|measure| measure.stack_bytes));
}

pub(super) fn decode_measures(mut columns: Columns<'_>) -> io::Result<Vec<Measure>> {
    let events = columns.texts()?;
    let units = columns.numbers()?;
    let periods = columns.numbers()?;
    let frequencies = columns.numbers()?;
    let have_waits = columns.numbers()?;
    let stack_bytes = columns.numbers()?;
    let measure = |row: usize| {
        Ok(Measure {
            event: events[row].into(),
            unit: value_of(&UNITS, units[row]).ok_or_else(|| too_new("a unit"))?,
            period: periods[row],
            frequency: frequencies[row],
            off_cpu: have_waits[row] != 0,
            stack_bytes: stack_bytes[row],
        })
    };
    (0..columns.rows).map(measure).collect()
}

/// The series with that number, which must have been listed.
pub(super) fn series_in(profile: &Profile, number: u64) -> io::Result<SeriesId> {
    if number > profile.others.len() as u64 {
        return Err(damaged("a row refers to an event that is not listed"));
    }
    Ok(SeriesId(number as u16))
}

/// The format grows by adding numbers to the end of a chunk, so those that a chunk lacks are 0.
fn take_or_zero(bytes: &mut &[u8]) -> io::Result<u64> {
    if bytes.is_empty() { Ok(0) } else { take(bytes) }
}

/// What `PROG` holds. The first release has only these totals, and no counts that say when.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub duration: Duration,
    /// In the order of [`Progress::TALLIES`].
    totals: [u64; 3],
}

impl Progress {
    const TALLIES: [Tally; 3] = [Tally::Lost, Tally::Throttled, Tally::Skipped];

    pub fn add(&mut self, count: &Count) {
        if let Some(index) = Self::TALLIES.iter().position(|&tally| tally == count.tally) {
            self.totals[index] = self.totals[index].saturating_add(count.amount);
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, nanoseconds(self.duration));
        put_numbers(&mut out, self.totals);
        out
    }

    pub fn decode(mut bytes: &[u8]) -> io::Result<Self> {
        let bytes = &mut bytes;
        let duration = Duration::from_nanos(take(bytes)?);
        let mut totals = [0; _];
        for total in &mut totals {
            *total = take_or_zero(bytes)?;
        }
        Ok(Self { duration, totals })
    }

    /// Spreads what the totals have more than the counts over the whole recording.
    pub fn count_the_rest(&self, meta: &Meta, quality: &mut Quality) {
        for (tally, total) in Self::TALLIES.into_iter().zip(self.totals) {
            quality.count(tally, total.saturating_sub(quality.total(tally)), meta.start..meta.end());
        }
    }
}

pub(super) fn encode_counts(out: &mut Vec<u8>, rows: &[(SeriesId, Count)]) {
    let counts = || rows.iter().map(|(_, count)| count);
    put_numbers(out, counts().map(|count| count.tally as u64));
    put_numbers(out, counts().map(|count| count.amount));
    put_steps(out, counts().map(|count| count.during.start.as_nanos()));
    put_numbers(out, counts().map(|count| nanoseconds(count.during.end.since(count.during.start))));
    put_numbers(out, rows.iter().map(|(series, _)| series.0.into()));
}

pub(super) fn decode_counts(mut columns: Columns<'_>, profile: &mut Profile) -> io::Result<()> {
    let tallies = columns.numbers()?;
    let amounts = columns.numbers()?;
    let starts = columns.steps()?;
    let lengths = columns.numbers()?;
    let series = columns.numbers_or_zeros()?;
    for row in 0..columns.rows {
        if let Some(tally) = value_of(&Tally::ALL, tallies[row]) {
            let start = Time::from_nanos(starts[row]);
            let quality = profile.quality_of(series_in(profile, series[row])?);
            quality.count(tally, amounts[row], start..start + Duration::from_nanos(lengths[row]));
        }
    }
    Ok(())
}

pub(super) fn encode_warnings(warnings: &[Warning]) -> Vec<u8> {
    let subjects = warnings.iter().map(|warning| match &warning.subject {
        Subject::Recording => ([ABOUT_RECORDING, 0, 0], ""),
        Subject::Process(pid) => ([ABOUT_PROCESS, u64::from(pid.0), 0], ""),
        Subject::Module(path) => ([ABOUT_MODULE, 0, 0], path.as_str()),
        Subject::Stretch(stretch) => ([ABOUT_STRETCH, stretch.start.as_nanos(), stretch.end.as_nanos()], ""),
    });
    let mut out = Vec::new();
    put(&mut out, warnings.len() as u64);
    put_texts(&mut out, warnings.iter().map(|warning| warning.text.as_bytes()));
    for column in 0..3 {
        put_numbers(&mut out, subjects.clone().map(|(numbers, _)| numbers[column]));
    }
    put_texts(&mut out, subjects.map(|(_, path)| path.as_bytes()));
    out
}

/// Replaces the warnings in `quality`.
pub(super) fn decode_warnings(mut columns: Columns<'_>, quality: &mut Quality) -> io::Result<()> {
    let texts = columns.texts()?;
    let kinds = columns.numbers_or_zeros()?;
    let pids_or_starts = columns.numbers_or_zeros()?;
    let ends = columns.numbers_or_zeros()?;
    let paths = if columns.has_more() { columns.texts()? } else { vec![""; columns.rows] };
    quality.warnings.clear();
    for row in 0..columns.rows {
        let subject = match kinds[row] {
            ABOUT_PROCESS => Subject::Process(Pid(narrow(pids_or_starts[row])?)),
            ABOUT_MODULE => Subject::Module(paths[row].into()),
            ABOUT_STRETCH => Subject::Stretch(Time::from_nanos(pids_or_starts[row])..Time::from_nanos(ends[row])),
            _ => Subject::Recording,
        };
        quality.warn_about(subject, texts[row]);
    }
    Ok(())
}

/// Their lengths are not stored, so that the chunk need not be written again while the same threads sleep.
pub(super) fn encode_open_waits(waits: &[Entry]) -> Vec<u8> {
    let waits = &waits[..waits.len().min(MAX_ROWS)];
    let mut out = Vec::new();
    put(&mut out, waits.len() as u64);
    put_steps(&mut out, waits.iter().map(|wait| wait.time.as_nanos()));
    put_steps(&mut out, waits.iter().map(|wait| wait.trace.0.into()));
    put_numbers(&mut out, waits.iter().map(|wait| wait.cpu.map_or(0, |cpu| u64::from(cpu) + 1)));
    out
}

/// Their weights are 0, and it is for the caller to check that their traces exist.
pub(super) fn decode_open_waits(mut columns: Columns<'_>) -> io::Result<Vec<Entry>> {
    let starts = columns.steps()?;
    let traces = columns.steps()?;
    let cpus = columns.numbers()?;
    let wait = |row: usize| {
        let cpu = cpus[row].checked_sub(1).map(narrow).transpose()?;
        Ok(Entry { time: Time::from_nanos(starts[row]), trace: TraceId(narrow(traces[row])?), cpu, weight: 0 })
    };
    (0..columns.rows).map(wait).collect()
}
