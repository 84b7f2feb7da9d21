//! Looks addresses up in the table of one Go binary.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::function::{Function, InlinedCall};
use super::locate::{self, Parts, Version, foreign};
use super::values::Values;
use crate::demangle::bounded;
use crate::elf::{Contents, Elf};
use crate::error::{Result, damaged};
use crate::frame::Frame;

/// The index of this many functions takes 32 MiB. The largest real programs have a tenth as many.
const MAX_FUNCTIONS: u64 = 4 << 20;
/// The index and the names are read this many bytes at a time. It is a multiple of both sizes of row.
const STEP: usize = 64 << 10;
const MAX_INLINE_DEPTH: usize = 256;
/// A base address for inline trees is tried on this many of them, from among so many of the first functions.
const TREES_TRIED: usize = 16;
const FUNCTIONS_TRIED: usize = 4096;
/// These switch stacks and come back. Before Go 1.17, no flag tells that a function sets the stack pointer.
const OLD_STACK_SWITCHERS: [&str; 6] = [
    "runtime.asmcgocall",
    "runtime.systemstack",
    "runtime.nanotime",
    "runtime.nanotime1",
    "runtime.walltime",
    "runtime.walltime1",
];

/// What unwinding needs to know of a place in a Go function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoFunction {
    /// The function's ELF addresses.
    pub range: Range<u64>,
    /// Its name.
    pub name: Arc<str>,
    /// How far the stack pointer is below where it was at the function's first instruction.
    pub frame_size: i32,
    /// The function also sets the stack pointer in ways that `frame_size` does not follow.
    pub writes_stack_pointer: bool,
}

struct IndexRow {
    /// The function's distance from `text`.
    start: u32,
    /// Where its record is.
    record: u32,
}

pub(crate) struct GoTable {
    elf: Arc<Elf>,
    parts: Parts,
    /// In order of address. The last row only ends the last function.
    index: Vec<IndexRow>,
    tree_base: OnceLock<Option<u64>>,
    has_exports: OnceLock<bool>,
}

impl GoTable {
    /// Gives `None` if the file has no table to read.
    pub fn open(elf: &Arc<Elf>) -> Result<Option<GoTable>> {
        let Some(parts) = locate::find(elf)? else { return Ok(None) };
        let index = read_index(&parts)?;
        Ok(Some(GoTable { elf: elf.clone(), parts, index, tree_base: OnceLock::new(), has_exports: OnceLock::new() }))
    }

    /// Gives `None` for code that is not Go's, and for the padding between functions.
    pub fn function_at(&self, address: u64) -> Result<Option<GoFunction>> {
        let Some(function) = self.record_at(address)? else { return Ok(None) };
        let Some(frame_size) = Values::new(&self.parts).at(function.frame_sizes, address - function.range.start)?
        else {
            return Ok(None);
        };
        let name = self.name(function.name)?;
        let lacks_flag = self.parts.version < Version::Go118 && OLD_STACK_SWITCHERS.contains(&&*name);
        let writes_stack_pointer = function.writes_stack_pointer || lacks_flag;
        Ok(Some(GoFunction { range: function.range, name, frame_size, writes_stack_pointer }))
    }

    /// The start of the function at `address`, and its frames, outermost first.
    pub fn frames_at(&self, address: u64) -> Result<Option<(u64, Vec<Frame>)>> {
        let Some(function) = self.record_at(address)? else { return Ok(None) };
        let mut values = Values::new(&self.parts);
        let mut offset = address - function.range.start;
        if values.at(function.frame_sizes, offset)?.is_none() {
            return Ok(None);
        }
        let mut frames = Vec::new();
        let mut previous_index = u32::MAX;
        let tree = self.tree_of(&function)?;
        while let Some(tree) = &tree
            && let Some(index) = values.at(function.inline_indexes, offset)?
            && let Ok(index) = u32::try_from(index)
        {
            // A call comes after its caller in the tree.
            if index >= previous_index || frames.len() == MAX_INLINE_DEPTH {
                return Err(damaged("the inlined calls in its Go table do not end"));
            }
            previous_index = index;
            let call = InlinedCall::read(self.parts.version, tree, index)?;
            frames.push(self.frame(&function, call.name, offset, &mut values)?);
            offset = call.call_offset.into();
        }
        frames.push(self.frame(&function, function.name, offset, &mut values)?);
        frames.reverse();
        Ok(Some((function.range.start, frames)))
    }

    /// Whether cgo has exported some function to C. The first call reads all the names.
    pub fn has_exports(&self) -> bool {
        const MARK: &[u8] = b"_cgoexp_";
        let names = &self.parts.names;
        let has_mark = |piece: Vec<u8>| piece.windows(MARK.len()).any(|bytes| bytes[0] == MARK[0] && bytes == MARK);
        let search = || (0..names.len()).step_by(STEP).any(|at| names.peek(at, STEP + MARK.len()).is_ok_and(has_mark));
        *self.has_exports.get_or_init(search)
    }

    fn record_at(&self, address: u64) -> Result<Option<Function>> {
        if !self.parts.code.contains(&address) {
            return Ok(None);
        }
        let next = self.index.partition_point(|row| self.start_of(row) <= address);
        self.record(&self.index[next - 1], &self.index[next]).map(Some)
    }

    fn record(&self, row: &IndexRow, next: &IndexRow) -> Result<Function> {
        Function::read(&self.parts, row.record, self.start_of(row)..self.start_of(next))
    }

    fn start_of(&self, row: &IndexRow) -> u64 {
        self.parts.text + u64::from(row.start)
    }

    /// A frame with that name, and with the file and line of an offset in the function.
    fn frame(&self, function: &Function, name: u32, offset: u64, values: &mut Values) -> Result<Frame> {
        let mut frame = Frame::named(self.name(name)?);
        if let Some(number) = values.at(function.files, offset)?
            && let Ok(number) = u64::try_from(number)
        {
            let mut path = [0; size_of::<u32>()];
            self.parts.unit_files.fill((u64::from(function.unit) + number) * path.len() as u64, &mut path)?;
            let path = u32::from_le_bytes(path);
            if path != u32::MAX {
                frame.file = Some(bounded(&self.parts.paths.string(path.into())?));
            }
        }
        if let Some(line) = values.at(function.lines, offset)? {
            frame.line = line.try_into().unwrap_or(0);
        }
        Ok(frame)
    }

    fn name(&self, offset: u32) -> Result<Arc<str>> {
        if !self.begins_name(offset) {
            return Err(damaged("a name in its Go table is damaged"));
        }
        Ok(bounded(&self.parts.names.string(offset.into())?))
    }

    fn begins_name(&self, offset: u32) -> bool {
        // In the oldest tables, a name may follow any other data.
        if self.parts.version == Version::Go12 {
            return self.parts.names.peek(offset.into(), 1).is_ok_and(|bytes| matches!(bytes[..], [b'!'..=u8::MAX]));
        }
        let Some(before) = offset.checked_sub(1) else { return true };
        self.parts.names.peek(before.into(), 2).is_ok_and(|bytes| matches!(bytes[..], [0, 1..=u8::MAX]))
    }

    fn tree_of(&self, function: &Function) -> Result<Option<Contents>> {
        let Some(place) = function.inline_tree else { return Ok(None) };
        match self.tree_base.get_or_init(|| self.find_tree_base()) {
            Some(base) => self.elf.contents_at(base.wrapping_add(place), u64::MAX).map(Some),
            // Before Go 1.13 the trees were elsewhere, under the same version.
            None if self.parts.version == Version::Go12 => Ok(None),
            None => Err(damaged("the inlined calls of its Go table are missing")),
        }
    }

    /// The base under which most trees begin with a call that makes sense, if it does so for most of them.
    fn find_tree_base(&self) -> Option<u64> {
        // Older tables have whole addresses.
        let bases = if self.parts.version < Version::Go118 { &[0] } else { &self.parts.possible_tree_bases[..] };
        let rows = self.index.windows(2).take(FUNCTIONS_TRIED);
        let functions = rows.filter_map(|rows| self.record(&rows[0], &rows[1]).ok());
        let tried: Vec<_> = functions.filter(|function| function.inline_tree.is_some()).take(TREES_TRIED).collect();
        let fits = |base| tried.iter().filter(|function| self.has_tree_under(base, function) == Some(true)).count();
        let (count, base) = bases.iter().map(|&base| (fits(base), base)).max()?;
        (2 * count > tried.len()).then_some(base)
    }

    fn has_tree_under(&self, base: u64, function: &Function) -> Option<bool> {
        let tree = self.elf.contents_at(base.checked_add(function.inline_tree?)?, u64::MAX).ok()?;
        let call = InlinedCall::read(self.parts.version, &tree, 0).ok()?;
        let is_inside = u64::from(call.call_offset) < function.range.end - function.range.start;
        Some(is_inside && call.name != 0 && self.begins_name(call.name))
    }
}

/// The index has passed the checks that Go's runtime makes when it starts: it is in order, and spans just the code.
fn read_index(parts: &Parts) -> Result<Vec<IndexRow>> {
    if parts.function_count > MAX_FUNCTIONS {
        return Err(damaged("its Go table has over four million functions"));
    }
    let row_size = parts.version.index_row_size();
    let row_count = parts.function_count as usize + 1;
    let len = row_count * row_size;
    let mut index = Vec::new();
    for offset in (0..len).step_by(STEP) {
        let mut bytes = vec![0; STEP.min(len - offset)];
        parts.index.fill(offset as u64, &mut bytes)?;
        for row in bytes.chunks_exact(row_size) {
            index.push(parse_row(parts, row).ok_or_else(foreign)?);
        }
    }
    let address_of = |row: &IndexRow| parts.text.checked_add(row.start.into());
    let spans_code = index.first().and_then(address_of) == Some(parts.code.start)
        && index.last().and_then(address_of) == Some(parts.code.end);
    if !spans_code || !index.is_sorted_by_key(|row| row.start) {
        return Err(foreign());
    }
    index.shrink_to_fit();
    Ok(index)
}

fn parse_row(parts: &Parts, row: &[u8]) -> Option<IndexRow> {
    let (start, record) = row.split_at(row.len() / 2);
    // The last row has no record, and what stands in its place may be anything.
    let record = u32::from_le_bytes(*record.first_chunk()?);
    let start = match parts.version {
        Version::Go12 | Version::Go116 => {
            u64::from_le_bytes(*start.first_chunk()?).checked_sub(parts.text)?.try_into().ok()?
        }
        _ => u32::from_le_bytes(*start.first_chunk()?),
    };
    Some(IndexRow { start, record })
}
