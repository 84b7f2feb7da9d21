//! Replays real stacks through the walker.

mod allocations;
// On aarch64 the caller of a leaf is in a register that /proc does not tell.
#[cfg(target_arch = "x86_64")]
mod blocked;
mod damage;
mod process;
mod recording;
mod roots;
#[cfg(target_arch = "x86_64")]
mod steps;
