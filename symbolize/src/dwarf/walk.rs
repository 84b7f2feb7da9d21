//! Steps from entry to entry without reading their attributes.
//!
//! Finding a unit's functions means passing every entry, and that is the largest cost of naming. gimli adds up the
//! sizes of an entry's attributes each time. For most abbreviations that sum can be made once, as it is here.

use gimli::{Abbreviation, Abbreviations, EntriesRaw, Reader as _, UnitHeader, UnitOffset};

use super::reader::Reader;
use crate::error::Result;

/// The layout of each abbreviation, in the order of their codes.
pub(super) struct Layouts(Vec<Layout>);

/// How to step over an entry's attributes.
#[derive(Clone, Copy)]
enum Layout {
    /// They take this many bytes.
    Fixed(u16),
    /// One of them is an expression, which starts with its length. Variables are like this.
    OneExpression { before: u16, after: u16 },
    /// gimli has to step over them.
    Other,
}

impl Layouts {
    /// Compilers count their codes up from 1. Entries with other codes are left to gimli.
    pub fn of(header: &UnitHeader<Reader>, abbreviations: &Abbreviations) -> Layouts {
        let mut layouts = Vec::new();
        while let Some(abbreviation) = abbreviations.get(layouts.len() as u64 + 1) {
            layouts.push(Layout::of(header, abbreviation));
        }
        Layouts(layouts)
    }
}

impl Layout {
    fn of(header: &UnitHeader<Reader>, abbreviation: &Abbreviation) -> Layout {
        // There are at most 255 attributes, of at most 16 bytes each, so the sums fit.
        let mut fixed = 0;
        let mut before_expression = None;
        for attribute in abbreviation.attributes() {
            if let Some(size) = attribute.size(header) {
                fixed += size as u16;
            } else if attribute.form() == gimli::DW_FORM_exprloc && before_expression.is_none() {
                before_expression = Some(fixed);
            } else {
                return Layout::Other;
            }
        }
        match before_expression {
            Some(before) => Layout::OneExpression { before, after: fixed - before },
            None => Layout::Fixed(fixed),
        }
    }
}

/// A walk over an entry and all that is below it.
pub(super) struct Walk<'a> {
    unit: &'a gimli::Unit<Reader>,
    layouts: &'a Layouts,
    input: Reader,
    /// The offset of the unit in its section.
    unit_start: usize,
    /// The depth of the next entry, where the first has 0.
    depth: usize,
}

/// An entry that a walk has passed.
pub(super) struct Visit<'a> {
    pub offset: UnitOffset,
    /// Its size in bytes, without its children.
    pub len: usize,
    pub depth: usize,
    pub abbreviation: &'a Abbreviation,
}

impl<'a> Walk<'a> {
    pub fn new(unit: &'a gimli::Unit<Reader>, layouts: &'a Layouts, top: UnitOffset) -> Result<Walk<'a>> {
        let input = unit.range_from(top..)?;
        Ok(Walk { unit, layouts, unit_start: input.position() - top.0, input, depth: 0 })
    }

    /// The next entry in the order of the file.
    #[inline(always)]
    pub fn next(&mut self) -> gimli::Result<Option<Visit<'a>>> {
        while !self.input.is_empty() {
            let start = self.input.position();
            let code = self.input.read_uleb128()?;
            if code == 0 {
                // A null entry ends the children of the entry above it.
                self.depth = self.depth.saturating_sub(1);
                self.stop_if_done();
                continue;
            }
            let abbreviation = self.unit.abbreviations.get(code).ok_or(gimli::Error::InvalidAbbreviationCode(code))?;
            match self.layouts.0.get(code as usize - 1) {
                Some(&Layout::Fixed(size)) => self.input.skip(size.into())?,
                Some(&Layout::OneExpression { before, after }) => {
                    self.input.skip(before.into())?;
                    let len = self.input.read_uleb128()? as usize;
                    self.input.skip(len.saturating_add(after.into()))?;
                }
                _ => self.input.skip(self.measure(abbreviation)?)?,
            }
            let offset = UnitOffset(start - self.unit_start);
            let visit = Visit { offset, len: self.input.position() - start, depth: self.depth, abbreviation };
            self.depth += usize::from(abbreviation.has_children());
            self.stop_if_done();
            return Ok(Some(visit));
        }
        Ok(None)
    }

    #[inline]
    fn stop_if_done(&mut self) {
        if self.depth == 0 {
            self.input.empty();
        }
    }

    /// The size of the attributes that come next.
    fn measure(&self, abbreviation: &Abbreviation) -> gimli::Result<usize> {
        let unit = self.unit;
        let mut entries = EntriesRaw::new(self.input.clone(), unit.encoding(), &unit.abbreviations, UnitOffset(0));
        entries.skip_attributes(abbreviation.attributes())?;
        Ok(entries.next_offset().0)
    }
}
