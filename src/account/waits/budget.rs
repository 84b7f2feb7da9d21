//! Decides how long one round of probes may take.
//!
//! On a crowded CPU a thread waits for its next turn in proportion to the time that it has just used. So a long round
//! there delays the next one, and a stall would be over before anyone looked at it.

use std::time::Duration;

use crate::base::Time;

const LEAST: Duration = Duration::from_micros(200);
const MOST: Duration = Duration::from_millis(2);
/// What a round that comes on time adds. From the least to the most takes about two seconds.
const GROWTH: Duration = Duration::from_micros(8);
/// Rounds are planned at most 10 ms apart, so after this long the thread has had to wait for a CPU.
const LATE: Duration = Duration::from_millis(14);
/// Short waits get at most one part in this many. A few of their stacks are enough to lend to the others.
const PARTS: u32 = 4;

pub(super) struct Budget {
    for_a_round: Duration,
    last_round: Time,
}

impl Budget {
    pub fn new(start: Time) -> Self {
        Self { for_a_round: LEAST, last_round: start }
    }

    pub fn begin_round(&mut self, now: Time) {
        let is_late = now.since(self.last_round) > LATE;
        self.for_a_round = if is_late { self.for_a_round / 2 } else { self.for_a_round + GROWTH }.clamp(LEAST, MOST);
        self.last_round = now;
    }

    pub fn for_long_waits(&self) -> Duration {
        self.for_a_round
    }

    pub fn for_short_waits(&self) -> Duration {
        self.for_a_round / PARTS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_while_rounds_are_on_time_and_falls_quickly_when_they_are_late() {
        let mut budget = Budget::new(Time::ZERO);
        let mut now = Time::ZERO;
        for (rounds, interval, expected) in [(300, 8, MOST), (4, 30, LEAST)] {
            for _ in 0..rounds {
                now = now + Duration::from_millis(interval);
                budget.begin_round(now);
            }
            assert_eq!(budget.for_long_waits(), expected);
        }
    }
}
