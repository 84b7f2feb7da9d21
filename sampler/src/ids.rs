//! The kernel's ids for processes, threads and events, and its two kinds of address.

use std::fmt;

/// A process. 0 stands for the idle task, for one outside this PID namespace, or for one that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

impl Pid {
    /// No process in particular.
    pub const NONE: Self = Self(0);

    /// The calling process.
    pub fn own() -> Self {
        Self(std::process::id())
    }

    /// Its main thread, which has the same number.
    pub const fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

/// A thread. 0 means what it does for a [`Pid`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u32);

impl Tid {
    /// No thread in particular.
    pub const NONE: Self = Self(0);
}

impl fmt::Display for Pid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    /// The process.
    pub pid: Pid,
    /// The thread.
    pub tid: Tid,
}

impl Task {
    /// The main thread of a process.
    pub const fn main(pid: Pid) -> Self {
        Self { pid, tid: pid.main_thread() }
    }

    /// Whether it is the main thread of its process.
    pub fn is_main(self) -> bool {
        self.tid == self.pid.main_thread()
    }

    /// False for the id 0, and for -1, which the kernel gives a task that has been reaped.
    pub fn is_real(self) -> bool {
        self.pid.0.cast_signed() > 0 && self.tid.0.cast_signed() > 0
    }
}

/// An open event. Its inherited copies have the same id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(pub u64);

/// An address in a process's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessAddress(pub u64);

/// An address in the running kernel. These are secret, so no profile may hold one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelAddress(pub u64);
