//! Finds the timelines of another process's threads, in memory that the process may have scribbled on.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nperf_sampler::sys;

use super::mapping::Mapping;
use super::paths::MAX_DEPTH;
use super::region::Region;
use super::rings::PathId;
use super::timeline::Timeline;
use crate::base::Tid;

/// For how long the process goes on noting its spans after a profiler last looked.
const LEASE: Duration = Duration::from_secs(5);

pub(super) struct OutsideThreads {
    mapping: Arc<Mapping<Region>>,
    follows_wakers: bool,
    arrivals: u64,
    /// The last that was seen in each place.
    tenants: Vec<u64>,
}

impl OutsideThreads {
    pub fn new(memory: &File, follows_wakers: bool) -> io::Result<Self> {
        Ok(Self { mapping: Arc::new(Region::map(memory)?), follows_wakers, arrivals: 0, tenants: Vec::new() })
    }

    /// Those that have come since the last call. `outer_tid` gives a thread's id by the one that it knows itself by.
    pub fn new_timelines(&mut self, mut outer_tid: impl FnMut(Tid) -> Option<Tid>) -> Vec<Arc<Timeline>> {
        let region = &*self.mapping;
        region.spans.renew(sys::now(), LEASE);
        if self.follows_wakers {
            region.wakers.renew(sys::now(), LEASE);
        }
        let arrivals = region.arrivals.load(Ordering::Acquire);
        let mut timelines = Vec::new();
        if std::mem::replace(&mut self.arrivals, arrivals) == arrivals {
            return timelines;
        }
        let threads = region.used_threads();
        self.tenants.resize(threads.len(), 0);
        for (place, (rings, seen)) in threads.iter().zip(&mut self.tenants).enumerate() {
            let tenant = rings.tenant.load(Ordering::Acquire);
            if std::mem::replace(seen, tenant) != tenant
                && let Some(tid) = outer_tid(Tid(rings.tid.load(Ordering::Relaxed) as u32))
            {
                timelines.push(Arc::new(Timeline::outside(tid, tenant, self.mapping.clone(), place)));
            }
        }
        timelines
    }

    /// The names in a path, innermost first.
    pub fn names(&self, path: PathId) -> Vec<String> {
        let region = &*self.mapping;
        let nodes = std::iter::successors(region.path(path), |(parent, _)| region.path(*parent));
        nodes.take(MAX_DEPTH.into()).map(|(_, name)| name).collect()
    }

    pub fn has_turned_threads_away(&self) -> bool {
        self.mapping.turned_away.load(Ordering::Relaxed) > 0
    }
}
