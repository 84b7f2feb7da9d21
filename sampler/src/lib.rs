//! Kernel events in, typed records out.
//!
//! A [`Sampler`] opens perf events on a [`Scope`], and its drain thread hands over what the kernel wrote as
//! [`Batch`]es of [`Record`]s in time order. This crate is internal to nperf and has no stable API.

mod attach;
mod config;
mod drain;
mod error;
mod event;
mod fd;
mod guards;
pub mod procfs;
mod record;
mod ring;
mod sampler;
pub mod sys;
mod thread;
mod tops;

pub use attach::{Role, Scope, Task};
pub use config::{Config, Granted, Rate};
pub use drain::{Batch, Pace, Waker};
pub use error::{Error, Subject};
pub use event::{Event, EventKind};
pub use record::{Body, FileIdentity, Layout, Mmap, Record, Sample};
pub use sampler::Sampler;
pub use thread::{THREAD_PREFIX, spawn_thread};
