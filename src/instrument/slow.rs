//! Tells profilers of span instances that took too long.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nperf_sampler::sys;

use super::timeline::{self, Entered, Stretch};
use crate::base::{Time, nanoseconds};

/// How many slow spans may wait for their callback.
const BACKLOG: usize = 64;
/// Past this many polls, the rest of a future's life on each thread counts as one stretch.
const MAX_STRETCHES: usize = 16_384;

/// The lowest limit in nanoseconds that anyone watches for, so that most spans need look no further.
static LOWEST_LIMIT: AtomicU64 = AtomicU64::new(NOBODY_WATCHES);
const NOBODY_WATCHES: u64 = u64::MAX;
static WATCHERS: RwLock<Vec<Arc<Watcher>>> = RwLock::new(Vec::new());

/// One instance of a span that passed its limit.
pub(crate) struct SlowSpan {
    /// Which of the watch's rules it broke.
    pub rule: usize,
    pub start: Time,
    pub end: Time,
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

#[inline]
pub(super) fn report(name: &str, start: Time, end: Time, stretches: &[Stretch]) {
    if nanoseconds(end.since(start)) >= LOWEST_LIMIT.load(Ordering::Relaxed) {
        report_to_watchers(name, start, end, stretches);
    }
}

#[cold]
fn report_to_watchers(name: &str, start: Time, end: Time, stretches: &[Stretch]) {
    // The lock is taken for writing only while a profiler starts or stops.
    let Ok(watchers) = WATCHERS.try_read() else { return };
    for watcher in watchers.iter() {
        for (rule, (watched_name, limit)) in watcher.rules.iter().enumerate() {
            if watched_name != name || end.since(start) < *limit {
                continue;
            }
            let report = SlowSpan { rule, start, end, stretches: stretches.to_vec() };
            if watcher.reports.try_send(report).is_err() {
                watcher.missed.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

/// A span that is entered and left many times, on any threads. It lasts from its first entry until it is ended.
#[derive(Debug)]
pub(super) struct Instance {
    pub name: &'static str,
    stretches: Vec<Stretch>,
}

impl Instance {
    pub fn new(name: &'static str) -> Self {
        Self { name, stretches: Vec::new() }
    }

    pub fn leave(&mut self, entered: &Entered) {
        let Some(stretch) = timeline::leave(self.name, entered) else { return };
        if LOWEST_LIMIT.load(Ordering::Relaxed) == NOBODY_WATCHES {
            return;
        }
        // Past the limit there is one more stretch for each thread, which grows.
        let overflow = self.stretches.get_mut(MAX_STRETCHES..).unwrap_or_default();
        match overflow.iter_mut().find(|earlier| earlier.tid == stretch.tid) {
            Some(earlier) => earlier.end = stretch.end,
            None => self.stretches.push(stretch),
        }
    }

    pub fn end(&mut self) {
        if let Some(first) = self.stretches.first() {
            report(self.name, first.start, sys::now(), &self.stretches);
            self.stretches = Vec::new();
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.end();
    }
}
