//! Decodes a value that varies with the program counter, such as a line number or the size of a frame.
//!
//! It is stored as pairs of varints: a change to the value, and the length of code for which the new value holds.

use super::locate::Parts;
use crate::elf::Contents;
use crate::error::{Result, damaged};

/// Most functions' values fit in the first read. Later ones double, up to the second size.
const FIRST_READ: usize = 256;
const LARGEST_READ: usize = 64 << 10;
/// How many bytes of values one lookup may read. A function of 100,000 lines takes a twentieth of this.
const ALLOWANCE: usize = 8 << 20;

/// Reads the values for one lookup.
pub(super) struct Values<'a> {
    contents: &'a Contents,
    pc_unit: u64,
    allowance: usize,
    piece: std::vec::IntoIter<u8>,
    /// Where the next piece begins, and how long it is.
    position: u64,
    read_len: usize,
}

impl<'a> Values<'a> {
    pub fn new(parts: &'a Parts) -> Self {
        Self {
            contents: &parts.values,
            pc_unit: parts.pc_unit.into(),
            allowance: ALLOWANCE,
            piece: Vec::new().into_iter(),
            position: 0,
            read_len: FIRST_READ,
        }
    }

    /// The value at `offset` in a function, by the pairs that begin at `start`. There is none if `start` is 0, or if the
    /// offset is in the padding after the function.
    pub fn at(&mut self, start: u32, offset: u64) -> Result<Option<i32>> {
        if start == 0 {
            return Ok(None);
        }
        self.piece = Vec::new().into_iter();
        self.position = start.into();
        self.read_len = FIRST_READ;
        let mut value: i32 = -1;
        let mut end = 0;
        let mut is_first = true;
        while end <= offset {
            let zigzag = self.varint()?;
            if zigzag == 0 && !is_first {
                return Ok(None);
            }
            is_first = false;
            let magnitude = (zigzag >> 1).cast_signed();
            value = value.wrapping_add(if zigzag & 1 == 0 { magnitude } else { !magnitude });
            end += u64::from(self.varint()?) * self.pc_unit;
        }
        Ok(Some(value))
    }

    fn varint(&mut self) -> Result<u32> {
        let mut number = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(number);
            }
        }
        Err(damaged("a number in its Go table is too long"))
    }

    fn byte(&mut self) -> Result<u8> {
        let endless = || damaged("a list in its Go table does not end");
        if self.piece.len() == 0 {
            self.allowance = self.allowance.checked_sub(self.read_len).ok_or_else(endless)?;
            self.piece = self.contents.peek(self.position, self.read_len)?.into_iter();
            self.position += self.read_len as u64;
            self.read_len = LARGEST_READ.min(2 * self.read_len);
        }
        self.piece.next().ok_or_else(endless)
    }
}
