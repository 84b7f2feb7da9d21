//! What all layouts do to open an event and to map a ring.

use std::io;
use std::sync::Arc;

use perf_event_open_sys::bindings::perf_event_attr;

use super::set::{EventSet, Reach};
use crate::config::{Granted, Role, dummy};
use crate::error::{Error, Subject};
use crate::event::CorePmus;
use crate::fd::{EventFd, Follow};
use crate::ids::{EventId, Task};
use crate::procfs;
use crate::ring::Ring;
use crate::sizes::{Sizes, smallest_ring};

/// The event that owns a CPU's ring.
pub(super) struct CpuOutput {
    pub cpu: u32,
    owner: Arc<EventFd>,
}

pub(crate) struct Opener {
    pub granted: Granted,
    pub events: EventSet,
    /// The rings that the drain has yet to get.
    pub new_rings: Vec<Ring>,
    pub(super) sizes: Sizes,
    pmus: CorePmus,
}

impl Opener {
    pub fn new(granted: Granted, sizes: Sizes, events: EventSet) -> Self {
        let pmus = if granted.events().any(|sampled| sampled.event.is_hardware()) {
            CorePmus::read()
        } else {
            CorePmus::default()
        };
        Self { granted, events, new_rings: Vec::new(), sizes, pmus }
    }

    pub(super) fn set_ring_size(&mut self, bytes: usize, wanted_bytes: usize) {
        self.granted.ring_bytes = bytes;
        self.granted.wanted_ring_bytes = wanted_bytes;
        self.granted.stack_bytes = self.sizes.stack_copy(Role::Main, bytes);
        self.granted.further_stack_bytes = self.sizes.stack_copy(Role::Further(1), bytes);
    }

    /// Maps a ring for each CPU, as large as wanted or else as fits.
    /// The calling thread must outlive them, since they are closed when their owner exits.
    pub(super) fn map_cpu_rings(&mut self, cpus: &[u32]) -> Result<Vec<CpuOutput>, Error> {
        let wanted = self.sizes.wanted_cpu_ring();
        let (rings, size) = with_largest_ring(wanted, |size| {
            let mut attr = dummy();
            self.set_watermark(&mut attr, size);
            let mut rings = Vec::new();
            for &cpu in cpus {
                let owner = EventFd::open(&attr, Follow::CallingThread, Some(cpu));
                rings.push(map_ring(owner.map_err(|cause| Error::Open(Subject::Itself, cause))?, size)?);
            }
            Ok(rings)
        })?;
        self.set_ring_size(size, wanted);
        let outputs =
            cpus.iter().zip(&rings).map(|(&cpu, ring)| CpuOutput { cpu, owner: ring.owner.clone() }).collect();
        self.new_rings.extend(rings);
        Ok(outputs)
    }

    /// The event that owns a ring decides when the drain is woken.
    pub(super) fn set_watermark(&self, attr: &mut perf_event_attr, ring_bytes: usize) {
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = self.sizes.watermark(ring_bytes) as u32;
    }

    /// The events that a CPU needs. One of a certain kind of core is left out on the others, where a tracker then stands
    /// in for the main one.
    pub(super) fn roles_on(&self, cpu: u32) -> Vec<Role> {
        let mut roles = self.granted.roles();
        roles.retain(|&role| self.granted.sampled(role).is_none_or(|sampled| sampled.event.opens_on(cpu)));
        if !roles.contains(&Role::Main) {
            roles.push(Role::Tracker);
        }
        roles
    }

    /// Opens an event that counts on one CPU, and writes to that CPU's ring.
    pub(super) fn open_on_cpu(
        &mut self,
        attr: perf_event_attr,
        role: Role,
        follow: Follow<'_>,
        output: &CpuOutput,
    ) -> io::Result<EventId> {
        let cpu = output.cpu;
        let is_hardware = self.granted.sampled(role).is_some_and(|sampled| sampled.event.is_hardware());
        let pmu = if is_hardware { self.pmus.config_bits(cpu) } else { 0 };
        let fd = match EventFd::open(&perf_event_attr { config: attr.config | pmu, ..attr }, follow, Some(cpu)) {
            // Arm's PMUs on older kernels refuse to be named, and are picked by the CPU instead.
            Err(_) if pmu != 0 => EventFd::open(&attr, follow, Some(cpu))?,
            opened => opened?,
        };
        fd.redirect(&output.owner)?;
        self.events.add(Arc::new(fd), role, Reach::Cpu(cpu))
    }
}

/// Tries `open` with rings of `size`, and of half that for as long as too little memory may be locked.
pub(super) fn with_largest_ring<T>(
    mut size: usize,
    mut open: impl FnMut(usize) -> Result<T, Error>,
) -> Result<(T, usize), Error> {
    loop {
        match open(size) {
            Err(Error::LockedMemory) if size > smallest_ring() => size /= 2,
            outcome => return Ok((outcome?, size)),
        }
    }
}

pub(super) fn map_ring(owner: EventFd, size: usize) -> Result<Ring, Error> {
    Ring::map(owner, size).map_err(|cause| match cause.raw_os_error() {
        Some(libc::EPERM | libc::ENOMEM) => Error::LockedMemory,
        _ => Error::Os("map a ring", cause),
    })
}

/// Turns the outcome of opening a thread's events into whether the thread was still there.
pub(super) fn was_there(task: Task, outcome: Result<(), Error>) -> Result<bool, Error> {
    match outcome {
        Ok(()) => Ok(true),
        Err(Error::Open(_, cause)) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(false),
        // A thread that is exiting has lost its memory, and with that its owner's right to it.
        Err(_) if procfs::stat(task).is_none_or(|stat| stat.is_exiting()) => Ok(false),
        Err(error) => Err(error),
    }
}
