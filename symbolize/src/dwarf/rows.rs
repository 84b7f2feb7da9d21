//! Keeps the lines that addr2line has read, without the rest of its context, which is several times as large.

use addr2line::Context;
use rustc_hash::FxHashMap;

use super::limits::Limits;
use super::reader::Reader;
use crate::error::Result;

/// In place of a file's index: the row has no file.
const NO_FILE: u32 = u32::MAX - 1;
/// In place of a file's index: there are no rows from this address to the next one's.
const GAP: u32 = u32::MAX;

/// The source lines of some code.
#[derive(Default)]
pub(super) struct Rows {
    /// Each reaches to the next, and the last is a gap.
    rows: Vec<Row>,
    files: Vec<Box<str>>,
}

struct Row {
    address: u64,
    line: u32,
    file: u32,
}

impl Rows {
    /// All the rows that `context` has.
    pub fn read(context: &Context<Reader>, limits: &Limits) -> Result<Rows> {
        // The iterator below keeps its errors to itself.
        context.parse_lines()?;
        let mut table = Rows::default();
        // addr2line holds each path once, so the address of the text tells it from the others.
        let mut file_indexes = FxHashMap::default();
        for (address, len, location) in context.find_location_range(0, u64::MAX)? {
            limits.count_allocation(size_of::<Row>())?;
            let file = match location.file {
                // Before DWARF 5 there is no file 0, and addr2line gives it an empty path.
                None | Some("") => NO_FILE,
                Some(path) => *file_indexes.entry(path.as_ptr()).or_insert_with(|| table.add_file(path)),
            };
            table.add_row(Row { address, line: location.line.unwrap_or(0), file }, address.saturating_add(len));
        }
        table.rows.shrink_to_fit();
        Ok(table)
    }

    /// About how much memory this takes.
    pub fn size(&self) -> usize {
        let paths: usize = self.files.iter().map(|path| size_of_val(path) + path.len()).sum();
        size_of_val(self.rows.as_slice()) + paths
    }

    /// The file and the line at `address`, if a row covers it.
    pub fn at(&self, address: u64) -> Option<(Option<&str>, u32)> {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?;
        match row.file {
            GAP => None,
            NO_FILE => Some((None, row.line)),
            index => Some((Some(&self.files[index as usize]), row.line)),
        }
    }

    fn add_file(&mut self, path: &str) -> u32 {
        self.files.push(path.into());
        (self.files.len() - 1) as u32
    }

    fn add_row(&mut self, row: Row, end: u64) {
        let covered_to = self.rows.last().map_or(0, |gap| gap.address);
        if row.address < covered_to {
            // Identical functions that the linker merged each have rows for the same code.
            return;
        }
        if row.address == covered_to {
            self.rows.pop();
        }
        let differs_only_in_column =
            self.rows.last().is_some_and(|last| last.file == row.file && last.line == row.line);
        if !differs_only_in_column {
            self.rows.push(row);
        }
        self.rows.push(Row { address: end, line: 0, file: GAP });
    }
}
