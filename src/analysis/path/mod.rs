//! The critical path of a span's instance or of a thread: each wait is replaced by what the thread that ended it did.
//!
//! `threads` loads what each thread did, `walk` follows the waits through it, and `stacks` and `causes` show the result.

#[cfg(feature = "cli")]
pub(crate) mod causes;
mod infer;
mod pieces;
#[cfg(feature = "cli")]
pub(crate) mod pools;
mod sleeps;
mod sorted;
mod stacks;
#[cfg(feature = "cli")]
pub(crate) mod stays;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod threads;
mod walk;

#[cfg(feature = "cli")]
pub(crate) use pieces::{Doubt, Path};
pub(crate) use stacks::Shown;
pub(crate) use threads::{MARGIN, Threads};
pub(crate) use walk::Walker;
