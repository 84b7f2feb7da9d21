//! What happened beside the samples: who woke whom, and when each instance of a span began and ended.
//!
//! Marks refer to no table. So they have a log of their own, whose chunks pass from profile to profile unchanged.

mod chunk;
mod instance;
mod mark;
mod store;

pub use instance::SpanInstance;
pub(crate) use mark::{FutureId, Instance, Mark, WakeSource, Wakers};
pub(crate) use store::Marks;
