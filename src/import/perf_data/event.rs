//! One of a recording's events: its name, its rate, and the layout of its records.

use nperf_sampler::{EventKind, Fields, Layout};

use crate::profile::{Meta, Unit};

// The places of a `perf_event_attr`'s fields, in words of 64 bits.
const TYPE_AND_SIZE: u64 = 0;
const CONFIG: u64 = 1;
const RATE: u64 = 2;
const SAMPLE_TYPE: u64 = 3;
const READ_FORMAT: u64 = 4;
const FLAGS: u64 = 5;
const BRANCH_TYPE: u64 = 9;
const REGISTER_MASK: u64 = 10;
const STACK_BYTES_AND_CLOCK: u64 = 11;

// The bits of the attribute's flags.
const INHERIT: u64 = 1 << 1;
const EXCLUDE_USER: u64 = 1 << 4;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const BY_FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;

const NANOSECONDS_IN_A_SECOND: u64 = 1_000_000_000;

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
        let flags = attr.word_at(FLAGS)?;
        let stack_bytes_and_clock = attr.word_at(STACK_BYTES_AND_CLOCK).unwrap_or(0);
        Some(Self {
            stated_name: String::new(),
            layout: Layout {
                sample_type: attr.word_at(SAMPLE_TYPE)?,
                read_format: attr.word_at(READ_FORMAT)?,
                branch_type: attr.word_at(BRANCH_TYPE).unwrap_or(0),
                register_mask: attr.word_at(REGISTER_MASK).unwrap_or(0),
                has_trailer: flags & SAMPLE_ID_ALL != 0,
            },
            type_: attr.word_at(TYPE_AND_SIZE)? as u32,
            config: attr.word_at(CONFIG)?,
            rate: attr.word_at(RATE)?.min(MAX_PERIOD),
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
        self.pmu() != other.pmu() && self.name() == other.name()
    }

    /// A PMU is named by the type or, for a generic hardware event, by the high half of the config.
    fn pmu(&self) -> (u32, u64) {
        (self.type_, self.config >> 32)
    }

    pub fn is_inherited(&self) -> bool {
        self.flags & INHERIT != 0
    }

    /// With `--call-graph lbr`, the user frames are in the branch records and not in the call chain.
    pub fn has_lbr_stacks(&self) -> bool {
        const SAMPLE_BRANCH_STACK: u64 = 1 << 11;
        const BRANCH_CALL_STACK: u64 = 1 << 11;
        self.layout.sample_type & SAMPLE_BRANCH_STACK != 0 && self.layout.branch_type & BRANCH_CALL_STACK != 0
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
        let unit = if is_clock { Unit::Nanoseconds } else { Unit::Events };
        let mut meta = Meta { event: self.name(), unit, stack_bytes: self.stack_bytes.into(), ..Meta::default() };
        if self.flags & BY_FREQUENCY == 0 {
            meta.period = self.rate;
        } else {
            meta.frequency = self.rate;
            // The kernel gives a clock a fixed period, and keeps adjusting that of any other event.
            if is_clock {
                meta.period = NANOSECONDS_IN_A_SECOND.checked_div(self.rate).unwrap_or(0);
            }
        }
        meta
    }
}

/// `cpu_atom/inst_retired.any/u` becomes `inst_retired.any:u`.
fn without_core_pmu(name: &str) -> String {
    let parts: Vec<&str> = name.split('/').collect();
    let [pmu, event, modifiers] = parts[..] else { return name.into() };
    let is_core_pmu = pmu.starts_with("cpu_") || pmu.starts_with("armv");
    if !is_core_pmu {
        name.into()
    } else if modifiers.is_empty() {
        event.into()
    } else {
        format!("{event}:{modifiers}")
    }
}
