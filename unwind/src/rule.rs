//! Decides how to step out of the code at an address.

use gimli::UnwindContext;

use crate::Module;
use crate::layout::Layout;
use crate::row::Row;

pub enum Rule {
    Root,
    Plain(Layout),
    General(Box<Row>),
    Unknown,
    Damaged,
}

pub fn find(module: &Module, address: u64, context: &mut UnwindContext<usize>) -> Rule {
    let Some(entry) = module.tables.find(address) else {
        let at_entry = module.entry.is_some_and(|entry| address.wrapping_sub(entry) < 64);
        return if at_entry { Rule::Root } else { Rule::Unknown };
    };
    match entry.row(address, context) {
        None => Rule::Damaged,
        Some(row) if row.is_root() => Rule::Root,
        Some(row) => row.layout().map_or_else(|| Rule::General(Box::new(row)), Rule::Plain),
    }
}
