//! The kernel's records in typed form.

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use crate::ids::{EventId, KernelAddress, ProcessAddress, Task};
use crate::time::Time;

/// Something that happened to a thread. What its event does not report is 0.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// When it happened.
    pub time: Time,
    /// The thread.
    pub task: Task,
    /// Where it happened.
    pub cpu: Option<u32>,
    /// The event that wrote it.
    pub event: EventId,
    /// What happened.
    pub body: Body<'a>,
}

/// What a [`Record`] says.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// The thread was sampled.
    Sample(Sample<'a>),
    /// The process mapped code.
    Mmap(Mmap<'a>),
    /// The kernel or one of its modules has its code here. Only perf writes these.
    KernelMmap(Mmap<'a>),
    /// The thread has a new name.
    Comm {
        /// At most 15 bytes, of any kind.
        name: &'a [u8],
        /// The process began another program.
        exec: bool,
    },
    /// The thread is new, and its process too unless that is the parent's.
    Fork {
        /// The thread that started it.
        parent: Task,
    },
    /// The thread is ending.
    Exit,
    /// The thread got a CPU.
    SwitchIn,
    /// The thread left its CPU.
    SwitchOut {
        /// It was still runnable.
        preempted: bool,
    },
    /// The ring was full, and that many records of any kind were dropped.
    Lost(u64),
    /// That many of the event's samples were dropped by the hardware, or in all, as perf notes at its end.
    LostSamples(u64),
    /// The kernel paused the event until its next tick.
    Throttle,
    /// A kind that nperf has no use for, or does not know.
    Other,
}

/// A thread's state at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    /// Where it was executing. `in_kernel` says which kind of address this is.
    pub ip: u64,
    /// Whether it was executing in the kernel.
    pub in_kernel: bool,
    /// How much of the event the sample stands for, unless the period is fixed.
    pub period: Option<u64>,
    /// The kernel's own walk: addresses, leaf first, with `PERF_CONTEXT_*` markers.
    pub chain: &'a [u8],
    /// A tracepoint's fields, if they were asked for.
    pub raw: &'a [u8],
    /// Which registers `registers` holds.
    pub register_mask: u64,
    /// The user registers. Empty for a kernel thread or 32-bit code.
    pub registers: &'a [u8],
    /// The user stack, from the stack pointer up.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    /// Where it was executing, if that was in user code.
    pub fn user_ip(&self) -> Option<ProcessAddress> {
        (!self.in_kernel).then_some(ProcessAddress(self.ip))
    }

    /// Where it was executing, if that was in the kernel.
    pub fn kernel_ip(&self) -> Option<KernelAddress> {
        self.in_kernel.then_some(KernelAddress(self.ip))
    }

    /// The kernel's frames, leaf first. All but the first are return addresses.
    pub fn kernel_chain(&self) -> impl Iterator<Item = KernelAddress> {
        self.chain_in(PERF_CONTEXT_KERNEL).map(KernelAddress)
    }

    /// The user frames that the kernel found by frame pointers, leaf first, if it was asked to.
    pub fn user_chain(&self) -> impl Iterator<Item = ProcessAddress> {
        self.chain_in(PERF_CONTEXT_USER).map(ProcessAddress)
    }

    /// The addresses between the marker `context` and the next marker.
    fn chain_in(&self, context: u64) -> impl Iterator<Item = u64> {
        let words = self.chain.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        words.skip_while(move |&word| word != context).skip(1).take_while(|&word| word < PERF_CONTEXT_MAX)
    }
}

/// What tells a mapped file from another one at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Copy)]
pub enum FileIdentity<'a> {
    /// The id in its ELF note.
    BuildId(&'a [u8]),
    /// Its inode number, which is 0 for anonymous memory.
    Inode(u64),
}

/// A range of executable memory.
#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    /// Its first address.
    pub start: ProcessAddress,
    /// Its length in bytes.
    pub len: u64,
    /// Where in the file it starts.
    pub offset: u64,
    /// Which file.
    pub identity: FileIdentity<'a>,
    /// Tells the file from an earlier one with the same inode number; 0 if that is not known.
    pub generation: u64,
    /// As the process sees it. Anonymous memory has `//anon`, a name in brackets or nothing.
    pub path: &'a [u8],
}

impl Mmap<'_> {
    /// The address just past it.
    pub fn end(&self) -> ProcessAddress {
        ProcessAddress(self.start.0.saturating_add(self.len))
    }
}
