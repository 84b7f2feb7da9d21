//! Names a function's entry: by its mangled name, else by its plain name and the scopes around it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Value;
use super::file::{EntryId, FileId, Files};
use super::unit::{Unit, read_entry};
use crate::demangle::{bounded, demangle};
use crate::error::{Result, damaged};

/// The most references that are followed from an entry to its name, and the most scopes in front of a name.
const MAX_REFERENCES: usize = 8;
const MAX_SCOPES: usize = 32;

#[derive(Default)]
pub(super) struct Names {
    by_entry: FxHashMap<EntryId, Option<Arc<str>>>,
    /// Many units describe the same inline function, and the linker merges their strings.
    by_string: FxHashMap<(FileId, u64), Arc<str>>,
    scopes: FxHashMap<EntryId, Vec<Scope>>,
}

/// A namespace, type or function that has entries inside it.
struct Scope {
    start: u64,
    end: u64,
    parent: Option<u32>,
}

/// What an entry and those that it refers to say of its name.
enum Found {
    Mangled(Arc<Unit>, Value),
    Plain(Arc<Unit>, Value, EntryId),
    Nothing,
}

impl Names {
    pub fn of(&mut self, files: &mut Files, entry: EntryId) -> Result<Option<Arc<str>>> {
        if let Some(name) = self.by_entry.get(&entry) {
            return Ok(name.clone());
        }
        let name = self.read(files, entry);
        self.by_entry.insert(entry, name.as_ref().ok().cloned().flatten());
        name
    }

    fn read(&mut self, files: &mut Files, entry: EntryId) -> Result<Option<Arc<str>>> {
        match find(files, entry)? {
            Found::Mangled(unit, value) => self.demangled(files, &unit, &value).map(Some),
            Found::Plain(unit, value, declaration) if has_scopes(&unit) => {
                let name = files.string(&unit, &value)?;
                self.qualified(files, unit, declaration, name).map(Some)
            }
            Found::Plain(unit, value, _) => self.demangled(files, &unit, &value).map(Some),
            Found::Nothing => Ok(None),
        }
    }

    fn demangled(&mut self, files: &Files, unit: &Unit, value: &Value) -> Result<Arc<str>> {
        let place = files.string_place(unit, value);
        if let Some(name) = place.and_then(|place| self.by_string.get(&place)) {
            return Ok(name.clone());
        }
        let name = demangle(&files.string(unit, value)?);
        self.by_string.extend(place.map(|place| (place, name.clone())));
        Ok(name)
    }

    fn qualified(
        &mut self,
        files: &mut Files,
        mut unit: Arc<Unit>,
        mut at: EntryId,
        name: Vec<u8>,
    ) -> Result<Arc<str>> {
        let mut parts = vec![name];
        while parts.len() <= MAX_SCOPES
            && let Some(scope) = self.scope_around(&unit, at)?
        {
            let tag = read_entry(&mut unit.entries(Some(scope))?, |_, _| {})?;
            at = scope;
            match find(files, scope)? {
                Found::Mangled(holder, value) => {
                    parts.push(self.demangled(files, &holder, &value)?.as_bytes().to_vec());
                    break;
                }
                Found::Plain(holder, value, declaration) => {
                    parts.push(files.string(&holder, &value)?);
                    (unit, at) = (holder, declaration);
                }
                Found::Nothing if tag == gimli::DW_TAG_namespace => parts.push("(anonymous namespace)".into()),
                Found::Nothing if parts[0].starts_with(b"operator()") => parts.push("{lambda}".into()),
                Found::Nothing => parts.push("{unnamed type}".into()),
            }
        }
        parts.reverse();
        Ok(bounded(&parts.join(&b"::"[..])))
    }

    fn scope_around(&mut self, unit: &Unit, entry: EntryId) -> Result<Option<EntryId>> {
        if !self.scopes.contains_key(&unit.start) {
            read_scopes(unit, self.scopes.entry(unit.start).or_default())?;
        }
        let scopes = &self.scopes[&unit.start];
        let nearest = scopes[..scopes.partition_point(|scope| scope.start < entry.offset)].last();
        let mut outwards = std::iter::successors(nearest, |scope| scopes.get(scope.parent? as usize));
        Ok(outwards.find(|scope| entry.offset < scope.end).map(|scope| EntryId { offset: scope.start, ..entry }))
    }
}

/// Whether names in this unit's language are qualified. The units that dwz makes state no language.
fn has_scopes(unit: &Unit) -> bool {
    unit.root.language.is_none_or(|language| {
        language == gimli::DW_LANG_Rust || language.static_string().is_some_and(|name| name.contains("C_plus_plus"))
    })
}

fn find(files: &mut Files, mut entry: EntryId) -> Result<Found> {
    let mut found = Found::Nothing;
    for _ in 0..MAX_REFERENCES {
        let unit = files.unit_of(entry)?;
        let (mut mangled, mut plain, mut next) = (None, None, None);
        read_entry(&mut unit.entries(Some(entry))?, |name, value| match name {
            gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => mangled = Some(value),
            gimli::DW_AT_name => plain = Some(value),
            gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => next = files.reference(&unit, &value),
            _ => {}
        })?;
        if let Some(value) = mangled {
            return Ok(Found::Mangled(unit, value));
        }
        if let Some(value) = plain {
            found = Found::Plain(unit, value, entry);
        }
        let Some(next) = next else { return Ok(found) };
        entry = next;
    }
    Err(damaged("bad DWARF: entries refer to each other in a circle"))
}

fn read_scopes(unit: &Unit, scopes: &mut Vec<Scope>) -> Result<()> {
    use gimli::{DW_TAG_class_type, DW_TAG_enumeration_type, DW_TAG_namespace};
    use gimli::{DW_TAG_structure_type, DW_TAG_subprogram, DW_TAG_union_type};
    let mut entries = unit.entries(None)?;
    let mut open: Vec<(isize, u32)> = Vec::new();
    while !entries.is_empty() {
        let (start, depth) = (unit.next_entry(&entries).offset, entries.next_depth());
        while let Some((_, index)) = open.pop_if(|(outer, _)| *outer >= depth) {
            scopes[index as usize].end = start;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        let tag = abbreviation.tag();
        let is_type = [DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type, DW_TAG_enumeration_type];
        if abbreviation.has_children()
            && open.len() < MAX_SCOPES
            && (tag == DW_TAG_namespace || tag == DW_TAG_subprogram || is_type.contains(&tag))
        {
            scopes.push(Scope { start, end: u64::MAX, parent: open.last().map(|&(_, index)| index) });
            open.push((depth, scopes.len() as u32 - 1));
        }
    }
    Ok(())
}
