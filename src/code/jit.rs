//! A process's generated code: follows its jitdump and perf map, and names locations from them, late if need be.

use std::time::Duration;

use nperf_sampler::Mmap;
use nperf_symbolize::{Frame, JitCode, JitLoad};
use nperf_unwind::Sections;
use rustc_hash::FxHashMap;

use super::jit_files::{Finding, JitFiles};
use super::locations::Locations;
use super::object::unwind_section;
use super::objects::Owner;
use crate::base::text::percent;
use crate::base::{ModuleAddress, Notice, Pid, ProcessAddress, Runtime, Task, Time, Timer, UnnamedCode};
use crate::machine::Machine;
use crate::profile::tables::{LocationId, Module, ModuleKind};
use crate::profile::{ProfileBuilder, Subject};

/// How often to look for a perf map.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);
/// How often to go over all locations, when new code has been announced.
const RENAME_INTERVAL: Duration = Duration::from_millis(500);

/// Which load of code covered an address, if any was known to.
type LoadId = Option<u64>;

/// An address in one load of code, as far as the loads were known when it was sampled.
struct SampledAddress {
    location: LocationId,
    first_seen: Time,
    last_seen: Time,
    /// The loads that covered it at those two times, when it was last named.
    named_after: [LoadId; 2],
}

#[derive(Default)]
pub(crate) struct Jit {
    /// The process has mapped code that is not from a program file.
    pub(super) may_exist: bool,
    /// How many of the process's stacks were walked, and how many of those ended in generated code.
    pub walks: u64,
    pub cut_walks: u64,
    code: JitCode,
    files: JitFiles,
    addresses: FxHashMap<(ProcessAddress, LoadId), SampledAddress>,
    has_new_loads: bool,
    refreshed_at: Time,
    search_timer: Timer,
    rename_timer: Timer,
    notices: Vec<Notice>,
}

impl Jit {
    pub(super) fn open_dump(&mut self, map: &Mmap<'_>, task: Task, machine: &Machine) {
        match self.files.open_dump(map, task, machine) {
            Ok(Some(file)) => self.code.add_jitdump(file),
            Ok(None) => {}
            Err(notice) => self.notices.push(notice),
        }
    }

    /// Reads what the runtime has written up to `now`.
    pub fn refresh(&mut self, owner: Owner, now: Time, machine: &Machine) {
        if !self.may_exist || now == self.refreshed_at {
            return;
        }
        self.refreshed_at = now;
        if self.search_timer.is_due(SEARCH_INTERVAL, now) {
            let finding = self.files.find_perf_map(owner, machine);
            self.follow_perf_map(finding);
        }
        self.has_new_loads |= self.code.refresh(now.as_nanos(), false);
    }

    fn follow_perf_map(&mut self, finding: Finding) {
        match finding {
            Ok(Some(file)) => self.code.set_perf_map(file),
            Ok(None) => {}
            Err(notice) => self.notices.push(notice),
        }
    }

    /// For a process in a recording, of which /proc knows nothing. `find` is called if it lacks a perf map.
    #[cfg(feature = "perf-data")]
    pub fn offer_perf_map(&mut self, find: impl FnOnce() -> Finding) {
        if self.may_exist && !self.files.has_perf_map() {
            let finding = find();
            if let Ok(Some(file)) = &finding {
                self.files.set_perf_map(file);
            }
            self.follow_perf_map(finding);
        }
    }

    /// Reads the files for the last time. Returns the process's id if it is still running.
    pub(super) fn read_to_end(&mut self, owner: Owner, now: Time, machine: &Machine) -> Option<Pid> {
        if !self.may_exist {
            return None;
        }
        let finding = self.files.find_perf_map(owner, machine);
        self.follow_perf_map(finding);
        let is_running = |task| machine.proc.stat(task).is_some_and(|stat| !stat.is_exiting());
        let goes_on = owner.status.is_some() && machine.proc.threads(owner.task.pid).into_iter().any(is_running);
        // Half a record is damage only if its writer is gone.
        let writer_is_gone = !goes_on;
        self.has_new_loads |= self.code.refresh(now.as_nanos(), writer_is_gone);
        goes_on.then_some(owner.task.pid)
    }

    /// What the runtime would have to do for its code to have names and callers. `running` is as in [`UnnamedCode`].
    pub(super) fn advise(&mut self, runtime: Option<Runtime>, running: Option<Pid>) {
        /// A runtime that keeps frame pointers still has a few stubs without them.
        const STUBS_PERCENT: f64 = 5.0;
        if percent(self.cut_walks, self.walks) > STUBS_PERCENT
            && let Some(recipe) = runtime.and_then(Runtime::frame_pointer_recipe)
        {
            self.notices.push(Notice::GeneratedCodeCut { recipe });
        }
        if self.addresses.values().all(|address| address.named_after != [None; 2]) {
            return;
        }
        let why = match running {
            _ if !self.files.has_any() => UnnamedCode::NothingWritten { runtime, running },
            Some(running) if runtime == Some(Runtime::Jvm) => UnnamedCode::CompiledAfterJvmMap { running },
            Some(_) => UnnamedCode::NotWrittenYet,
            None => return,
        };
        self.notices.push(Notice::GeneratedCodeUnnamed(why));
    }

    /// The unwind tables that the runtime gave for this address, if any.
    pub(super) fn unwind(&self, address: ProcessAddress, time: Time) -> Option<&nperf_unwind::Module> {
        let load = self.code.lookup(address.0, time.as_nanos())?;
        let tables = load.attachment.get_or_init(|| Box::new(unwind_tables_of(load)));
        tables.downcast_ref::<Option<nperf_unwind::Module>>()?.as_ref()
    }

    pub fn location(
        &mut self,
        address: ProcessAddress,
        time: Time,
        locations: &mut Locations,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let load = load_at(&self.code, address, time);
        let id = load.map(|load| load.id);
        let sampled = self.addresses.entry((address, id)).or_insert_with(|| {
            let start = load.map_or(ModuleAddress::UNKNOWN, |load| ModuleAddress(load.start));
            let location =
                locations.add(&Module::pseudo(ModuleKind::Jit, "[jit]"), ModuleAddress(address.0), start, builder);
            name(location, address, [load; 2], locations, builder);
            SampledAddress { location, first_seen: time, last_seen: time, named_after: [id; 2] }
        });
        sampled.last_seen = time;
        sampled.location
    }

    /// Whether it is time for [`Jit::rename`], if that is to cost little.
    pub fn is_due_for_renaming(&mut self, now: Time) -> bool {
        self.may_exist && self.rename_timer.is_due(RENAME_INTERVAL, now)
    }

    /// Names again the locations that new loads tell more about, and passes on what was found wrong.
    pub fn rename(&mut self, pid: Pid, locations: &mut Locations, builder: &mut ProfileBuilder) {
        let damage = self.code.take_warnings().into_iter().map(Notice::DamagedNames);
        for notice in self.notices.drain(..).chain(damage) {
            builder.notify(Subject::Process(pid), notice);
        }
        if !self.has_new_loads {
            return;
        }
        self.has_new_loads = false;
        for (&(address, _), sampled) in &mut self.addresses {
            let loads = [sampled.first_seen, sampled.last_seen].map(|time| load_at(&self.code, address, time));
            let ids = loads.map(|load| load.map(|load| load.id));
            if sampled.named_after != ids {
                sampled.named_after = ids;
                name(sampled.location, address, loads, locations, builder);
            }
        }
    }

    /// The tables have started afresh at `now`.
    pub fn start_afresh(&mut self, now: Time) {
        self.addresses.clear();
        self.code.forget_before(now.as_nanos());
    }
}

fn load_at(code: &JitCode, address: ProcessAddress, time: Time) -> Option<&JitLoad> {
    code.lookup(address.0, time.as_nanos()).map(|load| &**load)
}

fn unwind_tables_of(load: &JitLoad) -> Option<nperf_unwind::Module> {
    let (eh_frame, header) = load.unwind_info()?;
    Some(nperf_unwind::Module::new(Sections {
        eh_frame: Some(unwind_section(eh_frame)),
        eh_frame_hdr: header.map(unwind_section),
        ..Sections::default()
    }))
}

/// A runtime that buffers its writes may reveal only afterwards that an address changed hands between two
/// samples. The frame then carries both names, since either alone would be wrong for some of them.
fn name(
    location: LocationId,
    address: ProcessAddress,
    [first, last]: [Option<&JitLoad>; 2],
    locations: &mut Locations,
    builder: &mut ProfileBuilder,
) {
    let Some(load) = last.or(first) else { return };
    let mut frames = Vec::new();
    match first {
        Some(first) if first.name != load.name => {
            frames.push(Frame { function: format!("{} or {}", first.name, load.name).into(), signature: None, file: None, line: 0 });
        }
        _ => load.frames(address.0, &mut frames),
    }
    locations.name(location, ModuleAddress(load.start), &frames, builder);
}
