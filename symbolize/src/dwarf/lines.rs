//! A unit's line table. Rows are kept only for the sequences that were asked for.

use std::ops::Range;
use std::sync::Arc;

use gimli::{CompleteLineProgram, DebugLine, DebugLineOffset, LineSequence};
use rustc_hash::FxHashMap;

use super::Reader;
use super::file::{Files, reader, record_len};
use super::unit::Unit;
use crate::demangle::bounded;
use crate::error::Result;
use crate::ranges::RangeMap;

pub(super) struct Lines {
    unit: Arc<Unit>,
    program: CompleteLineProgram<Reader>,
    by_address: RangeMap<usize>,
    sequences: Vec<(LineSequence<Reader>, Option<Box<[Row]>>)>,
    paths: FxHashMap<u32, Option<Arc<str>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// From the start of the sequence.
    offset: u32,
    pub file: u32,
    pub line: u32,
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
        let (program, sequences) = program.sequences()?;
        let sequences: Vec<_> =
            sequences.into_iter().filter(|sequence| code.contains(&sequence.start)).map(|s| (s, None)).collect();
        let by_address = sequences.iter().enumerate().map(|(index, (s, _))| (s.start..s.end, index)).collect();
        let by_address = RangeMap::new(by_address);
        Ok(Some(Lines { unit: unit.clone(), program, by_address, sequences, paths: FxHashMap::default() }))
    }

    pub fn row(&mut self, address: u64) -> Option<Row> {
        let (range, &index) = self.by_address.covering(address).next()?;
        let (sequence, rows) = &mut self.sequences[index];
        let rows = rows.get_or_insert_with(|| decode(&self.program, sequence));
        let offset = u32::try_from(address - range.start).ok()?;
        rows[..rows.partition_point(|row| row.offset <= offset)].last().copied()
    }

    /// The full path of a source file.
    pub fn path(&mut self, files: &Files, index: u32) -> Option<Arc<str>> {
        let (unit, header) = (&self.unit, self.program.header());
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

fn decode(program: &CompleteLineProgram<Reader>, sequence: &LineSequence<Reader>) -> Box<[Row]> {
    let mut rows: Vec<Row> = Vec::new();
    let mut machine = program.resume_from(sequence);
    while let Ok(Some((_, row))) = machine.next_row()
        && !row.end_sequence()
        && let Ok(offset) = u32::try_from(row.address().wrapping_sub(sequence.start))
    {
        let line = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
        let file = row.file_index().try_into().unwrap_or(u32::MAX);
        // Of several rows at one address, the last describes the instruction.
        rows.pop_if(|last| last.offset == offset);
        if rows.last().is_none_or(|last| (last.file, last.line) != (file, line)) {
            rows.push(Row { offset, file, line });
        }
    }
    rows.into()
}
