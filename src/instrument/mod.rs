//! What runs on a host's own threads: spans, the labels that a program puts on its samples.
//!
//! A thread notes each change of its innermost span, with the time, in a ring of its own. A profiler looks up
//! each sample's time there. Nothing on the thread's side waits for anything.

mod future;
#[cfg(feature = "tracing")]
mod layer;
mod paths;
mod reader;
mod slow;
mod span;
mod timeline;

pub use future::{Spanned, spanned};
#[cfg(feature = "tracing")]
pub use layer::SpanLayer;
pub(crate) use paths::{PathId, names};
pub(crate) use reader::SpanReader;
pub(crate) use slow::{SlowSpan, Watch};
pub use span::{Span, span};
