//! Replays real and hand-made stacks through the walker.

mod allocations;
// On aarch64 the caller of a leaf is in a register that /proc does not tell.
#[cfg(target_arch = "x86_64")]
mod blocked;
mod damage;
mod handmade;
mod process;
mod recording;
mod roots;
// The fixture steps itself with x86-64's trap flag.
#[cfg(target_arch = "x86_64")]
mod steps;
#[allow(dead_code, reason = "shared with the unit tests and the benchmark")]
mod tables;
