//! Finds the files that hold a binary's debug info, and checks that they belong to it.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::bytes::{split_at_nul, to_hex, u32_at};
use crate::error::Warnings;
use crate::{Access, Elf, open_regular};

const SYSTEM_DIR: &str = "/usr/lib/debug";
/// A plain folder is searched, breadth first, through this many entries.
const MAX_FOLDER_ENTRIES: usize = 20_000;

/// Gives the path of the debug file with this build id, perhaps after downloading it.
pub type Fetch = Arc<dyn Fn(&[u8]) -> Option<PathBuf> + Send + Sync>;

/// Where to look for a file's debug info.
#[derive(Clone, Default)]
pub struct Search {
    /// The file's path as the target sees it.
    pub path: PathBuf,
    /// Tried in order in front of absolute paths, such as `/proc/PID/root`. `/` is always tried last.
    pub roots: Vec<PathBuf>,
    /// Build-id trees, or plain folders of debug files and unstripped binaries under any name.
    pub debug_dirs: Vec<PathBuf>,
    /// The target's user. A file that the target can choose must be theirs, root's, ours or readable by all.
    pub owner: Option<u32>,
    /// The last resort.
    pub fetch: Option<Fetch>,
}

/// An ELF file, and the path under which warnings name it.
#[derive(Clone)]
pub(crate) struct Found {
    pub elf: Arc<Elf>,
    pub path: PathBuf,
}

pub(crate) struct Locator {
    pub search: Search,
    pub access: Access,
    pub warnings: Warnings,
}

impl Locator {
    /// The separate debug file of `binary` on this machine.
    pub fn debug_file(&self, binary: &Found) -> Option<Found> {
        let id = binary.elf.build_id();
        let link = self.warnings.check(&binary.path, binary.elf.section_data(".gnu_debuglink")).flatten();
        let link = link.as_deref().and_then(parse_debug_link);
        let linked = link.into_iter().flat_map(|(name, crc)| {
            self.link_paths(name).into_iter().filter_map(move |path| {
                let found = self.open(&path)?;
                let matches = match (id, found.elf.build_id()) {
                    (Some(ours), Some(theirs)) => ours == theirs,
                    _ => found.elf.crc32().is_ok_and(|actual| actual == crc),
                };
                self.accept(found, matches)
            })
        });
        let in_trees = id.into_iter().flat_map(|id| self.in_trees(id));
        best(in_trees.chain(linked).chain(id.into_iter().flat_map(|id| self.in_folders(id))))
    }

    /// The debug file with this build id on this machine.
    pub fn by_build_id(&self, id: &[u8]) -> Option<Found> {
        best(self.in_trees(id).chain(self.in_folders(id)))
    }

    pub fn fetch(&self, id: &[u8]) -> Option<Found> {
        self.with_build_id(self.open_trusted(&self.search.fetch.as_ref()?(id)?)?, id)
    }

    /// Opens a path that the target may have chosen.
    pub fn open(&self, path: &Path) -> Option<Found> {
        self.open_as(path, self.access, self.search.owner)
    }

    fn open_trusted(&self, path: &Path) -> Option<Found> {
        self.open_as(path, self.access, None)
    }

    pub fn open_as(&self, path: &Path, access: Access, owner: Option<u32>) -> Option<Found> {
        let file = open_regular(path, None).ok()?;
        let status = file.metadata().ok()?;
        // SAFETY: `geteuid` has no preconditions.
        let us = unsafe { libc::geteuid() };
        if owner.is_some_and(|owner| ![owner, 0, us].contains(&status.uid()) && status.mode() & 0o004 == 0) {
            self.warnings.add(path, "not used, because it is private to another user than the target's");
            return None;
        }
        let elf = self.warnings.check(path, Elf::open(file, access))?;
        if let Some(damage) = elf.damage() {
            self.warnings.add(path, damage);
        }
        Some(Found { elf: Arc::new(elf), path: path.to_owned() })
    }

    pub fn with_build_id(&self, found: Found, id: &[u8]) -> Option<Found> {
        let matches = found.elf.build_id() == Some(id);
        self.accept(found, matches)
    }

    pub fn accept(&self, found: Found, matches: bool) -> Option<Found> {
        if !matches {
            let binary = self.search.path.display();
            self.warnings.add(&found.path, format_args!("not used, because it is not from the build of {binary}"));
        }
        matches.then_some(found)
    }

    /// `path` under each root, with one path for each file that exists.
    pub fn under_roots(&self, path: &Path) -> Vec<PathBuf> {
        let inside = path.strip_prefix("/").ok();
        let rooted = inside.into_iter().flat_map(|inside| self.search.roots.iter().map(move |root| root.join(inside)));
        let mut seen = Vec::new();
        let mut is_new = |identity| !seen.contains(&identity) && (seen.push(identity), true).1;
        let paths = rooted.chain([path.to_owned()]);
        paths.filter(|path| path.metadata().is_ok_and(|status| is_new((status.dev(), status.ino())))).collect()
    }

    /// A file of this name in each of the user's folders.
    pub fn in_debug_dirs(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        name.file_name().into_iter().flat_map(|name| self.search.debug_dirs.iter().map(move |dir| dir.join(name)))
    }

    /// The places where gdb looks for the file that a debug link names.
    fn link_paths(&self, name: &Path) -> Vec<PathBuf> {
        let dir = self.search.path.parent().unwrap_or(Path::new(""));
        let mirrored = dir.strip_prefix("/").unwrap_or(dir).join(name);
        let usual = [dir.join(name), dir.join(".debug").join(name), Path::new(SYSTEM_DIR).join(&mirrored)];
        (usual.iter().filter(|path| **path != self.search.path).flat_map(|path| self.under_roots(path)))
            .chain(self.in_debug_dirs(name))
            .chain(self.search.debug_dirs.iter().map(|dir| dir.join(&mirrored)))
            .collect()
    }

    fn in_trees(&self, id: &[u8]) -> impl Iterator<Item = Found> {
        let hex = to_hex(id);
        let (head, tail) = hex.split_at(hex.len().min(2));
        let name = format!("{head}/{tail}.debug");
        let layouts = [format!(".build-id/{name}"), format!("{hex}/debuginfo"), name];
        let given: Vec<_> =
            self.search.debug_dirs.iter().flat_map(|dir| layouts.each_ref().map(|l| dir.join(l))).collect();
        let system = self.under_roots(&Path::new(SYSTEM_DIR).join(&layouts[0]));
        (given.into_iter().filter_map(|path| self.open_trusted(&path)))
            .chain(system.into_iter().filter_map(|path| self.open(&path)))
            .filter_map(move |found| self.with_build_id(found, id))
    }

    fn in_folders(&self, id: &[u8]) -> impl Iterator<Item = Found> {
        let has_id = move |path: &PathBuf| {
            let elf = open_regular(path, None).ok().and_then(|file| Elf::open(file, Access::Read).ok());
            elf.is_some_and(|elf| elf.build_id() == Some(id))
        };
        (self.search.debug_dirs.iter().flat_map(|dir| files_under(dir)).filter(has_id))
            .filter_map(move |path| self.with_build_id(self.open_trusted(&path)?, id))
    }
}

/// The first file with DWARF, else the first with any use.
fn best(candidates: impl Iterator<Item = Found>) -> Option<Found> {
    let mut fallback = None;
    for found in candidates {
        if found.elf.has_section(".debug_info") {
            return Some(found);
        }
        if [".symtab", ".debug_frame", ".debug_str"].iter().any(|name| found.elf.has_section(name)) {
            fallback.get_or_insert(found);
        }
    }
    fallback
}

/// The files in a folder and below it. Links to folders are not followed, and build-id trees need no search.
fn files_under(dir: &Path) -> Vec<PathBuf> {
    if dir.is_file() {
        return vec![dir.to_owned()];
    }
    let mut files = Vec::new();
    let mut folders = VecDeque::from([dir.to_owned()]);
    let mut budget = MAX_FOLDER_ENTRIES;
    while let Some(folder) = folders.pop_front() {
        for entry in folder.read_dir().into_iter().flatten().take(budget).flatten() {
            budget -= 1;
            match entry.file_type() {
                Ok(kind) if !kind.is_dir() => files.push(entry.path()),
                Ok(_) if entry.file_name() != ".build-id" => folders.push_back(entry.path()),
                _ => {}
            }
        }
    }
    files
}

/// A file name, padding to four bytes, and a CRC.
fn parse_debug_link(section: &[u8]) -> Option<(&Path, u32)> {
    let (name, _) = split_at_nul(section)?;
    Some((as_path(name), u32_at(section, (name.len() + 1).next_multiple_of(4))?))
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
