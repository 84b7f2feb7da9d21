//! The three encodings of a column: numbers, steps and texts.

use std::io;

use super::layout::MAX_ROWS;
use crate::profile::varint::{damaged, put, put_step, take, take_step};

pub(super) fn put_numbers(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        put(out, number);
    }
}

pub(super) fn put_steps(out: &mut Vec<u8>, numbers: impl Iterator<Item = u64>) {
    let mut previous = 0;
    for number in numbers {
        put_step(out, previous, number);
        previous = number;
    }
}

pub(super) fn put_texts<'a>(out: &mut Vec<u8>, texts: impl Iterator<Item = &'a [u8]> + Clone) {
    put_numbers(out, texts.clone().map(|text| text.len() as u64));
    for text in texts {
        out.extend_from_slice(text);
    }
}

/// The columns of one chunk, taken off the front in turn. Any that are left over are from a later release.
pub(super) struct Columns<'a> {
    pub bytes: &'a [u8],
    pub rows: usize,
}

impl<'a> Columns<'a> {
    /// From a payload that begins with its number of rows.
    pub fn new(mut bytes: &'a [u8]) -> io::Result<Self> {
        let rows = take(&mut bytes)?;
        if rows > MAX_ROWS as u64 {
            return Err(damaged("a chunk holds too many rows"));
        }
        Ok(Self { bytes, rows: rows as usize })
    }

    /// A chunk of the first release ends before the columns that were added since.
    pub fn has_more(&self) -> bool {
        !self.bytes.is_empty()
    }

    pub fn numbers(&mut self) -> io::Result<Vec<u64>> {
        (0..self.rows).map(|_| take(&mut self.bytes)).collect()
    }

    /// For a column that the first release did not write.
    pub fn numbers_or_zeros(&mut self) -> io::Result<Vec<u64>> {
        if self.has_more() { self.numbers() } else { Ok(vec![0; self.rows]) }
    }

    pub fn steps(&mut self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        let mut number = 0;
        for _ in 0..self.rows {
            number = take_step(&mut self.bytes, number)?;
            numbers.push(number);
        }
        Ok(numbers)
    }

    pub fn byte_strings(&mut self) -> io::Result<Vec<&'a [u8]>> {
        let mut strings = Vec::new();
        for len in self.numbers()? {
            let string = usize::try_from(len).ok().and_then(|len| self.bytes.split_off(..len));
            strings.push(string.ok_or_else(|| damaged("a name is cut short"))?);
        }
        Ok(strings)
    }

    pub fn texts(&mut self) -> io::Result<Vec<&'a str>> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| damaged("a name is not UTF-8"));
        self.byte_strings()?.into_iter().map(text).collect()
    }
}
