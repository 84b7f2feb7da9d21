//! The public [`Profiler`]: finds the targets, and runs the thread that joins the sampler to the pipeline.

mod builder;
mod callbacks;
mod children;
pub(crate) mod config;
#[cfg(feature = "cli")]
mod counting;
mod cpu_choice;
pub(crate) mod events;
pub(crate) mod explain;
mod follow;
mod gate;
mod go_targets;
mod handle;
mod heap;
mod history;
mod launch;
pub(crate) mod layout;
mod link;
#[cfg(feature = "cli")]
mod native_file;
pub(crate) mod options;
mod pace;
mod placement;
mod plan;
mod preload;
mod repeats;
mod resolve;
#[cfg(feature = "cli")]
mod rotation;
mod scope_clock;
mod series;
mod session;
mod sink;
mod snapshot;
mod spool;
pub(crate) mod targets;
#[cfg(test)]
mod tests;
mod watch;

pub use builder::Builder;
pub use handle::Profiler;
pub use layout::Layout;
#[cfg(feature = "cli")]
pub(crate) use {
    counting::Counting,
    launch::launch_after,
    link::{Link, Shared},
    native_file::NativeFile,
    resolve::find_cgroup,
    rotation::{Rotation, Stretch},
    series::series_names,
    sink::SinkThread,
    snapshot::Snapshot,
};
