//! An event with the rate at which it is sampled.

use crate::event::{Event, EventKind};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// That many times for each second that a thread runs.
    Frequency(u64),
    /// Once in that many events, or nanoseconds for a clock.
    Period(u64),
}

/// One of the events to sample.
#[derive(Clone, Debug)]
pub struct Sampled {
    /// The event.
    pub event: Event,
    /// The rate, which is not 0.
    pub rate: Rate,
}

impl Sampled {
    /// The usual weight of a sample, unless the kernel varies it to keep up a frequency.
    pub fn fixed_period(&self) -> Option<u64> {
        match self.rate {
            Rate::Period(period) => Some(period),
            Rate::Frequency(hertz) => (self.event.kind == EventKind::Clock).then_some(NANOSECONDS_PER_SECOND / hertz),
        }
    }

    /// Samples a second on a busy CPU. For a period of events it is a guess, on the high side.
    pub fn expected_frequency(&self) -> u64 {
        match self.rate {
            Rate::Frequency(hertz) => hertz,
            Rate::Period(period) if self.event.kind == EventKind::Clock => (NANOSECONDS_PER_SECOND / period).max(1),
            Rate::Period(_) if self.event.kind == EventKind::Tracepoint => 20_000,
            Rate::Period(_) => 40_000,
        }
    }

    /// Whether its samples state their period. Asked for that, the kernel samples a software event or a tracepoint
    /// every time, whatever its fixed period. That suits a tracepoint's every hit, which may count for more than one.
    pub(crate) fn states_period(&self) -> bool {
        self.fixed_period().is_none() || (self.event.kind == EventKind::Tracepoint && self.rate == Rate::Period(1))
    }

    /// Whether it asks for more than that many samples a second.
    pub(crate) fn exceeds(&self, hertz: u64) -> bool {
        match self.rate {
            Rate::Frequency(asked) => asked > hertz,
            Rate::Period(period) => self.event.kind == EventKind::Clock && period < NANOSECONDS_PER_SECOND / hertz,
        }
    }

    /// Turns a frequency that the kernel would have to keep up into a period.
    pub(crate) fn fix_period(&mut self) {
        if self.fixed_period().is_none() {
            self.rate = Rate::Period((usual_count_per_second(&self.event) / self.expected_frequency()).max(1));
        }
    }
}

/// A guess at how often a busy thread causes an event, on the high side.
fn usual_count_per_second(event: &Event) -> u64 {
    match event.kind {
        EventKind::Clock => NANOSECONDS_PER_SECOND,
        EventKind::Hardware if event.name.contains("miss") => 30_000_000,
        EventKind::Hardware => 3_000_000_000,
        EventKind::Cache | EventKind::Raw | EventKind::Pmu => 100_000_000,
        EventKind::Software | EventKind::Tracepoint => 100_000,
    }
}
