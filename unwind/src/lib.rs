//! Registers and stack bytes in, addresses out. Internal to nperf, with no stable API.
//!
//! A [`Walker`] steps from frame to frame by rules that it caches by address. A rule comes from the [`Module`]'s
//! call frame information, or else from its instructions. A walk either shows that it reached the thread's root or
//! says why it did not.

#![forbid(unsafe_code)]

mod arch;
mod calls;
mod cfi;
mod decode;
mod frame;
mod guess;
mod layout;
mod module;
mod ordinary;
mod recover;
mod registers;
mod row;
mod rule;
mod signal;
mod space;
mod state;
mod trace;
mod trail;
mod walk;

pub use calls::{Calls, Verdict};
pub use frame::{Cursor, End, Frame, MAX_FRAMES, Reason};
pub use module::{Data, Module, Section, Sections};
pub use registers::Registers;
pub use space::{AddressSpace, Code, Memory, StackCopy};
pub use walk::{Method, Walker};
