//! A span that follows a future from thread to thread.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::slow::Instance;
use super::timeline::{self, Entered};

/// Puts a future in a span, on whichever threads poll it.
///
/// Only the polls are labelled, so other tasks on those threads are not. For
/// [`on_slow_span`](crate::Builder::on_slow_span), the span lasts from the first poll until the future is done
/// or dropped.
///
/// ```
/// # async fn replay_block() {}
/// # async fn run() {
/// nperf::spanned("replay", replay_block()).await;
/// # }
/// ```
pub fn spanned<F: Future>(name: &'static str, future: F) -> Spanned<F> {
    Spanned { future, instance: Instance::new(name) }
}

/// The future that [`spanned`] returns.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Spanned<F> {
    future: F,
    instance: Instance,
}

/// Leaves the span also when the poll panics.
struct Polling<'a> {
    instance: &'a mut Instance,
    /// `None` if no profiler was running.
    entered: Option<Entered>,
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        if let Some(entered) = &self.entered {
            self.instance.leave(entered);
        }
    }
}

impl<F: Future> Future for Spanned<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is pinned for as long as `self` is: nothing moves it out, `Spanned` has no `Drop`,
        // and it is `Unpin` only if `F` is.
        let Self { future, instance } = unsafe { self.get_unchecked_mut() };
        // SAFETY: as above.
        let future = unsafe { Pin::new_unchecked(future) };
        let entered = timeline::enter(instance.name);
        let polling = Polling { instance, entered };
        let result = future.poll(context);
        drop(polling);
        if result.is_ready() {
            instance.end();
        }
        result
    }
}
