//! The code of one process: what it has mapped, from records and from /proc, and what it has generated.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::{FileIdentity, Mmap, procfs, sys};
use nperf_unwind::{AddressSpace, Code};

use super::jit::Jit;
use super::jit_files::is_jitdump;
use super::libraries::Libraries;
use super::locations::Locations;
use super::object::Object;
use super::objects::{Found, Objects, Owner};
use super::space::{Backing, Mapping, Space, UnreadableFile};
use crate::base::{Bias, ElfAddress, FileOffset, ProcessAddress, Task, Tid, Time};
use crate::instrument::exposed_in_maps;
use crate::machine::{Machine, Memory, mapped_path};
use crate::profile::ProfileBuilder;
use crate::profile::tables::{Module, ModuleKind};

/// After a fruitless look at /proc, the next waits this long, and this many times as long as that one took.
const MAPS_INTERVAL: Duration = Duration::from_millis(200);
const MAPS_BUDGET: u32 = 200;

#[derive(Default)]
pub(crate) struct ProcessCode {
    pub space: Space,
    pub jit: Jit,
    /// Records are missing, so the mappings must be read from /proc.
    pub is_stale: bool,
    /// The descriptor through which it shares its spans, if its mappings have told of one since this was last taken.
    pub exposed: Option<u32>,
    /// The process was found in /proc, so a record's mapping is not the first that it has.
    began_unseen: bool,
    next_look: Time,
    /// Only if threads that no event follows may change its mappings.
    libraries: Option<Libraries>,
    /// A library was found gone at this time. Earlier samples may be of it or of its successor, so /proc is not asked
    /// again until they have been handled.
    changed_by: Option<Time>,
}

impl ProcessCode {
    /// That of a child which the process has forked at `time`.
    pub fn forked(&self, owner: Owner, time: Time, machine: &Machine) -> Self {
        let jit = self.jit.forked(owner, self.space.generated_regions(), time, machine);
        Self { space: self.space.clone(), jit, is_stale: self.is_stale, ..Self::default() }
    }

    /// From now on, only some of the process's threads report their mappings.
    pub fn watch_libraries(&mut self) {
        if self.libraries.is_none() {
            self.libraries = Some(Libraries::default());
            self.is_stale = true;
        }
    }

    /// Finds what those other threads have changed, before a stack from the time `sampled` is walked.
    pub fn check_libraries(&mut self, tid: Tid, sampled: Time, machine: &Machine) {
        if let Some(changed_by) = self.changed_by {
            if sampled >= changed_by {
                self.changed_by = None;
                self.is_stale = true;
            }
            return;
        }
        let Some(libraries) = &mut self.libraries else { return };
        if let Some(replaced) = libraries.check(tid, machine) {
            for range in replaced {
                self.space.remove(range);
            }
            self.changed_by = Some(machine.proc.now());
        }
    }

    /// The process has begun another program.
    pub fn exec(&mut self) {
        self.space.clear();
        let libraries = self.libraries.is_some().then(Libraries::default);
        *self = Self { space: std::mem::take(&mut self.space), libraries, ..Self::default() };
    }

    /// `time` is that of the record, or `None` for a mapping from /proc.
    pub fn map(&mut self, map: &Mmap<'_>, owner: Owner, time: Option<Time>, objects: &mut Objects) {
        if is_jitdump(mapped_path(map)) {
            return self.jit.open_dump(map, owner.task, &objects.machine);
        }
        let backing = backing_of(map, owner, time, &self.space, objects);
        let mapping = Mapping { start: map.start, end: map.end(), backing };
        self.jit.may_exist |= mapping.is_generated();
        // `exec` maps the program before anything else.
        if self.space.is_empty()
            && !self.began_unseen
            && let Backing::Object { object, bias } = &mapping.backing
        {
            self.place_program(object, *bias);
        }
        if let Some(libraries) = &mut self.libraries
            && !mapping.is_generated()
            && map.path.starts_with(b"/")
            && !self.space.is_in_program(map.start)
        {
            libraries.add(map, owner.task.tid, &objects.machine);
        }
        self.space.insert(mapping);
    }

    /// `mremap` moves code without a record, and so does a thread that no event follows. So this is called when a
    /// stack leads to no known code, and looks again now and then. Returns whether it found any new code.
    pub fn look_again(&mut self, owner: Owner, now: Time, objects: &mut Objects) -> bool {
        if self.changed_by.is_some() || now < self.next_look {
            return false;
        }
        let version = self.space.version;
        let spent_before = sys::thread_cpu_time();
        let _ = self.read_maps(owner, objects);
        let has_found_code = self.space.version != version;
        // A damaged stack leads to no code every time, and each thread's stack is two more lines to read.
        let pause = MAPS_INTERVAL.max(MAPS_BUDGET * (sys::thread_cpu_time() - spent_before));
        self.next_look = if has_found_code { now } else { now + pause };
        has_found_code
    }

    /// Takes in what /proc says now, as if it were records. Unless the code is stale, that only fills gaps, since the
    /// present may be ahead of the samples.
    pub fn read_maps(&mut self, owner: Owner, objects: &mut Objects) -> io::Result<()> {
        let was_stale = std::mem::take(&mut self.is_stale);
        let text = objects.machine.proc.maps(owner.task.tid);
        if text.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        self.began_unseen = true;
        let text = text?;
        if was_stale {
            self.exposed = exposed_in_maps(&text);
            self.space.clear();
            if let Some(libraries) = &mut self.libraries {
                libraries.clear();
            }
        }
        if self.space.is_empty() {
            self.find_program(owner, objects);
        }
        for map in procfs::parse_maps(&text) {
            let last = ProcessAddress(map.end().0.saturating_sub(1));
            if self.space.find(map.start).is_none() || self.space.find(last).is_none() {
                self.map(&map, owner, None, objects);
            }
        }
        Ok(())
    }

    /// Places the program by its entry point, which holds even where its code is no longer mapped from its file.
    fn find_program(&mut self, owner: Owner, objects: &mut Objects) {
        let Some(object) = objects.program(owner) else { return };
        let Some(stated_entry) = object.elf.entry() else { return };
        let Some(entry) = objects.machine.proc.entry_point(owner.task.tid) else { return };
        self.place_program(&object, Bias::between(ElfAddress(stated_entry), entry));
    }

    /// Notes where each of the main program's executable segments is.
    fn place_program(&mut self, object: &Arc<Object>, bias: Bias) {
        let page = sys::page_size() as u64;
        for code in object.elf.code_ranges() {
            let start = bias.to_process(ElfAddress(code.start)).0 / page * page;
            let Some(end) = bias.to_process(ElfAddress(code.end)).0.checked_next_multiple_of(page) else { return };
            let backing = Backing::Object { object: object.clone(), bias };
            self.space.insert_program(Mapping { start: ProcessAddress(start), end: ProcessAddress(end), backing });
        }
    }

    /// The program has ended, or the recording has. Gives its generated code its last names.
    pub fn finish(
        &mut self,
        owner: Owner,
        now: Time,
        machine: &Machine,
        locations: &mut Locations,
        builder: &mut ProfileBuilder,
    ) {
        let running = self.jit.read_to_end(owner, now, machine);
        self.jit.rename(owner.task.pid, locations, builder);
        if self.jit.may_exist {
            self.jit.advise(self.space.runtime(), running);
            self.jit.rename(owner.task.pid, locations, builder);
        }
    }
}

/// Memory that no file backs, under the names that the kernel gives it.
fn is_anonymous(path: &[u8]) -> bool {
    let prefixes: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/dev/ashmem"];
    !path.starts_with(b"/") || prefixes.iter().any(|prefix| path.starts_with(prefix))
}

fn backing_of(map: &Mmap<'_>, owner: Owner, time: Option<Time>, space: &Space, objects: &mut Objects) -> Backing {
    let found = match map.path {
        b"[vdso]" => match objects.vdso(map) {
            Some(vdso) => Found::Object(vdso),
            None => Found::Unreadable("it belongs to another kernel or architecture".into()),
        },
        b"[vsyscall]" | b"[uprobes]" => Found::Unreadable("the kernel keeps it to itself".into()),
        path if is_anonymous(path) => Found::NotElf,
        _ => objects.find(map, owner, time),
    };
    let build_id = match map.identity {
        FileIdentity::BuildId(id) => id,
        FileIdentity::Inode(_) => &[],
    };
    match found {
        Found::Object(object) => match bias_of(&object, map, space) {
            Some(bias) => Backing::Object { bias, object },
            // Such as wasmtime's precompiled modules, which are ELF files without segments.
            None => Backing::Generated,
        },
        Found::NotElf => Backing::Generated,
        // Runtimes keep their code in a memfd so that they can map it twice.
        Found::Unreadable(_) if map.path.starts_with(b"/memfd:") && build_id.is_empty() => Backing::Generated,
        Found::Unreadable(why) => {
            let path = mapped_path(map).to_string_lossy().into();
            let module = Module { kind: ModuleKind::Unknown, path, build_id: build_id.into() };
            Backing::Unreadable(Arc::new(UnreadableFile {
                module,
                why,
                start: map.start,
                offset: FileOffset(map.offset),
            }))
        }
    }
}

/// Where a mapping could be either of two segments, it is the one that fits those that are mapped already.
fn bias_of(object: &Object, map: &Mmap<'_>, space: &Space) -> Option<Bias> {
    let addresses = object.elf.mapping_addresses(FileOffset(map.offset), map.len);
    let mut biases = addresses.into_iter().map(|address| Bias::between(address, map.start));
    let likeliest = biases.clone().next()?;
    let Some(first_code) = object.elf.code_ranges().next() else { return Some(likeliest) };
    let fits = |&candidate: &Bias| match space.find(candidate.to_process(ElfAddress(first_code.start))) {
        Some(Mapping { backing: Backing::Object { object: mapped, bias }, .. }) => {
            mapped.key == object.key && *bias == candidate
        }
        _ => false,
    };
    Some(biases.find(fits).unwrap_or(likeliest))
}

/// A process's code at the time of one sample, as a walk sees it.
#[derive(Clone, Copy)]
pub(crate) struct CodeAt<'a> {
    pub code: &'a ProcessCode,
    pub task: Task,
    pub time: Time,
    pub memory: &'a dyn Memory,
}

impl CodeAt<'_> {
    /// Whether the file at this address has Go functions that C can call.
    pub fn exports_go_functions(&self, address: ProcessAddress) -> bool {
        let backing = self.code.space.find(address).map(|mapping| &mapping.backing);
        matches!(backing, Some(Backing::Object { object, .. }) if object.symbols.exports_go_functions())
    }
}

impl AddressSpace for CodeAt<'_> {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        let address = ProcessAddress(address);
        let mapping = self.code.space.find(address)?;
        Some(match &mapping.backing {
            Backing::Object { object, bias } => match object.unwind() {
                Some(module) => Code::Module { module, address: bias.to_elf(address).0 },
                None => Code::Unreadable,
            },
            Backing::Generated => {
                self.code.jit.code_at(address, mapping.start..mapping.end, self.time, self.task.tid, self.memory)
            }
            Backing::Unreadable(_) => Code::Unreadable,
        })
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        self.memory.read(self.task.tid, ProcessAddress(address), into).unwrap_or(0)
    }
}
