//! Finds the files that hold a binary's debug info, and checks that they belong to it.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use rustix::fs::Mode;
use rustix::process::geteuid;

use crate::bytes::{split_at_nul, to_hex, u32_at};
use crate::elf::{Access, Elf};
use crate::error::Warnings;
use crate::open::open_regular;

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
    /// A folder that is emptied at each boot, where unpacked debug info may be kept for later runs.
    pub runtime_folder: Option<PathBuf>,
}

/// An ELF file, and the path under which warnings name it.
#[derive(Clone)]
pub(crate) struct Found {
    pub elf: Arc<Elf>,
    pub path: PathBuf,
}

impl Found {
    /// Whether it is among the debug files of this system or of a container, which seldom change.
    pub fn is_from_distribution(&self) -> bool {
        self.path.ancestors().any(|folder| folder.ends_with(SYSTEM_DIR.trim_start_matches('/')))
    }
}

/// The search for one binary's debug files.
pub(crate) struct Locator {
    pub search: Search,
    pub access: Access,
    pub warnings: Warnings,
}

/// What `.gnu_debuglink` says of the debug file.
struct DebugLink {
    name: PathBuf,
    crc: u32,
}

impl Locator {
    /// The separate debug file of `binary` on this machine.
    pub fn debug_file(&self, binary: &Found) -> Option<Found> {
        let id = binary.elf.build_id();
        let section = self.warnings.check(&binary.path, binary.elf.section_data(".gnu_debuglink")).flatten();
        let link = section.as_deref().and_then(parse_debug_link);
        // Each place is searched only if those before it had no DWARF.
        let in_trees = id.into_iter().flat_map(|id| self.in_trees(id));
        let linked = link.iter().flat_map(|link| self.linked(link, id));
        let in_folders = id.into_iter().flat_map(|id| self.in_folders(id));
        best(in_trees.chain(linked).chain(in_folders))
    }

    /// The debug file with this build id on this machine.
    pub fn by_build_id(&self, id: &[u8]) -> Option<Found> {
        best(self.in_trees(id).chain(self.in_folders(id)))
    }

    /// The debug file with this build id, from `Search::fetch`.
    pub fn fetch(&self, id: &[u8]) -> Option<Found> {
        let fetch = self.search.fetch.as_ref()?;
        let found = self.open_trusted(&fetch(id)?)?;
        self.with_build_id(found, id)
    }

    /// Opens a path that the target may have chosen.
    pub fn open(&self, path: &Path) -> Option<Found> {
        self.open_as(path, self.access, self.search.owner)
    }

    /// Like [`Locator::open`], but never maps the file.
    pub fn open_unmapped(&self, path: &Path) -> Option<Found> {
        self.open_as(path, Access::Read, self.search.owner)
    }

    /// Opens a path that the user chose.
    fn open_trusted(&self, path: &Path) -> Option<Found> {
        self.open_as(path, self.access, None)
    }

    fn open_as(&self, path: &Path, access: Access, target_user: Option<u32>) -> Option<Found> {
        const ROOT: u32 = 0;
        let file = open_regular(path, None).ok()?;
        let status = file.metadata().ok()?;
        if let Some(target_user) = target_user {
            let has_trusted_owner = [target_user, ROOT, geteuid().as_raw()].contains(&status.uid());
            let is_public = Mode::from_raw_mode(status.mode()).contains(Mode::ROTH);
            if !has_trusted_owner && !is_public {
                self.warnings.add(path, "not used, because it is private to another user than the target's");
                return None;
            }
        }
        let elf = self.warnings.check(path, Elf::open(file, access))?;
        if let Some(damage) = elf.damage() {
            self.warnings.add(path, damage);
        }
        Some(Found { elf: Arc::new(elf), path: path.to_owned() })
    }

    fn with_build_id(&self, found: Found, id: &[u8]) -> Option<Found> {
        if found.elf.build_id() != Some(id) {
            self.warn_of_other_build(&found);
            return None;
        }
        Some(found)
    }

    pub fn warn_of_other_build(&self, found: &Found) {
        let binary = self.search.path.display();
        self.warnings.add(&found.path, format_args!("not used, because it is not from the build of {binary}"));
    }

    /// `path` under each root, with one path for each file that exists.
    pub fn under_roots(&self, path: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Ok(relative) = path.strip_prefix("/") {
            paths.extend(self.search.roots.iter().map(|root| root.join(relative)));
        }
        paths.push(path.to_owned());
        let mut seen = FxHashSet::default();
        paths.retain(|path| path.metadata().is_ok_and(|status| seen.insert((status.dev(), status.ino()))));
        paths
    }

    /// A file of this name in each of the user's folders.
    pub fn in_debug_dirs(&self, name: &Path) -> Vec<PathBuf> {
        let Some(file_name) = name.file_name() else { return Vec::new() };
        self.search.debug_dirs.iter().map(|dir| dir.join(file_name)).collect()
    }

    /// The files that a debug link leads to, and that are from the build with this id.
    fn linked(&self, link: &DebugLink, id: Option<&[u8]>) -> impl Iterator<Item = Found> {
        self.link_paths(&link.name).into_iter().filter_map(move |path| {
            let found = self.open(&path)?;
            let is_same_build = match (id, found.elf.build_id()) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => found.elf.crc32().is_ok_and(|crc| crc == link.crc),
            };
            if !is_same_build {
                self.warn_of_other_build(&found);
                return None;
            }
            Some(found)
        })
    }

    /// The places where gdb looks for the file that a debug link names.
    fn link_paths(&self, name: &Path) -> Vec<PathBuf> {
        let dir = self.search.path.parent().unwrap_or(Path::new(""));
        let mirrored = dir.strip_prefix("/").unwrap_or(dir).join(name);
        let mut paths = Vec::new();
        for usual in [dir.join(name), dir.join(".debug").join(name), Path::new(SYSTEM_DIR).join(&mirrored)] {
            if usual != self.search.path {
                paths.extend(self.under_roots(&usual));
            }
        }
        paths.extend(self.in_debug_dirs(name));
        paths.extend(self.search.debug_dirs.iter().map(|dir| dir.join(&mirrored)));
        paths
    }

    /// The files with this build id in the user's build-id trees, and then in the system's.
    fn in_trees(&self, id: &[u8]) -> impl Iterator<Item = Found> {
        let (first_byte, rest) = id.split_at(id.len().min(1));
        let name = format!("{}/{}.debug", to_hex(first_byte), to_hex(rest));
        let mut given_paths = Vec::new();
        for dir in &self.search.debug_dirs {
            given_paths.push(dir.join(format!(".build-id/{name}")));
            given_paths.push(dir.join(format!("{}/debuginfo", to_hex(id))));
            given_paths.push(dir.join(&name));
        }
        let system_paths = self.under_roots(Path::new(&format!("{SYSTEM_DIR}/.build-id/{name}")));
        let given = given_paths.into_iter().filter_map(|path| self.open_trusted(&path));
        let system = system_paths.into_iter().filter_map(|path| self.open(&path));
        given.chain(system).filter_map(move |found| self.with_build_id(found, id))
    }

    /// The files with this build id, under any name, in the user's folders.
    fn in_folders(&self, id: &[u8]) -> impl Iterator<Item = Found> {
        let paths = self.search.debug_dirs.iter().flat_map(|dir| files_under(dir));
        paths.filter_map(move |path| {
            // Most of these files are something else, which deserves no warning.
            let elf = Elf::open(open_regular(&path, None).ok()?, Access::Read).ok()?;
            if elf.build_id() != Some(id) {
                return None;
            }
            self.with_build_id(self.open_trusted(&path)?, id)
        })
    }
}

/// A file in the search's folders that has this build id and the code, which a debug file has not.
pub fn binary_by_build_id(id: &[u8], search: Search) -> Option<Arc<Elf>> {
    let locator = Locator { search, access: Access::Read, warnings: Warnings::default() };
    let mut files = locator.in_folders(id).map(|found| found.elf);
    files.find(|elf| elf.has_section(".text"))
}

/// The first file with DWARF, or else the first with any use.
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
    let mut entries_left = MAX_FOLDER_ENTRIES;
    while let Some(folder) = folders.pop_front() {
        let Ok(entries) = folder.read_dir() else { continue };
        for entry in entries.take(entries_left).flatten() {
            entries_left -= 1;
            match entry.file_type() {
                Ok(kind) if !kind.is_dir() => files.push(entry.path()),
                Ok(_) if entry.file_name() != ".build-id" => folders.push_back(entry.path()),
                _ => {}
            }
        }
    }
    files
}

/// The section holds a file name, padding, and an aligned CRC.
fn parse_debug_link(section: &[u8]) -> Option<DebugLink> {
    let (name, _) = split_at_nul(section)?;
    let crc = u32_at(section, (name.len() + 1).next_multiple_of(size_of::<u32>()))?;
    Some(DebugLink { name: as_path(name).to_owned(), crc })
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
