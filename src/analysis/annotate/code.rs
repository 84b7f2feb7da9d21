//! Finds the bytes that a profile's function ran: in its binary, or in its runtime's jitdump. A profile holds none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nperf_symbolize::{
    Access, Elf, Frame, JitCode, JitLoad, MachineCode, Search, Symbols, binary_by_build_id, open_regular,
};
use rustc_hash::FxHashMap;

use crate::analysis::source::modified;
use crate::base::ElfAddress;
use crate::profile::Profile;
use crate::profile::tables::{Location, Module, ModuleId, ModuleKind};

const MAX_FUNCTION_BYTES: u64 = 4 << 20;
/// No instruction is longer, so this much after the last sample shows that one whole.
const LONGEST_INSTRUCTION: u64 = 15;

/// Why a function has no instructions to show.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Lack {
    /// The file at its path is not the one that ran.
    OtherBuild(String),
    /// In words that follow "because".
    Missing(String),
}

/// One physical function.
pub(super) struct Function {
    pub code: MachineCode,
    origin: Origin,
}

enum Origin {
    Binary(Arc<Binary>),
    Generated(Arc<JitLoad>),
}

impl Function {
    /// The function at an address of its module, and those inlined there, outermost first.
    pub fn frames_at(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        match &self.origin {
            Origin::Binary(binary) => drop(binary.symbols.lookup(ElfAddress(address), None, &mut frames)),
            Origin::Generated(load) if address.wrapping_sub(load.start) < load.len => load.frames(address, &mut frames),
            Origin::Generated(_) => {}
        }
        frames
    }
}

struct Binary {
    elf: Arc<Elf>,
    symbols: Symbols,
}

pub(super) struct CodeFinder<'a> {
    profile: &'a Profile,
    /// The user's folders of binaries, debug files and jitdumps.
    folders: &'a [PathBuf],
    binaries: FxHashMap<ModuleId, Result<Arc<Binary>, Lack>>,
    jitdumps: Option<Vec<JitCode>>,
}

impl<'a> CodeFinder<'a> {
    pub fn new(profile: &'a Profile, folders: &'a [PathBuf]) -> Self {
        Self { profile, folders, binaries: FxHashMap::default(), jitdumps: None }
    }

    /// The physical function of a location, which is the last sampled one in it.
    pub fn function_of(&mut self, location: &Location) -> Result<Function, Lack> {
        let module = &self.profile.tables.modules[location.module];
        match module.kind {
            ModuleKind::Elf => self.in_binary(location),
            ModuleKind::Jit => self.in_jitdump(location),
            ModuleKind::Kernel => Err(Lack::Missing("nperf does not read the kernel's code".into())),
            ModuleKind::Unknown => Err(Lack::Missing("the profile does not say where its code is".into())),
        }
    }

    fn in_binary(&mut self, location: &Location) -> Result<Function, Lack> {
        let module = &self.profile.tables.modules[location.module];
        let open = || open_binary(module, self.profile, self.folders).map(Arc::new);
        let binary = self.binaries.entry(location.module).or_insert_with(open).clone()?;
        let start = location.start.0;
        let past_samples = location.address.0.saturating_add(LONGEST_INSTRUCTION);
        let end = binary.symbols.function_at(location.address.0).map_or(past_samples, |extent| extent.end);
        match binary.elf.code_in(start..end.min(start.saturating_add(MAX_FUNCTION_BYTES))) {
            Some(code) => Ok(Function { code, origin: Origin::Binary(binary) }),
            None => Err(Lack::Missing(format!("{} has no x86-64 or arm64 code at {start:#x}", module.path))),
        }
    }

    /// A load is the one that ran if it has the same name at the same address.
    fn in_jitdump(&mut self, location: &Location) -> Result<Function, Lack> {
        let Profile { meta, tables, .. } = self.profile;
        let name = location.frames.first().map(|frame| &tables.functions[frame.function]);
        for dump in self.jitdumps.get_or_insert_with(|| read_jitdumps(self.profile, self.folders)) {
            // The code may have been replaced within the recording.
            for time in [meta.end(), meta.start + meta.duration / 2, meta.start] {
                if let Some(load) = dump.lookup(location.address.0, time.as_nanos())
                    && load.start == location.start.0
                    && Some(&load.name) == name
                    && let Some(code) = load.code()
                {
                    return Ok(Function { code: code.clone(), origin: Origin::Generated(load.clone()) });
                }
            }
        }
        let why = "no jitdump was found that has its bytes; give --debug-dir the folder of the runtime's jit-PID.dump";
        Err(Lack::Missing(why.into()))
    }
}

fn open_binary(module: &Module, profile: &Profile, folders: &[PathBuf]) -> Result<Binary, Lack> {
    let search = Search { path: (*module.path).into(), debug_dirs: folders.to_vec(), ..Search::default() };
    let elf = match open_in_place(module, profile) {
        Ok(elf) => Arc::new(elf),
        Err(lack) if module.build_id.is_empty() => return Err(lack),
        Err(lack) => binary_by_build_id(&module.build_id, search.clone()).ok_or(lack)?,
    };
    Ok(Binary { symbols: Symbols::new(elf.clone(), search, Access::Read), elf })
}

fn open_in_place(module: &Module, profile: &Profile) -> Result<Elf, Lack> {
    let path = &*module.path;
    if !path.starts_with('/') {
        return Err(Lack::Missing(format!("{path} is no file")));
    }
    let file = open_regular(Path::new(path), None).map_err(|cause| {
        Lack::Missing(format!("{path} cannot be opened: {cause}; give --debug-dir a folder that has that build"))
    })?;
    let other_build = || Lack::OtherBuild(path.into());
    let elf = Elf::open(file, Access::Read).map_err(|_| other_build())?;
    let is_same = match profile.started_at() {
        _ if !module.build_id.is_empty() => elf.build_id() == Some(&module.build_id),
        Some(began) => elf.build_id().is_none() && modified(path).is_some_and(|written| written <= began),
        None => return Err(Lack::Missing(format!("the profile does not say which build of {path} ran"))),
    };
    if is_same { Ok(elf) } else { Err(other_build()) }
}

/// Those of the profile's processes where runtimes write them, and all in the user's folders: a process in a container
/// has another id there.
fn read_jitdumps(profile: &Profile, folders: &[PathBuf]) -> Vec<JitCode> {
    let mut paths = BTreeSet::new();
    let pids: BTreeSet<_> = profile.tables.threads.rows().map(|thread| thread.pid).collect();
    for folder in [".", "/tmp"] {
        paths.extend(pids.iter().map(|pid| Path::new(folder).join(format!("jit-{pid}.dump"))));
    }
    for folder in folders {
        let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths.extend(files.filter(|path| path.extension() == Some("dump".as_ref())));
    }
    let read = |path: &PathBuf| {
        let mut dump = JitCode::keeping_code();
        dump.add_jitdump(open_regular(path, None).ok()?);
        dump.refresh(0, true);
        Some(dump)
    };
    paths.iter().filter_map(read).collect()
}
