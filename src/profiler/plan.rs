//! Turns options into an open sampler, and a pipeline that knows what was there at the start.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nperf_sampler::{Event, EventKind, EventLayout, Sampler, Switches, procfs, sys};
use nperf_symbolize::Search;
use nperf_unwind::Method;

use super::config::{config_with, shortfalls};
use super::explain::sampler_error;
use super::gate::Gate;
use super::go_targets::wants_user_chains;
use super::heap;
use super::layout::price;
use super::options::Options;
use super::placement::Placement;
use super::resolve::resolve;
use super::series::{self, SeriesOfEvents};
use super::targets::{Resolved, family_of};
use crate::account::{Basis, Heap, Terms, Wakes};
use crate::base::{Error, Glob, Notice, Pid, Result, Task, Time};
use crate::code::KernelNames;
use crate::instrument::{HeapReader, SpanReader};
use crate::machine::Machine;
use crate::pipeline::{Events, Pipeline, Settings};
use crate::profile::marks::Wakers;
use crate::profile::{Meta, Quality, SeriesId, Subject};
use crate::stacks::Unwinding;
use crate::tasks::Selection;

/// Enough to read /proc and open the first events. With none, every target would seem to be gone.
const FIRST_DESCRIPTORS: u64 = 32;
const MOST_WORKERS: usize = 16;

pub(super) struct Plan {
    pub options: Options,
    pub targets: Resolved,
    pub sampler: Sampler,
    pub placement: Placement,
    /// What has come up before there is a profile to note it in.
    pub notices: Vec<Notice>,
    /// The most threads to unwind on.
    pub workers: usize,
    pub series: SeriesOfEvents,
    /// The main event as it was asked for, and how many series were named before it.
    event: Event,
    place_of_main: usize,
    selection: Selection,
    gate: Option<Gate>,
    launched_heap: Option<HeapReader>,
}

impl Plan {
    /// Opens the events, disabled.
    pub fn open(options: Options, mut gate: Option<Gate>) -> Result<Self> {
        let events = series::Events::of(&options)?;
        let place_of_main = events.place_of_main;
        let event = events.main.event.clone();
        let mut config = config_with(&options, events)?;
        let refuse = |refusal| sampler_error(refusal, options.vocabulary);
        let needed = procfs::open_descriptors() + FIRST_DESCRIPTORS;
        sys::reserve_descriptors(needed)
            .map_err(|limit| refuse(nperf_sampler::Error::Descriptors { needed, limit }))?;
        let names = options.thread_names.iter().map(|glob| Glob::new(glob)).collect::<Result<_>>()?;

        let launched = gate.as_mut().map(Gate::child).transpose()?;
        let launched_heap = gate.as_mut().and_then(|gate| gate.heap.take());
        let mut notices = Vec::new();
        let targets = resolve(&options, launched, &mut notices)?;
        if options.has_waits() && !targets.may_be_read() {
            config.switches = Switches::WithManyStacks;
        }
        config.user_chains = config.user_chains || wants_user_chains(&config, &targets, &options.targets.command);
        let mut placement = Placement::new(&options, &targets)?;
        let sampler = Sampler::open(&config, &targets.scope).map_err(refuse)?;
        placement.add_drain(sampler.drain_thread());
        if options.has_waits() {
            // This thread reads the stacks of waits, which it can do only while they last.
            placement.wake_promptly(sys::thread_id());
        }
        notices.extend(targets.check_attached(sampler.tasks())?);
        notices.extend(price(&sampler.choice, sampler.granted()));
        notices.extend(shortfalls(&config, sampler.granted()));

        let selection = Selection {
            names,
            only_pid: targets.is_own_process.then(Pid::own),
            own_pid: (!targets.is_system_wide()).then(Pid::own),
            has_single_threads: !options.targets.tids.is_empty(),
            misses_siblings: !options.targets.tids.is_empty() && sampler.choice.layout != EventLayout::PerCpu,
            reads_titles: options.targets.stores_args,
        };
        // With a delay, the command starts at once and is sampled later.
        if !options.delay.is_zero()
            && let Some(gate) = gate.take()
        {
            gate.open();
        }
        // Half of the CPUs, but both of two.
        let cpus = placement.cpu_count();
        let workers = cpus.div_ceil(2).max(cpus.min(2)).min(MOST_WORKERS);
        let series = SeriesOfEvents::new(&config, sampler.granted());
        Ok(Self {
            options,
            targets,
            sampler,
            placement,
            notices,
            workers,
            series,
            event,
            place_of_main,
            selection,
            gate,
            launched_heap,
        })
    }

    /// Starts the events, and tells a new pipeline of the threads and mappings that are already there.
    pub fn begin(&mut self) -> Result<Pipeline> {
        let start = sys::now();
        let meta = self.meta(start);
        let mut pipeline =
            Pipeline::new(self.settings(start), meta).map_err(|cause| Error::io("start a thread", &cause))?;
        for measure in &self.series.measures[1..] {
            let added = pipeline.builder.add_series(measure.clone(), Quality::default());
            added.map_err(|cause| Error::io("begin the profile", &cause))?;
        }
        if self.options.heap {
            let settings = heap::settings(&self.options, &self.targets, self.launched_heap.take())?;
            let heap = Heap::new(settings, &mut pipeline.builder);
            pipeline.heap = Some(Box::new(heap.map_err(|cause| Error::io("begin the profile", &cause))?));
        }
        pipeline.hears_of_strangers = self.sampler.choice.layout != EventLayout::PerCpu
            && self.sampler.granted().events().any(|sampled| sampled.event.kind == EventKind::Tracepoint);
        let waking = self.sampler.granted().waking.clone();
        pipeline.wakes = waking.map(|waking| Wakes::new(waking, procfs::is_in_pid_namespace()));
        self.placement.add(pipeline.stacks.locations().namer.tid);
        match self.gate.take() {
            Some(gate) => {
                for task in self.sampler.tasks().to_vec() {
                    pipeline.adopt_launched(task.pid);
                }
                // Events on CPUs cannot wait for the `exec`.
                if !self.sampler.is_enabled() {
                    self.sampler.set_enabled(true);
                }
                gate.open();
            }
            None => {
                let processes = self.take_in_children_of_the_delay();
                self.sampler.set_enabled(true);
                for (pid, is_followed) in processes.unwrap_or_else(|| self.targets.processes()) {
                    pipeline.adopt_running(pid, is_followed, |task| self.targets.names_thread(task));
                }
                self.notices.extend(self.check_thread_names(&pipeline));
                if let Some(heap) = &pipeline.heap {
                    self.notices.extend(heap::check(heap, &self.options)?);
                }
            }
        }
        for notice in self.notices.drain(..) {
            pipeline.builder.notify(Subject::Recording, notice);
        }
        Ok(pipeline)
    }

    /// Only inherited events pass to the children that begin during a delay. For the others, this gives all the
    /// processes that are to be sampled, each with whether all its threads are.
    fn take_in_children_of_the_delay(&mut self) -> Option<BTreeMap<Pid, bool>> {
        let layout = self.sampler.choice.layout;
        if self.options.delay.is_zero() || layout == EventLayout::Inherited || self.targets.is_system_wide() {
            return None;
        }
        let mut processes = self.targets.processes();
        let followed: Vec<_> = processes.iter().filter(|(_, is_followed)| **is_followed).map(|(&pid, _)| pid).collect();
        let left_out = family_of(&self.targets.children_left_out);
        for pid in family_of(&followed).into_iter().filter(|pid| !left_out.contains(pid)) {
            processes.insert(pid, true);
            // Threads that have events of their own are attached as soon as the session runs.
            if layout == EventLayout::PerCpu {
                let _ = self.sampler.attach(Task::main(pid));
            }
        }
        Some(processes)
    }

    /// How many samples the events of a series have lost, if the kernel counts that.
    pub fn lost_samples(&self, series: SeriesId) -> Option<u64> {
        self.series.roles_of(series).map(|role| self.sampler.lost_samples(role)).sum()
    }

    fn meta(&self, start: Time) -> Meta {
        let started_at = Some(SystemTime::now());
        let options = &self.options;
        let wakers = match self.sampler.granted().waking {
            _ if !options.wakers => Wakers::NotRecorded,
            Some(_) if !procfs::is_in_pid_namespace() => Wakers::Seen,
            _ => Wakers::Inferred,
        };
        let mut meta = Meta {
            wakers,
            has_single_threads: self.selection.has_single_threads,
            target: self.targets.description.clone(),
            host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
            has_raw_waits: options.has_waits(),
            start,
            started_at,
            duration: Duration::ZERO,
            as_root: sys::user_id() == 0,
            // A launched command is a whole run, and so is what a program does between starting and stopping.
            is_stretch: !options.targets.is_empty() || options.duration.is_some() || options.history.is_some(),
            place_among_series: self.place_of_main,
            ..Meta::default().with_measure(&self.series.measures[0])
        };
        meta.set_end(start);
        meta
    }

    fn settings(&self, start: Time) -> Settings {
        let options = &self.options;
        let granted = self.sampler.granted();
        let layout = self.sampler.choice.layout;
        let is_all_cpu_time = self.event.kind == EventKind::Clock && self.event.user && self.event.kernel;
        let (events, basis) = match layout {
            EventLayout::Inherited => (Events::Inherited, Basis::Threads),
            EventLayout::PerThread => (Events::OnEachThread, Basis::Threads),
            EventLayout::PerCpu if self.targets.is_system_wide() => {
                let see_outsiders = procfs::is_in_pid_namespace();
                (Events::OnCpus { see_outsiders, in_cgroup: self.targets.cgroup.is_some() }, Basis::Sum)
            }
            EventLayout::PerCpu => (Events::OnCpusForTasks, Basis::Processes),
        };
        let has_spans = !options.owns_process && self.targets.includes(Pid::own());
        let runtime_folder = if options.owns_process { runtime_folder() } else { None };
        Settings {
            machine: Machine::live(),
            events,
            selection: self.selection.clone(),
            unwinding: Unwinding {
                method: if options.frame_pointers { Method::FramePointers } else { Method::Auto },
                stitches: options.stitch,
                reads_chains: false,
                workers: self.workers,
            },
            search: Search { runtime_folder: runtime_folder.clone(), ..options.search.clone() },
            kernel_names: KernelNames::Running { cache: runtime_folder },
            spans: has_spans.then(|| SpanReader::of_own_process(options.wakers)),
            terms: Terms {
                basis: if is_all_cpu_time { basis } else { Basis::Nothing },
                period: Duration::from_nanos(granted.main.fixed_period().unwrap_or(0)),
                cpus: if layout == EventLayout::PerThread { 1 } else { self.sampler.cpus.len() as u32 },
                kernel_is_hidden: !granted.main.event.kernel,
                swaps_timers: layout == EventLayout::Inherited && !granted.inherits_guards,
                attaches_late: layout == EventLayout::PerThread,
                start,
            },
            vocabulary: options.vocabulary,
        }
    }

    /// Says which names there are, if no sampled thread has one of those that were asked for.
    fn check_thread_names(&self, pipeline: &Pipeline) -> Option<Notice> {
        const MOST_NAMES: usize = 30;
        let sampled = || pipeline.tasks.threads().map(|(_, thread)| thread).filter(|thread| thread.is_sampled);
        if self.selection.names.is_empty() || sampled().any(|thread| thread.is_wanted && thread.exited.is_none()) {
            return None;
        }
        let names: BTreeSet<_> = sampled().map(|thread| thread.name.to_string()).collect();
        let names = names.into_iter().take(MOST_NAMES).collect();
        Some(Notice::NoThreadMatches { patterns: self.options.thread_names.clone(), names })
    }
}

/// Where the command may keep things until the next boot. A host's library writes no such file.
fn runtime_folder() -> Option<PathBuf> {
    let parent = if sys::user_id() == 0 { "/run".into() } else { std::env::var_os("XDG_RUNTIME_DIR")? };
    Some(Path::new(&parent).join("nperf"))
}
