//! Reads a 64-bit file by address, as the loader would lay it out, for data that has no section or symbol of its own.

use std::ops::{ControlFlow, Range};

use object::{LittleEndian as Le, elf};

use super::contents::Contents;
use super::dynamic;
use super::file::Elf;
use super::headers::records;
use crate::error::{Result, damaged};

const WORD: usize = size_of::<u64>();
/// A search reads this many bytes at a time. It is a multiple of the sizes of a word and of a relocation.
const STEP: usize = 48 << 10;

impl Elf {
    /// The address of the section with this name.
    pub(crate) fn section_address(&self, name: &str) -> Option<u64> {
        Some(self.find_section(name)?.address)
    }

    pub(crate) fn has_section_headers(&self) -> bool {
        !self.headers.sections.is_empty()
    }

    pub(crate) fn is_64(&self) -> bool {
        self.headers.is_64
    }

    /// The contents from an address to the end of its segment, or the first `max_len` bytes of them.
    pub(crate) fn contents_at(&self, address: u64, max_len: u64) -> Result<Contents> {
        let range = self.file_range_from(address).ok_or_else(|| damaged("an address lies outside the file"))?;
        Contents::plain(&self.source, range.start, max_len.min(range.end - range.start))
    }

    /// Up to `count` words at an address, with the pointers that the loader would put there for a load address of 0.
    pub(crate) fn relocated_words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        let bytes = self.contents_at(address, u64::MAX)?.peek(0, count * WORD)?;
        let mut words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        self.visit_relative_relocations(|place, pointer| {
            if let Some(word) = words.get_mut((place.wrapping_sub(address) / WORD as u64) as usize) {
                *word = pointer;
            }
            ControlFlow::<()>::Continue(())
        });
        Ok(words)
    }

    /// Offers `accept` the address of each pointer to `target`, until it gives a result.
    pub(crate) fn find_pointer<T>(&self, target: u64, mut accept: impl FnMut(u64) -> ControlFlow<T>) -> Option<T> {
        // Some linkers leave zeros where a relocation will put a pointer.
        let relocated =
            self.visit_relative_relocations(
                |place, pointer| {
                    if pointer == target { accept(place) } else { ControlFlow::Continue(()) }
                },
            );
        relocated.or_else(|| self.find_word(&[target], accept))
    }

    /// Offers `accept` the address of each aligned word that is one of `wanted`, until it gives a result. The search
    /// begins with the last segment, which has the program's variables.
    pub(crate) fn find_word<T>(&self, wanted: &[u64], mut accept: impl FnMut(u64) -> ControlFlow<T>) -> Option<T> {
        // Segments may overlap, so a small file could otherwise ask for any amount of work.
        let mut allowance = self.source.len();
        for segment in self.headers.segments.iter().rev().filter(|segment| segment.kind == elf::PT_LOAD) {
            allowance = allowance.checked_sub(segment.file_size)?;
            let start = segment.address.checked_next_multiple_of(WORD as u64)?;
            let found = self.visit_pieces(start..segment.address.checked_add(segment.file_size)?, |address, piece| {
                for (index, word) in piece.as_chunks().0.iter().enumerate() {
                    if wanted.contains(&u64::from_le_bytes(*word)) {
                        accept(address + (index * WORD) as u64)?;
                    }
                }
                ControlFlow::Continue(())
            });
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// Gives `visit` the place and the value of each pointer that moves with the load address.
    fn visit_relative_relocations<T>(&self, mut visit: impl FnMut(u64, u64) -> ControlFlow<T>) -> Option<T> {
        let entries = dynamic::read_entries(self)?;
        let value = |wanted| entries.iter().find(|(tag, _)| *tag == wanted).map(|&(_, value)| value);
        let start = value(elf::DT_RELA)?;
        let relative =
            if self.headers.machine == elf::EM_AARCH64 { elf::R_AARCH64_RELATIVE } else { elf::R_X86_64_RELATIVE };
        self.visit_pieces(start..start.checked_add(value(elf::DT_RELASZ)?)?, |_, piece| {
            for relocation in records::<elf::Rela64<Le>>(piece) {
                if relocation.r_type(Le, false) == relative {
                    visit(relocation.r_offset.get(Le), relocation.r_addend.get(Le).cast_unsigned())?;
                }
            }
            ControlFlow::Continue(())
        })
    }

    /// Gives `visit` the bytes of a range within one segment, a piece at a time, each with its address.
    fn visit_pieces<T>(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<T>) -> Option<T> {
        let contents = self.contents_at(range.start, range.end.checked_sub(range.start)?).ok()?;
        for offset in (0..contents.len()).step_by(STEP) {
            if let ControlFlow::Break(result) = visit(range.start + offset, &contents.peek(offset, STEP).ok()?) {
                return Some(result);
            }
        }
        None
    }
}
