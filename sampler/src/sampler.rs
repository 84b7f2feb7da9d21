//! Joins the events, their rings and the drain.

use crate::attach::{Attached, Attacher};
use crate::drain::Drain;
use crate::{Batch, Config, Error, Granted, Pace, Role, Scope, Task, Waker, procfs, sys};

/// Open events and the thread that drains them. It stays on the thread that opened it, which owns the rings.
pub struct Sampler {
    /// What the configuration came to.
    pub granted: Granted,
    /// The CPUs that were online, and so have a ring.
    pub cpus: Vec<u32>,
    attached: Attached,
    drain: Drain,
}

impl Sampler {
    /// Opens the events, disabled.
    pub fn open(config: &Config, scope: &Scope) -> Result<Self, Error> {
        sys::learn_clock_offset();
        let mut granted = config.negotiate()?;
        let cpus = procfs::online_cpus().map_err(|cause| Error::Os("list the online CPUs", cause))?;
        let _ = sys::reserve_descriptors(procfs::open_descriptors() + 2 * cpus.len() as u64);
        let rings = config.map_rings(&mut granted, &cpus)?;
        let mut attached = Attacher::new(&granted, config.switches, &cpus, &rings).attach(scope)?;
        attached.events.sort_by_key(|event| event.id);
        let drain = Drain::start(rings, granted.layout).map_err(|cause| Error::Os("start a thread", cause))?;
        Ok(Self { granted, cpus, attached, drain })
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
    pub fn role_and_cpu(&self, id: u64) -> Option<(Role, u32)> {
        let events = &self.attached.events;
        events.binary_search_by_key(&id, |event| event.id).ok().map(|at| (events[at].role, events[at].cpu))
    }

    /// How many records the main events have lost, which are nearly all samples, if the kernel counts that.
    pub fn lost_samples(&self) -> Option<u64> {
        let main = self.attached.events.iter().filter(|event| event.role == Role::Main);
        self.granted.counts_loss.then(|| main.filter_map(|event| event.fd.lost().ok()).sum())
    }

    /// Whether some ring has been nearly full, or has had to wait for a free batch.
    pub fn may_have_overflowed(&self) -> bool {
        self.drain.may_have_overflowed()
    }

    /// Waits for the next batch, and asks for one at `deadline`. There is none only if the drain has died.
    pub fn next_batch(&self, deadline: u64) -> Option<Batch> {
        self.drain.wait(deadline)
    }

    /// The next batch, if it is already waiting.
    pub fn waiting_batch(&self) -> Option<Batch> {
        self.drain.waiting()
    }

    /// Gives a batch back to the drain.
    pub fn recycle(&self, batch: Batch) {
        self.drain.recycle(batch);
    }

    /// Changes how eagerly the rings are drained.
    pub fn set_pace(&self, pace: Pace) {
        self.drain.set_pace(pace);
    }

    /// Tells where a thread's stack ends, or that this is not known. Its samples then lack what lies above.
    pub fn set_stack_top(&self, tid: u32, top: Option<u64>) {
        self.drain.stack_tops().set(tid, top);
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
