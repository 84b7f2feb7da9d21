//! Finds the file behind a mapping, checks that it is that file, and holds it for all processes that map it.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use nperf_sampler::{FileIdentity, Mmap, procfs, sys};
use nperf_symbolize::{Access, Elf, Search, Symbols, mappings_are_guarded, open_regular};
use nperf_unwind::{Data, Sections};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::roots::{self, Roots};
use crate::profile::tables::{Module, ModuleKind};

/// An ELF file that some process has mapped. It is parsed as far as samples need.
pub(super) struct Object {
    /// Differs between files, and is the same whenever one file is opened.
    pub key: u64,
    pub module: Module,
    pub elf: Arc<Elf>,
    pub symbols: Arc<Symbols>,
    unwind: OnceLock<nperf_unwind::Module>,
    overwritten: AtomicBool,
    /// The folder that `symbols` looks under for debug files.
    _root: Option<Arc<File>>,
}

pub(super) fn unwind_section(section: nperf_symbolize::Section) -> nperf_unwind::Section {
    nperf_unwind::Section { address: section.address, data: Arc::new(section.data) }
}

impl Object {
    /// Its unwind tables, unless the file is known to have been overwritten.
    pub fn unwind(&self) -> Option<&nperf_unwind::Module> {
        let load = || {
            let (for_frames, for_functions) = (self.symbols.clone(), self.symbols.clone());
            nperf_unwind::Module::new(Sections {
                eh_frame: self.elf.eh_frame().map(unwind_section),
                eh_frame_hdr: self.elf.eh_frame_hdr().map(unwind_section),
                debug_frame: Some(Box::new(move || for_frames.debug_frame().map(|bytes| Arc::new(bytes) as Data))),
                code: self.elf.code().into_iter().map(unwind_section).collect(),
                entry: self.elf.entry(),
                function_at: Some(Box::new(move |address| for_functions.function_at(address))),
            })
        };
        (!self.overwritten.load(Ordering::Relaxed)).then(|| self.unwind.get_or_init(load))
    }

    /// Whether the file still holds what was mapped. Once it does not, it is used no more.
    pub fn is_intact(&self) -> bool {
        !self.overwritten.fetch_or(!self.elf.is_unchanged(), Ordering::Relaxed)
            && !self.overwritten.load(Ordering::Relaxed)
    }
}

/// What a mapped file turned out to be.
pub(super) enum Found {
    Object(Arc<Object>),
    NotElf,
    /// With the reason.
    Unreadable(String),
}

/// The process that a mapping belongs to, while it can be asked.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    pub pid: u32,
    /// A thread that is alive, since /proc says little of a process whose main thread has exited.
    pub tid: u32,
    pub uid: Option<u32>,
    /// When it made the mapping, if a record told.
    pub mapped_at: Option<u64>,
}

impl Owner {
    /// A thread may map a file and end before its record is read, and then another must speak for the process.
    fn alive(self) -> Self {
        let has_root = |tid: &u32| fs::metadata(format!("/proc/{}/task/{tid}/root", self.pid)).is_ok();
        if has_root(&self.tid) {
            return self;
        }
        Self { tid: procfs::threads(self.pid).into_iter().take(8).find(has_root).unwrap_or(self.tid), ..self }
    }
}

/// How many files stay parsed after their last process has gone, since a build runs the same tools again and again.
const KEPT_AFTER_USE: usize = 48;

pub(super) struct Objects {
    search: Search,
    by_key: FxHashMap<u64, Weak<Object>>,
    by_build_id: FxHashMap<(Box<[u8]>, PathBuf), Weak<Object>>,
    recent: VecDeque<Arc<Object>>,
    roots: Roots,
    /// By build id, the files that stand in for those that are gone.
    pub copies: FxHashMap<Box<[u8]>, PathBuf>,
    vdso: OnceLock<Option<Arc<Object>>>,
}

/// The path in a mapping, less the kernel's note that the file was deleted.
pub(super) fn path_of<'a>(map: &Mmap<'a>) -> &'a Path {
    Path::new(OsStr::from_bytes(map.path.strip_suffix(b" (deleted)").unwrap_or(map.path)))
}

/// The paths that may lead to a mapped file, best first. Each has its way to fail: `map_files` is root's alone,
/// `root` is wrong after `pivot_root`, and the plain path is wrong in a container.
pub(super) fn candidates(map: &Mmap<'_>, owner: Option<Owner>) -> impl Iterator<Item = PathBuf> {
    let path = path_of(map).to_owned();
    let folder = owner.map(|owner| PathBuf::from(format!("/proc/{}", owner.tid)));
    let mut paths = Vec::new();
    if let Some(folder) = &folder {
        paths.push(folder.join(format!("map_files/{:x}-{:x}", map.start, map.start.wrapping_add(map.len))));
        paths.push(folder.join("root").join(path.strip_prefix("/").unwrap_or(&path)));
    }
    paths.push(path);
    paths.extend(folder.iter().map(|folder| folder.join("exe")));
    // A memfd or a deleted file may still be open in the process. It may have been deleted since it was mapped.
    let mut deleted = path_of(map).as_os_str().to_owned();
    deleted.push(" (deleted)");
    let descriptors = folder.map(|folder| (folder, deleted)).into_iter().flat_map(|(folder, wanted)| {
        let links = fs::read_dir(folder.join("fd")).into_iter().flatten().flatten().take(4096).map(|link| link.path());
        links.filter(move |link| fs::read_link(link).is_ok_and(|target| target == wanted))
    });
    paths.into_iter().chain(descriptors)
}

impl Objects {
    /// `search` has what all files share: the debug folders and the way to fetch.
    pub fn new(search: Search) -> Self {
        Self {
            search,
            by_key: FxHashMap::default(),
            by_build_id: FxHashMap::default(),
            recent: VecDeque::new(),
            roots: Roots::default(),
            copies: FxHashMap::default(),
            vdso: OnceLock::new(),
        }
    }

    pub fn vdso(&self) -> Option<Arc<Object>> {
        let load = || {
            let elf = Elf::from_bytes(sys::vdso()?.into()).ok()?;
            Some(self.object(0, elf, Path::new("[vdso]"), None, None))
        };
        self.vdso.get_or_init(load).clone()
    }

    pub fn find(&mut self, map: &Mmap<'_>, owner: Option<Owner>) -> Found {
        let path = path_of(map);
        if let FileIdentity::BuildId(id) = map.identity
            && let Some(object) = self.by_build_id.get(&(id.into(), path.into())).and_then(Weak::upgrade)
            && object.is_intact()
        {
            return Found::Object(self.keep(object));
        }
        let owner = owner.map(Owner::alive);
        let mut why = "it was deleted or replaced".to_owned();
        let copy = if let FileIdentity::BuildId(id) = map.identity { self.copies.get(id).cloned() } else { None };
        for candidate in candidates(map, owner).chain(copy) {
            match self.try_file(&candidate, map, owner) {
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
    pub fn program(&mut self, owner: Owner) -> Option<Arc<Object>> {
        let link = PathBuf::from(format!("/proc/{}/exe", owner.tid));
        let (path, inode) = (fs::read_link(&link).ok()?, fs::metadata(&link).ok()?.ino());
        let path = path.as_os_str().as_bytes();
        let map = Mmap { start: 0, len: 0, offset: 0, identity: FileIdentity::Inode(inode), path };
        match self.try_file(&link, &map, Some(owner)) {
            Ok(Some(Found::Object(object))) => Some(object),
            _ => None,
        }
    }

    /// Gives nothing if that is another file.
    fn try_file(&mut self, candidate: &Path, map: &Mmap<'_>, owner: Option<Owner>) -> io::Result<Option<Found>> {
        let file = open_with_room(candidate)?;
        let facts = file.metadata()?;
        if matches!(map.identity, FileIdentity::Inode(inode) if inode != facts.ino()) {
            return Ok(None);
        }
        let is_by_inode = matches!(map.identity, FileIdentity::Inode(_));
        let mut magic = [0; 4];
        if file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF" {
            return Ok(is_by_inode.then_some(Found::NotElf));
        }
        // An inode outlasts an overwrite, and its number soon goes to another file.
        if is_by_inode && owner.and_then(|owner| owner.mapped_at).is_some_and(|time| was_written_since(time, &facts)) {
            return Ok(Some(Found::Unreadable("it was overwritten, and has no build id to check".into())));
        }
        let key = FxBuildHasher.hash_one((facts.dev(), facts.ino(), facts.mtime(), facts.mtime_nsec(), facts.len()));
        let object = match self.by_key.get(&key).and_then(Weak::upgrade) {
            Some(object) => object,
            // A file that is truncated while we have it mapped raises SIGBUS. A host's own files would raise it anyway.
            None => match Elf::open(file, access(owner.is_some_and(|owner| owner.pid == std::process::id()))) {
                Ok(elf) => {
                    let root = owner.and_then(|owner| self.roots.of(owner.tid));
                    self.object(key, elf, path_of(map), owner.and_then(|owner| owner.uid), root)
                }
                Err(cause) => return Ok(is_by_inode.then(|| Found::Unreadable(cause.to_string()))),
            },
        };
        if let FileIdentity::BuildId(id) = map.identity {
            if object.elf.build_id() != Some(id) {
                return Ok(None);
            }
            self.by_build_id.insert((id.into(), path_of(map).into()), Arc::downgrade(&object));
        }
        self.by_key.insert(key, Arc::downgrade(&object));
        Ok(Some(Found::Object(self.keep(object))))
    }

    fn object(&self, key: u64, elf: Elf, path: &Path, uid: Option<u32>, root: Option<Arc<File>>) -> Arc<Object> {
        let search = Search {
            path: path.into(),
            roots: root.iter().map(|root| roots::path_to(root)).collect(),
            owner: uid,
            ..self.search.clone()
        };
        let (elf, path) = (Arc::new(elf), path.to_string_lossy().into());
        Arc::new(Object {
            key,
            module: Module { kind: ModuleKind::Elf, path, build_id: elf.build_id().unwrap_or_default().into() },
            symbols: Arc::new(Symbols::new(elf.clone(), search, access(false))),
            elf,
            unwind: OnceLock::new(),
            overwritten: false.into(),
            _root: root,
        })
    }

    fn keep(&mut self, object: Arc<Object>) -> Arc<Object> {
        self.recent.retain(|kept| !Arc::ptr_eq(kept, &object));
        self.recent.truncate(KEPT_AFTER_USE - 1);
        self.recent.push_front(object.clone());
        object
    }

    /// Forgets the files that are no longer held, and stops using those that were overwritten.
    pub fn review(&mut self) {
        self.by_key.retain(|_, object| {
            object.upgrade().is_some_and(|object| object.unwind.get().is_none() || object.is_intact())
        });
        self.by_build_id.retain(|_, object| object.strong_count() > 0);
    }
}

/// A time in the future, as a file server's clock can give, does not count.
fn was_written_since(time: u64, facts: &fs::Metadata) -> bool {
    // In this order, a stall between the two clocks only makes the file look older.
    let passed = Duration::from_nanos(sys::now().saturating_sub(time));
    facts.modified().is_ok_and(|written| written.elapsed().is_ok_and(|age| age < passed))
}

fn access(is_mapped_here: bool) -> Access {
    if is_mapped_here || mappings_are_guarded() { Access::Map } else { Access::Read }
}

/// Each file that is held takes a descriptor, so the soft limit may have to go up.
fn open_with_room(path: &Path) -> io::Result<File> {
    match open_regular(path, None) {
        Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
            let _ = sys::reserve_descriptors(procfs::open_descriptors() + 1024);
            open_regular(path, None)
        }
        opened => opened,
    }
}
