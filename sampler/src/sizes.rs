//! Picks the size of the rings and of the stack copy, and maps the rings.

use std::io;

use crate::config::{Config, Granted, Switches, dummy};
use crate::error::{Error, Subject};
use crate::fd::{EventFd, Follow};
use crate::ring::Ring;
use crate::sys;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A record's length has 16 bits.
const MAX_STACK_BYTES: usize = 65_528;
/// The least that is copied at a high rate, and the least when the rings are small.
const LEAST_FAST_COPY: usize = 16 * KIB;
const LEAST_COPY: usize = 4 * KIB;
/// The target pays for the kernel's copy, at about 4 GB/s. This many bytes a second cost it at most 6% of its time.
const COPY_RATE: usize = 240_000_000;

const SMALLEST_RING: usize = 16 * KIB;
const LARGEST_RING: usize = 32 * MIB;
const ALL_RINGS: usize = 512 * MIB;

/// What a busy CPU writes to its ring.
#[derive(Clone, Copy)]
struct Flow {
    samples_per_second: usize,
    stack_bytes: usize,
}

impl Flow {
    fn of(config: &Config, granted: &Granted) -> Self {
        // The records of a storm of switches take about as much room as the samples.
        let factor = if config.switches == Switches::Off { 1 } else { 2 };
        let samples_per_second = factor * granted.expected_frequency() as usize;
        let stack_bytes = match config.stack_bytes {
            Some(asked) => asked.next_multiple_of(8).clamp(8, MAX_STACK_BYTES),
            None => (COPY_RATE / samples_per_second / 8 * 8).clamp(LEAST_FAST_COPY, MAX_STACK_BYTES),
        };
        Self { samples_per_second, stack_bytes }
    }

    fn bytes_in(self, milliseconds: usize) -> usize {
        self.stack_bytes * self.samples_per_second * milliseconds / 1000
    }
}

/// Maps a ring for each CPU, as large as wanted or else as fits, and notes the sizes in `granted`.
/// The calling thread must outlive the rings: once their owner exits, they poll as ready for ever.
pub(crate) fn map_rings(config: &Config, granted: &mut Granted, cpus: &[u32]) -> Result<Vec<Ring>, Error> {
    let flow = Flow::of(config, granted);
    let smallest = SMALLEST_RING.max(sys::page_size());
    let wanted = config.ring_bytes.unwrap_or_else(|| ring_size_for(flow, config, cpus.len()));
    granted.wanted_ring_bytes = wanted.next_power_of_two().max(smallest);

    let mut size = granted.wanted_ring_bytes;
    let rings = loop {
        let owners = open_owners(flow, size, cpus).map_err(|cause| Error::Open(Subject::Itself, cause))?;
        match owners.into_iter().map(|owner| Ring::map(owner, size)).collect() {
            Ok(rings) => break rings,
            Err(cause) if !matches!(cause.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                return Err(Error::Os("map a ring", cause));
            }
            Err(_) if size <= smallest => return Err(Error::LockedMemory),
            Err(_) => size /= 2,
        }
    };
    granted.ring_bytes = size;
    granted.stack_bytes = flow.stack_bytes.min(largest_copy(flow, config, size));
    Ok(rings)
}

/// Each wake finds cold caches, so a ring holds 50 ms of samples, or 100 ms where that takes little memory.
fn ring_size_for(flow: Flow, config: &Config, cpus: usize) -> usize {
    let floor = if config.switches == Switches::Off { MIB } else { 4 * MIB };
    let size = flow.bytes_in(50).max(flow.bytes_in(100).clamp(floor, 8 * MIB));
    let ceiling = (ALL_RINGS / cpus.next_power_of_two()).clamp(512 * KIB, LARGEST_RING);
    size.next_power_of_two().min(ceiling)
}

/// A small ring still has to hold 16 samples, and 8 ms of them. A size that was asked for may take a quarter of it.
fn largest_copy(flow: Flow, config: &Config, ring_bytes: usize) -> usize {
    if config.stack_bytes.is_some() {
        return ring_bytes / 4;
    }
    let samples_held = (flow.samples_per_second * 8 / 1000).max(16).next_power_of_two();
    (ring_bytes / samples_held).max(LEAST_COPY)
}

/// Opens the events that are to own the rings. They decide when the drain is woken.
fn open_owners(flow: Flow, ring_bytes: usize, cpus: &[u32]) -> io::Result<Vec<EventFd>> {
    // If it can, the wake leaves room for the drain to be kept off a CPU for 30 ms.
    let watermark = ring_bytes.saturating_sub(flow.bytes_in(30)).clamp(ring_bytes / 4, ring_bytes / 2);
    let mut attr = dummy();
    attr.set_watermark(1);
    attr.__bindgen_anon_2.wakeup_watermark = watermark as u32;
    cpus.iter().map(|&cpu| EventFd::open(&attr, Follow::CallingThread, Some(cpu))).collect()
}
