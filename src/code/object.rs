//! An ELF file that some process has mapped. It is parsed as far as samples need.

use std::fs::{File, Metadata};
use std::hash::BuildHasher;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use nperf_symbolize::{Access, Elf, Fetch, Search, Symbols, mappings_are_guarded};
use nperf_unwind::{Data, Sections};
use rustc_hash::FxBuildHasher;

use crate::base::ElfAddress;
use crate::machine::path_to;
use crate::profile::tables::{Module, ModuleKind};

/// Differs between files, and is the same whenever one file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectKey(u64);

impl ObjectKey {
    pub const VDSO: Self = Self(0);

    pub fn of(facts: &Metadata) -> Self {
        Self(FxBuildHasher.hash_one((facts.dev(), facts.ino(), facts.mtime(), facts.mtime_nsec(), facts.len())))
    }
}

pub(crate) struct Object {
    pub key: ObjectKey,
    pub module: Module,
    pub elf: Arc<Elf>,
    /// What this machine has. A look-up never waits for a server.
    pub symbols: Arc<Symbols>,
    /// With the way to download, if there is one.
    search: Search,
    /// `symbols` has looked for a debug file that only a download could give.
    wants_download: Arc<AtomicBool>,
    downloaded: OnceLock<Symbols>,
    unwind: OnceLock<nperf_unwind::Module>,
    is_overwritten: AtomicBool,
    /// The folder that `search` looks under for debug files.
    _root: Option<Arc<File>>,
}

impl Object {
    /// `search` has the file's path and owner, and `root` is the root folder of its process.
    pub fn new(key: ObjectKey, elf: Elf, mut search: Search, root: Option<Arc<File>>) -> Self {
        search.roots = root.iter().map(|root| path_to(root)).collect();
        let wants_download = Arc::new(AtomicBool::new(false));
        let mut local_search = search.clone();
        if search.fetch.is_some() {
            local_search.fetch = Some(note_request(wants_download.clone()));
        }
        let elf = Arc::new(elf);
        let path = search.path.to_string_lossy().into();
        Self {
            key,
            module: Module { kind: ModuleKind::Elf, path, build_id: elf.build_id().unwrap_or_default().into() },
            symbols: Arc::new(Symbols::new(elf.clone(), local_search, safe_access())),
            elf,
            search,
            wants_download,
            downloaded: OnceLock::new(),
            unwind: OnceLock::new(),
            is_overwritten: AtomicBool::new(false),
            _root: root,
        }
    }

    pub fn wants_download(&self) -> bool {
        self.wants_download.load(Ordering::Relaxed)
    }

    /// As `symbols`, but a look-up downloads what this machine lacks.
    pub fn downloading_symbols(&self) -> &Symbols {
        self.downloaded.get_or_init(|| Symbols::new(self.elf.clone(), self.search.clone(), safe_access()))
    }

    /// Its unwind tables, unless the file is known to have been overwritten.
    pub fn unwind(&self) -> Option<&nperf_unwind::Module> {
        if self.is_overwritten.load(Ordering::Relaxed) {
            return None;
        }
        Some(self.unwind.get_or_init(|| self.load_unwind_tables()))
    }

    fn load_unwind_tables(&self) -> nperf_unwind::Module {
        let for_frames = self.symbols.clone();
        let for_functions = self.symbols.clone();
        let for_go = self.symbols.clone();
        nperf_unwind::Module::new(Sections {
            eh_frame: self.elf.eh_frame().map(unwind_section),
            eh_frame_hdr: self.elf.eh_frame_hdr().map(unwind_section),
            debug_frame: Some(Box::new(move || for_frames.debug_frame().map(|bytes| Arc::new(bytes) as Data))),
            code: self.elf.code().into_iter().map(unwind_section).collect(),
            entry: self.elf.entry(),
            function_at: Some(Box::new(move |address| for_functions.function_at(address))),
            go_function_at: Some(Box::new(move |address| for_go.go_function_at(address).map(unwind_go_function))),
        })
    }

    /// Where the unwind entry that covers an address starts.
    pub fn function_start(&self, address: ElfAddress) -> Option<ElfAddress> {
        self.unwind()?.function_start(address.0).map(ElfAddress)
    }

    /// Whether some sample has needed it.
    pub fn is_in_use(&self) -> bool {
        self.unwind.get().is_some()
    }

    /// Whether the file still holds what was mapped. Once it does not, it is used no more.
    pub fn is_intact(&self) -> bool {
        if !self.elf.is_unchanged() {
            self.is_overwritten.store(true, Ordering::Relaxed);
        }
        !self.is_overwritten.load(Ordering::Relaxed)
    }
}

/// Stands in for a download, and only notes that one was asked for.
fn note_request(wants_download: Arc<AtomicBool>) -> Fetch {
    Arc::new(move |_| {
        wants_download.store(true, Ordering::Relaxed);
        None
    })
}

/// A file that is truncated while it is mapped raises SIGBUS, which only the command may catch.
pub(super) fn safe_access() -> Access {
    if mappings_are_guarded() { Access::Map } else { Access::Read }
}

fn unwind_go_function(function: nperf_symbolize::GoFunction) -> nperf_unwind::GoFunction {
    let nperf_symbolize::GoFunction { range, name, frame_size, writes_stack_pointer } = function;
    nperf_unwind::GoFunction { range, name, frame_size, writes_stack_pointer }
}

pub(super) fn unwind_section(section: nperf_symbolize::Section) -> nperf_unwind::Section {
    nperf_unwind::Section { address: section.address, data: Arc::new(section.data) }
}
