//! Lists the functions that a program's source defines. An alias is not among them, but a folded function is.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::file::DwarfFile;
use super::limits::Limits;
use super::names::read_string;
use super::unit::{Entry, Units};
use crate::error::Result;

/// This passes over every entry, which takes about a tenth of a second for this much `.debug_info`.
const MAX_INFO_LEN: usize = 16 << 20;

/// The names of the functions that are not mangled. It is `None` if there is too much to read, or some is elsewhere.
pub(super) fn defined_functions(
    file: &Arc<DwarfFile>,
    units: &mut Units,
    limits: &Limits,
) -> Result<Option<FxHashSet<Vec<u8>>>> {
    if file.info_len() > MAX_INFO_LEN || file.sections.sup.is_some() {
        return Ok(None);
    }
    let mut names = FxHashSet::default();
    let mut start = 0;
    while start < file.info_len() {
        let unit = units.open(file, start)?;
        // rustc leaves no entry for a function that it has merged into another.
        if unit.parsed.dwo_id.is_some() || unit.language == Some(gimli::DW_LANG_Rust) {
            return Ok(None);
        }
        let mut walk = unit.walk(unit.parsed.root_offset())?;
        while let Some(visit) = walk.next()? {
            let has = |name| visit.abbreviation.attributes().iter().any(|attribute| attribute.name() == name);
            let is_function = visit.abbreviation.tag() == gimli::DW_TAG_subprogram;
            if !is_function || has(gimli::DW_AT_declaration) || has(gimli::DW_AT_linkage_name) {
                continue;
            }
            let mut name = None;
            Entry { unit: unit.clone(), offset: visit.offset }.read(|attribute| {
                if attribute.name() == gimli::DW_AT_name {
                    name = Some(attribute.value());
                }
            })?;
            if let Some(name) = name {
                let name = read_string(&unit, &name)?;
                limits.count_allocation(name.len())?;
                names.insert(name);
            }
        }
        start = file.unit_end(start)?;
    }
    Ok(Some(names))
}
