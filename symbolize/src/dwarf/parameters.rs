//! Spells out a C++ function's parameters from their types. g++ gives no mangled name to what it has inlined and no
//! other unit can call.

use gimli::{AttributeValue, DwTag};

use super::unit::{Entry, Units, Value};
use crate::error::Result;

/// The most entries that are read for one list, since types may refer to each other in a circle.
const MAX_ENTRIES: usize = 256;

/// Gives the name of a class or of a built-in type, with its scopes.
pub(super) type NameType<'a> = &'a mut dyn FnMut(&Entry, &mut Units) -> Result<String>;

/// What follows a function's name, such as `(int, char const*) const`. It is `None` if some type is out of reach.
pub(super) fn parameter_list(function: &Entry, units: &mut Units, name_type: NameType) -> Result<Option<String>> {
    Speller { units, name_type, entries_left: MAX_ENTRIES }.list(function)
}

struct Speller<'a, 'b> {
    units: &'a mut Units,
    name_type: NameType<'b>,
    entries_left: usize,
}

/// What matters here of a parameter's or a type's entry.
struct Attributes {
    tag: DwTag,
    /// The type that it has, points to or stands for. `void` is left out.
    inner: Option<Value>,
    has_name: bool,
    is_artificial: bool,
}

impl Speller<'_, '_> {
    fn list(&mut self, function: &Entry) -> Result<Option<String>> {
        let mut types = Vec::new();
        let mut qualifier = "";
        for parameter in parameters_of(function)? {
            let attributes = attributes_of(&parameter)?;
            if attributes.tag == gimli::DW_TAG_unspecified_parameters {
                types.push("...".to_owned());
                continue;
            }
            let Some(spelled) = self.inner_type(&parameter, &attributes)? else { return Ok(None) };
            // A `const` on the parameter itself is no part of the signature.
            let spelled = spelled.strip_suffix(" const").unwrap_or(&spelled);
            if !attributes.is_artificial {
                types.push(spelled.to_owned());
            } else if spelled.ends_with(" const*") {
                qualifier = " const";
            }
        }
        Ok(Some(format!("({}){qualifier}", types.join(", "))))
    }

    fn inner_type(&mut self, outer: &Entry, attributes: &Attributes) -> Result<Option<String>> {
        let Some(reference) = &attributes.inner else { return Ok(Some("void".into())) };
        match self.units.follow(&outer.unit, reference)? {
            Some(inner) if self.entries_left > 0 => {
                self.entries_left -= 1;
                self.spell(&inner)
            }
            _ => Ok(None),
        }
    }

    fn spell(&mut self, entry: &Entry) -> Result<Option<String>> {
        let attributes = attributes_of(entry)?;
        let suffix = match attributes.tag {
            gimli::DW_TAG_pointer_type => "*",
            gimli::DW_TAG_reference_type => "&",
            gimli::DW_TAG_rvalue_reference_type => "&&",
            gimli::DW_TAG_const_type => " const",
            gimli::DW_TAG_volatile_type => " volatile",
            gimli::DW_TAG_array_type => " []",
            gimli::DW_TAG_ptr_to_member_type => " ::*",
            gimli::DW_TAG_restrict_type => "",
            gimli::DW_TAG_typedef if !self.names_unnamed_class(entry, &attributes)? => "",
            gimli::DW_TAG_subroutine_type => {
                let result = self.inner_type(entry, &attributes)?;
                return Ok(result.zip(self.list(entry)?).map(|(result, list)| format!("{result} {list}")));
            }
            _ => {
                let name = (self.name_type)(entry, self.units)?;
                return Ok(Some(as_demangled(&name).to_owned()));
            }
        };
        Ok(self.inner_type(entry, &attributes)?.map(|inner| inner + suffix))
    }

    /// Whether a typedef gives a class its only name, as is usual in C.
    fn names_unnamed_class(&mut self, typedef: &Entry, attributes: &Attributes) -> Result<bool> {
        const CLASSES: [DwTag; 3] =
            [gimli::DW_TAG_structure_type, gimli::DW_TAG_union_type, gimli::DW_TAG_enumeration_type];
        let Some(reference) = &attributes.inner else { return Ok(false) };
        let Some(inner) = self.units.follow(&typedef.unit, reference)? else { return Ok(false) };
        let inner = attributes_of(&inner)?;
        Ok(CLASSES.contains(&inner.tag) && !inner.has_name)
    }
}

fn parameters_of(function: &Entry) -> Result<Vec<Entry>> {
    let mut parameters = Vec::new();
    let mut is_in_pack = false;
    let mut walk = function.unit.walk(function.offset)?;
    while parameters.len() <= MAX_ENTRIES
        && let Some(child) = walk.next()?
    {
        let tag = child.abbreviation.tag();
        if child.depth == 1 {
            is_in_pack = tag == gimli::DW_TAG_GNU_formal_parameter_pack;
        }
        let is_parameter = matches!(tag, gimli::DW_TAG_formal_parameter | gimli::DW_TAG_unspecified_parameters);
        if is_parameter && (child.depth == 1 || is_in_pack) {
            parameters.push(Entry { unit: function.unit.clone(), offset: child.offset });
        }
    }
    Ok(parameters)
}

fn attributes_of(entry: &Entry) -> Result<Attributes> {
    let mut inner = None;
    let mut has_name = false;
    let mut is_artificial = false;
    let tag = entry.read(|attribute| match attribute.name() {
        gimli::DW_AT_type => inner = Some(attribute.value()),
        gimli::DW_AT_name => has_name = true,
        gimli::DW_AT_artificial => is_artificial = matches!(attribute.value(), AttributeValue::Flag(true)),
        _ => {}
    })?;
    Ok(Attributes { tag, inner, has_name, is_artificial })
}

/// g++'s name for a built-in type as the demangler has it, so that inlined and called copies of a function match.
fn as_demangled(name: &str) -> &str {
    match name {
        "short int" => "short",
        "short unsigned int" => "unsigned short",
        "long int" => "long",
        "long unsigned int" => "unsigned long",
        "long long int" => "long long",
        "long long unsigned int" => "unsigned long long",
        "__int128 unsigned" => "unsigned __int128",
        "decltype(nullptr)" => "std::nullptr_t",
        _ => name,
    }
}
