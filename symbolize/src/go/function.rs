//! Reads the record of one function, `_func`, and the entries of its tree of inlined calls.

use std::ops::Range;

use super::locate::{Parts, Version, foreign};
use crate::bytes::{u32_at, u64_at};
use crate::elf::Contents;
use crate::error::Result;

/// The record ends in two lists. The first has values by program counter, and the second has other data.
const INLINE_INDEX_IN_VALUES: usize = 2;
const INLINE_TREE_IN_DATA: usize = 3;
/// From Go 1.13 to 1.15.
const OLD_INLINE_TREE_IN_DATA: usize = 4;
/// Enough for the record, and for both lists as far as they are used.
const READ_LEN: usize = 160;
/// `FuncFlagSPWrite`
const WRITES_STACK_POINTER: u8 = 2;

pub(super) struct Function {
    /// With the padding that follows it.
    pub range: Range<u64>,
    /// An offset in the names.
    pub name: u32,
    /// Where these values begin, or 0 if the function has none.
    pub frame_sizes: u32,
    pub files: u32,
    pub lines: u32,
    pub inline_indexes: u32,
    /// Where its unit's file numbers begin.
    pub unit: u32,
    pub writes_stack_pointer: bool,
    /// An address before Go 1.18, and from then on an offset.
    pub inline_tree: Option<u64>,
}

impl Function {
    /// Reads the record at `offset`, which the index says is that of the function in `range`.
    pub fn read(parts: &Parts, offset: u32, range: Range<u64>) -> Result<Function> {
        let bytes = parts.functions.peek(offset.into(), READ_LEN)?;
        Function::parse(parts, &bytes, range).ok_or_else(foreign)
    }

    fn parse(parts: &Parts, bytes: &[u8], range: Range<u64>) -> Option<Function> {
        const FIELD: usize = size_of::<u32>();
        let (start, fields_at) = match parts.version {
            Version::Go12 | Version::Go116 => (u64_at(bytes, 0)?, size_of::<u64>()),
            _ => (parts.text.checked_add(u32_at(bytes, 0)?.into())?, FIELD),
        };
        if start != range.start {
            return None;
        }
        let field = |number: usize| u32_at(bytes, fields_at + number * FIELD);
        let [name, _arguments, _defer_return, frame_sizes, files, lines, value_count, unit] =
            std::array::from_fn(field);
        // Go 1.16 added the unit, and Go 1.20 the function's first line.
        let (unit, flags_field, tree_in_data) = match parts.version {
            Version::Go12 => (0, 7, OLD_INLINE_TREE_IN_DATA),
            Version::Go116 | Version::Go118 => (unit?, 8, INLINE_TREE_IN_DATA),
            Version::Go120 => (unit?, 9, INLINE_TREE_IN_DATA),
        };
        let [_id, flags, _padding, data_count] = field(flags_field)?.to_le_bytes();
        let value_count = value_count? as usize;
        let values_at = fields_at + (flags_field + 1) * FIELD;
        let data_at = values_at + value_count * FIELD;

        let mut inline_indexes = 0;
        let mut inline_tree = None;
        if value_count > INLINE_INDEX_IN_VALUES && usize::from(data_count) > tree_in_data {
            inline_indexes = u32_at(bytes, values_at + INLINE_INDEX_IN_VALUES * FIELD)?;
            inline_tree = if parts.version < Version::Go118 {
                const POINTER: usize = size_of::<u64>();
                let address = u64_at(bytes, data_at.next_multiple_of(POINTER) + tree_in_data * POINTER)?;
                (address != 0).then_some(address)
            } else {
                let offset = u32_at(bytes, data_at + tree_in_data * FIELD)?;
                (offset != u32::MAX).then_some(offset.into())
            };
        }
        Some(Function {
            range,
            name: name?,
            frame_sizes: frame_sizes?,
            files: files?,
            lines: lines?,
            inline_indexes,
            unit,
            writes_stack_pointer: flags & WRITES_STACK_POINTER != 0,
            inline_tree,
        })
    }
}

/// An entry of an inline tree.
pub(super) struct InlinedCall {
    /// The callee's, as an offset in the names.
    pub name: u32,
    /// The offset in the function of an instruction whose file, line and inline index are those of the call.
    pub call_offset: u32,
}

impl InlinedCall {
    pub fn read(version: Version, tree: &Contents, index: u32) -> Result<InlinedCall> {
        let (size, name_at) = if version >= Version::Go120 { (16, 4) } else { (20, 12) };
        let mut fields = [[0; size_of::<u32>()]; 2];
        tree.fill(u64::from(index) * size + name_at, fields.as_flattened_mut())?;
        let [name, call_offset] = fields.map(u32::from_le_bytes);
        Ok(InlinedCall { name, call_offset })
    }
}
