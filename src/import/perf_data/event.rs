//! One of a recording's events: its name, its rate, and the layout of its records.

use nperf_sampler::{EventKind, Fields, Layout};

use crate::profile::{Meta, Unit};

// The bits of the attribute's flags.
const EXCLUDE_USER: u64 = 1 << 4;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const BY_FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;

/// No period comes near this, and sums of larger ones would overflow.
pub(super) const MAX_PERIOD: u64 = 1 << 44;

#[derive(Clone)]
pub(super) struct Event {
    /// As the user spelled it, if the recording tells.
    pub stated_name: String,
    pub layout: Layout,
    type_: u32,
    config: u64,
    /// A period or a frequency.
    rate: u64,
    flags: u64,
    stack_bytes: u32,
    clock: u32,
}

impl Event {
    /// From a `perf_event_attr`. That has grown over the years, so an old one ends early.
    pub fn parse(attr: Fields<'_>) -> Option<Self> {
        let flags = attr.word_at(5)?;
        let stack_bytes_and_clock = attr.word_at(11).unwrap_or(0);
        Some(Self {
            stated_name: String::new(),
            layout: Layout {
                sample_type: attr.word_at(3)?,
                read_format: attr.word_at(4)?,
                branch_type: attr.word_at(9).unwrap_or(0),
                register_mask: attr.word_at(10).unwrap_or(0),
                has_trailer: flags & SAMPLE_ID_ALL != 0,
            },
            type_: attr.word_at(0)? as u32,
            config: attr.word_at(1)?,
            rate: attr.word_at(2)?.min(MAX_PERIOD),
            flags,
            stack_bytes: stack_bytes_and_clock as u32,
            clock: (stack_bytes_and_clock >> 32) as u32,
        })
    }

    /// perf adds this one to learn of threads and mappings.
    pub fn is_dummy(&self) -> bool {
        const SOFTWARE: u32 = 1;
        const DUMMY: u64 = 9;
        self.type_ == SOFTWARE && self.config == DUMMY
    }

    /// On a hybrid CPU perf opens an event once for each type of core, under the PMU of that type.
    pub fn is_on_other_cores(&self, other: &Self) -> bool {
        let is_another_pmu = (self.type_, self.config >> 32) != (other.type_, other.config >> 32);
        is_another_pmu && self.name() == other.name()
    }

    pub fn is_monotonic(&self) -> bool {
        self.flags & USE_CLOCK_ID != 0 && self.clock == libc::CLOCK_MONOTONIC as u32
    }

    pub fn name(&self) -> String {
        let modifier = match self.flags & (EXCLUDE_USER | EXCLUDE_KERNEL) {
            EXCLUDE_KERNEL => ":u",
            EXCLUDE_USER => ":k",
            _ => "",
        };
        match nperf_sampler::Event::numbered(self.type_, self.config) {
            Some(event) => event.name + modifier,
            None if self.stated_name.is_empty() => format!("event-{}-{:#x}{modifier}", self.type_, self.config),
            None => without_core_pmu(&self.stated_name),
        }
    }

    /// What the event tells of a profile.
    pub fn meta(&self) -> Meta {
        let known = nperf_sampler::Event::numbered(self.type_, self.config);
        let is_clock = known.is_some_and(|event| event.kind == EventKind::Clock);
        let (period, frequency) = match self.flags & BY_FREQUENCY {
            0 => (self.rate, 0),
            _ if is_clock => (1_000_000_000_u64.checked_div(self.rate).unwrap_or(0), self.rate),
            _ => (0, self.rate),
        };
        let unit = if is_clock { Unit::Nanoseconds } else { Unit::Events };
        Meta { event: self.name(), unit, period, frequency, stack_bytes: self.stack_bytes.into(), ..Meta::default() }
    }
}

/// `cpu_atom/inst_retired.any/u` becomes `inst_retired.any:u`.
fn without_core_pmu(name: &str) -> String {
    match name.split('/').collect::<Vec<_>>()[..] {
        [pmu, event, modifiers] if pmu.starts_with("cpu_") || pmu.starts_with("armv") => {
            if modifiers.is_empty() {
                event.into()
            } else {
                format!("{event}:{modifiers}")
            }
        }
        _ => name.into(),
    }
}
