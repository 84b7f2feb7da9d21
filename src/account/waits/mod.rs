//! Each thread's time off the CPU, as exact intervals from the kernel's record of every context switch.
//!
//! A wait has its own stack if the switch was sampled with one, or if a probe read the stack while it lasted. Any other
//! is logged without one, and readers estimate it.

mod budget;
mod epoll;
mod stage;
mod sums;
#[cfg(test)]
mod tests;
mod thread;

pub(crate) use epoll::EpollEnd;
pub(crate) use stage::{PROBE_AFTER, ProbeRequest, Waits};
