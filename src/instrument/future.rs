//! A span that follows a future from thread to thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::instance::OpenInstance;
use super::local::{self, Entered};
use super::waker::NotingWaker;
use crate::profile::marks::FutureId;

/// Puts a future in a span, on whichever threads poll it.
///
/// Only the polls are labelled, so other tasks on those threads are not. The instance lasts from the first poll until
/// the future is done or dropped. With [`wakers`](crate::Builder::wakers), its critical path follows whoever wakes it.
///
/// ```
/// # async fn replay_block() {}
/// # async fn run() {
/// nperf::spanned("replay", replay_block()).await;
/// # }
/// ```
pub fn spanned<F: Future>(name: &'static str, future: F) -> Spanned<F> {
    Spanned { future, instance: OpenInstance::new(name, None), waker: None }
}

/// As [`spanned`], for an instance that is known by a value, such as a block's height.
///
/// ```
/// # async fn produce_block(_: u64) {}
/// # async fn run(height: u64) {
/// nperf::spanned_with("produce_block", height, produce_block(height)).await;
/// # }
/// ```
pub fn spanned_with<F: Future>(name: &'static str, value: u64, future: F) -> Spanned<F> {
    Spanned { future, instance: OpenInstance::new(name, Some(value)), waker: None }
}

/// The future that [`spanned`] returns.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Spanned<F> {
    future: F,
    instance: OpenInstance,
    waker: Option<Arc<NotingWaker>>,
}

/// Leaves the span also when the poll panics.
struct Polling<'a> {
    instance: &'a mut OpenInstance,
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
        let Self { future, instance, waker } = unsafe { self.get_unchecked_mut() };
        // SAFETY: as above.
        let future = unsafe { Pin::new_unchecked(future) };
        let entered = local::enter(instance.name);
        let begun = entered.as_ref().map(|entered| instance.begin(entered));
        let polling = Polling { instance, entered };
        let result = match begun.filter(|begun| begun.future != FutureId::NOT_FOLLOWED) {
            Some(begun) => future.poll(&mut Context::from_waker(&NotingWaker::around(context.waker(), begun, waker))),
            None => future.poll(context),
        };
        drop(polling);
        if result.is_ready() {
            instance.end();
            *waker = None;
        }
        result
    }
}
