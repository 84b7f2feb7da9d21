//! Go's heap profile: for each stack, what has been allocated over many stretches of time, and what lives at the end.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::messages as pb;
use super::rows::{Rows, signed};
use crate::base::{Pid, Tid, nanoseconds};
use crate::profile::tables::{Thread, TraceId};
use crate::profile::{Copier, Meta, Profile, ProfileBuilder, Quality, SeriesId, State, Tally, Trace};

/// The sample types, in Go's order.
const TYPES: [(&str, &str); 4] =
    [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];
const ALLOC_OBJECTS: usize = 0;
const ALLOC_SPACE: usize = 1;
const INUSE_OBJECTS: usize = 2;
const INUSE_SPACE: usize = 3;

/// The sample type that a reader begins with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Emphasis {
    Live,
    Allocated,
}

/// It has no threads and no times, so it grows only with the number of stacks.
pub(crate) struct HeapTotals {
    builder: ProfileBuilder,
    values: BTreeMap<TraceId, [i64; TYPES.len()]>,
    unix_start: u64,
    duration: Duration,
    interval: u64,
    lost_samples: u64,
    warnings: Vec<String>,
}

impl HeapTotals {
    pub fn new() -> Self {
        Self {
            builder: ProfileBuilder::new(Meta::default(), Quality::default()),
            values: BTreeMap::new(),
            unix_start: 0,
            duration: Duration::ZERO,
            interval: 0,
            lost_samples: 0,
            warnings: Vec::new(),
        }
    }

    /// What changed during one stretch. What lives may have shrunk.
    pub fn of_change(stretch: &Profile) -> io::Result<Self> {
        let mut totals = Self::new();
        totals.add(stretch);
        for (ledger, column) in stretch.ledgers().into_iter().flatten().zip([INUSE_SPACE, INUSE_OBJECTS]) {
            let at_start = stretch.live_at(ledger, stretch.meta.start)?;
            totals.add_to(column, stretch, at_start.into_iter().map(|entry| (entry.trace, -signed(entry.weight))));
        }
        Ok(totals)
    }

    /// Takes in the stretch that follows those before.
    pub fn add(&mut self, stretch: &Profile) {
        let Some([bytes, blocks]) = stretch.ledgers() else { return };
        for values in self.values.values_mut() {
            values[INUSE_OBJECTS..].fill(0);
        }
        let columns: [(usize, SeriesId); 4] = [
            (ALLOC_OBJECTS, blocks.allocated),
            (ALLOC_SPACE, bytes.allocated),
            (INUSE_OBJECTS, blocks.live),
            (INUSE_SPACE, bytes.live),
        ];
        for (column, series) in columns {
            let totals = stretch.totals_of(series).into_iter();
            self.add_to(column, stretch, totals.map(|(trace, total)| (trace, signed(total.weight))));
        }

        let allocated = stretch.alone(bytes.allocated);
        if self.duration.is_zero() {
            self.unix_start = stretch.meta.unix_start();
        }
        self.duration += stretch.meta.duration;
        self.interval = allocated.meta.period;
        self.lost_samples = self.lost_samples.saturating_add(allocated.quality.total(Tally::Lost));
        self.warnings = stretch.warnings().map(String::from).collect();
    }

    fn add_to(&mut self, column: usize, stretch: &Profile, amounts: impl Iterator<Item = (TraceId, i64)>) {
        let thread = self.builder.thread(Thread::new(Pid::NONE, Tid::NONE, "".into(), "".into()));
        let mut copier = Copier::new(stretch, &mut self.builder);
        for (trace, amount) in amounts {
            let Trace { stack, cut, .. } = stretch.tables.traces[trace];
            let copy = Trace { cut, ..Trace::new(thread, copier.stack(stack), State::Running) };
            let value = &mut self.values.entry(copier.into.trace(copy)).or_default()[column];
            *value = value.saturating_add(amount);
        }
    }

    pub fn write(&self, emphasis: Emphasis, out: &mut dyn Write) -> io::Result<()> {
        let tables = &self.builder.profile.tables;
        let mut rows = Rows::new(tables);
        let mut sample = Vec::new();
        for (&trace, values) in self.values.iter().filter(|(_, values)| values.iter().any(|&value| value != 0)) {
            sample.push(pb::Sample {
                location_id: rows.stack(&tables.traces[trace]),
                value: values.to_vec(),
                label: Vec::new(),
            });
        }
        let sample_type = TYPES.map(|(name, unit)| rows.value_type(name, unit));
        let losses = (self.lost_samples > 0).then(|| format!("{} samples were lost", self.lost_samples));
        let message = pb::Profile {
            sample,
            time_nanos: signed(self.unix_start),
            duration_nanos: signed(nanoseconds(self.duration)),
            period_type: Some(rows.value_type("space", "bytes")),
            period: signed(self.interval),
            comment: losses.iter().chain(&self.warnings).map(|comment| rows.text(comment)).collect(),
            default_sample_type: sample_type[if emphasis == Emphasis::Live { INUSE_SPACE } else { ALLOC_SPACE }].kind,
            sample_type: sample_type.into(),
            ..rows.message
        };
        let mut out = GzEncoder::new(out, Compression::fast());
        out.write_all(&message.encode_to_vec())?;
        out.finish().map(drop)
    }
}
