//! Paces work that is done now and then.

use std::time::Duration;

use nperf_sampler::Time;

/// Remembers when something was last done. By default it is due at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timer {
    last_done: Option<Time>,
}

impl Timer {
    /// One that is first due a whole interval after `start`.
    pub fn starting_at(start: Time) -> Self {
        Self { last_done: Some(start) }
    }

    /// Whether `interval` has passed by `now`. If it has, the next interval begins.
    pub fn is_due(&mut self, interval: Duration, now: Time) -> bool {
        let is_due = self.last_done.is_none_or(|last_done| now >= last_done + interval);
        if is_due {
            self.last_done = Some(now);
        }
        is_due
    }
}
