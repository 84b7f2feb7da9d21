//! What runs on a host's own threads: spans, the labels that a program puts on its samples, and the hooks in `heap`.
//!
//! A thread notes each change of its innermost span, with the time, in a ring of its own, and its instances in a second
//! one. A profiler looks up each sample's time there. Nothing on the thread's side waits for anything. The rings are on
//! the heap, or in memory that `expose` shares with a profiler outside the process.

mod expose;
mod future;
mod heap;
mod instance;
#[cfg(feature = "tracing")]
mod layer;
mod local;
mod mapping;
mod outside;
mod own;
mod paths;
mod reader;
mod region;
mod rings;
#[cfg(any(test, fuzzing))]
mod scribble;
mod slow;
mod span;
#[cfg(test)]
mod tests;
mod timeline;
mod waker;

pub use expose::expose;
pub use future::{Spanned, spanned, spanned_with};
pub use heap::Heap;
#[cfg(fuzzing)]
pub use heap::read_heap_scribbles;
pub(crate) use heap::{Allocation, Greeter, HeapReader, REGISTER_MASK, Refusal, Ticket, leave_thread_out};
#[cfg(feature = "tracing")]
pub use layer::SpanLayer;
pub(crate) use reader::SpanReader;
pub(crate) use region::{exposed_in_maps, exposed_in_name};
pub(crate) use rings::PathId;
#[cfg(fuzzing)]
pub use scribble::read_scribbles;
pub(crate) use slow::{SlowSpan, Watch};
pub use span::{Span, span, span_with};
