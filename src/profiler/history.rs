//! Keeps only the last stretch of a recording, in bounded memory.

use std::time::Duration;

use crate::base::{Time, Timer};
use crate::code::NamingTicket;
use crate::pipeline::Pipeline;

/// A snapshot may be asked for a moment before it is made, so a little more than the history is kept.
const SPARE: Duration = Duration::from_secs(2);

/// When the tables start afresh. That means naming everything again, so it waits until they have both this many rows
/// and this age, however short the history.
#[derive(Clone, Copy)]
pub(crate) struct Turnover {
    pub rows: usize,
    pub age: Duration,
}

impl Default for Turnover {
    fn default() -> Self {
        Self { rows: 20_000, age: Duration::from_secs(20) }
    }
}

pub(super) struct History {
    pub length: Duration,
    turnover: Turnover,
    /// When the present tables began.
    fresh_since: Time,
    trimming: Timer,
    trims: u64,
    /// The tables are due to start afresh once this many of their locations have been named.
    naming: Option<(NamingTicket, usize)>,
}

impl History {
    pub fn new(length: Duration, turnover: Turnover, start: Time) -> Self {
        Self { length, turnover, fresh_since: start, trimming: Timer::starting_at(start), trims: 0, naming: None }
    }

    /// Frees what has become too old.
    pub fn forget_old(&mut self, pipeline: &mut Pipeline) {
        let now = pipeline.clock.horizon;
        let oldest = now - self.length - SPARE;
        let profile = &mut pipeline.builder.profile;
        for series in profile.all_series_ids() {
            profile.log_of(series).forget_before(oldest);
        }
        profile.marks.log.forget_before(oldest);
        // Sinks write everything afresh after each trim, so they hold between one history and two.
        if self.trimming.is_due((self.length / 4 * 3).max(Duration::from_secs(1)), now) {
            for series in profile.all_series_ids() {
                profile.quality_of(series).forget_before(oldest);
            }
            self.trims += 1;
        }

        let rows = profile.tables.stacks.len() + profile.tables.traces.len() + profile.tables.locations.len();
        let age = now.since(self.fresh_since);
        if age > self.length {
            pipeline.forget_earlier();
            if rows >= self.turnover.rows && age >= self.turnover.age && self.live_blocks_have_names(pipeline) {
                pipeline.start_afresh();
                self.fresh_since = now;
            }
        }
    }

    /// Their stacks are copied to the fresh tables, where a name that came later would not reach them.
    fn live_blocks_have_names(&mut self, pipeline: &mut Pipeline) -> bool {
        let namer = &mut pipeline.stacks.locations().namer;
        let named =
            self.naming.take_if(|(ticket, _)| namer.has_answered(*ticket)).map_or(0, |(_, locations)| locations);
        if pipeline.live_blocks_are_within(named) {
            self.naming = None;
            return true;
        }
        let locations = pipeline.builder.profile.tables.locations.len();
        self.naming.get_or_insert_with(|| (pipeline.stacks.locations().namer.send(), locations));
        false
    }

    /// Changes whenever the recording has done anything but grow.
    pub fn edition(&self, pipeline: &Pipeline) -> u64 {
        self.trims + pipeline.clock.earlier_changes
    }
}
