//! Gives each of a recording's events its series in the profile.

use std::io;

use nperf_sampler::{Body, EventId, RawRecord, Record, Role, Sample};
use rustc_hash::FxHashMap;

use super::event::{Event, MAX_PERIOD};
use super::header::Header;
use crate::base::Tid;
use crate::pipeline::Input;
use crate::profile::{ProfileBuilder, Quality, SeriesId};

/// The event that the profile is begun with.
pub(super) fn first_event(header: &Header) -> &Event {
    header.events.iter().find(|event| !event.is_dummy()).unwrap_or(&header.events[0])
}

pub(super) struct EventSeries {
    /// For each event. One that is on another type of core shares the series of its namesake, and a dummy has none.
    series: Vec<Option<SeriesId>>,
    /// The latest count of each event that is read with the samples of its group's leader. An inherited one counts for
    /// each thread.
    counts: FxHashMap<(EventId, Option<Tid>), u64>,
}

impl EventSeries {
    /// `builder` has the series of the first event, and is given the others.
    pub fn new(header: &Header, builder: &mut ProfileBuilder) -> io::Result<Self> {
        let mut begun: Vec<(&Event, SeriesId)> = Vec::new();
        let mut series = Vec::new();
        for event in &header.events {
            if event.is_dummy() {
                series.push(None);
            } else if let Some(&(_, id)) = begun.iter().find(|(other, _)| event.is_on_other_cores(other)) {
                series.push(Some(id));
            } else {
                let mut id = SeriesId::SHOWN;
                if !begun.is_empty() {
                    id = builder.add_series(event.meta().measure(), Quality::default())?;
                }
                begun.push((event, id));
                series.push(Some(id));
            }
        }
        Ok(Self { series, counts: FxHashMap::default() })
    }

    /// That of the event at a place in the header.
    pub fn of(&self, event: usize) -> Option<SeriesId> {
        self.series[event]
    }

    /// Adds a sample of `event`, and one for each other event in its group that has counted something since the last.
    pub fn add_samples<'a>(
        &mut self,
        header: &Header,
        event: usize,
        (raw, record): (RawRecord<'_>, Record<'a>),
        inputs: &mut Vec<Input<'a>>,
    ) {
        let (Body::Sample(sample), Some(series)) = (record.body, self.of(event)) else { return };
        inputs.push(Input { record, role: role_of(series) });
        let leader = &header.events[event];
        for (id, count) in leader.layout.group_counts(raw) {
            let Some(&member) = header.ids.get(&id).filter(|&&member| member != event) else { continue };
            let thread = leader.is_inherited().then_some(record.task.tid);
            let period = count.saturating_sub(self.counts.insert((id, thread), count).unwrap_or(0));
            if let Some(series) = self.of(member)
                && (1..=MAX_PERIOD).contains(&period)
            {
                let body = Body::Sample(Sample { period: Some(period), ..sample });
                inputs.push(Input { record: Record { body, ..record }, role: role_of(series) });
            }
        }
    }
}

fn role_of(series: SeriesId) -> Role {
    if series == SeriesId::SHOWN { Role::Main } else { Role::Further(series.0) }
}
