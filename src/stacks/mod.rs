//! A sample in, an interned stack out: walks the kernel's copy, stitches what is deeper, and reads sleeping threads.

#[cfg(feature = "perf-data")]
mod chain;
mod continuations;
mod go_callers;
mod goroutines;
mod interner;
mod joins;
mod judge;
mod learner;
mod live_stack;
mod pool;
mod stack;
mod stack_top;
mod stage;
mod stitch;
#[cfg(test)]
mod tests;
mod thread_base;
mod walkers;

pub(crate) use interner::KernelFrames;
pub(crate) use joins::HOLD;
pub(crate) use stack::Stack;
pub(crate) use stage::{Probe, ProbeFailure, SampleAt, Stacks, SwitchPlace, Unwinding};
