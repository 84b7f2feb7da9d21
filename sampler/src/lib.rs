//! Kernel events in, typed records out.
//!
//! A [`Sampler`] opens perf events on a [`Scope`], and its drain thread hands over what the kernel wrote as
//! [`Batch`]es of [`Record`]s in time order. This crate is internal to nperf and has no stable API.

mod choice;
mod config;
mod copy;
mod counter;
mod cover;
mod drain;
mod error;
mod event;
mod events;
mod fd;
mod fields;
mod ids;
mod layout;
mod members;
mod poller;
pub mod procfs;
mod record;
mod ring;
mod sampled;
mod sampler;
mod scope;
mod sizes;
mod survey;
pub mod sys;
mod thread;
mod time;
mod tops;
mod waking;

pub use choice::{Choice, EventLayout, Reason};
pub use config::{Config, Granted, Role, Switches};
pub use counter::{Counter, Inheritance, Place, Places, Reading};
pub use drain::{Batch, Pace, Waker};
pub use error::{Error, Subject};
pub use event::{Coverage, Event, EventKind, EventText, Pmu, Pmus, SyntaxError, Term, TermError, Tracefs};
pub use fields::{Fields, RawRecord, RecordHeader};
pub use ids::{EventId, KernelAddress, Pid, ProcessAddress, Task, Tid};
pub use layout::Layout;
pub use record::{Body, FileIdentity, Mmap, Record, Sample};
pub use sampled::{Rate, Sampled};
pub use sampler::Sampler;
pub use scope::Scope;
pub use thread::{THREAD_PREFIX, is_profiler_thread, spawn_thread};
pub use time::{Time, nanoseconds};
pub use waking::{Wake, WakeContext, Waking};
