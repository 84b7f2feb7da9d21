//! An open ELF file: its identity, its segments and its sections.

mod contents;
mod dynamic;
mod headers;
mod plt;
mod source;
mod table;
mod xz;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use object::elf;

pub(crate) use contents::Contents;
use headers::{Headers, SectionHeader, Segment};
pub(crate) use plt::{Plt, Target};
pub(crate) use source::Source;
pub(crate) use table::{Physical, Symbol, SymbolTable};
pub(crate) use xz::decompress_xz;

use crate::error::{Error, Result};
use crate::{Bytes, ElfAddress, FileOffset};

/// How a file's bytes are reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Map the file. If it is truncated, a read raises SIGBUS unless [`crate::guard_mappings`] was called.
    Map,
    /// Read the parts that are needed, when they are needed.
    Read,
}

/// Bytes, and the address at which they lie.
#[derive(Clone, Debug)]
pub struct Section {
    /// The address of the first byte.
    pub address: u64,
    /// The contents.
    pub data: Bytes,
}

/// An ELF file, held open. Opening it reads only its headers.
pub struct Elf {
    source: Arc<Source>,
    headers: Headers,
}

impl Elf {
    /// Reads the headers of `file`.
    pub fn open(file: File, access: Access) -> std::result::Result<Elf, Error> {
        Elf::new(Source::open(file, access)?)
    }

    /// Reads an image in memory, such as the vdso.
    pub fn from_bytes(bytes: Bytes) -> std::result::Result<Elf, Error> {
        Elf::new(Source::memory(bytes))
    }

    fn new(source: Source) -> Result<Elf> {
        Ok(Elf { headers: Headers::read(&source)?, source: Arc::new(source) })
    }

    /// The GNU build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.headers.build_id.as_deref()
    }

    /// The entry point.
    pub fn entry(&self) -> Option<u64> {
        Some(self.headers.entry).filter(|&entry| entry != 0)
    }

    /// The ELF address of the first byte of an executable mapping of `len` bytes at this page-aligned offset.
    pub fn mapping_address(&self, offset: FileOffset, len: u64) -> Option<ElfAddress> {
        let end = offset.0.saturating_add(len.max(1));
        let overlap = |segment: &Segment| {
            segment.offset.saturating_add(segment.file_size).min(end).saturating_sub(segment.offset.max(offset.0))
        };
        // lld and mold let one page of the file hold the end of one segment and the start of the next.
        let segment = (self.loads().filter(|segment| overlap(segment) > 0))
            .max_by_key(|segment| (segment.executable, overlap(segment)))?;
        segment.address.checked_add(offset.0)?.checked_sub(segment.offset).map(ElfAddress)
    }

    /// `.eh_frame`. Without section headers its end is not known, and the data runs to the end of its segment.
    pub fn eh_frame(&self) -> Option<Section> {
        self.loaded_section(".eh_frame").or_else(|| {
            let header = self.eh_frame_hdr()?;
            let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.address);
            let parsed = gimli::EhFrameHdr::new(&header.data, gimli::LittleEndian)
                .parse(&bases, if self.headers.is_64 { 8 } else { 4 })
                .ok()?;
            let address = parsed.eh_frame_ptr().direct().ok()?;
            let (offset, len) = self.file_range_from(address)?;
            Some(Section { address, data: self.source.read(offset, len).ok()? })
        })
    }

    /// `.eh_frame_hdr`.
    pub fn eh_frame_hdr(&self) -> Option<Section> {
        let segment = self.headers.segments.iter().find(|segment| segment.kind == elf::PT_GNU_EH_FRAME);
        segment.and_then(|segment| self.segment_data(segment)).or_else(|| self.loaded_section(".eh_frame_hdr"))
    }

    /// The executable segments. With [`Access::Read`] each call reads them whole.
    pub fn code(&self) -> Vec<Section> {
        let mut unread = self.source.len();
        let fits = |segment: &&Segment| unread.checked_sub(segment.file_size).map(|rest| unread = rest).is_some();
        let executable = self.loads().filter(|segment| segment.executable);
        executable.filter(fits).filter_map(|segment| self.segment_data(segment)).collect()
    }

    /// The ELF addresses of the executable segments. This reads none of them.
    pub fn code_ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        let executable = self.loads().filter(|segment| segment.executable);
        executable.map(|segment| segment.address..segment.address.saturating_add(segment.file_size))
    }

    /// Whether the file was neither overwritten nor truncated in place since it was opened.
    pub fn is_unchanged(&self) -> bool {
        // `touch` and `cp` of the same build change only the time.
        let same_build = || Headers::read(&self.source).is_ok_and(|now| now.build_id == self.headers.build_id);
        self.source.is_unchanged(|| self.build_id().is_some() && same_build())
    }

    /// Takes the file's mapped pages out of resident memory.
    pub fn release_pages(&self) {
        self.source.release_pages(0, self.source.len());
    }

    /// Why the section headers could not be used, if they could not.
    pub(crate) fn damage(&self) -> Option<&str> {
        self.headers.damage.as_deref()
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.find_section(name).is_some()
    }

    /// A section by name, also when it is compressed. Nothing is decompressed yet.
    pub(crate) fn contents(&self, name: &str) -> Result<Option<Contents>> {
        self.find_section(name).map(|section| Contents::of(self, section)).transpose()
    }

    /// All of a section, decompressed.
    pub(crate) fn section_data(&self, name: &str) -> Result<Option<Bytes>> {
        self.contents(name)?.map(Contents::into_bytes).transpose()
    }

    pub(crate) fn crc32(&self) -> Result<u32> {
        const STEP: u64 = 1 << 20;
        let mut crc = flate2::Crc::new();
        for offset in (0..self.source.len()).step_by(STEP as usize) {
            crc.update(&self.source.copy(offset, STEP.min(self.source.len() - offset))?);
        }
        Ok(crc.sum())
    }

    /// From the lowest address of code to the highest. A separate debug file keeps these.
    pub(crate) fn code_span(&self) -> Range<u64> {
        let sections = self.headers.sections.iter().filter(|section| section.executable).map(SectionHeader::addresses);
        sections.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(1..u64::MAX)
    }

    fn find_section(&self, name: &str) -> Option<&SectionHeader> {
        let name = name.as_bytes();
        self.headers.sections.iter().filter(|section| section.kind != elf::SHT_NOBITS && section.size > 0).find(
            |section| {
                let own = self.headers.name(section);
                own == name || (own.starts_with(b".zdebug") && own.get(2..) == name.get(1..))
            },
        )
    }

    fn loaded_section(&self, name: &str) -> Option<Section> {
        let section = self.find_section(name)?;
        Some(Section { address: section.address, data: self.source.read(section.offset, section.size).ok()? })
    }

    fn segment_data(&self, segment: &Segment) -> Option<Section> {
        let data = self.source.read(segment.offset, segment.file_size).ok()?;
        (!data.is_empty()).then_some(Section { address: segment.address, data })
    }

    fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The file offset of `address`, and how much of its segment follows.
    fn file_range_from(&self, address: u64) -> Option<(u64, u64)> {
        self.loads().find_map(|segment| {
            let skip = address.checked_sub(segment.address).filter(|&skip| skip < segment.file_size)?;
            Some((segment.offset.checked_add(skip)?, segment.file_size - skip))
        })
    }
}
