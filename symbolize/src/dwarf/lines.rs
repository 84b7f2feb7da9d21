//! A unit's line table. Only every few rows are kept, and the program is run on from the nearest.

use std::ops::Range;
use std::sync::Arc;

use gimli::{DebugLine, DebugLineOffset, LineProgramHeader};
use rustc_hash::FxHashMap;

use super::Reader;
use super::file::{Files, reader, record_len};
use super::program::{Machine, Row};
use super::unit::Unit;
use crate::demangle::bounded;
use crate::error::{Result, damaged};
use crate::ranges::RangeMap;

const ROWS_BETWEEN_MARKS: u32 = 24;

pub(super) struct Lines {
    unit: Arc<Unit>,
    header: LineProgramHeader<Reader>,
    machine: Machine,
    /// The marks of each sequence.
    sequences: RangeMap<Range<usize>>,
    /// Rows, each with the number of the program's bytes that follow it.
    marks: Vec<(Row, usize)>,
    paths: FxHashMap<u32, Option<Arc<str>>>,
}

impl Lines {
    /// Sequences that start outside `code` belong to discarded functions.
    pub fn read(unit: &Arc<Unit>, code: &Range<u64>) -> Result<Option<Lines>> {
        let Some(offset) = unit.root.line_program else { return Ok(None) };
        let section = &unit.sections.line;
        let len = record_len(section, offset)?;
        unit.sections.spend(len)?;
        let program = DebugLine::from(reader(section.read(offset, len)?));
        let program = program.program(DebugLineOffset(0), unit.parsed.header.address_size(), None, None)?;
        let header = program.header().clone();
        let (machine, instructions) = (Machine::new(&header), header.raw_program_buf());
        let (mut sequences, mut marks) = (Vec::new(), Vec::new());
        let mut rest = instructions.bytes();
        while !rest.is_empty() {
            let first = marks.len();
            let mut until_mark = 0;
            let end = machine.run(&mut rest, Row::INITIAL, |row, left| {
                if until_mark == 0 {
                    marks.push((row, left));
                    until_mark = ROWS_BETWEEN_MARKS;
                }
                until_mark -= 1;
                Some(())
            });
            let end = end.ok_or_else(|| damaged("bad DWARF: a line program is cut short"))?;
            match marks.get(first).filter(|(row, _)| code.contains(&row.address)) {
                Some((row, _)) => sequences.push((row.address..end, first..marks.len())),
                None => marks.truncate(first),
            }
        }
        marks.shrink_to_fit();
        let (sequences, paths) = (RangeMap::new(sequences), FxHashMap::default());
        Ok(Some(Lines { unit: unit.clone(), header, machine, sequences, marks, paths }))
    }

    /// Of several rows at one address, the last describes the instruction.
    pub fn row(&self, address: u64) -> Option<Row> {
        let marks = &self.marks[self.sequences.covering(address).next()?.1.clone()];
        let &(mut found, left) = marks[..marks.partition_point(|(row, _)| row.address <= address)].last()?;
        let program = self.header.raw_program_buf();
        let mut rest = &program.bytes()[program.len() - left..];
        self.machine.run(&mut rest, found, |row, _| (row.address <= address).then(|| found = row));
        Some(found)
    }

    /// The full path of a source file.
    pub fn path(&mut self, files: &Files, index: u32) -> Option<Arc<str>> {
        let (unit, header) = (&self.unit, &self.header);
        let read = || {
            let file = header.file(index.into())?;
            let mut path = files.string(unit, &file.path_name()).ok()?;
            // Directory 0 is the unit's own.
            let directory = file.directory(header).filter(|_| file.directory_index() != 0);
            for outer in directory.iter().chain(&unit.root.directory) {
                if !path.starts_with(b"/")
                    && let Ok(outer) = files.string(unit, outer)
                    && !outer.is_empty()
                {
                    path = [outer.strip_suffix(b"/").unwrap_or(&outer), b"/", &path].concat();
                }
            }
            Some(bounded(&path))
        };
        self.paths.entry(index).or_insert_with(read).clone()
    }
}
