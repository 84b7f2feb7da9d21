//! Reads an ELF file's headers into one form for both word sizes.

use std::ops::Range;

use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader as _};
use object::{LittleEndian as Le, elf, pod};

use super::source::Source;
use crate::bytes::split_at_nul;
use crate::error::{Error, Result, damaged};

const MAX_SECTIONS: u64 = 1 << 20;
/// The most bytes of section names, and of one section or segment of notes, that are read.
const MAX_SECTION_NAMES: u64 = 64 << 20;
const MAX_NOTES: u64 = 64 << 10;
/// No section that is looked for has a name this long.
const MAX_SECTION_NAME_LEN: usize = 64;
/// This many sections of notes, and as many segments, are searched for the build id.
const MAX_NOTE_PLACES: usize = 64;
/// A SHA-512 hash is this long.
const MAX_BUILD_ID_LEN: usize = 64;

type Elf64 = elf::FileHeader64<Le>;
type Elf32 = elf::FileHeader32<Le>;

pub(super) struct Headers {
    pub is_64: bool,
    pub machine: elf::Machine,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    pub build_id: Option<Vec<u8>>,
    /// Why the section headers could not be used, if they could not.
    pub damage: Option<String>,
    section_names: Vec<u8>,
}

pub(super) struct Segment {
    pub kind: elf::ProgramType,
    pub executable: bool,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    align: u64,
}

pub(super) struct SectionHeader {
    pub kind: elf::SectionType,
    pub executable: bool,
    pub compressed: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    name: u32,
    align: u64,
}

impl SectionHeader {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

impl Headers {
    pub fn read(source: &Source) -> Result<Headers> {
        let start = source.copy(0, source.len().min(size_of::<Elf64>() as u64))?;
        if let Ok(header) = Elf64::parse(&*start) {
            Headers::read_as(header, source)
        } else if let Ok(header) = Elf32::parse(&*start) {
            Headers::read_as(header, source)
        } else {
            Err(Error::NotElf)
        }
    }

    /// The size of an address, in bytes.
    pub fn address_size(&self) -> u8 {
        if self.is_64 { 8 } else { 4 }
    }

    /// A section's name, or nothing if it is damaged or very long.
    pub fn name(&self, section: &SectionHeader) -> &[u8] {
        let rest = self.section_names.get(section.name as usize..).unwrap_or_default();
        split_at_nul(&rest[..rest.len().min(MAX_SECTION_NAME_LEN)]).map_or(&[], |(name, _)| name)
    }

    fn read_as<H: FileHeader<Endian = Le>>(header: &H, source: &Source) -> Result<Headers> {
        header.endian().map_err(|_| Error::NotElf)?;
        let segments = read_array(source, header.e_phoff(Le).into(), header.e_phnum(Le).into(), segment::<H>)?;
        let mut headers = Headers {
            is_64: header.is_type_64(),
            machine: header.e_machine(Le),
            entry: header.e_entry(Le).into(),
            segments,
            sections: Vec::new(),
            build_id: None,
            damage: None,
            section_names: Vec::new(),
        };
        // A program runs without section headers, so bad ones cost only what they describe.
        match read_sections(header, source) {
            Ok((sections, names)) => {
                headers.sections = sections;
                headers.section_names = names;
            }
            Err(error) => headers.damage = Some(format!("cannot read the section headers: {error}")),
        }
        headers.build_id = headers.find_build_id(source);
        Ok(headers)
    }

    fn find_build_id(&self, source: &Source) -> Option<Vec<u8>> {
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
        for section in sections.take(MAX_NOTE_PLACES) {
            if let Some(id) = build_id_in_notes(source, section.offset, section.size, section.align) {
                return Some(id);
            }
        }
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        for segment in segments.take(MAX_NOTE_PLACES) {
            if let Some(id) = build_id_in_notes(source, segment.offset, segment.file_size, segment.align) {
                return Some(id);
            }
        }
        None
    }
}

fn build_id_in_notes(source: &Source, offset: u64, size: u64, align: u64) -> Option<Vec<u8>> {
    let data = source.copy(offset, size.min(MAX_NOTES)).ok()?;
    let mut notes = NoteIterator::<Elf64>::new(Le, align, &data).ok()?;
    while let Some(note) = notes.next().ok()? {
        let is_build_id = note.name() == b"GNU" && note.n_type(Le) == elf::NT_GNU_BUILD_ID;
        if is_build_id && (1..=MAX_BUILD_ID_LEN).contains(&note.desc().len()) {
            return Some(note.desc().to_vec());
        }
    }
    None
}

/// The section headers, and the strings that their names are in.
fn read_sections<H: FileHeader<Endian = Le>>(header: &H, source: &Source) -> Result<(Vec<SectionHeader>, Vec<u8>)> {
    let offset: u64 = header.e_shoff(Le).into();
    if offset == 0 {
        return Ok(Default::default());
    }
    // Counts that do not fit the file header are kept in section 0.
    let first = read_array(source, offset, 1, section::<H>)?.remove(0);
    let count = match header.e_shnum(Le) {
        0 => first.size,
        count => count.into(),
    };
    if count > MAX_SECTIONS {
        return Err(damaged("there are over a million of them"));
    }
    let sections = read_array(source, offset, count, section::<H>)?;
    let index = header.e_shstrndx(Le);
    let index = if index == elf::SHN_XINDEX { first.link } else { index.0.into() };
    let names = sections.get(index as usize).ok_or_else(|| damaged("their names are missing"))?;
    let names = source.copy(names.offset, names.size.min(MAX_SECTION_NAMES))?;
    Ok((sections, names))
}

fn read_array<Raw: pod::Pod, T>(source: &Source, offset: u64, count: u64, convert: fn(&Raw) -> T) -> Result<Vec<T>> {
    let data = source.copy(offset, count * size_of::<Raw>() as u64)?;
    Ok(records(&data).iter().map(convert).collect())
}

/// As many whole records as `data` holds.
pub(super) fn records<T: pod::Pod>(data: &[u8]) -> &[T] {
    pod::slice_from_bytes(data, data.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

fn segment<H: FileHeader<Endian = Le>>(raw: &H::ProgramHeader) -> Segment {
    Segment {
        kind: raw.p_type(Le),
        executable: raw.p_flags(Le).0 & elf::PF_X.0 != 0,
        offset: raw.p_offset(Le).into(),
        address: raw.p_vaddr(Le).into(),
        file_size: raw.p_filesz(Le).into(),
        align: raw.p_align(Le).into(),
    }
}

fn section<H: FileHeader<Endian = Le>>(raw: &H::SectionHeader) -> SectionHeader {
    let flags = raw.sh_flags(Le).0;
    SectionHeader {
        kind: raw.sh_type(Le),
        executable: flags & elf::SHF_EXECINSTR.0 != 0,
        compressed: flags & elf::SHF_COMPRESSED.0 != 0,
        address: raw.sh_addr(Le).into(),
        offset: raw.sh_offset(Le).into(),
        size: raw.sh_size(Le).into(),
        link: raw.sh_link(Le),
        name: raw.sh_name(Le),
        align: raw.sh_addralign(Le).into(),
    }
}
