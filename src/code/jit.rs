//! A process's generated code: follows its jitdump and perf map, and names locations from them, late if need be.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use elsa::sync::FrozenMap;
use nperf_sampler::Mmap;
use nperf_symbolize::{Fork, Frame, JitLoad};
use nperf_unwind::{Code, Sections};
use rustc_hash::FxHashMap;

#[cfg(feature = "perf-data")]
use super::jit_files::Finding;
use super::jit_source::{Ancestor, Orphan, SharedSource};
use super::locations::Locations;
use super::object::unwind_section;
use super::objects::Owner;
use super::trampolines::{self, Trampolines};
use crate::base::text::percent;
use crate::base::{
    ModuleAddress, Notice, Pid, ProcessAddress, Runtime, Task, Tid, Time, Timer, UnnamedCode, read_lock, write_lock,
};
use crate::machine::{Machine, Memory};
use crate::profile::tables::{LocationId, Module, ModuleKind};
use crate::profile::{ProfileBuilder, Subject};

/// Code is inherited through at most this many forks.
const MAX_ANCESTORS: usize = 16;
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
    pub may_exist: bool,
    /// How many of the process's stacks were walked, and how many of those ended in generated code.
    pub walks: u64,
    pub cut_walks: u64,
    sources: Sources,
    /// The sum of the sources' versions when the addresses were last named.
    named_at_version: u64,
    addresses: FxHashMap<(ProcessAddress, LoadId), SampledAddress>,
    /// The loads whose unwind tables a walk has borrowed, by their ids. A walk cannot keep their sources locked.
    borrowed: FrozenMap<u64, Arc<JitLoad>>,
    trampolines: Trampolines,
    rename_timer: Timer,
}

/// Where a process's loads come from.
#[derive(Default)]
struct Sources {
    own: SharedSource,
    /// The nearest first.
    ancestors: Vec<Ancestor>,
}

impl Sources {
    fn all(&self) -> impl Iterator<Item = &SharedSource> {
        std::iter::once(&self.own).chain(self.ancestors.iter().map(|ancestor| &ancestor.source))
    }

    fn load_at(&self, address: ProcessAddress, time: Time) -> Option<Arc<JitLoad>> {
        let own = read_lock(&self.own).code.lookup(address.0, time.as_nanos()).cloned();
        own.or_else(|| self.inherited_load_at(address))
    }

    fn inherited_load_at(&self, address: ProcessAddress) -> Option<Arc<JitLoad>> {
        let mut ancestors = self.ancestors.iter().filter(|ancestor| ancestor.had_code_at(address));
        ancestors
            .find_map(|ancestor| read_lock(&ancestor.source).code.lookup_inherited(address.0, ancestor.fork).cloned())
    }

    /// Leaves a location to the nearest ancestor that may still name it. Returns whether there is one.
    fn hand_over(&self, location: LocationId, address: ProcessAddress) -> bool {
        let may_name = |ancestor: &&Ancestor| ancestor.had_code_at(address) && !read_lock(&ancestor.source).is_closed;
        let Some(ancestor) = self.ancestors.iter().find(may_name) else { return false };
        write_lock(&ancestor.source).orphans.push(Orphan { location, address, fork: ancestor.fork });
        true
    }
}

impl Jit {
    /// That of a child which the process has forked at `time`, when it had generated code in these `regions`.
    pub(super) fn forked(
        &self,
        owner: Owner,
        regions: Vec<Range<ProcessAddress>>,
        time: Time,
        machine: &Machine,
    ) -> Self {
        if regions.is_empty() {
            return Self::default();
        }
        // The sooner its perf map is read, the fewer later lines can be taken for earlier ones.
        write_lock(&self.sources.own).refresh(owner, time, machine);
        let date = SystemTime::now().checked_sub(machine.proc.now().since(time)).unwrap_or(SystemTime::UNIX_EPOCH);
        let fork = Fork { time: time.as_nanos(), date };
        let parent = Ancestor { source: self.sources.own.clone(), owner, fork, regions: regions.into() };
        let mut ancestors = vec![parent];
        ancestors.extend(self.sources.ancestors.iter().take(MAX_ANCESTORS - 1).cloned());
        Self { may_exist: true, sources: Sources { own: SharedSource::default(), ancestors }, ..Self::default() }
    }

    /// Notes an ancestor from before the recording, which had forked by `date`. `known` is its own, if it is followed.
    /// Returns whether there is room for more.
    pub fn add_ancestor(&mut self, owner: Owner, known: Option<&Self>, date: SystemTime, machine: &Machine) -> bool {
        let now = machine.proc.now();
        let source = match known.filter(|known| known.may_exist) {
            Some(known) => known.sources.own.clone(),
            None => {
                let source = SharedSource::default();
                write_lock(&source).read_to_end(owner, now, machine);
                source
            }
        };
        let everywhere = ProcessAddress(0)..ProcessAddress(u64::MAX);
        let fork = Fork { time: now.as_nanos(), date };
        self.sources.ancestors.push(Ancestor { source, owner, fork, regions: Arc::new([everywhere]) });
        self.sources.ancestors.len() < MAX_ANCESTORS
    }

    pub(super) fn open_dump(&mut self, map: &Mmap<'_>, task: Task, machine: &Machine) {
        // A child inherits the mapping of its parent's dump too.
        if !self.sources.all().any(|source| read_lock(source).files.has_dump(map)) {
            write_lock(&self.sources.own).open_dump(map, task, machine);
        }
    }

    /// Reads what the runtime has written up to `now`.
    pub fn refresh(&mut self, owner: Owner, now: Time, machine: &Machine) {
        if !self.may_exist {
            return;
        }
        write_lock(&self.sources.own).refresh(owner, now, machine);
        for ancestor in &self.sources.ancestors {
            write_lock(&ancestor.source).refresh(ancestor.owner, now, machine);
        }
    }

    /// For a process in a recording, of which /proc knows nothing. `find` is called if it lacks a perf map.
    #[cfg(feature = "perf-data")]
    pub fn offer_perf_map(&mut self, find: impl FnOnce() -> Finding) {
        let mut source = write_lock(&self.sources.own);
        if self.may_exist && !source.files.has_perf_map() {
            let finding = find();
            if let Ok(Some(file)) = &finding {
                source.files.set_perf_map(file);
            }
            source.follow_perf_map(finding);
        }
    }

    /// Reads the files for the last time. Returns the process's id if it is still running.
    pub(super) fn read_to_end(&mut self, owner: Owner, now: Time, machine: &Machine) -> Option<Pid> {
        if !self.may_exist {
            return None;
        }
        let goes_on = write_lock(&self.sources.own).read_to_end(owner, now, machine);
        goes_on.then_some(owner.task.pid)
    }

    /// What the runtime would have to do for its code to have names and callers. `running` is as in [`UnnamedCode`].
    pub(super) fn advise(&mut self, runtime: Option<Runtime>, running: Option<Pid>) {
        /// A runtime that keeps frame pointers still has a few stubs without them.
        const STUBS_PERCENT: f64 = 5.0;
        if percent(self.cut_walks, self.walks) > STUBS_PERCENT
            && let Some(recipe) = runtime.and_then(Runtime::frame_pointer_recipe)
        {
            write_lock(&self.sources.own).notices.push(Notice::GeneratedCodeCut { recipe });
        }
        if self.hand_over_unnamed() {
            return;
        }
        let has_files = self.sources.all().any(|source| read_lock(source).files.has_any());
        let why = match running {
            _ if !has_files => UnnamedCode::NothingWritten { runtime, running },
            Some(running) if runtime == Some(Runtime::Jvm) => UnnamedCode::CompiledAfterJvmMap { running },
            Some(_) => UnnamedCode::NotWrittenYet,
            None => return,
        };
        write_lock(&self.sources.own).notices.push(Notice::GeneratedCodeUnnamed(why));
    }

    /// Leaves the locations without names to the ancestors, which may write their files later. Returns whether that
    /// took care of all.
    fn hand_over_unnamed(&mut self) -> bool {
        let mut is_all_handed_over = true;
        for (&(address, _), sampled) in &self.addresses {
            if sampled.named_after == [None; 2] {
                is_all_handed_over &= self.sources.hand_over(sampled.location, address);
            }
        }
        let orphans = std::mem::take(&mut write_lock(&self.sources.own).orphans);
        for orphan in orphans {
            is_all_handed_over &= self.sources.hand_over(orphan.location, orphan.address);
        }
        is_all_handed_over
    }

    /// What a walk can know of the code at an address in `mapping`.
    pub(super) fn code_at(
        &self,
        address: ProcessAddress,
        mapping: Range<ProcessAddress>,
        time: Time,
        tid: Tid,
        memory: &dyn Memory,
    ) -> Code<'_> {
        if let Some(load) = self.sources.load_at(address, time) {
            if let Some(trampoline) = trampolines::in_load(&load, address) {
                return trampoline;
            }
            if let Some(module) = self.unwind_tables(&load) {
                return Code::Module { module, address: address.0 };
            }
            if !trampolines::may_be_trampoline(&load) {
                return Code::Anonymous;
            }
        }
        self.trampolines.at(address, mapping, time, tid, memory).unwrap_or(Code::Anonymous)
    }

    /// Those that the runtime gave for a load, if any.
    fn unwind_tables(&self, load: &Arc<JitLoad>) -> Option<&nperf_unwind::Module> {
        fn tables(load: &JitLoad) -> Option<&nperf_unwind::Module> {
            let tables = load.attachment.get_or_init(|| Box::new(unwind_tables_of(load)));
            tables.downcast_ref::<Option<nperf_unwind::Module>>()?.as_ref()
        }
        tables(load)?;
        tables(self.borrowed.get(&load.id).unwrap_or_else(|| self.borrowed.insert(load.id, load.clone())))
    }

    pub fn location(
        &mut self,
        address: ProcessAddress,
        time: Time,
        locations: &mut Locations,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let load = self.sources.load_at(address, time);
        let load = load.as_deref();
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
        self.pass_on_notices(pid, builder);
        let version = self.sources.all().map(|source| read_lock(source).version).sum();
        if version == self.named_at_version {
            return;
        }
        self.named_at_version = version;
        for (&(address, _), sampled) in &mut self.addresses {
            let loads = [sampled.first_seen, sampled.last_seen].map(|time| self.sources.load_at(address, time));
            let loads = loads.each_ref().map(Option::as_deref);
            let ids = loads.map(|load| load.map(|load| load.id));
            if sampled.named_after != ids {
                sampled.named_after = ids;
                name(sampled.location, address, loads, locations, builder);
            }
        }
        self.name_orphans(locations, builder);
    }

    fn pass_on_notices(&self, pid: Pid, builder: &mut ProfileBuilder) {
        let mut source = write_lock(&self.sources.own);
        let damage = source.code.take_warnings().into_iter().map(Notice::DamagedNames);
        for notice in source.notices.drain(..).chain(damage) {
            builder.notify(Subject::Process(pid), notice);
        }
    }

    fn name_orphans(&self, locations: &mut Locations, builder: &mut ProfileBuilder) {
        let mut orphans = std::mem::take(&mut write_lock(&self.sources.own).orphans);
        orphans.retain(|&Orphan { location, address, fork }| {
            let own = read_lock(&self.sources.own).code.lookup_inherited(address.0, fork).cloned();
            let load = own.or_else(|| self.sources.inherited_load_at(address));
            name(location, address, [load.as_deref(); 2], locations, builder);
            load.is_none()
        });
        write_lock(&self.sources.own).orphans = orphans;
    }

    /// The tables have started afresh at `now`.
    pub fn start_afresh(&mut self, now: Time) {
        self.addresses.clear();
        self.borrowed = FrozenMap::default();
        let mut source = write_lock(&self.sources.own);
        source.orphans.clear();
        // A child still has the code that its parent has replaced since.
        let has_children = Arc::strong_count(&self.sources.own) > 1;
        if !has_children {
            source.code.forget_before(now.as_nanos());
        }
    }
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
            frames.push(Frame::named(Arc::<str>::from(format!("{} or {}", first.name, load.name))));
        }
        _ => load.frames(address.0, &mut frames),
    }
    locations.name(location, ModuleAddress(load.start), &frames, builder);
}
