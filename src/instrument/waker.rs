//! Stands between a future and its executor's waker, to note who calls that.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Wake, Waker};

use nperf_sampler::sys;

use super::instance::Begun;
use super::local;
use super::rings::{Note, PathId};

thread_local! {
    /// A wake passes through the wakers of nested spans from the inside out. This is the first one's span.
    static INNERMOST: Cell<PathId> = const { Cell::new(PathId::NONE) };
}

#[derive(Debug)]
pub(super) struct NotingWaker {
    instance: Begun,
    inner: Waker,
}

impl NotingWaker {
    /// A waker that leads to `inner`. It is `kept` from poll to poll, so that a future sees the same one.
    pub fn around(inner: &Waker, instance: Begun, kept: &mut Option<Arc<Self>>) -> Waker {
        kept.take_if(|kept| !kept.inner.will_wake(inner));
        kept.get_or_insert_with(|| Arc::new(Self { instance, inner: inner.clone() })).clone().into()
    }
}

/// Restores [`INNERMOST`], also when a waker panics.
struct Restore(PathId);

impl Drop for Restore {
    fn drop(&mut self) {
        INNERMOST.set(self.0);
    }
}

impl Wake for NotingWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let before = Restore(INNERMOST.get());
        let awaited_in = if before.0 == PathId::NONE { self.instance.path } else { before.0 };
        INNERMOST.set(awaited_in);
        if local::follows_wakers() {
            local::note(Note::FutureWoken { future: self.instance.future, time: sys::now(), awaited_in });
        }
        self.inner.wake_by_ref();
    }
}
