//! A thread's rings, wherever they lie.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nperf_sampler::sys;

use super::mapping::Mapping;
use super::region::Region;
use super::rings::Rings;
use crate::base::{Tid, Time};

/// Shared rings pass to another thread this long after theirs has ended, when every profiler has read them.
const REUSED_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Timeline {
    /// As whoever holds this knows the thread.
    pub tid: Tid,
    tenant: u64,
    home: Home,
}

enum Home {
    Heap(Box<Rings>),
    Exposed(&'static Rings),
    /// In another process's region, at that place.
    Outside(Arc<Mapping<Region>>, usize),
}

impl Timeline {
    /// For the calling thread. It is in the shared region if there is one with room.
    pub fn new(tid: Tid) -> Self {
        let Some(region) = Region::own() else { return Self::on_heap(tid) };
        let Some(rings) = free_rings(region) else {
            region.turned_away.fetch_add(1, Ordering::Relaxed);
            return Self::on_heap(tid);
        };
        rings.clear();
        rings.tid.store(tid.0.into(), Ordering::Relaxed);
        let tenant = rings.tenant.fetch_add(1, Ordering::Release).wrapping_add(1);
        region.arrivals.fetch_add(1, Ordering::Release);
        Self { tid, tenant, home: Home::Exposed(rings) }
    }

    fn on_heap(tid: Tid) -> Self {
        Self { tid, tenant: 0, home: Home::Heap(Rings::on_heap()) }
    }

    /// For the thread of another process that has the rings at `place` as that tenant.
    pub fn outside(tid: Tid, tenant: u64, mapping: Arc<Mapping<Region>>, place: usize) -> Self {
        Self { tid, tenant, home: Home::Outside(mapping, place) }
    }

    pub fn is_on_heap(&self) -> bool {
        matches!(self.home, Home::Heap(_))
    }

    #[inline]
    pub fn rings(&self) -> &Rings {
        match &self.home {
            Home::Heap(rings) => rings,
            Home::Exposed(rings) => rings,
            Home::Outside(mapping, place) => &mapping.threads[*place],
        }
    }

    pub fn end(&self) {
        self.rings().ended.store(sys::now().as_nanos(), Ordering::Release);
    }

    /// Whether its rings are another thread's by now.
    pub fn is_evicted(&self) -> bool {
        self.rings().tenant.load(Ordering::Acquire) != self.tenant
    }

    pub fn has_ended_before(&self, time: Time) -> bool {
        let ended = self.rings().ended.load(Ordering::Acquire);
        (ended != 0 && ended < time.as_nanos()) || self.is_evicted()
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended_before(Time::MAX)
    }
}

/// Takes the rings of a thread that ended long ago, or else new ones.
fn free_rings(region: &'static Region) -> Option<&'static Rings> {
    let long_ago = (sys::now() - REUSED_AFTER).as_nanos();
    let take_if_left = |ended| (ended != 0 && ended < long_ago).then_some(0);
    let is_taken = |rings: &&Rings| rings.ended.fetch_update(Ordering::AcqRel, Ordering::Relaxed, take_if_left).is_ok();
    let new = || region.threads.get(usize::try_from(region.used.fetch_add(1, Ordering::AcqRel)).ok()?);
    region.used_threads().iter().find(is_taken).or_else(new)
}
