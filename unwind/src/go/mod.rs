//! Steps through Go's frames, by the frame sizes in Go's own table.
//!
//! Go code runs on a goroutine's stack. For calls to C, for the vdso and for parts of its runtime, it switches to the
//! thread's own stack, and the kernel's copy then ends at the function that switched. The frame pointer still points
//! into the goroutine's stack, so the kernel's chain of frame pointers has the callers that the copy lacks.

mod chain;
mod rule;
mod step;
mod switch;

pub use chain::GoChainEnd;
pub(crate) use chain::{SkippedFrames, follow};
pub(crate) use rule::{GoRule, Kind, classify};
pub(crate) use step::step;
pub(crate) use switch::stack_switch;
pub use switch::{CallToC, StackSwitch};
