//! Spans: labels that a program puts on its own samples.
//!
//! A thread notes each change of its innermost span, with the time, in a ring of its own. A profiler looks up
//! each sample's time there. Nothing on the thread's side waits for anything.

mod future;
#[cfg(feature = "tracing")]
mod layer;
mod paths;
mod reader;
mod slow;
mod timeline;

use std::marker::PhantomData;

pub use future::{Spanned, spanned};
#[cfg(feature = "tracing")]
pub use layer::SpanLayer;
pub(crate) use paths::{PathId, names};
pub(crate) use reader::SpanReader;
pub(crate) use slow::{SlowSpan, Watch};
use timeline::Entered;

/// Labels this thread's samples with `name` until the guard is dropped.
///
/// Spans nest, up to 64 deep. While no profiler runs in this process a span costs one atomic load, and while
/// one does, two reads of the clock. It never blocks. A span that began before the profiler has no effect.
/// In asynchronous code, use [`spanned`].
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
