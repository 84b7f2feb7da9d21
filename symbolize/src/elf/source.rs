//! Ranges of a file that is mapped, read on demand, or already in memory.

use std::fs::File;
use std::hash::BuildHasher;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustc_hash::FxBuildHasher;
use rustix::process::{Resource, getrlimit};

use super::Access;
use crate::error::{Error, Result, damaged};
use crate::{Bytes, mappings_are_guarded};

/// The most that is brought into memory in one piece.
pub(super) const MAX_PIECE: u64 = 4 << 30;

pub(crate) struct Source {
    /// With its modification time when it was opened.
    file: Option<(File, (i64, i64))>,
    bytes: Option<Bytes>,
    /// For a file that is held only by its mapping, a hash of how it began and ended when it was opened.
    fingerprint: Option<u64>,
    len: u64,
}

impl Source {
    pub fn open(file: File, access: Access) -> Result<Source> {
        let status = file.metadata()?;
        let bytes = if access == Access::Map { Bytes::map(&file, status.len()) } else { None };
        // Without the guard, a look at the end of a truncated file would be fatal.
        if let Some(mapped) = &bytes
            && mappings_are_guarded()
            && descriptors_are_scarce(&file)
        {
            return Ok(Source { file: None, fingerprint: Some(fingerprint(mapped)), bytes, len: status.len() });
        }
        let file = Some((file, (status.mtime(), status.mtime_nsec())));
        Ok(Source { file, bytes, fingerprint: None, len: status.len() })
    }

    pub fn memory(bytes: Bytes) -> Source {
        Source { file: None, fingerprint: None, len: bytes.len() as u64, bytes: Some(bytes) }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn check_range(&self, offset: u64, len: u64) -> Result<()> {
        if offset.checked_add(len).is_some_and(|end| end <= self.len) { Ok(()) } else { Err(cut_short()) }
    }

    /// A range, without a copy where the file is mapped.
    pub fn read(&self, offset: u64, len: u64) -> Result<Bytes> {
        match &self.bytes {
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

    pub fn fill(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check_range(offset, buffer.len() as u64)?;
        match (&self.file, &self.bytes) {
            (Some((file, _)), _) => file.read_exact_at(buffer, offset)?,
            (None, Some(bytes)) => buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]),
            (None, None) => return Err(cut_short()),
        }
        Ok(())
    }

    /// `same_contents` decides when only the modification time differs.
    pub fn is_unchanged(&self, same_contents: impl FnOnce() -> bool) -> bool {
        let Some((file, modified)) = &self.file else {
            return self.fingerprint.is_none() || self.fingerprint == self.bytes.as_ref().map(fingerprint);
        };
        file.metadata()
            .is_ok_and(|now| now.len() == self.len && ((now.mtime(), now.mtime_nsec()) == *modified || same_contents()))
    }

    pub fn release_pages(&self, offset: u64, len: u64) {
        if let Some(bytes) = self.bytes.as_ref().and_then(|bytes| bytes.slice(offset, len)) {
            bytes.release_pages();
        }
    }
}

/// A descriptor makes small reads cheap and any change to the file plain, so it is kept while half are still free.
/// The kernel gives out the lowest free number.
fn descriptors_are_scarce(newest: &File) -> bool {
    getrlimit(Resource::Nofile).maximum.is_some_and(|limit| newest.as_raw_fd() as u64 >= limit / 2)
}

/// An ELF file's headers and build id are at its start, and its section headers at its end.
fn fingerprint(bytes: &Bytes) -> u64 {
    let length = bytes.len().min(4096);
    FxBuildHasher.hash_one((&bytes[..length], &bytes[bytes.len() - length..]))
}

fn cut_short() -> Error {
    damaged("the file ends before its contents do")
}
