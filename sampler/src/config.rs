//! What to sample, what this machine and user allow of it, and the event attributes that follow.

use std::io;

use perf_event_open_sys::bindings::*;

use crate::choice::EventLayout;
use crate::error::{Error, Subject};
use crate::event::{Event, EventKind};
use crate::fd::{EventFd, Follow};
use crate::layout::Layout;
use crate::procfs;
use crate::sampled::{Rate, Sampled};
use crate::waking::Waking;

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Samples the main event, and reports what a `Tracker` does.
    Main,
    /// Samples the event at that place among all, where the main one is at 0.
    Further(u16),
    /// Reports mappings, names, forks and exits where nothing is sampled.
    Tracker,
    /// Reports every context switch. If the kernel may be sampled, a thread that leaves its CPU is also sampled just
    /// before, with its registers and kernel frames but no copy of its stack.
    Switches,
    /// Samples some of the switches with a copy of the stack.
    SwitchStacks,
    /// Samples each time that a thread wakes another, with only the kernel's frames and the tracepoint's fields.
    Wakes,
}

/// What to sample.
#[derive(Clone, Debug)]
pub struct Config {
    /// The main event.
    pub main: Sampled,
    /// Any others, which write to the same rings.
    pub further: Vec<Sampled>,
    /// Which user registers a sample holds.
    pub register_mask: u64,
    /// Bytes of stack to copy; by default as many as the rate and the rings allow.
    pub stack_bytes: Option<usize>,
    /// Have the kernel follow the user stack's frame pointers too.
    pub user_chains: bool,
    /// The size of each ring; by default it follows from the rate.
    pub ring_bytes: Option<usize>,
    /// Whether to report context switches.
    pub switches: Switches,
    /// Report wakes too, if this user may.
    pub wakes: bool,
    /// How to open the events; by default that follows from the targets and the limits.
    pub layout: Option<EventLayout>,
    /// The process is a host's, so its limit on descriptors is raised only if no layout fits within it.
    pub is_guest: bool,
    /// It samples for days, so fewer wakes are worth larger rings.
    pub is_left_on: bool,
}

/// Whether to report context switches, and how many of them to sample with a stack if the kernel may be sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switches {
    /// Report none.
    Off,
    /// Sample few, since the caller can read the stack of a thread that sleeps for long.
    WithFewStacks,
    /// Sample as many as the rings can take, since they are the only source of stacks.
    WithManyStacks,
}

/// What a [`Config`] comes to on this machine, for this user.
#[derive(Clone, Debug)]
pub struct Granted {
    /// The main event, less the kernel if that is denied, and at a rate within the kernel's maximum.
    pub main: Sampled,
    /// The others, likewise.
    pub further: Vec<Sampled>,
    /// The kernel's maximum frequency, if a rate had to come down to it.
    pub clamped_to: Option<u64>,
    /// Some CPU runs without a tick. An event that keeps up a frequency would restart it, so none is opened.
    pub is_tickless: bool,
    /// Whether this user may sample the kernel.
    pub may_sample_kernel: bool,
    /// Bytes of stack in a sample, at most.
    pub stack_bytes: usize,
    /// The same for the further events.
    pub further_stack_bytes: usize,
    /// The size of each ring.
    pub ring_bytes: usize,
    /// The size that it would have had with enough lockable memory.
    pub wanted_ring_bytes: usize,
    /// As it was asked for.
    pub switches: Switches,
    /// How to read the wakes, if they were asked for and this user may see them.
    pub waking: Option<Waking>,
    /// What the samples hold that state no period, and what those hold that do.
    pub(crate) layouts: [Layout; 2],
    /// Each event counts the records that it lost (Linux 6.0).
    pub counts_loss: bool,
    /// The event that keeps a thread's sampling period its own passes to new threads (Linux 6.12).
    pub inherits_guards: bool,
    /// Events can pass to new threads without passing to new processes (Linux 5.13).
    pub(crate) inherits_by_thread: bool,
    /// Mappings come with their build id (Linux 5.12).
    pub(crate) reports_build_ids: bool,
    pub(crate) user_chains: bool,
}

/// What the kernel allows unless it says otherwise.
const USUAL_MAX_FREQUENCY: u64 = 100_000;
/// For [`Switches::WithFewStacks`], one switch in this many is sampled. A CPU can switch only so often, so this bounds
/// the rate for any number of threads. A prime keeps out of step with a thread that waits at several places in turn.
const FEW_STACKS_PERIOD: u64 = 199;
/// For [`Switches::WithManyStacks`], the threads share this many samples a second on each CPU.
const MANY_STACKS_FREQUENCY: u64 = 4000;
/// The same where no frequency may be kept up.
const MANY_STACKS_PERIOD: u64 = 13;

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
        let limit =
            procfs::sysctl("perf_event_max_sample_rate").map_or(USUAL_MAX_FREQUENCY, |limit| limit.max(1) as u64);
        let is_tickless = !procfs::tickless_cpus().is_empty();
        let grant = |asked: &Sampled| {
            if asked.event.needs_kernel() && !may_sample_kernel {
                return Err(Error::KernelDenied(Box::new(asked.event.clone())));
            }
            let event = Event { kernel: asked.event.kernel && may_sample_kernel, ..asked.event.clone() };
            let mut granted =
                Sampled { event, rate: if asked.exceeds(limit) { Rate::Frequency(limit) } else { asked.rate } };
            if is_tickless {
                granted.fix_period();
            }
            Ok(granted)
        };
        let main = grant(&self.main)?;
        let further = self.further.iter().map(grant).collect::<Result<Vec<_>, _>>()?;
        let mut plain = Layout::of_own_events(self.register_mask);
        let with_period = plain.with_period();
        if main.states_period() || further.iter().any(Sampled::states_period) {
            plain = plain.as_long_as_with_period();
        }
        let mut granted = Granted {
            main,
            further,
            clamped_to: self.events().any(|asked| asked.exceeds(limit)).then_some(limit),
            is_tickless,
            user_chains: self.user_chains,
            may_sample_kernel,
            stack_bytes: 0,
            further_stack_bytes: 0,
            ring_bytes: 0,
            wanted_ring_bytes: 0,
            switches: self.switches,
            waking: if self.wakes && may_sample_kernel { Waking::find().ok() } else { None },
            layouts: [plain, with_period],
            counts_loss: probe(|attr| attr.read_format = PERF_FORMAT_LOST.into()).is_ok(),
            inherits_guards: probe(make_inherited_guard).is_ok(),
            inherits_by_thread: probe(|attr| {
                attr.set_inherit(1);
                attr.set_inherit_thread(1);
            })
            .is_ok(),
            reports_build_ids: probe(|attr| attr.set_build_id(1)).is_ok(),
        };
        for role in granted.sampling_roles() {
            let Some(Sampled { event, .. }) = granted.sampled(role) else { continue };
            // Closing a tracepoint takes tens of milliseconds, and all of a group's need the same.
            if role == Role::Main || event.kind != EventKind::Tracepoint {
                EventFd::open(&granted.attr(role, 1), Follow::CallingThread, None)
                    .map_err(|cause| Error::EventUnavailable(Box::new(event.clone()), cause))?;
            }
        }
        // A tracepoint's fields take more privilege than its hits do.
        if granted.waking.is_some()
            && EventFd::open(&granted.attr(Role::Wakes, 1), Follow::CallingThread, None).is_err()
        {
            granted.waking = None;
        }
        Ok(granted)
    }

    /// The main event, and then the others.
    pub fn events(&self) -> impl Iterator<Item = &Sampled> {
        [&self.main].into_iter().chain(&self.further)
    }
}

impl Granted {
    /// The main event, and then the others.
    pub fn events(&self) -> impl Iterator<Item = &Sampled> {
        [&self.main].into_iter().chain(&self.further)
    }

    /// The role of each of those.
    pub fn sampling_roles(&self) -> impl Iterator<Item = Role> + use<> {
        [Role::Main].into_iter().chain((1..=self.further.len() as u16).map(Role::Further))
    }

    /// What an event in that role samples, unless it only serves the others.
    pub(crate) fn sampled(&self, role: Role) -> Option<&Sampled> {
        match role {
            Role::Main => Some(&self.main),
            Role::Further(place) => self.further.get(usize::from(place).checked_sub(1)?),
            Role::Tracker | Role::Switches | Role::SwitchStacks | Role::Wakes => None,
        }
    }

    /// What the samples of an event in that role hold.
    pub(crate) fn layout(&self, role: Role) -> Layout {
        let layout = self.layouts[usize::from(self.sampled(role).is_some_and(Sampled::states_period))];
        if role == Role::Wakes { layout.with_raw_data_alone() } else { layout }
    }

    /// The events that a sampled thread or CPU needs, the main one first.
    pub(crate) fn roles(&self) -> Vec<Role> {
        let for_switches: &[Role] = match self.switches {
            Switches::Off => &[],
            _ if self.may_sample_kernel => &[Role::Switches, Role::SwitchStacks],
            _ => &[Role::Switches],
        };
        let for_wakes = self.waking.is_some().then_some(Role::Wakes);
        self.sampling_roles().chain(for_switches.iter().copied()).chain(for_wakes).collect()
    }

    /// The attributes of an event in that role on one of so many threads, as yet without inheritance.
    pub(crate) fn attr(&self, role: Role, threads: usize) -> perf_event_attr {
        let mut attr = dummy();
        let layout = self.layout(role);
        let sampled = self.sampled(role).unwrap_or(&self.main);
        attr.sample_type = layout.sample_type;
        attr.sample_regs_user = layout.register_mask;
        let is_further = matches!(role, Role::Further(_));
        attr.sample_stack_user = if is_further { self.further_stack_bytes } else { self.stack_bytes } as u32;
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_user((!self.user_chains || role == Role::Switches).into());
        attr.set_exclude_callchain_kernel((!sampled.event.kernel).into());
        match role {
            Role::Main | Role::Further(_) => {
                sampled.event.write_to(&mut attr);
                attr.read_format = if self.counts_loss { PERF_FORMAT_LOST.into() } else { 0 };
                match sampled.fixed_period() {
                    Some(period) => attr.__bindgen_anon_1.sample_period = period,
                    None => set_frequency(&mut attr, sampled.expected_frequency()),
                }
            }
            Role::Switches => {
                attr.set_context_switch(1);
                attr.sample_stack_user = 0;
                if self.may_sample_kernel {
                    sample_switches(&mut attr, 1);
                }
            }
            Role::SwitchStacks => {
                sample_switches(&mut attr, FEW_STACKS_PERIOD);
                if self.switches == Switches::WithManyStacks && self.is_tickless {
                    sample_switches(&mut attr, MANY_STACKS_PERIOD);
                } else if self.switches == Switches::WithManyStacks {
                    // The kernel thins out each thread's switches by itself, and samples all of a thread that has few.
                    let share = (MANY_STACKS_FREQUENCY / threads.max(1) as u64).clamp(20, 1000);
                    set_frequency(&mut attr, share.min(sampled.expected_frequency()));
                }
                // The sample of the event in `Role::Switches` has the kernel's frames.
                attr.set_exclude_callchain_kernel(1);
            }
            Role::Wakes => {
                attr.type_ = PERF_TYPE_TRACEPOINT;
                attr.config = self.waking.as_ref().map_or(0, |waking| waking.id);
                attr.__bindgen_anon_1.sample_period = 1;
                attr.sample_stack_user = 0;
                attr.set_exclude_kernel(0);
                attr.set_exclude_callchain_kernel(0);
                attr.set_exclude_callchain_user(1);
            }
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

fn sample_switches(attr: &mut perf_event_attr, period: u64) {
    attr.config = PERF_COUNT_SW_CONTEXT_SWITCHES.into();
    attr.__bindgen_anon_1.sample_period = period;
    attr.set_exclude_kernel(0);
}

fn set_frequency(attr: &mut perf_event_attr, hertz: u64) {
    attr.set_freq(1);
    attr.__bindgen_anon_1.sample_freq = hertz;
}
