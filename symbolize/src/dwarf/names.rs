//! Names a function's entry: by its mangled name, or else by its plain name and the scopes around it.

use gimli::{AttributeValue, DwTag, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::Cache;
use super::file::{FileId, Place};
use super::parameters::parameter_list;
use super::unit::{Entry, Unit, Units, Value};
use crate::demangle::{Name, bounded};
use crate::error::{Result, damaged};
use crate::itanium::Detail;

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
    by_entry: FxHashMap<Place, Option<Name>>,
    /// By a place in `.debug_str`. Many units describe the same inline function, and the linker merges their strings.
    by_string: FxHashMap<Place, Name>,
    /// One copy of each qualified name, since every unit that uses a function has an entry of its own for it.
    qualified: FxHashSet<Name>,
    /// By the unit's start.
    outlines: Cache<Place, Outline>,
}

/// What a pass over a whole unit has found.
#[derive(Default)]
struct Outline {
    /// In the order of their entries.
    scopes: Vec<Scope>,
    /// With only line tables, every function looks as if it took no parameters.
    has_types: bool,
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
            outlines: Cache::new(SCOPE_CACHE_SIZE),
        }
    }

    /// The name of a function or an inlined call. After an error, the entry is remembered to have none.
    pub fn of(&mut self, entry: &Entry, units: &mut Units) -> Result<Option<Name>> {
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

    fn read(&mut self, entry: &Entry, units: &mut Units) -> Result<Option<Name>> {
        let name = match find_name(entry.clone(), units)? {
            Some(NameSource::Plain(declaration, _)) if has_scopes(&declaration.unit) => {
                let detail = if is_cpp(&entry.unit) { Detail::Signature } else { Detail::Name };
                self.qualified(&declaration, detail, units)?
            }
            Some(NameSource::Plain(holder, name) | NameSource::Mangled(holder, name)) => {
                self.demangled(&holder.unit, &name)?
            }
            None => return Ok(None),
        };
        Ok(Some(name))
    }

    fn demangled(&mut self, unit: &Unit, value: &Value) -> Result<Name> {
        let Some(place) = string_place(unit, value) else { return Ok(Name::of(&read_string(unit, value)?)) };
        if let Some(name) = self.by_string.get(&place) {
            return Ok(name.clone());
        }
        let name = Name::of(&read_string(unit, value)?);
        self.by_string.insert(place, name.clone());
        Ok(name)
    }

    fn qualified(&mut self, declaration: &Entry, detail: Detail, units: &mut Units) -> Result<Name> {
        if let Some(Some(known)) = self.by_entry.get(&declaration.place()) {
            return Ok(known.clone());
        }
        let plain = bounded(&self.path(declaration, Detail::Name, units)?);
        let mut signature = None;
        if detail == Detail::Signature {
            signature = Some(bounded(&self.path(declaration, detail, units)?));
        }
        let name = Name::new(plain, signature);
        let name = self.qualified.get(&name).cloned().unwrap_or(name);
        self.qualified.insert(name.clone());
        self.by_entry.insert(declaration.place(), Some(name.clone()));
        Ok(name)
    }

    /// The name of a function or a type, after those of the scopes around it.
    fn path(&mut self, entry: &Entry, detail: Detail, units: &mut Units) -> Result<Vec<u8>> {
        // The innermost part comes first.
        let mut parts: Vec<Vec<u8>> = Vec::new();
        let mut next = Some(entry.clone());
        while parts.len() <= MAX_SCOPES
            && let Some(scope) = next
        {
            next = match find_name(scope.clone(), units)? {
                // A mangled name has all of its scopes in it.
                Some(NameSource::Mangled(holder, name)) => {
                    let name = self.demangled(&holder.unit, &name)?;
                    let text = if detail == Detail::Signature { name.fullest() } else { &name.plain };
                    parts.push(text.as_bytes().to_vec());
                    None
                }
                Some(NameSource::Plain(declaration, name)) => {
                    let mut part = read_string(&declaration.unit, &name)?;
                    if detail == Detail::Signature
                        && let Some(parameters) = self.parameters(&declaration, units)?
                    {
                        part.extend(parameters.as_bytes());
                    }
                    parts.push(part);
                    self.scope_around(&declaration)?
                }
                None => {
                    parts.push(unnamed_scope(&scope, parts.last().map_or(&[], Vec::as_slice))?.into());
                    self.scope_around(&scope)?
                }
            };
        }
        parts.reverse();
        Ok(parts.join(b"::".as_slice()))
    }

    /// The parameters of an entry that has no mangled name, if it is a C++ function and they are known.
    fn parameters(&mut self, entry: &Entry, units: &mut Units) -> Result<Option<String>> {
        // What other units can call and is not mangled is `extern "C"`, or `main`.
        let mut is_external = false;
        let tag = entry.read(|attribute| is_external |= attribute.name() == gimli::DW_AT_external)?;
        let has_types = self.outline(&entry.unit)?.is_some_and(|outline| outline.has_types);
        if tag != gimli::DW_TAG_subprogram || !has_types || (is_external && self.scope_around(entry)?.is_none()) {
            return Ok(None);
        }
        parameter_list(entry, units, &mut |type_entry, units| {
            Ok(bounded(&self.path(type_entry, Detail::Name, units)?).to_string())
        })
    }

    fn outline(&mut self, unit: &Unit) -> Result<Option<&Outline>> {
        let start = unit.start();
        if !self.outlines.contains(start) {
            let mut outline = Outline::default();
            let outcome = read_outline(unit, &mut outline);
            outline.scopes.shrink_to_fit();
            let size = size_of_val(outline.scopes.as_slice());
            self.outlines.insert(start, outline, size);
            outcome?;
        }
        Ok(self.outlines.get(start))
    }

    fn scope_around(&mut self, entry: &Entry) -> Result<Option<Entry>> {
        let Some(Outline { scopes, .. }) = self.outline(&entry.unit)? else { return Ok(None) };
        let Ok(index) = scopes.binary_search_by_key(&entry.offset.0, |scope| scope.offset as usize) else {
            return Ok(None);
        };
        let Some(parent) = scopes[index].parent else { return Ok(None) };
        let offset = UnitOffset(scopes[parent as usize].offset as usize);
        Ok(Some(Entry { unit: entry.unit.clone(), offset }))
    }
}

/// What stands for a scope without a name, in the name of its `member`.
fn unnamed_scope(scope: &Entry, member: &[u8]) -> Result<String> {
    let mut line = None;
    let mut column = None;
    let tag = scope.read(|attribute| match attribute.name() {
        gimli::DW_AT_decl_line => line = attribute.udata_value(),
        gimli::DW_AT_decl_column => column = attribute.udata_value(),
        _ => {}
    })?;
    Ok(match (line, column) {
        _ if tag == gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
        _ if !member.starts_with(b"operator()") => "{unnamed type}".into(),
        (Some(line), Some(column)) => format!("{{lambda at {line}:{column}}}"),
        (Some(line), None) => format!("{{lambda at {line}}}"),
        (None, _) => "{lambda}".into(),
    })
}

/// Whether names in this unit's language are qualified. The units that dwz makes state no language.
fn has_scopes(unit: &Unit) -> bool {
    matches!(unit.language, None | Some(gimli::DW_LANG_Rust)) || is_cpp(unit)
}

fn is_cpp(unit: &Unit) -> bool {
    unit.language.and_then(|language| language.static_string()).is_some_and(|name| name.contains("C_plus_plus"))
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

pub(super) fn read_string(unit: &Unit, value: &Value) -> Result<Vec<u8>> {
    Ok(unit.file.sections.attr_string(&unit.parsed, value.clone())?.to_symbol()?.into_owned())
}

/// An entry does not point to the one around it, so this passes over all of the unit.
fn read_outline(unit: &Unit, Outline { scopes, has_types }: &mut Outline) -> Result<()> {
    // The scopes around the next entry, each as its depth in the tree and its index.
    let mut open: Vec<(usize, u32)> = Vec::new();
    let mut walk = unit.walk(unit.parsed.root_offset())?;
    while let Some(entry) = walk.next()? {
        while open.last().is_some_and(|&(depth, _)| depth >= entry.depth) {
            open.pop();
        }
        *has_types |= matches!(entry.abbreviation.tag(), gimli::DW_TAG_base_type | gimli::DW_TAG_formal_parameter);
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
