//! Names a function's entry: by its mangled name, or else by its plain name and the scopes around it.

use std::sync::Arc;

use gimli::{AttributeValue, DwTag, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::Cache;
use super::file::{FileId, Place};
use super::unit::{Entry, Unit, Units, Value};
use crate::demangle::{bounded, demangle};
use crate::error::{Result, damaged};

/// The most references that are followed from an entry to its name.
const MAX_REFERENCES: usize = 8;
/// The most scopes in front of a name.
const MAX_SCOPES: usize = 32;
/// After this many entries, all are forgotten. Each inlined call has its own, so there are far more than names.
const MAX_REMEMBERED_ENTRIES: usize = 50_000;
const SCOPE_CACHE_SIZE: usize = 4 << 20;
const SCOPE_TAGS: [DwTag; 6] = [
    gimli::DW_TAG_namespace,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_union_type,
    gimli::DW_TAG_enumeration_type,
    gimli::DW_TAG_subprogram,
];

/// The names that were made so far.
pub(super) struct Names {
    /// By a place in `.debug_info`.
    by_entry: FxHashMap<Place, Option<Arc<str>>>,
    /// By a place in `.debug_str`. Many units describe the same inline function, and the linker merges their strings.
    by_string: FxHashMap<Place, Arc<str>>,
    /// One copy of each qualified name, since every unit that uses a function has an entry of its own for it.
    qualified: FxHashSet<Arc<str>>,
    /// The scopes of a unit in the order of their entries, by the unit's start.
    scopes: Cache<Place, Vec<Scope>>,
}

/// A namespace, type or function.
struct Scope {
    offset: u32,
    /// The index of the one around it.
    parent: Option<u32>,
}

/// What one entry says of its name.
#[derive(Default)]
struct NameAttributes {
    mangled: Option<Value>,
    plain: Option<Value>,
    /// The entry that this one is an instance or a definition of.
    reference: Option<Value>,
}

/// An attribute with a name, and the entry that has it.
enum NameSource {
    Mangled(Entry, Value),
    Plain(Entry, Value),
}

impl Names {
    pub fn new() -> Names {
        Names {
            by_entry: FxHashMap::default(),
            by_string: FxHashMap::default(),
            qualified: FxHashSet::default(),
            scopes: Cache::new(SCOPE_CACHE_SIZE),
        }
    }

    /// The name of a function or an inlined call. After an error, the entry is remembered to have none.
    pub fn of(&mut self, entry: &Entry, units: &mut Units) -> Result<Option<Arc<str>>> {
        let place = entry.place();
        if let Some(name) = self.by_entry.get(&place) {
            return Ok(name.clone());
        }
        let result = self.read(entry, units);
        if self.by_entry.len() >= MAX_REMEMBERED_ENTRIES {
            self.by_entry.clear();
        }
        self.by_entry.insert(place, result.as_ref().ok().cloned().flatten());
        result
    }

    fn read(&mut self, entry: &Entry, units: &mut Units) -> Result<Option<Arc<str>>> {
        let name = match find_name(entry.clone(), units)? {
            Some(NameSource::Plain(declaration, name)) if has_scopes(&declaration.unit) => {
                self.qualified(declaration, &name, units)?
            }
            Some(NameSource::Plain(holder, name) | NameSource::Mangled(holder, name)) => {
                self.demangled(&holder.unit, &name)?
            }
            None => return Ok(None),
        };
        Ok(Some(name))
    }

    fn demangled(&mut self, unit: &Unit, value: &Value) -> Result<Arc<str>> {
        let Some(place) = string_place(unit, value) else { return Ok(demangle(&read_string(unit, value)?)) };
        if let Some(name) = self.by_string.get(&place) {
            return Ok(name.clone());
        }
        let name = demangle(&read_string(unit, value)?);
        self.by_string.insert(place, name.clone());
        Ok(name)
    }

    fn qualified(&mut self, declaration: Entry, name: &Value, units: &mut Units) -> Result<Arc<str>> {
        // The innermost part comes first.
        let mut parts = vec![read_string(&declaration.unit, name)?];
        let mut inner = declaration;
        while parts.len() <= MAX_SCOPES
            && let Some(scope) = self.scope_around(&inner)?
        {
            match find_name(scope.clone(), units)? {
                Some(NameSource::Mangled(holder, name)) => {
                    // A mangled name has all of its scopes in it.
                    parts.push(self.demangled(&holder.unit, &name)?.as_bytes().to_vec());
                    break;
                }
                Some(NameSource::Plain(declaration, name)) => {
                    parts.push(read_string(&declaration.unit, &name)?);
                    inner = declaration;
                }
                None => {
                    let tag = scope.read(|_| {})?;
                    parts.push(unnamed_scope(tag, &parts[0]).into());
                    inner = scope;
                }
            }
        }
        parts.reverse();
        let name = bounded(&parts.join(b"::".as_slice()));
        if let Some(known) = self.qualified.get(&name) {
            return Ok(known.clone());
        }
        self.qualified.insert(name.clone());
        Ok(name)
    }

    fn scope_around(&mut self, entry: &Entry) -> Result<Option<Entry>> {
        let start = entry.unit.start();
        if !self.scopes.contains(start) {
            let mut scopes = Vec::new();
            let outcome = read_scopes(&entry.unit, &mut scopes);
            scopes.shrink_to_fit();
            let size = size_of_val(scopes.as_slice());
            self.scopes.insert(start, scopes, size);
            outcome?;
        }
        let Some(scopes) = self.scopes.get(start) else { return Ok(None) };
        let Ok(index) = scopes.binary_search_by_key(&entry.offset.0, |scope| scope.offset as usize) else {
            return Ok(None);
        };
        let Some(parent) = scopes[index].parent else { return Ok(None) };
        let offset = UnitOffset(scopes[parent as usize].offset as usize);
        Ok(Some(Entry { unit: entry.unit.clone(), offset }))
    }
}

/// What stands for a scope without a name, in the name of `function`.
fn unnamed_scope(tag: DwTag, function: &[u8]) -> &'static str {
    if tag == gimli::DW_TAG_namespace {
        "(anonymous namespace)"
    } else if function.starts_with(b"operator()") {
        "{lambda}"
    } else {
        "{unnamed type}"
    }
}

/// Whether names in this unit's language are qualified. The units that dwz makes state no language.
fn has_scopes(unit: &Unit) -> bool {
    let Some(language) = unit.language else { return true };
    language == gimli::DW_LANG_Rust || language.static_string().is_some_and(|name| name.contains("C_plus_plus"))
}

/// The first mangled name along an entry's references, or else the last plain one.
fn find_name(mut entry: Entry, units: &mut Units) -> Result<Option<NameSource>> {
    let mut plain = None;
    for _ in 0..MAX_REFERENCES {
        let attributes = name_attributes(&entry)?;
        if let Some(name) = attributes.mangled {
            return Ok(Some(NameSource::Mangled(entry, name)));
        }
        let next = match &attributes.reference {
            Some(reference) => units.follow(&entry.unit, reference)?,
            None => None,
        };
        if let Some(name) = attributes.plain {
            plain = Some(NameSource::Plain(entry, name));
        }
        let Some(next) = next else { return Ok(plain) };
        entry = next;
    }
    Err(damaged("bad DWARF: entries refer to each other in a circle"))
}

fn name_attributes(entry: &Entry) -> Result<NameAttributes> {
    let mut found = NameAttributes::default();
    entry.read(|attribute| match attribute.name() {
        gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => found.mangled = Some(attribute.value()),
        gimli::DW_AT_name => found.plain = Some(attribute.value()),
        gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => found.reference = Some(attribute.value()),
        _ => {}
    })?;
    Ok(found)
}

/// Where an attribute's string is in a `.debug_str`, if it is in one.
fn string_place(unit: &Unit, value: &Value) -> Option<Place> {
    match *value {
        AttributeValue::DebugStrRef(offset) => Some(Place { file: unit.file.id, offset: offset.0 }),
        AttributeValue::DebugStrRefSup(offset) => Some(Place { file: FileId::Supplementary, offset: offset.0 }),
        AttributeValue::DebugStrOffsetsIndex(index) => {
            let offset = unit.file.sections.string_offset(&unit.parsed, index).ok()?;
            Some(Place { file: unit.file.id, offset: offset.0 })
        }
        _ => None,
    }
}

fn read_string(unit: &Unit, value: &Value) -> Result<Vec<u8>> {
    Ok(unit.file.sections.attr_string(&unit.parsed, value.clone())?.to_symbol()?.into_owned())
}

/// An entry does not point to the one around it, so this passes over all of the unit.
fn read_scopes(unit: &Unit, scopes: &mut Vec<Scope>) -> Result<()> {
    // The scopes around the next entry, each as its depth in the tree and its index.
    let mut open: Vec<(usize, u32)> = Vec::new();
    let mut walk = unit.walk(unit.parsed.root_offset())?;
    while let Some(entry) = walk.next()? {
        while open.last().is_some_and(|&(depth, _)| depth >= entry.depth) {
            open.pop();
        }
        if !SCOPE_TAGS.contains(&entry.abbreviation.tag()) {
            continue;
        }
        let offset = u32::try_from(entry.offset.0).map_err(|_| damaged("a unit is larger than 4 GiB"))?;
        let parent = open.last().map(|&(_, index)| index);
        open.push((entry.depth, scopes.len() as u32));
        scopes.push(Scope { offset, parent });
    }
    Ok(())
}
