//! An open ELF file: its identity, its segments and its sections.

use std::cmp::Reverse;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::sync::Arc;

use object::elf;

use super::contents::Contents;
use super::headers::{Headers, SectionHeader, Segment};
use super::source::{Access, Source};
use crate::address::{ElfAddress, FileOffset};
use crate::bytes::Bytes;
use crate::code::{Architecture, MachineCode};
use crate::error::{Error, Result, damaged};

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
    pub(super) source: Arc<Source>,
    pub(super) headers: Headers,
}

/// A symbol table, and the strings that its names are in.
#[derive(Default)]
pub(super) struct SymbolSections {
    pub symbols: Contents,
    pub strings: Contents,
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
        (self.headers.entry != 0).then_some(self.headers.entry)
    }

    /// The ELF addresses that the first byte of an executable mapping may have, the likeliest first. The mapping has
    /// `len` bytes from this page-aligned offset.
    ///
    /// There can be several, since lld and mold let one page of the file hold the end of one segment and the start of
    /// the next. That page is then mapped once for each.
    pub fn mapping_addresses(&self, offset: FileOffset, len: u64) -> Vec<ElfAddress> {
        let page = rustix::param::page_size() as u64;
        let end = offset.0.saturating_add(len.max(1));
        let end_of = |segment: &Segment| segment.offset.saturating_add(segment.file_size);
        let overlap = |segment: &Segment| end_of(segment).min(end).saturating_sub(segment.offset.max(offset.0));
        let mut segments: Vec<_> = self.loads().filter(|segment| overlap(segment) > 0).collect();
        if segments.iter().any(|segment| segment.executable) {
            segments.retain(|segment| segment.executable);
        }
        // A loader maps each segment from its first page, and in the order of their addresses.
        segments.sort_by_key(|segment| {
            let starts_here = segment.offset / page == offset.0 / page;
            let is_whole = starts_here && end_of(segment).div_ceil(page) == end.div_ceil(page);
            Reverse((is_whole, starts_here, if starts_here { 0 } else { overlap(segment) }))
        });
        let address_in = |segment: &Segment| segment.address.checked_add(offset.0)?.checked_sub(segment.offset);
        segments.into_iter().filter_map(address_in).map(ElfAddress).collect()
    }

    /// `.eh_frame`. Without section headers its end is not known, and the data runs to the end of its segment.
    pub fn eh_frame(&self) -> Option<Section> {
        if let Some(section) = self.loaded_section(".eh_frame") {
            return Some(section);
        }
        let header = self.eh_frame_hdr()?;
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.address);
        let header = gimli::EhFrameHdr::new(&header.data, gimli::LittleEndian);
        let address = header.parse(&bases, self.headers.address_size()).ok()?.eh_frame_ptr().direct().ok()?;
        let range = self.file_range_from(address)?;
        Some(Section { address, data: self.source.read(range.start, range.end - range.start).ok()? })
    }

    /// `.eh_frame_hdr`.
    pub fn eh_frame_hdr(&self) -> Option<Section> {
        let segment = self.headers.segments.iter().find(|segment| segment.kind == elf::PT_GNU_EH_FRAME);
        segment.and_then(|segment| self.segment_data(segment)).or_else(|| self.loaded_section(".eh_frame_hdr"))
    }

    /// The executable segments. With [`Access::Read`] each call reads them whole.
    pub fn code(&self) -> Vec<Section> {
        let mut code = Vec::new();
        // Segments may overlap, so a small file could otherwise ask for any amount of memory.
        let mut allowance = self.source.len();
        for segment in self.loads() {
            if segment.executable && segment.file_size <= allowance {
                allowance -= segment.file_size;
                code.extend(self.segment_data(segment));
            }
        }
        code
    }

    /// The code at those addresses, as far as one segment has it.
    pub fn code_in(&self, addresses: Range<u64>) -> Option<MachineCode> {
        let architecture = Architecture::of_machine(self.headers.machine.0.into())?;
        let contents = self.contents_at(addresses.start, addresses.end.checked_sub(addresses.start)?).ok()?;
        Some(MachineCode { architecture, bytes: contents.into_bytes().ok()? })
    }

    /// The ELF addresses of the executable segments. This reads none of them.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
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
        self.source.release_pages();
    }

    /// Why the section headers could not be used, if they could not.
    pub(crate) fn damage(&self) -> Option<&str> {
        self.headers.damage.as_deref()
    }

    /// Whether gold, lld, mold or BOLT made the file. Unlike GNU ld they can fold functions, and each leaves its mark.
    pub(crate) fn may_have_folded_functions(&self) -> bool {
        const MAX_COMMENT_LEN: usize = 4096;
        let comment = self.contents(".comment").ok().flatten().and_then(|text| text.peek(0, MAX_COMMENT_LEN).ok());
        let comment = String::from_utf8_lossy(comment.as_deref().unwrap_or_default());
        ["LLD ", "mold "].iter().any(|linker| comment.contains(linker))
            || [".note.gnu.gold-version", ".note.bolt_info"].iter().any(|note| self.has_section(note))
    }

    pub(crate) fn status(&self) -> Option<Metadata> {
        self.source.status()
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.find_section(name).is_some()
    }

    /// A section by name, also when it is compressed. Nothing is decompressed yet.
    pub(crate) fn contents(&self, name: &str) -> Result<Option<Contents>> {
        self.find_section(name).map(|section| self.contents_of(section)).transpose()
    }

    /// The symbol table of this kind, and its strings.
    pub(super) fn symbol_sections(&self, kind: elf::SectionType) -> Result<Option<SymbolSections>> {
        let sections = &self.headers.sections;
        let Some(symbols) = sections.iter().find(|section| section.kind == kind) else { return Ok(None) };
        let strings = sections.get(symbols.link as usize).ok_or_else(|| damaged("symbol names are missing"))?;
        Ok(Some(SymbolSections { symbols: self.contents_of(symbols)?, strings: self.contents_of(strings)? }))
    }

    fn contents_of(&self, section: &SectionHeader) -> Result<Contents> {
        Contents::of(&self.source, &self.headers, section)
    }

    /// All of a section, decompressed.
    pub(crate) fn section_data(&self, name: &str) -> Result<Option<Bytes>> {
        self.contents(name)?.map(Contents::into_bytes).transpose()
    }

    /// The checksum of the whole file, as `.gnu_debuglink` states it.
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
        let code = || self.headers.sections.iter().filter(|section| section.executable).map(SectionHeader::addresses);
        // Without sections, all that is known is that no code is at 0.
        let start = code().map(|range| range.start).min().unwrap_or(1);
        let end = code().map(|range| range.end).max().unwrap_or(u64::MAX);
        start..end
    }

    /// The section with this name that has contents. `.zdebug_info` counts as `.debug_info`.
    pub(super) fn find_section(&self, name: &str) -> Option<&SectionHeader> {
        let debug_suffix = name.as_bytes().strip_prefix(b".debug");
        self.headers.sections.iter().find(|section| {
            if section.kind == elf::SHT_NOBITS || section.size == 0 {
                return false;
            }
            let own = self.headers.name(section);
            own == name.as_bytes() || (debug_suffix.is_some() && own.strip_prefix(b".zdebug") == debug_suffix)
        })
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

    /// The part of the file from `address` to the end of its segment.
    pub(super) fn file_range_from(&self, address: u64) -> Option<Range<u64>> {
        let holds = |segment: &&Segment| address >= segment.address && address - segment.address < segment.file_size;
        let segment = self.loads().find(holds)?;
        let end = segment.offset.checked_add(segment.file_size)?;
        Some(segment.offset + (address - segment.address)..end)
    }
}
