//! Runs a line program for addresses, files and lines alone, which is several times faster than gimli's full machine.

use gimli::{DwLne, DwLns, LineProgramHeader};

use super::{Reader, leb};
use crate::bytes::{u32_at, u64_at};

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
}

impl Row {
    /// The registers at the start of a sequence.
    pub const INITIAL: Row = Row { address: 0, file: 1, line: 1 };
}

pub(super) struct Machine {
    /// For each special opcode, what it adds to the address and to the line.
    special: [(u16, i16); 256],
    instruction_len: u64,
    opcode_base: u8,
    operand_counts: Vec<u8>,
}

impl Machine {
    pub fn new(header: &LineProgramHeader<Reader>) -> Machine {
        let (base, range) = (header.opcode_base(), header.line_range().max(1));
        let special = std::array::from_fn(|opcode| {
            let adjusted = (opcode as u8).saturating_sub(base);
            let address = u16::from(adjusted / range) * u16::from(header.minimum_instruction_length());
            (address, i16::from(header.line_base()) + i16::from(adjusted % range))
        });
        Machine {
            special,
            instruction_len: header.minimum_instruction_length().into(),
            opcode_base: base,
            operand_counts: header.standard_opcode_lengths().to_vec(),
        }
    }

    /// Runs `program` from the state `row` to the end of its sequence, calling `each` with every row and the number
    /// of bytes left after it. Returns the end address, or `None` if the program is cut short or `each` says to stop.
    #[inline]
    pub fn run(
        &self,
        program: &mut &[u8],
        mut row: Row,
        mut each: impl FnMut(Row, usize) -> Option<()>,
    ) -> Option<u64> {
        let mut rest = *program;
        loop {
            let opcode = *rest.split_off_first()?;
            if opcode >= self.opcode_base {
                let (address, line) = self.special[usize::from(opcode)];
                row.address = row.address.wrapping_add(address.into());
                row.line = row.line.wrapping_add_signed(line.into());
                each(row, rest.len())?;
                continue;
            }
            match DwLns(opcode) {
                gimli::DW_LNS_copy => each(row, rest.len())?,
                gimli::DW_LNS_advance_pc => {
                    row.address =
                        row.address.wrapping_add(leb::unsigned(&mut rest)?.wrapping_mul(self.instruction_len));
                }
                gimli::DW_LNS_advance_line => row.line = row.line.wrapping_add(leb::signed(&mut rest)? as u32),
                gimli::DW_LNS_set_file => row.file = leb::unsigned(&mut rest)? as u32,
                gimli::DW_LNS_set_column => drop(leb::unsigned(&mut rest)?),
                gimli::DW_LNS_negate_stmt => {}
                gimli::DW_LNS_const_add_pc => row.address = row.address.wrapping_add(self.special[255].0.into()),
                gimli::DW_LNS_fixed_advance_pc => {
                    let advance = u16::from_le_bytes(*rest.split_off(..2)?.first_chunk()?);
                    row.address = row.address.wrapping_add(advance.into());
                }
                DwLns(0) => {
                    let len = leb::unsigned(&mut rest)?;
                    let (&extended, operand) = rest.split_off(..len as usize)?.split_first()?;
                    if DwLne(extended) == gimli::DW_LNE_end_sequence {
                        *program = rest;
                        return Some(row.address);
                    } else if DwLne(extended) == gimli::DW_LNE_set_address {
                        row.address = u64_at(operand, 0).or_else(|| u32_at(operand, 0).map(u64::from))?;
                    }
                }
                _ => {
                    for _ in 0..*self.operand_counts.get(usize::from(opcode) - 1)? {
                        leb::unsigned(&mut rest)?;
                    }
                }
            }
        }
    }
}
