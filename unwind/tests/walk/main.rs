//! Replays real stacks through the walker.

mod blocked;
mod damage;
mod process;
mod recording;
mod roots;
#[cfg(target_arch = "x86_64")]
mod steps;
