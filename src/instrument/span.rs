//! A span that lasts as long as its guard.

use std::marker::PhantomData;

use super::local::{self, Ended, Entered};
use super::rings::PathId;
use super::slow;

/// Labels this thread's samples with `name` until the guard is dropped.
///
/// Spans nest, up to 64 deep. While no profiler runs in this process a span costs one atomic load, and while
/// one does, two reads of the clock. It never blocks. A span that began before the profiler has no effect.
/// In asynchronous code, use [`spanned`](crate::spanned).
///
/// ```
/// # fn execute() {}
/// let _span = nperf::span("produce_block");
/// execute(); // its samples get the frame `[span:produce_block]`
/// ```
#[inline]
pub fn span(name: &'static str) -> Span {
    Span { name, value: None, entered: local::enter(name), on_its_thread: PhantomData }
}

/// As [`span`], for an instance that is known by a value, such as a block's height.
///
/// ```
/// # let height = 20;
/// let _span = nperf::span_with("produce_block", height); // nperf why --span produce_block --value 20
/// ```
#[inline]
pub fn span_with(name: &'static str, value: u64) -> Span {
    Span { name, value: Some(value), entered: local::enter(name), on_its_thread: PhantomData }
}

/// The guard that [`span`] returns. It stays on its thread.
#[derive(Debug)]
#[must_use = "the span ends when this is dropped, so bind it: `let _span = …`"]
pub struct Span {
    name: &'static str,
    value: Option<u64>,
    entered: Option<Entered>,
    on_its_thread: PhantomData<*const ()>,
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(entered) = &self.entered {
            end(self.name, self.value, entered);
        }
    }
}

fn end(name: &'static str, value: Option<u64>, entered: &Entered) {
    if let Some(stretch) = local::leave(name, entered) {
        let path = entered.path().unwrap_or(PathId::NONE);
        let ended = Ended { path, start: stretch.start, end: stretch.end, value, future: None };
        local::end_instance(ended);
        slow::report(name, ended, &[stretch]);
    }
}
