//! Finds the file behind a mapping, checks that it is that file, and holds it for all processes that map it.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use nperf_sampler::procfs::{self, Status};
use nperf_sampler::{FileIdentity, Mmap, sys};
use nperf_symbolize::{Access, Elf, Search, open_regular};
use rustc_hash::FxHashMap;

use super::object::{Object, ObjectKey, safe_access};
use crate::base::{ProcessAddress, Task, Time};
use crate::machine::{Machine, mapped_path};

/// How many files stay parsed after their last process has gone, since a build runs the same tools again and again.
const KEPT_AFTER_USE: usize = 48;

/// The process that some code belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    /// The thread through which to ask about it.
    pub task: Task,
    /// What /proc said of it, if it was there to ask.
    pub status: Option<Status>,
}

/// What a mapped file turned out to be.
pub(super) enum Found {
    Object(Arc<Object>),
    NotElf,
    /// With the reason.
    Unreadable(String),
}

pub(crate) struct Objects {
    pub machine: Machine,
    /// What all files share: the debug folders and the way to download.
    search: Search,
    by_key: FxHashMap<ObjectKey, Weak<Object>>,
    by_build_id_and_path: FxHashMap<(Box<[u8]>, PathBuf), Weak<Object>>,
    recent: VecDeque<Arc<Object>>,
    vdso: OnceLock<Option<Arc<Object>>>,
}

impl Objects {
    pub fn new(machine: Machine, search: Search) -> Self {
        Self {
            machine,
            search,
            by_key: FxHashMap::default(),
            by_build_id_and_path: FxHashMap::default(),
            recent: VecDeque::new(),
            vdso: OnceLock::new(),
        }
    }

    /// The running kernel's, if that is what `map` maps.
    pub(super) fn vdso(&self, map: &Mmap<'_>) -> Option<Arc<Object>> {
        let load = || {
            let elf = Elf::from_bytes(procfs::vdso()?.into()).ok()?;
            let search = Search { path: "[vdso]".into(), ..self.search.clone() };
            Some(Arc::new(Object::new(ObjectKey::VDSO, elf, search, None)))
        };
        let vdso = self.vdso.get_or_init(load).clone()?;
        // A 32-bit process has another vdso, and has it below 4 GiB.
        let is_ours = self.machine.files.is_running_kernel() && map.start.0 > u32::MAX.into();
        (is_ours || map.identity == FileIdentity::BuildId(&vdso.module.build_id)).then_some(vdso)
    }

    /// `mapped_at` is when the mapping was made, if a record told.
    pub(super) fn find(&mut self, map: &Mmap<'_>, owner: Owner, mapped_at: Option<Time>) -> Found {
        let path = mapped_path(map);
        if let FileIdentity::BuildId(id) = map.identity
            && let Some(object) = self.by_build_id_and_path.get(&(id.into(), path.into())).and_then(Weak::upgrade)
            && object.is_intact()
        {
            self.keep(&object);
            return Found::Object(object);
        }
        let owner = Owner { task: self.machine.files.live_thread(owner.task), ..owner };
        let mut why = "it was deleted or replaced".to_owned();
        for candidate in self.machine.files.paths_to(map, owner.task) {
            match self.try_file(&candidate, map, owner, mapped_at) {
                Ok(Some(found)) => return found,
                Ok(None) => {}
                Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
                    return Found::Unreadable("no descriptor is left; raise `ulimit -n`".into());
                }
                Err(cause) if candidate == path && cause.kind() != io::ErrorKind::NotFound => why = cause.to_string(),
                Err(_) => {}
            }
        }
        Found::Unreadable(why)
    }

    /// The main program of a live process.
    pub(super) fn program(&mut self, owner: Owner) -> Option<Arc<Object>> {
        let link = self.machine.files.link_to_program(owner.task.tid)?;
        let path = fs::read_link(&link).ok()?;
        let map = Mmap {
            start: ProcessAddress(0),
            len: 0,
            offset: 0,
            identity: FileIdentity::Inode(fs::metadata(&link).ok()?.ino()),
            generation: 0,
            path: path.as_os_str().as_bytes(),
        };
        match self.try_file(&link, &map, owner, None) {
            Ok(Some(Found::Object(object))) => Some(object),
            _ => None,
        }
    }

    /// Gives nothing if `candidate` is another file than the mapped one.
    fn try_file(
        &mut self,
        candidate: &Path,
        map: &Mmap<'_>,
        owner: Owner,
        mapped_at: Option<Time>,
    ) -> io::Result<Option<Found>> {
        let file = open_with_room(candidate)?;
        let facts = file.metadata()?;
        // A build id can be checked only in a file that opens as ELF, so any other is taken for another file.
        let is_by_inode = match map.identity {
            FileIdentity::Inode(inode) if inode != facts.ino() => return Ok(None),
            FileIdentity::Inode(_) => true,
            FileIdentity::BuildId(_) => false,
        };
        let mut magic = [0; 4];
        if file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF" {
            return Ok(is_by_inode.then_some(Found::NotElf));
        }
        // An inode outlasts an overwrite, and its number soon goes to another file.
        if is_by_inode && mapped_at.is_some_and(|time| self.machine.files.was_written_since(&facts, time)) {
            return Ok(Some(Found::Unreadable("it was overwritten, and has no build id to check".into())));
        }

        let key = ObjectKey::of(&facts);
        let object = match self.by_key.get(&key).and_then(Weak::upgrade) {
            Some(object) => object,
            None => match self.open_object(key, file, map, owner) {
                Ok(object) => object,
                Err(cause) => return Ok(is_by_inode.then(|| Found::Unreadable(cause.to_string()))),
            },
        };
        if let FileIdentity::BuildId(id) = map.identity {
            if object.elf.build_id() != Some(id) {
                return Ok(None);
            }
            self.by_build_id_and_path.insert((id.into(), mapped_path(map).into()), Arc::downgrade(&object));
        }
        self.by_key.insert(key, Arc::downgrade(&object));
        self.keep(&object);
        Ok(Some(Found::Object(object)))
    }

    fn open_object(
        &self,
        key: ObjectKey,
        file: File,
        map: &Mmap<'_>,
        owner: Owner,
    ) -> Result<Arc<Object>, nperf_symbolize::Error> {
        let files = &self.machine.files;
        // If one of a host's own files were truncated, the host would get the SIGBUS anyway.
        let access = if files.is_own_process(owner.task.pid) { Access::Map } else { safe_access() };
        let elf = Elf::open(file, access)?;
        let uid = owner.status.map(|status| status.uid);
        let search = Search { path: mapped_path(map).into(), owner: uid, ..self.search.clone() };
        Ok(Arc::new(Object::new(key, elf, search, files.root(owner.task.tid))))
    }

    fn keep(&mut self, object: &Arc<Object>) {
        self.recent.retain(|kept| !Arc::ptr_eq(kept, object));
        self.recent.truncate(KEPT_AFTER_USE - 1);
        self.recent.push_front(object.clone());
    }

    /// Forgets the files that are no longer held, and stops using those that were overwritten.
    pub fn review(&mut self) {
        self.by_key
            .retain(|_, object| object.upgrade().is_some_and(|object| !object.is_in_use() || object.is_intact()));
        self.by_build_id_and_path.retain(|_, object| object.strong_count() > 0);
    }
}

/// Each file that is held takes a descriptor, so the soft limit may have to go up.
fn open_with_room(path: &Path) -> io::Result<File> {
    const MORE_DESCRIPTORS: u64 = 1024;
    match open_regular(path, None) {
        Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
            let _ = sys::reserve_descriptors(procfs::open_descriptors() + MORE_DESCRIPTORS);
            open_regular(path, None)
        }
        opened => opened,
    }
}
