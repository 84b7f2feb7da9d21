//! All that the stages ask of the machine that the targets run on.

mod live;
#[cfg(test)]
pub(crate) mod made_up;
#[cfg(feature = "perf-data")]
mod recorded;
mod roots;
#[cfg(test)]
mod scripted;
mod traits;

#[cfg(feature = "perf-data")]
pub(crate) use recorded::RecordedFiles;
pub(crate) use roots::path_to;
#[cfg(test)]
pub(crate) use scripted::Script;
pub(crate) use traits::{Machine, MappedFile, Memory, Proc, mapped_path};
