//! Decodes the machine code of the build target.

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64;
mod instruction;
mod pattern;
#[cfg(any(not(target_arch = "aarch64"), test))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::SET as NATIVE;
pub use instruction::{Call, Effect, Flow, IndirectJump, Instruction, SCRATCH};
#[cfg(not(target_arch = "aarch64"))]
pub use x86_64::SET as NATIVE;
