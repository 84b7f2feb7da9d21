//! What to sample, what this machine and user allow of it, and the event attributes that follow.

use std::io;

use perf_event_open_sys::bindings::*;

use crate::fd::{EventFd, Follow};
use crate::ring::Ring;
use crate::{Error, Event, EventKind, Layout, Role, Subject, procfs, sys};

/// How often to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// That many times for each second that a thread runs.
    Frequency(u64),
    /// Once in that many events, or nanoseconds for a clock.
    Period(u64),
}

/// What to sample.
#[derive(Clone, Debug)]
pub struct Config {
    /// The event.
    pub event: Event,
    /// The rate, which is not 0.
    pub rate: Rate,
    /// Which user registers a sample holds.
    pub register_mask: u64,
    /// Bytes of stack to copy; by default as many as the rate and the rings allow.
    pub stack_bytes: Option<usize>,
    /// The size of each CPU's ring; by default it follows from the rate.
    pub ring_bytes: Option<usize>,
    /// Report context switches, and sample them if the kernel may be sampled.
    pub switches: bool,
}

/// What a [`Config`] comes to on this machine, for this user.
#[derive(Clone, Debug)]
pub struct Granted {
    /// The event, less the kernel if that is denied.
    pub event: Event,
    /// The rate, within the kernel's maximum.
    pub rate: Rate,
    /// The kernel's maximum frequency, if the rate had to come down to it.
    pub clamped_to: Option<u64>,
    /// Whether this user may sample the kernel.
    pub may_sample_kernel: bool,
    /// Bytes of stack in a sample, at most.
    pub stack_bytes: usize,
    /// The size of each CPU's ring.
    pub ring_bytes: usize,
    /// The size that it would have had with enough lockable memory.
    pub wanted_ring_bytes: usize,
    /// What samples hold.
    pub layout: Layout,
    /// Each event counts the records that it lost (Linux 6.0).
    pub counts_loss: bool,
    /// The event that keeps a thread's sampling period its own passes to new threads (Linux 6.12).
    pub inherits_guards: bool,
    /// Events can pass to new threads without passing to new processes (Linux 5.13).
    pub(crate) inherits_by_thread: bool,
    /// Mappings come with their build id (Linux 5.12).
    pub(crate) reports_build_ids: bool,
}

/// A record's length has 16 bits.
const MAX_STACK_BYTES: usize = 65_528;
/// The target pays for the kernel's copy, at about 4 GB/s. This many bytes a second cost it at most 6% of its time.
const COPY_RATE: usize = 240_000_000;
const KIB: usize = 1024;
const SECOND: u64 = 1_000_000_000;

/// A disabled event that counts nothing. A ring takes one clock, so all events get theirs from here.
pub(crate) fn dummy() -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_DUMMY.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// The kernel never swaps the events of a thread that has an inherited one whose samples would state its count.
pub(crate) fn make_inherited_guard(attr: &mut perf_event_attr) {
    attr.sample_type = (PERF_SAMPLE_READ | PERF_SAMPLE_TID).into();
    attr.set_inherit(1);
}

/// Whether the kernel takes a dummy event with this change.
fn probe(change: impl FnOnce(&mut perf_event_attr)) -> io::Result<()> {
    let mut attr = dummy();
    change(&mut attr);
    EventFd::open(&attr, Follow::CallingThread, None).map(drop)
}

impl Config {
    /// Asks the kernel what it allows, and whether the event opens. The rings are not sized yet.
    pub fn negotiate(&self) -> Result<Granted, Error> {
        probe(|_| ()).map_err(|cause| Error::Open(Subject::Itself, cause))?;
        let may_sample_kernel = probe(|attr| attr.set_exclude_kernel(0)).is_ok();
        let event = Event { kernel: self.event.kernel && may_sample_kernel, ..self.event.clone() };
        if event.needs_kernel() && !may_sample_kernel {
            return Err(Error::KernelDenied);
        }
        let limit = procfs::sysctl("perf_event_max_sample_rate").map_or(100_000, |limit| limit.max(1) as u64);
        let too_fast = match self.rate {
            Rate::Frequency(hertz) => hertz > limit,
            Rate::Period(period) => event.kind == EventKind::Clock && period < SECOND / limit,
        };
        let rate = if too_fast { Rate::Frequency(limit) } else { self.rate };
        // Asked for its period, a software event with a fixed one is sampled every time that it happens.
        let has_period = event.kind == EventKind::Clock || matches!(rate, Rate::Frequency(_));
        let granted = Granted {
            event,
            rate,
            clamped_to: too_fast.then_some(limit),
            may_sample_kernel,
            stack_bytes: 0,
            ring_bytes: 0,
            wanted_ring_bytes: 0,
            layout: Layout { has_period, register_mask: self.register_mask },
            counts_loss: probe(|attr| attr.read_format = PERF_FORMAT_LOST.into()).is_ok(),
            inherits_guards: probe(make_inherited_guard).is_ok(),
            inherits_by_thread: probe(|attr| {
                attr.set_inherit(1);
                attr.set_inherit_thread(1);
            })
            .is_ok(),
            reports_build_ids: probe(|attr| attr.set_build_id(1)).is_ok(),
        };
        EventFd::open(&granted.attr(Role::Main, 0), Follow::CallingThread, None).map_err(Error::EventUnavailable)?;
        Ok(granted)
    }

    /// Maps a ring for each CPU, as large as wanted or else as fits, and picks the size of the stack copy.
    /// The calling thread must outlive the rings: once their owner exits, they poll as ready for ever.
    pub(crate) fn map_rings(&self, granted: &mut Granted, cpus: &[u32]) -> Result<Vec<Ring>, Error> {
        let hertz = granted.expected_frequency() as usize * if self.switches { 2 } else { 1 };
        let best_copy = (COPY_RATE / hertz / 8 * 8).clamp(16 * KIB, MAX_STACK_BYTES);
        let copy = self.stack_bytes.map_or(best_copy, |bytes| bytes.next_multiple_of(8).clamp(8, MAX_STACK_BYTES));
        // Each wake finds cold caches, so a ring holds 50 ms of samples, or 100 ms where that takes little memory.
        // The whole machine's take at most 512 MiB.
        let largest = (512 * KIB * KIB / cpus.len().next_power_of_two()).clamp(512 * KIB, 32 * KIB * KIB);
        let bytes_in = |milliseconds: usize| copy * hertz * milliseconds / 1000;
        let least = bytes_in(100).clamp(if self.switches { 4 * KIB * KIB } else { KIB * KIB }, 8 * KIB * KIB);
        let by_rate = bytes_in(50).max(least).next_power_of_two().min(largest);
        let smallest = (16 * KIB).max(sys::page_size());
        granted.wanted_ring_bytes = self.ring_bytes.unwrap_or(by_rate).next_power_of_two().max(smallest);

        let mut size = granted.wanted_ring_bytes;
        let rings = loop {
            let mut attr = dummy();
            // If it can, the wake leaves room for the drain to be kept off a CPU for 30 ms.
            attr.set_watermark(1);
            attr.__bindgen_anon_2.wakeup_watermark = size.saturating_sub(bytes_in(30)).clamp(size / 4, size / 2) as u32;
            let owner = |&cpu| EventFd::open(&attr, Follow::CallingThread, Some(cpu));
            let owners: Vec<_> = cpus
                .iter()
                .map(owner)
                .collect::<Result<_, _>>()
                .map_err(|cause| Error::Open(Subject::Itself, cause))?;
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
        // A small ring still has to hold 16 samples and 8 ms of them; with a size that was asked for, 2 samples.
        granted.stack_bytes = match self.stack_bytes {
            Some(_) => copy.min(size / 4),
            None => copy.min((size / (hertz / 125).max(16).next_power_of_two()).max(4 * KIB)),
        };
        Ok(rings)
    }
}

impl Granted {
    /// The weight of each sample, unless the kernel varies it to keep up a frequency.
    pub fn fixed_period(&self) -> Option<u64> {
        match self.rate {
            Rate::Period(period) => Some(period),
            Rate::Frequency(hertz) => (self.event.kind == EventKind::Clock).then_some(SECOND / hertz),
        }
    }

    /// Samples a second on a busy CPU. For a period of events it is a guess, on the high side.
    pub fn expected_frequency(&self) -> u64 {
        match self.rate {
            Rate::Frequency(hertz) => hertz,
            Rate::Period(period) if self.event.kind == EventKind::Clock => (SECOND / period).max(1),
            Rate::Period(_) => 40_000,
        }
    }

    /// The attributes of an event in that role, as yet without inheritance.
    pub(crate) fn attr(&self, role: Role, threads: usize) -> perf_event_attr {
        let mut attr = dummy();
        attr.sample_type = self.layout.sample_type();
        attr.sample_regs_user = self.layout.register_mask;
        attr.sample_stack_user = self.stack_bytes as u32;
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_user(1);
        attr.set_exclude_callchain_kernel((!self.event.kernel).into());
        match role {
            Role::Main => {
                (attr.type_, attr.config) = (self.event.type_(), self.event.config);
                attr.set_exclude_user((!self.event.user).into());
                attr.set_exclude_kernel((!self.event.kernel).into());
                attr.read_format = if self.counts_loss { PERF_FORMAT_LOST.into() } else { 0 };
                match self.fixed_period() {
                    Some(period) => attr.__bindgen_anon_1.sample_period = period,
                    None => set_frequency(&mut attr, self.expected_frequency()),
                }
            }
            Role::SwitchStacks => {
                attr.config = PERF_COUNT_SW_CONTEXT_SWITCHES.into();
                attr.set_exclude_kernel(0);
                // The kernel thins out each thread's switches by itself, so many threads get a lower rate each.
                let hertz = (8000 / threads.max(1) as u64).clamp(20, 1000);
                set_frequency(&mut attr, hertz.min(self.expected_frequency()));
            }
            Role::Switches => attr.set_context_switch(1),
            Role::Tracker => {}
        }
        if matches!(role, Role::Main | Role::Tracker) {
            attr.set_mmap(1);
            attr.set_mmap2(1);
            attr.set_build_id(self.reports_build_ids.into());
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_task(1);
        }
        attr
    }
}

fn set_frequency(attr: &mut perf_event_attr, hertz: u64) {
    attr.set_freq(1);
    attr.__bindgen_anon_1.sample_freq = hertz;
}
