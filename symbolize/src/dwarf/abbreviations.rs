//! Reads a unit's abbreviations, and makes tables of them in which chosen attributes are hidden.
//!
//! gimli and addr2line follow an attribute as soon as they see it: to the line program, to a string, or to an entry
//! in another unit. An attribute is hidden by giving it a name that means nothing to them, so that they step over it.

use std::sync::Arc;

use gimli::leb128::write::Leb128;
use gimli::{
    Abbreviations, DebugAbbrev, DebugAbbrevOffset, DwAt, DwForm, DwTag, LittleEndian, Reader as _, Section as _,
    UnitHeader,
};

use super::reader::Reader;
use crate::error::{Result, damaged};

/// The last name in the range that is left to vendors. No compiler uses it.
const HIDDEN: DwAt = gimli::DW_AT_hi_user;
/// An attribute can take no bytes, so without this limit one byte of an entry could cost any amount of time.
const MAX_ATTRIBUTES: usize = 255;
/// Compilers write a few thousand at most.
const MAX_ABBREVIATIONS: usize = 1 << 16;
/// About what gimli keeps for an abbreviation.
const ABBREVIATION_SIZE: usize = 200;

/// Without these, addr2line names nothing. It would name every call that was inlined anywhere in a function, and
/// would fail at a reference to an entry that it was not given. Only the frames that are asked for get names.
const NAMING_ATTRIBUTES: [DwAt; 5] = [
    gimli::DW_AT_name,
    gimli::DW_AT_linkage_name,
    gimli::DW_AT_MIPS_linkage_name,
    gimli::DW_AT_abstract_origin,
    gimli::DW_AT_specification,
];

/// The code of the first entry in the copy of a function. Compilers count their codes up from 1.
pub(super) const ROOT_CODE: u64 = u32::MAX as u64;
const ROOT_ATTRIBUTES: [(DwAt, DwForm); 4] = [
    (gimli::DW_AT_low_pc, gimli::DW_FORM_addr),
    (gimli::DW_AT_high_pc, gimli::DW_FORM_addr),
    (gimli::DW_AT_addr_base, gimli::DW_FORM_sec_offset),
    (gimli::DW_AT_rnglists_base, gimli::DW_FORM_sec_offset),
];

/// The abbreviations of a unit.
#[derive(Clone)]
pub(super) struct Tables {
    pub all: Arc<Abbreviations>,
    /// Those that the copy of a function needs, with its names hidden.
    pub for_calls: Arc<Abbreviations>,
    /// About how much memory they take.
    pub size: usize,
}

/// One abbreviation. gimli's own type cannot be changed, or made from parts.
#[derive(Default)]
struct Declaration {
    code: u64,
    tag: u64,
    has_children: bool,
    attributes: Vec<Attribute>,
}

struct Attribute {
    name: DwAt,
    form: DwForm,
    /// The value, if the form is `DW_FORM_implicit_const`.
    constant: Option<i64>,
}

/// All the abbreviations of a unit.
pub(super) fn read_all(section: &DebugAbbrev<Reader>, unit: &UnitHeader<Reader>) -> Result<Tables> {
    let mut start = section.reader().starting_at(unit.debug_abbrev_offset().0)?;
    let mut input = start.clone();
    let mut declaration = Declaration::default();
    let mut for_calls = Vec::new();
    let mut count = 0;
    while declaration.read(&mut input)? {
        count += 1;
        if count > MAX_ABBREVIATIONS {
            return Err(damaged("bad DWARF: a unit has too many abbreviations"));
        }
        if declaration.has_tag(gimli::DW_TAG_subprogram) || declaration.has_tag(gimli::DW_TAG_inlined_subroutine) {
            declaration.write(&mut for_calls, &NAMING_ATTRIBUTES);
        }
    }
    let root = Declaration {
        code: ROOT_CODE,
        tag: gimli::DW_TAG_compile_unit.0.into(),
        has_children: true,
        attributes: ROOT_ATTRIBUTES.into_iter().map(|(name, form)| Attribute { name, form, constant: None }).collect(),
    };
    root.write(&mut for_calls, &[]);
    let mut all = Vec::new();
    start.read_to(&mut all, input.offset_from(&start))?;
    Ok(Tables { all: parse(all)?, for_calls: parse(for_calls)?, size: count * ABBREVIATION_SIZE })
}

/// A table with only the abbreviation that has this code, which is much cheaper than all of them.
pub(super) fn read_one(
    section: &DebugAbbrev<Reader>,
    table: DebugAbbrevOffset,
    code: u64,
    hidden: &[DwAt],
) -> Result<Arc<Abbreviations>> {
    let mut input = section.reader().starting_at(table.0)?;
    let mut declaration = Declaration::default();
    while declaration.read(&mut input)? {
        if declaration.code == code {
            let mut table = Vec::new();
            declaration.write(&mut table, hidden);
            return parse(table);
        }
    }
    Err(gimli::Error::InvalidAbbreviationCode(code).into())
}

impl Declaration {
    /// Replaces this with the next abbreviation, or returns `false` at the end of the table.
    fn read(&mut self, input: &mut Reader) -> Result<bool> {
        self.code = if input.is_empty() { 0 } else { input.read_uleb128()? };
        if self.code == 0 {
            return Ok(false);
        }
        self.tag = input.read_uleb128()?;
        self.has_children = input.read_u8()? != 0;
        self.attributes.clear();
        while self.attributes.len() <= MAX_ATTRIBUTES {
            let name = DwAt(input.read_uleb128_u16()?);
            let form = DwForm(input.read_uleb128_u16()?);
            if name == gimli::DW_AT_null {
                return Ok(true);
            }
            let constant = if form == gimli::DW_FORM_implicit_const { Some(input.read_sleb128()?) } else { None };
            self.attributes.push(Attribute { name, form, constant });
        }
        Err(damaged("bad DWARF: an entry has over 255 attributes"))
    }

    fn has_tag(&self, tag: DwTag) -> bool {
        self.tag == u64::from(tag.0)
    }

    fn write(&self, table: &mut Vec<u8>, hidden: &[DwAt]) {
        const END_OF_ATTRIBUTES: [u8; 2] = [0, 0];
        table.extend_from_slice(Leb128::unsigned(self.code).bytes());
        table.extend_from_slice(Leb128::unsigned(self.tag).bytes());
        table.push(self.has_children.into());
        for attribute in &self.attributes {
            let name = if hidden.contains(&attribute.name) { HIDDEN } else { attribute.name };
            table.extend_from_slice(Leb128::unsigned(name.0.into()).bytes());
            table.extend_from_slice(Leb128::unsigned(attribute.form.0.into()).bytes());
            if let Some(constant) = attribute.constant {
                table.extend_from_slice(Leb128::signed(constant).bytes());
            }
        }
        table.extend(END_OF_ATTRIBUTES);
    }
}

fn parse(mut table: Vec<u8>) -> Result<Arc<Abbreviations>> {
    const END_OF_TABLE: u8 = 0;
    table.push(END_OF_TABLE);
    Ok(Arc::new(DebugAbbrev::new(&table, LittleEndian).abbreviations(DebugAbbrevOffset(0))?))
}
