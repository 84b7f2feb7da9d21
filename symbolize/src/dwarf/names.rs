//! Names a function's entry: by its mangled name, else by its plain name and the scopes around it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Value;
use super::file::{EntryId, FileId, Files};
use super::scan::Scanner;
use super::unit::Unit;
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

/// A namespace, type or function.
struct Scope {
    offset: u64,
    /// The index of the one around it.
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
            let tag = unit.read_entry(scope, |_, _| {})?;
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
            self.scopes.insert(unit.start, Vec::new());
            self.scopes.insert(unit.start, read_scopes(unit)?);
        }
        let scopes = &self.scopes[&unit.start];
        let index = scopes.binary_search_by_key(&entry.offset, |scope| scope.offset).ok();
        let parent = index.and_then(|index| scopes[index].parent);
        Ok(parent.map(|parent| EntryId { offset: scopes[parent as usize].offset, ..entry }))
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
        unit.read_entry(entry, |name, value| match name {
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

fn read_scopes(unit: &Unit) -> Result<Vec<Scope>> {
    const TAGS: [gimli::DwTag; 6] = [
        gimli::DW_TAG_namespace,
        gimli::DW_TAG_class_type,
        gimli::DW_TAG_structure_type,
        gimli::DW_TAG_union_type,
        gimli::DW_TAG_enumeration_type,
        gimli::DW_TAG_subprogram,
    ];
    let mut scopes = Vec::new();
    let mut open = Vec::new();
    Scanner::new(|abbreviation| TAGS.contains(&abbreviation.tag())).scan(unit, unit.first_entry(), |visit| {
        open.truncate(visit.nesting);
        scopes.push(Scope { offset: visit.entry.offset, parent: open.last().copied() });
        open.push(scopes.len() as u32 - 1);
        Ok(())
    })?;
    Ok(scopes)
}
