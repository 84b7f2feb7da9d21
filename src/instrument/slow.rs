//! Tells profilers of span instances that took too long.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::local::{Ended, Stretch};
use crate::base::nanoseconds;

/// How many slow spans may wait for their callback.
const BACKLOG: usize = 64;

/// The lowest limit in nanoseconds that anyone watches for, so that most spans need look no further.
static LOWEST_LIMIT: AtomicU64 = AtomicU64::new(NOBODY_WATCHES);
const NOBODY_WATCHES: u64 = u64::MAX;
static WATCHERS: RwLock<Vec<Arc<Watcher>>> = RwLock::new(Vec::new());

/// One instance of a span that passed its limit.
pub(crate) struct SlowSpan {
    /// Which of the watch's rules it broke.
    pub rule: usize,
    pub instance: Ended,
    /// In time order.
    pub stretches: Vec<Stretch>,
}

struct Watcher {
    /// Names, with their limits.
    rules: Vec<(String, Duration)>,
    reports: Sender<SlowSpan>,
    missed: AtomicU64,
}

/// Slow spans are reported for as long as this lives.
pub(crate) struct Watch(Arc<Watcher>);

fn change_watchers(change: impl FnOnce(&mut Vec<Arc<Watcher>>)) {
    let mut watchers = WATCHERS.write().unwrap_or_else(PoisonError::into_inner);
    change(&mut watchers);
    let limits = watchers.iter().flat_map(|watcher| &watcher.rules).map(|&(_, limit)| nanoseconds(limit));
    LOWEST_LIMIT.store(limits.min().unwrap_or(NOBODY_WATCHES), Ordering::Relaxed);
}

impl Watch {
    pub fn new(rules: Vec<(String, Duration)>) -> (Self, Receiver<SlowSpan>) {
        let (reports, receiver) = crossbeam_channel::bounded(BACKLOG);
        let watcher = Arc::new(Watcher { rules, reports, missed: 0.into() });
        change_watchers(|watchers| watchers.push(watcher.clone()));
        (Self(watcher), receiver)
    }

    /// How many were dropped because the backlog was full.
    pub fn missed(&self) -> u64 {
        self.0.missed.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        change_watchers(|watchers| watchers.retain(|watcher| !Arc::ptr_eq(watcher, &self.0)));
    }
}

pub(super) fn is_watched() -> bool {
    LOWEST_LIMIT.load(Ordering::Relaxed) != NOBODY_WATCHES
}

#[inline]
pub(super) fn report(name: &str, instance: Ended, stretches: &[Stretch]) {
    if instance.end.as_nanos().saturating_sub(instance.start.as_nanos()) >= LOWEST_LIMIT.load(Ordering::Relaxed) {
        report_to_watchers(name, instance, stretches);
    }
}

#[cold]
fn report_to_watchers(name: &str, instance: Ended, stretches: &[Stretch]) {
    // The lock is taken for writing only while a profiler starts or stops.
    let Ok(watchers) = WATCHERS.try_read() else { return };
    for watcher in watchers.iter() {
        for (rule, (watched_name, limit)) in watcher.rules.iter().enumerate() {
            if watched_name != name || instance.end.since(instance.start) < *limit {
                continue;
            }
            let report = SlowSpan { rule, instance, stretches: stretches.to_vec() };
            if watcher.reports.try_send(report).is_err() {
                watcher.missed.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}
