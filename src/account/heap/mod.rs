//! Accounts for sampled allocations: which blocks live, and which programs' blocks are out of reach.

mod allocators;
mod books;
mod programs;
mod source;
mod stage;

pub(crate) use stage::{Heap, HeapSettings, obstacle_of};
