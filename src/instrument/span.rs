//! A span that lasts as long as its guard.

use std::marker::PhantomData;

use super::slow;
use super::timeline::{self, Entered};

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
    Span { name, entered: timeline::enter(name), on_its_thread: PhantomData }
}

/// The guard that [`span`] returns. It stays on its thread.
#[derive(Debug)]
#[must_use = "the span ends when this is dropped, so bind it: `let _span = …`"]
pub struct Span {
    name: &'static str,
    entered: Option<Entered>,
    on_its_thread: PhantomData<*const ()>,
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(entered) = &self.entered {
            end(self.name, entered);
        }
    }
}

fn end(name: &'static str, entered: &Entered) {
    if let Some(stretch) = timeline::leave(name, entered) {
        slow::report(name, stretch.start, stretch.end, &[stretch]);
    }
}
