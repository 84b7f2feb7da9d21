//! An instance of a span that is entered and left many times, on any threads.

use nperf_sampler::sys;

use super::local::{self, Ended, Entered, Stretch};
use super::rings::{Note, PathId};
use super::slow;
use crate::base::Time;
use crate::profile::marks::FutureId;

/// Past this many polls, the rest of a future's life on each thread counts as one stretch.
const MAX_STRETCHES: usize = 16_384;

/// It lasts from its first entry until it is ended or dropped.
#[derive(Debug)]
pub(super) struct OpenInstance {
    pub name: &'static str,
    pub value: Option<u64>,
    begun: Option<Begun>,
    /// Only while someone watches for slow spans.
    stretches: Vec<Stretch>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Begun {
    start: Time,
    pub path: PathId,
    pub future: FutureId,
}

impl OpenInstance {
    pub fn new(name: &'static str, value: Option<u64>) -> Self {
        Self { name, value, begun: None, stretches: Vec::new() }
    }

    /// Its first entry begins it.
    pub fn begin(&mut self, entered: &Entered) -> Begun {
        *self.begun.get_or_insert_with(|| Begun {
            start: entered.time,
            path: entered.path().unwrap_or(PathId::NONE),
            future: local::follows_wakers().then(local::new_future_id).flatten().unwrap_or(FutureId::NOT_FOLLOWED),
        })
    }

    pub fn leave(&mut self, entered: &Entered) {
        let Some(stretch) = local::leave(self.name, entered) else { return };
        let Begun { future, .. } = self.begin(entered);
        if future != FutureId::NOT_FOLLOWED {
            local::note(Note::Poll { future, start: stretch.start, end: stretch.end });
        }
        if !slow::is_watched() {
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
        let Some(Begun { start, path, future }) = self.begun.take() else { return };
        let ended = Ended { path, start, end: sys::now(), value: self.value, future: Some(future) };
        local::end_instance(ended);
        let stretches = std::mem::take(&mut self.stretches);
        if !stretches.is_empty() {
            slow::report(self.name, ended, &stretches);
        }
    }
}

impl Drop for OpenInstance {
    fn drop(&mut self) {
        self.end();
    }
}
