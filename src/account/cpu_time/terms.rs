//! How the samples of a recording relate to CPU time.

use std::time::Duration;

use crate::base::Time;

/// The longest time between routine readings of the kernel's counts.
pub(super) const READ_INTERVAL: Duration = Duration::from_millis(250);

/// What the samples are compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Nothing: the event is no clock, or the records are not of this machine.
    #[default]
    Nothing,
    /// Each thread's time, as each has timers of its own.
    Threads,
    /// Each process's time, as the CPUs' timers sample them all and perhaps others too.
    Processes,
    /// Only the sum, as each CPU's timer samples whatever runs there.
    Sum,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    pub basis: Basis,
    pub period: Duration,
    /// How many timers can be counting for one thread.
    pub cpus: u32,
    /// Timer ticks that fall in the kernel give no sample.
    pub kernel_is_hidden: bool,
    /// A thread that starts others may lose its timer to them.
    pub swaps_timers: bool,
    /// A new thread gets its events only once it has been seen.
    pub attaches_late: bool,
    /// When sampling began.
    pub start: Time,
}

impl Terms {
    /// The most that timers can have counted towards their next samples, with one on each CPU.
    pub(super) fn unfinished_periods(&self) -> Duration {
        self.period.saturating_mul(self.cpus)
    }

    /// The start of the stretch in which to place what was found missing at `until`.
    pub(super) fn look_back(&self, since: Time, until: Time) -> Time {
        since.min(until - READ_INTERVAL).max(self.start).min(until - Duration::from_nanos(1))
    }
}
