//! Decides how eagerly the rings are drained. Prompt wakes cost CPU time, so each needs a reason.

use std::time::Duration;

use nperf_sampler::Pace;

use super::options::Options;
use crate::account::PROBE_AFTER;
use crate::base::{Time, nanoseconds};
use crate::pipeline::Pipeline;

/// The longest time between batches: for a target that idles, one that is busy, and one whose threads and mappings
/// change. Files must be opened before they are gone, and the rings of spans read before they come round.
const IDLE_TICK: Duration = Duration::from_millis(200);
const BUSY_TICK: Duration = Duration::from_millis(70);
const CHANGING_TICK: Duration = Duration::from_millis(30);
/// The heap's samples wake nobody. At these ticks their slots last for 20 and 200 GB a second at the usual interval.
const HEAP_TICK: Duration = Duration::from_millis(50);
const HURRIED_HEAP_TICK: Duration = Duration::from_millis(5);
/// Up to this rate, samples are so few that a tick would cost more than they do. A ring that is half full wakes the drain.
const LOW_FREQUENCY: u64 = 250;
/// An agent at such a rate wakes only as often as it writes, since each wake finds cold caches.
const LEFT_ON_TICK: Duration = Duration::from_millis(400);
/// While a target writes no record at all, only the drain wakes, to look. A burst that fills half a ring wakes it sooner.
const DORMANT: Pace = Pace { poll: Duration::from_secs(1), tick: Duration::from_secs(5) };
const DORMANT_AFTER: Duration = Duration::from_secs(2);
/// How often the rings are looked at for new threads that have to be attached, after others came and otherwise.
const ATTACHING_POLL: Duration = Duration::from_millis(5);
const WATCHING_POLL: Duration = Duration::from_millis(30);
/// How long a target counts as busy or changing after it last was.
const RECENT: Duration = Duration::from_secs(1);

/// A live stack must be read soon after its sample, so for this long after a deep one, each sample is fetched at once.
const STITCHING_LASTS: Duration = Duration::from_secs(2);
const SHORTEST_POLL: Duration = Duration::from_micros(500);
const PROMPT_POLL: Duration = Duration::from_millis(2);
/// The first samples are fetched sooner, to find out whether the target has deep stacks.
const OPENING: Duration = Duration::from_millis(100);
const OPENING_POLL: Duration = Duration::from_millis(5);

pub(super) struct Pacer {
    /// Half the time between a busy thread's samples, within bounds.
    eager_poll: Duration,
    busy_tick: Duration,
    start: Time,
    last_busy: Time,
    samples_seen: u64,
    pub last_record: Time,
    attaches_threads: bool,
}

impl Pacer {
    /// `frequency` is the number of samples a second on a busy CPU.
    pub fn new(frequency: u64, options: &Options, attaches_threads: bool, start: Time) -> Self {
        let eager_poll = Duration::from_secs_f64(0.5 / frequency.max(1) as f64).clamp(SHORTEST_POLL, PROMPT_POLL);
        let busy_tick = match frequency {
            ..=LOW_FREQUENCY if options.is_for_an_agent => LEFT_ON_TICK,
            ..=LOW_FREQUENCY => IDLE_TICK,
            _ => BUSY_TICK,
        };
        Self { eager_poll, busy_tick, start, last_busy: start, samples_seen: 0, last_record: start, attaches_threads }
    }

    /// `is_awaited` is whether someone is waiting for a snapshot.
    pub fn pace(&mut self, pipeline: &Pipeline, is_awaited: bool) -> Pace {
        let now = pipeline.clock.horizon;
        if self.samples_seen != pipeline.journal.samples {
            self.samples_seen = pipeline.journal.samples;
            self.last_busy = now;
        }
        let spans = &pipeline.spans;
        let heap = pipeline.heap.as_deref().filter(|heap| heap.is_active());
        if spans.is_hurried(now) {
            return Pace { poll: self.eager_poll, tick: self.eager_poll };
        }

        // A wait or a deep stack has to be read while it lasts, a new thread attached, and a ring of spans read before
        // it comes round.
        let may_sleep = !is_awaited
            && pipeline.waits.is_none()
            && pipeline.stacks.last_stitch.is_none()
            && !self.attaches_threads
            && heap.is_none()
            && !spans.is_active();
        if may_sleep && now >= self.last_record + DORMANT_AFTER {
            return DORMANT;
        }

        let is_busy = now < self.last_busy + RECENT;
        let tick = if is_awaited {
            PROMPT_POLL
        } else if pipeline.waits.is_some() {
            // Jitter keeps the probes out of step with a target that runs on a timer.
            PROBE_AFTER * 3 / 4 + Duration::from_nanos(now.as_nanos() % nanoseconds(PROBE_AFTER / 2))
        } else if tasks_are_changing(pipeline) || (is_busy && spans.is_active()) {
            CHANGING_TICK
        } else if is_busy {
            self.busy_tick
        } else {
            IDLE_TICK
        };
        let tick = match heap {
            Some(heap) if heap.is_hurried(now) => tick.min(HURRIED_HEAP_TICK),
            Some(_) => tick.min(HEAP_TICK),
            None => tick,
        };
        let poll = if pipeline.stacks.last_stitch.is_some_and(|time| now < time + STITCHING_LASTS) {
            self.eager_poll
        } else if now < self.start + OPENING {
            OPENING_POLL
        } else if self.attaches_threads {
            if tasks_are_changing(pipeline) { ATTACHING_POLL } else { WATCHING_POLL }
        } else {
            tick
        };
        Pace { poll: poll.min(tick), tick }
    }
}

pub(super) fn tasks_are_changing(pipeline: &Pipeline) -> bool {
    pipeline.clock.last_change.is_some_and(|time| pipeline.clock.horizon < time + RECENT)
}
