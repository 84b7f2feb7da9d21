//! Why sampling could not start. The caller words the cure.

use std::io;

use crate::event::Event;
use crate::ids::Task;

/// What an event was to be opened on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// nperf's own thread, which tells what the machine allows at all.
    Itself,
    /// A thread of a process.
    Thread(Task),
    /// Whatever runs on this CPU.
    Cpu(u32),
}

/// Why sampling could not start.
#[derive(Debug)]
pub enum Error {
    /// `perf_event_open` failed.
    Open(Subject, io::Error),
    /// Events open, but not the one asked for.
    EventUnavailable(Box<Event>, io::Error),
    /// The event only happens in the kernel, which this user may not sample.
    KernelDenied(Box<Event>),
    /// The events would pass the hard limit on descriptors.
    Descriptors {
        /// About how many it takes.
        needed: u64,
        /// The hard limit.
        limit: u64,
    },
    /// Not even the smallest rings fit in the memory that this user may lock.
    LockedMemory,
    /// Anything else, with what was being done.
    Os(&'static str, io::Error),
}
