//! Ranges of a file that is mapped, read on demand, or already in memory.

use std::fs::{File, Metadata};
use std::hash::BuildHasher;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustc_hash::FxBuildHasher;
use rustix::process::{Resource, getrlimit};

use crate::bytes::Bytes;
use crate::error::{Error, Result, damaged};
use crate::guard::mappings_are_guarded;

/// The most that is brought into memory in one piece.
pub(super) const MAX_PIECE: u64 = 4 << 30;
/// How much of each end of a file its fingerprint covers.
const FINGERPRINT_LEN: usize = 4096;

/// How a file's bytes are reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Map the file. If it is truncated, a read raises SIGBUS unless [`crate::guard_mappings`] was called.
    Map,
    /// Read the parts that are needed, when they are needed.
    Read,
}

pub(crate) struct Source {
    storage: Storage,
    len: u64,
}

enum Storage {
    /// An open file, which may be mapped too.
    File {
        file: File,
        modified: ModifiedAt,
        mapping: Option<Bytes>,
    },
    /// A file that is held only by its mapping, with a hash of how it began and ended when it was opened.
    Mapping {
        mapping: Bytes,
        fingerprint: u64,
    },
    Memory(Bytes),
}

/// A file's modification time.
#[derive(PartialEq, Eq)]
struct ModifiedAt {
    seconds: i64,
    nanoseconds: i64,
}

impl ModifiedAt {
    fn of(status: &Metadata) -> ModifiedAt {
        ModifiedAt { seconds: status.mtime(), nanoseconds: status.mtime_nsec() }
    }
}

impl Source {
    pub fn open(file: File, access: Access) -> Result<Source> {
        let status = file.metadata()?;
        let mapping = match access {
            Access::Map => Bytes::map(&file, status.len()),
            Access::Read => None,
        };
        let storage = match mapping {
            // Without the guard, a look at the end of a truncated file would be fatal.
            Some(mapping) if mappings_are_guarded() && descriptors_are_scarce(&file) => {
                Storage::Mapping { fingerprint: fingerprint_of(&mapping), mapping }
            }
            mapping => Storage::File { file, modified: ModifiedAt::of(&status), mapping },
        };
        Ok(Source { storage, len: status.len() })
    }

    pub fn memory(bytes: Bytes) -> Source {
        Source { len: bytes.len() as u64, storage: Storage::Memory(bytes) }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What the kernel says of the file now, if it is still open.
    pub fn status(&self) -> Option<Metadata> {
        let Storage::File { file, .. } = &self.storage else { return None };
        file.metadata().ok()
    }

    pub fn check_range(&self, offset: u64, len: u64) -> Result<()> {
        if offset.checked_add(len).is_some_and(|end| end <= self.len) { Ok(()) } else { Err(cut_short()) }
    }

    /// A range, without a copy where the file is mapped.
    pub fn read(&self, offset: u64, len: u64) -> Result<Bytes> {
        match self.bytes() {
            Some(bytes) => bytes.slice(offset, len).ok_or_else(cut_short),
            None => self.copy(offset, len).map(Bytes::from),
        }
    }

    /// A copy of a range. For small pieces this is cheaper than a page fault, and leaves no page resident.
    pub fn copy(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check_range(offset, len)?;
        if len > MAX_PIECE {
            return Err(damaged("a section is larger than 4 GiB"));
        }
        let mut buffer = vec![0; len as usize];
        self.fill(offset, &mut buffer)?;
        Ok(buffer)
    }

    /// Fills `buffer` with the bytes at `offset`.
    pub fn fill(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check_range(offset, buffer.len() as u64)?;
        match &self.storage {
            Storage::File { file, .. } => file.read_exact_at(buffer, offset)?,
            Storage::Mapping { mapping: bytes, .. } | Storage::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
            }
        }
        Ok(())
    }

    /// Whether the file is as it was when it was opened. `same_contents` decides when only its time differs.
    pub fn is_unchanged(&self, same_contents: impl FnOnce() -> bool) -> bool {
        match &self.storage {
            Storage::File { file, modified, .. } => {
                let Ok(now) = file.metadata() else { return false };
                now.len() == self.len && (ModifiedAt::of(&now) == *modified || same_contents())
            }
            Storage::Mapping { mapping, fingerprint } => fingerprint_of(mapping) == *fingerprint,
            Storage::Memory(_) => true,
        }
    }

    /// Takes the mapped pages out of resident memory.
    pub fn release_pages(&self) {
        if let Some(bytes) = self.bytes() {
            bytes.release_pages();
        }
    }

    /// All of the file, if it is mapped or in memory.
    fn bytes(&self) -> Option<&Bytes> {
        match &self.storage {
            Storage::File { mapping, .. } => mapping.as_ref(),
            Storage::Mapping { mapping: bytes, .. } | Storage::Memory(bytes) => Some(bytes),
        }
    }
}

/// A descriptor makes small reads cheap and any change to the file plain, so it is kept while half are still free.
/// The kernel gives out the lowest free number.
fn descriptors_are_scarce(newest: &File) -> bool {
    getrlimit(Resource::Nofile).maximum.is_some_and(|limit| newest.as_raw_fd() as u64 >= limit / 2)
}

/// An ELF file's headers and build id are at its start, and its section headers at its end.
fn fingerprint_of(bytes: &Bytes) -> u64 {
    let length = bytes.len().min(FINGERPRINT_LEN);
    FxBuildHasher.hash_one((&bytes[..length], &bytes[bytes.len() - length..]))
}

fn cut_short() -> Error {
    damaged("the file ends before its contents do")
}
