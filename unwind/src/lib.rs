//! Registers and stack bytes in, addresses out. Internal to nperf, with no stable API.
//!
//! A [`Walker`] steps from frame to frame. The first time that it meets an address, it decides how to step out of the
//! code there, by the [`Module`]'s call frame information or else by its instructions. framehop makes the steps through
//! ordinary frames, this crate makes the others, and [`StepCounts`] tells how many each made. A walk either shows that
//! it reached the thread's root or says why it did not.

#![forbid(unsafe_code)]

mod arch;
mod augmentation;
mod calls;
mod cfi;
mod chain;
mod counts;
mod decode;
mod fiber;
mod frame;
mod go;
mod guess;
mod layout;
mod memory;
mod module;
mod ordinary;
mod previous;
mod recover;
mod registers;
mod row;
mod rule;
mod section;
mod signal;
mod space;
mod state;
#[cfg(test)]
#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../tests/walk/tables.rs"]
mod test_tables;
mod trace;
mod walk;

pub use calls::{Calls, Verdict};
pub use chain::{Chain, ChainEnd};
pub use counts::StepCounts;
pub use frame::{Cursor, End, Frame, MAX_FRAMES, Reason};
pub use go::{CallToC, GoChainEnd, StackSwitch};
pub use memory::{Memory, StackCopy};
pub use module::{GoFunction, Module, Sections};
pub use registers::Registers;
pub use section::{Data, Section};
pub use space::{AddressSpace, Code, function_start};
pub use walk::{Method, Walker};
