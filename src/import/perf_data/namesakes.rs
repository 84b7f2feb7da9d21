//! Finds a binary by its path in the user's folders, for a recording that has no build id to find it by.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nperf_sampler::{FileIdentity, Mmap};
use nperf_symbolize::{Access, Elf, open_regular};
use rustc_hash::FxHashMap;

use super::binaries::CHANGED;
use crate::base::Notice;
use crate::machine::{RecordedFiles, mapped_path};

/// A file that is taken for a recorded binary because of its name.
struct Namesake {
    /// The file in the user's folder.
    found: PathBuf,
    /// The file with the code. That is the same one, unless it holds only debug info.
    binary: PathBuf,
    inode: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Original {
    /// The file that was mapped is still at its path.
    Present,
    Missing,
}

pub(super) struct Namesakes {
    folders: Vec<PathBuf>,
    /// By the recorded path.
    sought: FxHashMap<(PathBuf, Original), Option<Namesake>>,
}

impl Namesakes {
    pub fn new(folders: &[PathBuf]) -> Self {
        Self { folders: folders.to_vec(), sought: FxHashMap::default() }
    }

    /// If the folders have a better file than the one that `map` identifies, tells `files` of it and points `map` at it.
    pub fn offer(&mut self, map: &mut Mmap<'_>, files: &RecordedFiles) {
        let path = mapped_path(map);
        if self.folders.is_empty() || !path.is_absolute() {
            return;
        }
        let original = if map.identity == CHANGED { Original::Missing } else { Original::Present };
        let namesake = self.sought.entry((path.to_owned(), original)).or_insert_with(|| {
            let namesake = candidates(&self.folders, path).find_map(|found| accept(found, path, original))?;
            files.offer_namesake(path, namesake.inode, namesake.binary.clone());
            Some(namesake)
        });
        if let Some(namesake) = namesake {
            map.identity = FileIdentity::Inode(namesake.inode);
        }
    }

    /// The warnings about the files that stood in for the one at a recorded path.
    pub fn notices(&self, path: &str) -> Vec<Notice> {
        let mut notices = Vec::new();
        for original in [Original::Present, Original::Missing] {
            if let Some(Some(namesake)) = self.sought.get(&(path.into(), original)) {
                notices.push(Notice::MatchedByPath { path: path.into(), found: namesake.found.display().to_string() });
            }
        }
        notices
    }
}

/// For `/usr/bin/app`, each folder's `usr/bin/app`, then `bin/app`, then `app`, each also with `.debug` after it.
fn candidates<'a>(folders: &'a [PathBuf], recorded: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    /// No real path is deeper, and a damaged one would take long to try.
    const MAX_DEPTH: usize = 64;
    let names: Vec<_> = recorded.iter().skip(1).collect();
    let firsts = names.len().saturating_sub(MAX_DEPTH)..names.len();
    let tails = firsts.map(move |first| PathBuf::from_iter(&names[first..]));
    let paths = tails.flat_map(|tail| folders.iter().map(move |folder| folder.join(&tail)));
    paths.flat_map(|path| [path.clone(), path.with_added_extension("debug")])
}

fn accept(found: PathBuf, recorded: &Path, original: Original) -> Option<Namesake> {
    let candidate = ElfFile::open(&found)?;
    if original == Original::Present {
        // With a build id, the original leads to its own debug files. Without, it may have been stripped.
        let stripped = ElfFile::open(recorded)?;
        let has_same_layout = candidate.elf.code_ranges().eq(stripped.elf.code_ranges());
        if stripped.elf.build_id().is_some() || !has_same_layout || candidate.len <= stripped.len {
            return None;
        }
    }
    if candidate.has_code() {
        return Some(Namesake { binary: found.clone(), found, inode: candidate.inode });
    }
    let local = ElfFile::open(recorded)?;
    let is_its_debug_file = local.elf.build_id().is_some() && local.elf.build_id() == candidate.elf.build_id();
    is_its_debug_file.then(|| Namesake { found, binary: recorded.to_owned(), inode: local.inode })
}

struct ElfFile {
    elf: Elf,
    inode: u64,
    len: u64,
}

impl ElfFile {
    fn open(path: &Path) -> Option<Self> {
        let file = open_regular(path, None).ok()?;
        let facts = file.metadata().ok()?;
        Some(Self { elf: Elf::open(file, Access::Read).ok()?, inode: facts.ino(), len: facts.len() })
    }

    /// In a debug file, the segment of the code is empty or holds only the headers.
    fn has_code(&self) -> bool {
        let has_unwind_info = self.elf.eh_frame_hdr().is_some() || self.elf.eh_frame().is_some();
        let holds_entry = |entry| self.elf.code_ranges().any(|code| code.contains(&entry));
        has_unwind_info || self.elf.entry().is_some_and(holds_entry)
    }
}
