//! Joins the events, their rings and the drain. Its methods are the same for every layout.

use rustix::process::{PidfdFlags, pidfd_open};

use crate::choice::{Choice, EventLayout};
use crate::config::{Config, Granted, Role};
use crate::drain::{Batch, Drain, Pace, Waker};
use crate::error::Error;
use crate::events::{EventSet, Inherited, Opener, PerCpu, PerThread, Reach};
use crate::ids::{Pid, ProcessAddress, Task, Tid};
use crate::members::Members;
use crate::record::Record;
use crate::scope::Scope;
use crate::sizes::Sizes;
use crate::survey::{SPARE_DESCRIPTORS, choose_layout, online_cpus};
use crate::time::Time;
use crate::{procfs, sys};

/// Open events and the thread that drains them. It stays on the thread that opened it, which owns the CPUs' rings.
pub struct Sampler {
    /// How the events are opened, and why.
    pub choice: Choice,
    /// The CPUs that were online.
    pub cpus: Vec<u32>,
    tasks: Vec<Task>,
    opener: Opener,
    layout: OpenLayout,
    drain: Drain,
}

enum OpenLayout {
    Inherited(Inherited),
    PerThread(PerThread),
    PerCpu(PerCpu),
}

impl Sampler {
    /// Opens the events, disabled.
    pub fn open(config: &Config, scope: &Scope) -> Result<Self, Error> {
        sys::set_clock_offset(procfs::monotonic_offset().unwrap_or(0));
        let granted = config.negotiate()?;
        let cpus = online_cpus()?;
        let choice = choose_layout(config, &granted, scope, &cpus)?;
        let _ = sys::reserve_descriptors(procfs::open_descriptors() + choice.descriptors + SPARE_DESCRIPTORS);

        let sizes = Sizes::new(config, &granted, cpus.len());
        let starts_at_exec = scope.starts_at_exec() && choice.layout != EventLayout::PerCpu;
        let mut opener = Opener::new(granted, sizes, EventSet::new(starts_at_exec));
        let mut members = None;
        let (layout, tasks) = match choice.layout {
            EventLayout::Inherited => {
                let (layout, tasks) = Inherited::open(&mut opener, scope, &cpus)?;
                (OpenLayout::Inherited(layout), tasks)
            }
            EventLayout::PerThread => {
                let (layout, tasks) = PerThread::open(&mut opener, scope)?;
                (OpenLayout::PerThread(layout), tasks)
            }
            EventLayout::PerCpu => {
                let (layout, tasks) = PerCpu::open(&mut opener, scope, &cpus)?;
                members = layout.members.clone();
                (OpenLayout::PerCpu(layout), tasks)
            }
        };

        let drain = Drain::start(opener.granted.layout(Role::Main), members, cpus.len());
        let drain = drain.map_err(|cause| Error::Os("start a thread", cause))?;
        let mut sampler = Self { choice, cpus, tasks, opener, layout, drain };
        sampler.hand_over_rings()?;
        sampler.wake_at_exit_of(scope.processes());
        Ok(sampler)
    }

    fn hand_over_rings(&mut self) -> Result<(), Error> {
        for ring in self.opener.new_rings.drain(..) {
            self.drain.add_ring(ring).map_err(|cause| Error::Os("watch a ring", cause))?;
        }
        Ok(())
    }

    /// The drain may sleep for long while the targets idle. Without this, it sees their exit when it next wakes.
    fn wake_at_exit_of(&mut self, processes: &[Pid]) {
        const MOST_WATCHED: usize = 8;
        for pid in processes.iter().filter(|&&pid| pid != Pid::own()).take(MOST_WATCHED) {
            let pid = rustix::process::Pid::from_raw(pid.0.cast_signed());
            if let Some(Ok(descriptor)) = pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
                let _ = self.drain.wake_once_when_ready(descriptor);
            }
        }
    }

    /// What the configuration came to.
    pub fn granted(&self) -> &Granted {
        &self.opener.granted
    }

    /// Whether the events are running, or will start by themselves when the launched command calls `exec`.
    pub fn is_enabled(&self) -> bool {
        self.opener.events.is_enabled()
    }

    /// Starts or stops all events.
    pub fn set_enabled(&mut self, enabled: bool) {
        self.opener.events.set_all_enabled(enabled);
    }

    /// The threads that were there to be sampled.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Whether a thread has events of its own, in the per-thread layout.
    pub fn is_attached(&self, tid: Tid) -> bool {
        matches!(&self.layout, OpenLayout::PerThread(layout) if layout.events_of(tid).is_some())
    }

    /// Takes in a thread that the events do not follow by themselves. With events on CPUs, that takes in its whole
    /// process. Returns whether the thread was still there.
    pub fn attach(&mut self, task: Task) -> Result<bool, Error> {
        if let Some(members) = self.members() {
            members.add_process(task.pid);
        }
        let OpenLayout::PerThread(layout) = &mut self.layout else { return Ok(true) };
        if !layout.attach(&mut self.opener, task)? {
            return Ok(false);
        }
        let events = layout.events_of(task.tid).unwrap_or_default().to_vec();
        // The drain must have the ring before anything is written to it, or records would come out of order.
        self.hand_over_rings()?;
        self.opener.events.set_enabled(&events, self.opener.events.is_enabled());
        Ok(true)
    }

    /// The process has ended, so events on CPUs must keep no more records with its id.
    pub fn forget(&self, pid: Pid) {
        if let Some(members) = self.members() {
            members.remove(pid);
        }
    }

    /// Moves events on CPUs to where these threads are now, if some have left their cgroup or CPUs. Returns whether
    /// they had.
    pub fn cover(&mut self, threads: &[Task]) -> Result<bool, Error> {
        let OpenLayout::PerCpu(layout) = &mut self.layout else { return Ok(false) };
        let has_moved = layout.cover(&mut self.opener, threads)?;
        self.choice.interrupts_everything = layout.interrupts_everything();
        Ok(has_moved)
    }

    /// How many samples of other processes the events on CPUs have taken, and the drain has dropped.
    pub fn bystander_samples(&self) -> u64 {
        self.members().map_or(0, Members::bystander_samples)
    }

    fn members(&self) -> Option<&Members> {
        match &self.layout {
            OpenLayout::PerCpu(layout) => layout.members.as_deref(),
            _ => None,
        }
    }

    /// Whether some thread may be reported by two events in one role on one CPU.
    pub fn may_repeat(&self) -> bool {
        matches!(&self.layout, OpenLayout::Inherited(layout) if layout.may_repeat)
    }

    /// A batch's records, each with the role of its event and the CPU that this counts on, if it is only one.
    pub fn records<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = (Record<'a>, Role, Option<u32>)> {
        let Opener { granted, events, .. } = &self.opener;
        let main_layout = granted.layout(Role::Main);
        batch.raw_records().filter_map(move |raw| {
            let (role, cpu) = match main_layout.event_of(raw).and_then(|id| events.get(id)) {
                Some((role, Reach::Cpu(cpu))) => (role, Some(cpu)),
                Some((role, Reach::Thread(_))) => (role, None),
                None => (Role::Tracker, None),
            };
            Some((granted.layout(role).parse(raw)?, role, cpu))
        })
    }

    /// Whether the machine has CPUs that are to be left alone.
    pub fn has_isolated_cpus(&self) -> bool {
        self.opener.events.has_isolated_cpus()
    }

    /// The sum of the main events' counts, with those of their inherited copies, past and present. This interrupts
    /// the CPUs where they run.
    pub fn total_count(&self) -> u64 {
        self.opener.events.counts(Role::Main).value
    }

    /// How many records the events in that role have lost, which are nearly all samples, if the kernel counts that. Those on
    /// isolated CPUs are in the count only once the events have been stopped.
    pub fn lost_samples(&self, role: Role) -> Option<u64> {
        self.granted().counts_loss.then(|| self.opener.events.counts_without_disturbing(role).lost)
    }

    /// When some ring was last found nearly full, or had to wait for a free batch.
    pub fn last_short_of_room(&self) -> Option<Time> {
        self.drain.last_short_of_room()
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
        match &mut self.layout {
            OpenLayout::Inherited(layout) if layout.needs_records() => {
                for record in batch.records() {
                    layout.observe(&record);
                }
            }
            OpenLayout::PerThread(layout) => {
                for record in batch.records() {
                    layout.observe(&mut self.opener, &record);
                }
            }
            _ => {}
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
