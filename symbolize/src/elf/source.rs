//! Ranges of a file that is mapped, read on demand, or already in memory.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::Access;
use crate::Bytes;
use crate::error::{Error, Result, damaged};

/// The most that is brought into memory in one piece.
pub(super) const MAX_PIECE: u64 = 4 << 30;

pub(crate) struct Source {
    /// With its modification time when it was opened.
    file: Option<(File, (i64, i64))>,
    bytes: Option<Bytes>,
    len: u64,
}

impl Source {
    pub fn open(file: File, access: Access) -> Result<Source> {
        let status = file.metadata()?;
        let bytes = if access == Access::Map { Bytes::map(&file, status.len()) } else { None };
        Ok(Source { file: Some((file, (status.mtime(), status.mtime_nsec()))), bytes, len: status.len() })
    }

    pub fn memory(bytes: Bytes) -> Source {
        Source { file: None, len: bytes.len() as u64, bytes: Some(bytes) }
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
        let Some((file, modified)) = &self.file else { return true };
        file.metadata()
            .is_ok_and(|now| now.len() == self.len && ((now.mtime(), now.mtime_nsec()) == *modified || same_contents()))
    }

    pub fn release_pages(&self, offset: u64, len: u64) {
        if let Some(bytes) = self.bytes.as_ref().and_then(|bytes| bytes.slice(offset, len)) {
            bytes.release_pages();
        }
    }
}

fn cut_short() -> Error {
    damaged("the file ends before its contents do")
}
