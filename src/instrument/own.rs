//! Finds the timelines of this process's threads.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nperf_sampler::sys;

use super::local::{ANNOUNCEMENTS, FOLLOWERS, GENERATION, IS_EXPOSED, READERS};
use super::paths;
use super::timeline::Timeline;
use crate::base::lock;

/// How long a timeline is kept after its thread has ended. A profiler may be that far behind.
pub(super) const KEPT_AFTER_END: Duration = Duration::from_secs(1);

/// Only profilers lock it.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry { timelines: Vec::new(), announced: 0 });

struct Registry {
    /// Those of live threads, in the order that they came, each with how many had come before.
    timelines: Vec<(u64, Arc<Timeline>)>,
    announced: u64,
}

/// While one exists, spans are recorded.
pub(super) struct OwnThreads {
    seen: u64,
    follows_wakers: bool,
}

impl OwnThreads {
    /// Also gives the timelines that are there from before.
    pub fn new(follows_wakers: bool) -> (Self, Vec<Arc<Timeline>>) {
        paths::prepare();
        ANNOUNCEMENTS.get_or_init(crossbeam_channel::unbounded);
        let mut threads = Self { seen: 0, follows_wakers };
        let earlier = threads.new_timelines();
        FOLLOWERS.fetch_add(follows_wakers.into(), Ordering::Relaxed);
        GENERATION.fetch_add(1, Ordering::Release);
        READERS.fetch_add(1, Ordering::Release);
        // An exposed thread may have looked in between, and found no reader to announce itself to.
        GENERATION.fetch_add(1, Ordering::Release);
        (threads, earlier)
    }

    /// Those that have come since the last call.
    pub fn new_timelines(&mut self) -> Vec<Arc<Timeline>> {
        let Registry { timelines, announced } = &mut *lock(&REGISTRY);
        for timeline in ANNOUNCEMENTS.get().into_iter().flat_map(|(_, announcements)| announcements.try_iter()) {
            timelines.push((*announced, timeline));
            *announced += 1;
        }
        if self.seen == *announced {
            return Vec::new();
        }
        let long_ago = sys::now() - KEPT_AFTER_END;
        timelines.retain(|(_, timeline)| !timeline.has_ended_before(long_ago));
        let seen = std::mem::replace(&mut self.seen, *announced);
        timelines.iter().filter(|&&(number, _)| number >= seen).map(|(_, timeline)| timeline.clone()).collect()
    }
}

impl Drop for OwnThreads {
    fn drop(&mut self) {
        FOLLOWERS.fetch_sub(self.follows_wakers.into(), Ordering::Relaxed);
        let was_last = READERS.fetch_sub(1, Ordering::Release) & !IS_EXPOSED == 1;
        if was_last {
            self.new_timelines();
            lock(&REGISTRY).timelines.retain(|(_, timeline)| !timeline.has_ended());
        }
    }
}
