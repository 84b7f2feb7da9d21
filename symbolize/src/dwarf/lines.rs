//! Cuts a unit's line program into parts, and has addr2line read the part that holds an address.
//!
//! addr2line parses all of the program that it is given, into about six times its size. A part is cheap to read, so
//! it is also cheap to drop and to read again.

use std::ops::Range;
use std::sync::Arc;

use addr2line::Context;
use gimli::leb128::write::Leb128;
use gimli::{DebugLineOffset, DwAt, DwLne, DwLns, Format, LineProgramHeader, Reader as _, Section as _, SectionId};

use super::file::with_length;
use super::limits::Limits;
use super::reader::Reader;
use super::rows::Rows;
use super::unit::Unit;
use crate::error::{Result, damaged};

/// The length of a part. Each part repeats the work on the list of source files, so a longer list makes
/// longer parts.
const MIN_PART_LEN: usize = 2 << 10;
const MAX_PART_LEN: usize = 32 << 10;
const PART_LEN_PER_SOURCE_FILE: usize = 48;
/// Of the sequences that start before an address, this many are tried. More than one is needed only after a function
/// that has no instructions.
const MAX_CANDIDATES: usize = 2;
/// With these hidden, addr2line takes a unit's addresses from the rows that it is given.
const UNIT_EXTENT: &[DwAt] = &[gimli::DW_AT_low_pc, gimli::DW_AT_high_pc, gimli::DW_AT_ranges];
/// About what gimli and addr2line keep for each source file in a header, without its path.
const SOURCE_FILE_SIZE: usize = 192;
/// addr2line keeps 24 bytes for a row, which takes about 4 bytes of a program.
const ALLOCATION_PER_BYTE: usize = 6;
const EXTENDED_OPCODE: DwLns = DwLns(0);

/// What addr2line is given of a line program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    /// Some of its sequences.
    Sequences(u32),
    /// In place of its rows, one for each source file, at the address that equals the file's number.
    /// addr2line has no other way to ask for a file's path.
    SourceFiles,
}

/// Where the sequences of a line program are. A sequence holds the rows for one stretch of code.
pub(super) struct LineProgram {
    /// Where it starts in `.debug_line`.
    offset: usize,
    format: Format,
    /// Its header, after the length that it starts with.
    header: Range<usize>,
    source_file_count: usize,
    /// The first address of each sequence and the index of its part, in the order of addresses.
    sequences: Vec<(u64, u32)>,
    /// The ranges of `.debug_line` that make up each part.
    parts: Vec<Vec<Range<usize>>>,
}

impl LineProgram {
    /// Finds the sequences of the unit's program, and leaves out those of discarded functions.
    pub fn read(unit: &Unit, limits: &Limits) -> Result<Option<LineProgram>> {
        let Some(offset) = unit.line_program else { return Ok(None) };
        let section = &unit.file.sections.debug_line;
        let program = section.program(DebugLineOffset(offset), unit.parsed.address_size(), None, None)?;
        let header = program.header();
        let mut instructions = header.raw_program_buf();
        let header_range = offset + usize::from(header.format().initial_length_size())..instructions.position();

        let operand_counts = header.standard_opcode_lengths().to_slice()?;
        let mut sequences = Vec::new();
        let mut parts =
            Parts::new((header.file_names().len() * PART_LEN_PER_SOURCE_FILE).clamp(MIN_PART_LEN, MAX_PART_LEN));
        while !instructions.is_empty() {
            let start = instructions.position();
            if let Some(address) = skip_sequence(&mut instructions, header, &operand_counts)?
                && limits.is_code(address)
            {
                limits.count_allocation(size_of::<(u64, u32)>())?;
                sequences.push((address, parts.add(start..instructions.position())));
            }
        }
        sequences.sort();
        sequences.shrink_to_fit();
        Ok(Some(LineProgram {
            offset,
            format: header.format(),
            header: header_range,
            source_file_count: header.file_names().len(),
            sequences,
            parts: parts.ranges,
        }))
    }

    /// About how much memory this takes.
    pub fn size(&self) -> usize {
        let part_size = |part: &Vec<Range<usize>>| size_of_val(part) + part.capacity() * size_of::<Range<usize>>();
        size_of_val(self.sequences.as_slice()) + self.parts.iter().map(part_size).sum::<usize>()
    }

    /// The parts that may have a row for `address`, the likeliest first.
    pub fn parts_at(&self, address: u64) -> Vec<Part> {
        let count = self.sequences.partition_point(|&(start, _)| start <= address);
        let nearest = self.sequences[..count].iter().rev().take(MAX_CANDIDATES);
        nearest.map(|&(_, part)| Part::Sequences(part)).collect()
    }

    /// Has addr2line read one part.
    pub fn read_part(&self, unit: &Unit, part: Part, limits: &Arc<Limits>) -> Result<Rows> {
        let Unit { file, parsed, .. } = unit;
        let copy = |range: &Range<usize>, body: &mut Vec<u8>| {
            limits.count_allocation(range.len() * ALLOCATION_PER_BYTE)?;
            file.sections.debug_line.reader().starting_at(range.start)?.read_to(body, range.len())
        };
        limits.count_allocation(self.source_file_count * SOURCE_FILE_SIZE)?;
        let mut body = Vec::new();
        copy(&self.header, &mut body)?;
        match part {
            Part::Sequences(index) => {
                for range in &self.parts[index as usize] {
                    copy(range, &mut body)?;
                }
            }
            Part::SourceFiles => write_row_for_each_file(self.source_file_count, &mut body),
        }
        let root = file.root_abbreviation(&parsed.header, UNIT_EXTENT)?;
        let mut view = file.view(file.unit_bytes(&parsed.header)?, &parsed.header, root);
        let program = with_length(self.format, &body);
        view.debug_line = Reader::excerpt(SectionId::DebugLine, self.offset, program, limits).into();
        Rows::read(&Context::from_dwarf(view)?, limits)
    }
}

/// Writes the sequence for [`Part::SourceFiles`]. Files are numbered from 0 in DWARF 5, and from 1 before it.
fn write_row_for_each_file(count: usize, program: &mut Vec<u8>) {
    for file in 0..=count as u64 {
        program.push(gimli::DW_LNS_set_file.0);
        program.extend_from_slice(Leb128::unsigned(file).bytes());
        program.push(gimli::DW_LNS_copy.0);
        program.push(gimli::DW_LNS_fixed_advance_pc.0);
        program.extend(1u16.to_le_bytes());
    }
    let instruction_len = 1;
    program.extend([EXTENDED_OPCODE.0, instruction_len, gimli::DW_LNE_end_sequence.0]);
}

/// Gathers sequences into parts.
struct Parts {
    /// A part ends with the first sequence that makes it this long.
    part_len: usize,
    ranges: Vec<Vec<Range<usize>>>,
    last_len: usize,
}

impl Parts {
    fn new(part_len: usize) -> Parts {
        Parts { part_len, ranges: Vec::new(), last_len: 0 }
    }

    /// Adds a sequence, and returns the index of its part.
    fn add(&mut self, sequence: Range<usize>) -> u32 {
        if self.ranges.is_empty() || self.last_len >= self.part_len {
            self.ranges.push(Vec::new());
            self.last_len = 0;
        }
        self.last_len += sequence.len();
        let index = self.ranges.len() - 1;
        let part = &mut self.ranges[index];
        match part.last_mut() {
            Some(last) if last.end == sequence.start => last.end = sequence.end,
            _ => part.push(sequence),
        }
        index as u32
    }
}

/// Steps over one sequence without running it, and returns the first address that it sets.
fn skip_sequence(input: &mut Reader, header: &LineProgramHeader<Reader>, operand_counts: &[u8]) -> Result<Option<u64>> {
    let first_special_opcode = header.opcode_base();
    let mut first_address = None;
    loop {
        match DwLns(input.read_u8()?) {
            DwLns(opcode) if opcode >= first_special_opcode => {}
            EXTENDED_OPCODE => {
                let len = input.read_uleb128()? as usize;
                let mut instruction = input.split(len)?;
                match DwLne(instruction.read_u8()?) {
                    gimli::DW_LNE_end_sequence => return Ok(first_address),
                    gimli::DW_LNE_set_address if first_address.is_none() => {
                        first_address = Some(instruction.read_address(header.address_size())?);
                    }
                    _ => {}
                }
            }
            gimli::DW_LNS_fixed_advance_pc => input.skip(size_of::<u16>())?,
            DwLns(opcode) => {
                let count = operand_counts.get(usize::from(opcode) - 1);
                for _ in 0..*count.ok_or_else(|| damaged("bad DWARF: a line program has an unknown opcode"))? {
                    input.skip_leb128()?;
                }
            }
        }
    }
}
