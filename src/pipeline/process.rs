//! One process: what it has mapped, from records and from /proc.

use std::sync::Arc;

use nperf_sampler::{FileIdentity, Mmap, procfs, sys};
use nperf_symbolize::FileOffset;
use nperf_unwind::{AddressSpace, Code};

use super::SECOND;
use super::jit::Jit;
use super::objects::{Found, Objects, Owner, path_of};
use super::space::{Backing, Mapping, Space, Unreadable};
use crate::profile::tables::{Module, ModuleKind};

#[derive(Default)]
pub(super) struct Process {
    pub pid: u32,
    pub name: Arc<str>,
    /// Its command line, if that is asked for, and when that is next to be read.
    pub title: Option<Arc<str>>,
    pub title_due: u64,
    /// What /proc said of it, if it is on this machine and was there to ask.
    pub status: Option<procfs::Status>,
    pub is_kernel_thread: bool,
    /// Its new threads are sampled too.
    pub is_followed: bool,
    pub threads: usize,
    pub space: Space,
    pub jit: Jit,
    /// Records were lost, so its mappings must be read again.
    pub is_stale: bool,
    /// When /proc was last read for its mappings.
    pub maps_read: u64,
    /// It has called `exec`, and nothing has been mapped since.
    pub is_between_programs: bool,
}

/// Memory that no file backs, under the names that the kernel gives it.
fn is_anonymous(path: &[u8]) -> bool {
    let prefixes: [&[u8]; 5] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/dev/ashmem"];
    !path.starts_with(b"/") || prefixes.iter().any(|prefix| path.starts_with(prefix))
}

impl Process {
    /// What a profile calls it.
    pub fn label(&self) -> &Arc<str> {
        self.title.as_ref().unwrap_or(&self.name)
    }

    /// Servers keep changing their titles to say what they are doing.
    pub fn refresh_title(&mut self, now: u64) {
        if now >= self.title_due {
            self.title_due = now + SECOND;
            let changed = procfs::title(self.pid).filter(|title| self.title.as_deref() != Some(title));
            self.title = changed.map(Arc::from).or(self.title.take());
        }
    }

    pub fn owner(&self, tid: u32) -> Owner {
        Owner { pid: self.pid, tid, uid: self.status.map(|status| status.uid), mapped_at: None }
    }

    /// `tid` is a thread to ask /proc about, or `None` for a process in a recording. `time` is a record's.
    pub fn map(&mut self, map: &Mmap<'_>, tid: Option<u32>, time: Option<u64>, objects: &mut Objects) {
        let owner = tid.map(|tid| Owner { mapped_at: time, ..self.owner(tid) });
        if Jit::is_dump(path_of(map)) {
            return self.jit.open_dump(map, owner);
        }
        let backing = backing_of(map, owner, objects);
        self.jit.may_exist |= matches!(backing, Backing::Generated);
        let is_program = self.space.is_empty() && matches!(backing, Backing::Object { .. });
        let mapping = Mapping { start: map.start, end: map.start.saturating_add(map.len), backing };
        // `exec` maps the program before anything else.
        if is_program && self.maps_read == 0 { self.space.insert_program(mapping) } else { self.space.insert(mapping) }
    }

    /// Takes in what /proc says now, as if it were records. Unless the process is stale, that only fills gaps,
    /// since the present may be ahead of the samples. Returns false if this user may not read it.
    pub fn read_maps(&mut self, tid: u32, objects: &mut Objects) -> bool {
        self.maps_read = sys::now();
        let text = match procfs::maps(tid) {
            Ok(text) if !text.is_empty() => text,
            Ok(_) => return true,
            Err(cause) => return cause.kind() != std::io::ErrorKind::PermissionDenied,
        };
        if std::mem::take(&mut self.is_stale) {
            self.space.clear();
        }
        if self.space.is_empty() {
            self.find_program(tid, objects);
        }
        for map in procfs::parse_maps(&text) {
            let last = map.start.saturating_add(map.len).saturating_sub(1);
            if self.space.find(map.start).is_none() || self.space.find(last).is_none() {
                self.map(&map, Some(tid), None, objects);
            }
        }
        true
    }

    /// Places the program by its entry point, which holds even where its code is no longer mapped from its file.
    fn find_program(&mut self, tid: u32, objects: &mut Objects) -> Option<()> {
        let object = objects.program(self.owner(tid))?;
        let bias = procfs::entry_point(tid)?.wrapping_sub(object.elf.entry()?);
        let page = sys::page_size() as u64;
        for code in object.elf.code_ranges() {
            let (start, end) = (code.start.wrapping_add(bias) / page * page, code.end.wrapping_add(bias));
            let backing = Backing::Object { object: object.clone(), bias };
            self.space.insert_program(Mapping { start, end: end.checked_next_multiple_of(page)?, backing });
        }
        Some(())
    }
}

fn backing_of(map: &Mmap<'_>, owner: Option<Owner>, objects: &mut Objects) -> Backing {
    let found = match map.path {
        // A 32-bit process has another vdso, and has it below 4 GiB.
        b"[vdso]" => match objects.vdso() {
            Some(vdso) if map.start >> 32 != 0 && owner.is_some() => Found::Object(vdso),
            Some(vdso) if map.identity == FileIdentity::BuildId(&vdso.module.build_id) => Found::Object(vdso),
            _ => Found::Unreadable("it belongs to another kernel or architecture".into()),
        },
        b"[vsyscall]" | b"[uprobes]" => Found::Unreadable("the kernel keeps it to itself".into()),
        path if is_anonymous(path) => Found::NotElf,
        _ => objects.find(map, owner),
    };
    match found {
        Found::Object(object) => match object.elf.mapping_address(FileOffset(map.offset), map.len) {
            Some(address) => Backing::Object { bias: map.start.wrapping_sub(address.0), object },
            // Such as wasmtime's precompiled modules, which are ELF files without segments.
            None => Backing::Generated,
        },
        Found::Unreadable(why)
            if !map.path.starts_with(b"/memfd:") || matches!(map.identity, FileIdentity::BuildId(_)) =>
        {
            let build_id = if let FileIdentity::BuildId(id) = map.identity { id.into() } else { Box::default() };
            let module = Module { kind: ModuleKind::Unknown, path: path_of(map).to_string_lossy().into(), build_id };
            Backing::Unreadable { file: Arc::new(Unreadable { module, why }), bias: map.start.wrapping_sub(map.offset) }
        }
        Found::NotElf | Found::Unreadable(_) => Backing::Generated,
    }
}

/// A process's code at the time of one sample.
#[derive(Clone, Copy)]
pub(super) struct CodeAt<'a> {
    pub process: &'a Process,
    pub time: u64,
    /// A thread whose memory can be read.
    pub tid: Option<u32>,
}

impl AddressSpace for CodeAt<'_> {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        Some(match &self.process.space.find(address)?.backing {
            Backing::Object { object, bias } => object
                .unwind()
                .map_or(Code::Unreadable, |module| Code::Module { module, address: address.wrapping_sub(*bias) }),
            Backing::Generated => self
                .process
                .jit
                .unwind(address, self.time)
                .map_or(Code::Anonymous, |module| Code::Module { module, address }),
            Backing::Unreadable { .. } => Code::Unreadable,
        })
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        self.tid.and_then(|tid| sys::read_memory(tid, address, into).ok()).unwrap_or(0)
    }
}
