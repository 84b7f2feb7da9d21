//! What can be sampled or counted, and where its name comes from: perf's own list, sysfs or tracefs.

mod description;
mod files;
mod format;
mod pmu;
mod pmus;
mod syntax;
mod tracefs;

pub use description::{Coverage, Event, EventKind};
pub use pmu::{Pmu, TermError};
pub(crate) use pmus::CorePmus;
pub use pmus::Pmus;
pub use syntax::{EventText, SyntaxError, Term};
pub use tracefs::Tracefs;
