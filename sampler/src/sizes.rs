//! Picks the size of the rings and of the stack copy.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::config::{Config, Granted, Role, Switches};
use crate::event::EventKind;
use crate::scope::Scope;
use crate::{procfs, sys};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A record's length has 16 bits.
const MAX_STACK_BYTES: usize = 65_528;
/// The least that is copied at a high rate, and the least when the rings are small.
const LEAST_FAST_COPY: usize = 16 * KIB;
/// A tracepoint is most often far rarer than it could be, and its stack is gone before it can be stitched.
const LEAST_TRACEPOINT_COPY: usize = 32 * KIB;
/// However many events there are, a CPU has no time for more samples a second.
const MOST_SAMPLES_PER_SECOND: usize = 100_000;
const LEAST_COPY: usize = 4 * KIB;
/// The target pays for the kernel's copy, at about 4 GB/s. This many bytes a second cost it at most 6% of its time.
const COPY_RATE: usize = 240_000_000;

const SMALLEST_RING: usize = 16 * KIB;
const LARGEST_RING: usize = 32 * MIB;
const ALL_RINGS: usize = 512 * MIB;
/// What the rings may take just to wake the drain less often.
const ALL_RINGS_LEFT_ON: usize = 64 * MIB;
/// However many threads there are, each gets this much if it may be locked.
const USUAL_LEAST_THREAD_RING: usize = 128 * KIB;
/// The rings of threads may take this much together, even on few CPUs.
const LEAST_FOR_ALL_THREADS: usize = 64 * MIB;

/// What some events write to the ring of a busy thread or CPU.
#[derive(Clone, Copy)]
struct Load {
    samples_per_second: usize,
    stack_bytes: usize,
}

impl Load {
    fn new(samples_per_second: usize, has_tracepoint: bool, asked_stack_bytes: Option<usize>) -> Self {
        let least = if has_tracepoint { LEAST_TRACEPOINT_COPY } else { LEAST_FAST_COPY };
        let stack_bytes = match asked_stack_bytes {
            Some(asked) => asked.next_multiple_of(8).clamp(8, MAX_STACK_BYTES),
            None => (COPY_RATE / samples_per_second.max(1) / 8 * 8).clamp(least, MAX_STACK_BYTES),
        };
        Self { samples_per_second, stack_bytes }
    }

    fn bytes_per_second(self) -> usize {
        self.stack_bytes * self.samples_per_second
    }
}

/// The sizes that follow from what a busy thread or CPU writes to its ring.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    main: Load,
    further: Load,
    asked_stack_bytes: Option<usize>,
    asked_ring_bytes: Option<usize>,
    has_switches: bool,
    is_left_on: bool,
    cpus: usize,
}

impl Sizes {
    pub fn new(config: &Config, granted: &Granted, cpus: usize) -> Self {
        let has_switches = config.switches != Switches::Off;
        // The records of a storm of switches take about as much room as the samples.
        let main_rate = if has_switches { 2 } else { 1 } * granted.main.expected_frequency() as usize;
        let further_rate: usize = granted.further.iter().map(|further| further.expected_frequency() as usize).sum();
        let further_has_tracepoint = granted.further.iter().any(|further| further.event.kind == EventKind::Tracepoint);
        Self {
            main: Load::new(main_rate, granted.main.event.kind == EventKind::Tracepoint, config.stack_bytes),
            further: Load::new(further_rate.min(MOST_SAMPLES_PER_SECOND), further_has_tracepoint, config.stack_bytes),
            asked_stack_bytes: config.stack_bytes,
            asked_ring_bytes: config.ring_bytes,
            has_switches,
            is_left_on: config.is_left_on,
            cpus,
        }
    }

    fn bytes_in(self, milliseconds: usize) -> usize {
        (self.main.bytes_per_second() + self.further.bytes_per_second()) * milliseconds / 1000
    }

    /// Each wake finds cold caches, so a ring holds 50 ms of samples, or 100 ms where that takes little memory.
    pub fn wanted_cpu_ring(self) -> usize {
        let mut floor = if self.has_switches { 4 * MIB } else { MIB };
        if self.is_left_on && lockable_bytes(self.cpus) == usize::MAX {
            floor = (ALL_RINGS_LEFT_ON / self.cpus.next_power_of_two()).clamp(floor, 8 * MIB);
        }
        let size = self.bytes_in(50).max(self.bytes_in(100).clamp(floor, 8 * MIB));
        let ceiling = (ALL_RINGS / self.cpus.next_power_of_two()).clamp(512 * KIB, LARGEST_RING);
        self.asked_ring_bytes.unwrap_or(size.next_power_of_two().min(ceiling)).next_power_of_two().max(smallest_ring())
    }

    /// Threads cannot write more together than the CPUs can, so many of them share what the CPUs would have had.
    pub fn wanted_thread_ring(self, scope: &Scope, threads: usize) -> usize {
        let for_a_cpu = self.wanted_cpu_ring();
        if self.asked_ring_bytes.is_some() {
            return for_a_cpu;
        }
        let share = (for_a_cpu * self.cpus).max(LEAST_FOR_ALL_THREADS) / expected_threads(scope, threads);
        power_of_two_within(share).max(USUAL_LEAST_THREAD_RING).min(for_a_cpu)
    }

    /// The same, as far as this user may lock it.
    pub fn thread_ring(self, scope: &Scope, threads: usize) -> usize {
        let share = lockable_bytes(self.cpus) / expected_threads(scope, threads);
        // A ring also has a control page.
        power_of_two_within(share.saturating_sub(sys::page_size())).min(self.wanted_thread_ring(scope, threads))
    }

    /// A small ring still has to hold 8 ms of samples, and at least 16 of them, or 8 at a low rate. A size that was asked
    /// for may take a quarter of it.
    pub fn stack_copy(self, role: Role, ring_bytes: usize) -> usize {
        const LOW_RATE: usize = 250;
        let load = if matches!(role, Role::Further(_)) { self.further } else { self.main };
        let least_held = if load.samples_per_second <= LOW_RATE { 8 } else { 16 };
        let samples_held = (load.samples_per_second * 8 / 1000).max(least_held).next_power_of_two();
        let largest = match self.asked_stack_bytes {
            Some(_) => ring_bytes / 4,
            None => (ring_bytes / samples_held).max(LEAST_COPY),
        };
        load.stack_bytes.min(largest)
    }

    /// How full a ring is when the drain is woken. If it can, that leaves room for the drain to be 30 ms late.
    pub fn watermark(self, ring_bytes: usize) -> usize {
        ring_bytes.saturating_sub(self.bytes_in(30)).clamp(ring_bytes / 4, ring_bytes / 2)
    }
}

pub(crate) fn smallest_ring() -> usize {
    SMALLEST_RING.max(sys::page_size())
}

/// A process may start more threads, so room is left for some.
fn expected_threads(scope: &Scope, threads: usize) -> usize {
    const LEAST_ROOM: usize = 7;
    let room = if scope.processes().is_empty() { 0 } else { (threads / 50).max(LEAST_ROOM) };
    (threads + room).max(1)
}

fn power_of_two_within(bytes: usize) -> usize {
    bytes.checked_ilog2().map_or(0, |exponent| 1 << exponent)
}

/// What this user may lock for rings, if no other profiler has taken any of it.
fn lockable_bytes(cpus: usize) -> usize {
    let has_capability = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    if has_capability || procfs::sysctl("perf_event_paranoid") == Some(-1) {
        return usize::MAX;
    }
    let for_each_cpu = procfs::sysctl("perf_event_mlock_kb").unwrap_or(0).max(0) as usize;
    let limit = getrlimit(Resource::Memlock).current.map_or(usize::MAX, |limit| limit as usize);
    for_each_cpu.saturating_mul(KIB * cpus).saturating_add(limit)
}
