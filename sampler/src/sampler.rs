//! Joins the events, their rings and the drain.

use crate::attach::{Attached, Attacher, Scope};
use crate::config::{Config, Granted, Role};
use crate::drain::{Batch, Drain, Pace, Waker};
use crate::error::Error;
use crate::fd::Counts;
use crate::guards::{LateGuards, MAX_LATE_GUARDS};
use crate::ids::{EventId, ProcessAddress, Task, Tid};
use crate::sizes::map_rings;
use crate::time::Time;
use crate::{procfs, sys};

/// Open events and the thread that drains them. It stays on the thread that opened it, which owns the rings.
pub struct Sampler {
    /// What the configuration came to.
    pub granted: Granted,
    /// The CPUs that were online, and so have a ring.
    pub cpus: Vec<u32>,
    attached: Attached,
    /// Only on a kernel that needs them.
    late_guards: Option<LateGuards>,
    drain: Drain,
}

impl Sampler {
    /// Opens the events, disabled.
    pub fn open(config: &Config, scope: &Scope) -> Result<Self, Error> {
        sys::set_clock_offset(procfs::monotonic_offset().unwrap_or(0));
        let mut granted = config.negotiate()?;
        let cpus = procfs::online_cpus().map_err(|cause| Error::Os("list the online CPUs", cause))?;
        let _ = sys::reserve_descriptors(procfs::open_descriptors() + 2 * cpus.len() as u64);
        let rings = map_rings(config, &mut granted, &cpus)?;
        let mut attached = Attacher::new(&granted, &cpus, &rings).attach(scope)?;
        attached.events.sort_by_key(|event| event.id);
        let drain = Drain::start(rings, granted.layout).map_err(|cause| Error::Os("start a thread", cause))?;
        let mut late_guards = None;
        if !granted.inherits_guards && !attached.guards.is_empty() {
            let _ = sys::reserve_descriptors(procfs::open_descriptors() + 2 * MAX_LATE_GUARDS as u64);
            late_guards = Some(LateGuards::default());
        }
        Ok(Self { granted, cpus, attached, late_guards, drain })
    }

    /// Starts or stops all events.
    pub fn set_enabled(&self, enabled: bool) {
        for event in &self.attached.events {
            // This fails only for an event whose thread or PMU is gone.
            let _ = event.fd.set_enabled(enabled);
        }
    }

    /// The threads that were there to be sampled.
    pub fn tasks(&self) -> &[Task] {
        &self.attached.tasks
    }

    /// Whether some thread may be reported by two events in one role on one CPU.
    pub fn may_repeat(&self) -> bool {
        self.attached.may_repeat
    }

    /// What the event with that id is for, and the CPU that it counts on.
    pub fn role_and_cpu(&self, id: EventId) -> Option<(Role, u32)> {
        let events = &self.attached.events;
        let event = &events[events.binary_search_by_key(&id, |event| event.id).ok()?];
        Some((event.role, event.cpu))
    }

    /// The sum of the main events' counts, with those of their inherited copies, past and present.
    pub fn total_count(&self) -> u64 {
        self.main_counts().map(|counts| counts.value).sum()
    }

    fn main_counts(&self) -> impl Iterator<Item = Counts> {
        let main = self.attached.events.iter().filter(|event| event.role == Role::Main);
        main.filter_map(|event| event.fd.counts().ok())
    }

    /// How many records the main events have lost, which are nearly all samples, if the kernel counts that.
    pub fn lost_samples(&self) -> Option<u64> {
        self.granted.counts_loss.then(|| self.main_counts().map(|counts| counts.lost).sum())
    }

    /// Whether some ring has been nearly full, or has had to wait for a free batch.
    pub fn may_have_overflowed(&self) -> bool {
        self.drain.may_have_overflowed()
    }

    /// Waits for the next batch, and asks for one at `deadline`. There is none only if the drain has died.
    pub fn next_batch(&self, deadline: Time) -> Option<Batch> {
        self.drain.wait(deadline)
    }

    /// The next batch, if it is already waiting.
    pub fn waiting_batch(&self) -> Option<Batch> {
        self.drain.waiting()
    }

    /// Gives a batch back to the drain.
    pub fn recycle(&mut self, batch: Batch) {
        if let Some(guards) = &mut self.late_guards {
            for record in batch.records() {
                guards.observe(&record);
            }
        }
        self.drain.recycle(batch);
    }

    /// Changes how eagerly the rings are drained.
    pub fn set_pace(&self, pace: Pace) {
        self.drain.set_pace(pace);
    }

    /// Tells where a thread's stack ends, or that this is not known. Its samples then lack what lies above.
    pub fn set_stack_top(&self, tid: Tid, top: Option<ProcessAddress>) {
        self.drain.stack_tops().set(tid, top);
    }

    /// The id of the thread that empties the rings.
    pub fn drain_thread(&self) -> Tid {
        self.drain.tid
    }

    /// A handle that asks for a batch from any thread.
    pub fn waker(&self) -> Waker {
        self.drain.waker.clone()
    }
}

impl Drop for Sampler {
    /// A forked child may hold copies of the descriptors, so closing ours need not end the events.
    fn drop(&mut self) {
        self.set_enabled(false);
    }
}
