//! Samples of allocations: the hooks that take them, the allocator that has those, and the reader of their channel.

mod allocator;
mod hooks;
mod own;
mod reader;
#[cfg(any(test, fuzzing))]
mod scribble;

pub use allocator::Heap;
pub(crate) use allocator::leave_thread_out;
pub(crate) use hooks::capture::REGISTER_MASK;
pub(crate) use hooks::channel::Greeter;
pub(super) use own::offer;
pub(crate) use reader::{Allocation, HeapReader, Refusal, Ticket};
#[cfg(fuzzing)]
pub use scribble::read_heap_scribbles;
