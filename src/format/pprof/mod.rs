//! pprof's gzipped protocol buffer, with the sample types that Go's CPU profiles have, and one for each other event.

mod columns;
#[cfg(feature = "cli")]
pub(crate) mod heap;
pub(super) mod messages;
mod program;
#[cfg(feature = "cli")]
pub(crate) mod pyroscope;
mod rows;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::style::Style;
use crate::base::nanoseconds;
use crate::profile::{Profile, SeriesId, Tally};
use messages as pb;
use rows::{Rows, signed};

/// Higher levels take much longer, and save little.
const GZIP_LEVEL: u32 = 3;
/// The samples are written whenever they have this many frames and values between them.
const NUMBERS_IN_A_BATCH: usize = 50_000;

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut rows = Rows::new(&profile.tables);
    if let Some(program) = profile.each_series().find_map(|series| program::main_program(&series)) {
        rows.mapping(program);
    }
    let columns = columns::columns(profile);
    let types: Vec<_> = columns.iter().map(|column| rows.value_type(&column.name, column.unit)).collect();
    let shown_types = &types[..columns.partition_point(|column| column.series == SeriesId::SHOWN)];

    // Messages that follow one another read as one, so the samples need not all be in memory.
    let mut out = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
    let values = columns::values(profile, &columns);
    let mut batch = pb::Profile::default();
    let mut batch_numbers = 0;
    for (id, trace) in profile.tables.traces.iter().filter(|&(id, _)| !values[id].is_empty()) {
        let sample = rows.sample(trace, columns::row(&values[id], columns.len()));
        batch_numbers += sample.location_id.len() + sample.value.len();
        batch.sample.push(sample);
        if batch_numbers > NUMBERS_IN_A_BATCH {
            out.write_all(&batch.encode_to_vec())?;
            batch.sample.clear();
            batch_numbers = 0;
        }
    }

    let comment = comments(profile, style).iter().map(|comment| rows.text(comment)).collect();
    let last = pb::Profile {
        sample: batch.sample,
        time_nanos: signed(profile.meta.unix_start()),
        duration_nanos: signed(nanoseconds(profile.meta.duration)),
        period_type: shown_types.get(1).or(shown_types.first()).copied(),
        period: signed(profile.meta.usual_period().unwrap_or(1)),
        comment,
        default_sample_type: default_type(shown_types, types.len(), style),
        sample_type: types,
        ..rows.message
    };
    out.write_all(&last.encode_to_vec())?;
    out.finish()?;
    Ok(())
}

/// The name of the sample type that readers begin with. With none named, they take the last.
fn default_type(shown_types: &[pb::ValueType], type_count: usize, style: &Style) -> i64 {
    const NONE_NAMED: i64 = 0;
    match shown_types {
        [samples, ..] if style.count_samples => samples.kind,
        [.., weight] if shown_types.len() < type_count => weight.kind,
        _ => NONE_NAMED,
    }
}

fn comments(profile: &Profile, style: &Style) -> Vec<String> {
    let mut comments = Vec::new();
    if let Some(title) = &style.title {
        comments.push(title.clone());
    }
    let mut losses = vec![profile.lost_samples()];
    losses.extend(profile.others.iter().map(|series| series.quality.total(Tally::Lost)));
    for (event, lost) in profile.events().zip(losses).filter(|&(_, lost)| lost > 0) {
        let of_event = if profile.others.is_empty() { String::new() } else { format!(" of {event}") };
        comments.push(format!("{lost} samples{of_event} were lost"));
    }
    comments.extend(profile.warnings().map(String::from));
    comments
}
