//! Tells one function with several names from several functions that share their code, and names the latter.
//!
//! Linkers and compilers fold identical functions into one, and leave all their symbols at its address. Which of them
//! was called is not known, so the name lists them.

use std::sync::Arc;

use crate::demangle::{MAX_NAME_LEN, Name, is_mangled, shortened};

/// A name lists this many functions at most.
const MAX_LISTED: usize = 4;
/// A longer list is shortened by leaving out generic arguments.
const READABLE_LEN: usize = 160;
/// Each gets so much room that the list and its mark fit in a name.
const MAX_PART_LEN: usize = MAX_NAME_LEN / (MAX_LISTED + 1);

/// One of the symbols at an address, without its version and suffixes.
pub(crate) struct Alias {
    pub symbol: String,
    pub is_weak: bool,
}

/// What tells whether a C symbol stands for a function of its own. A symbol table does not say so.
pub(crate) enum Evidence<'a> {
    /// Whether the source defines a function of that name.
    Source(&'a dyn Fn(&str) -> bool),
    /// Only its name and its binding.
    Symbols,
}

/// The name of code that has these symbols, if they stand for several functions.
pub(crate) fn shared_name(aliases: &[Alias], evidence: Evidence) -> Option<Name> {
    let is_function_of_its_own = |alias: &&Alias| match evidence {
        // The variants of a constructor count once, since they demangle to the same name.
        _ if is_mangled(alias.symbol.as_bytes()) => !is_allocation_operator(&alias.symbol),
        Evidence::Source(is_defined) => is_defined(&alias.symbol),
        Evidence::Symbols => !looks_like_second_name(alias, aliases),
    };
    let functions: Vec<_> =
        aliases.iter().filter(is_function_of_its_own).map(|alias| Name::of(alias.symbol.as_bytes())).collect();
    let signatures = distinct(functions.iter().map(Name::fullest));
    if signatures.len() < 2 {
        return None;
    }
    let plain = listed(&distinct(functions.iter().map(|name| &name.plain)));
    Some(Name::new(plain, Some(listed(&signatures))))
}

/// Allocators define `operator new` and `operator delete`, in all their forms, as aliases of `malloc` and `free`.
fn is_allocation_operator(symbol: &str) -> bool {
    ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|prefix| symbol.starts_with(prefix))
}

/// Libraries give a function further names that are weak or reserved, or such as `mi_malloc` and `open64`.
fn looks_like_second_name(alias: &Alias, all: &[Alias]) -> bool {
    let extends = |other: &Alias| {
        let has_prefix = alias.symbol.strip_suffix(&other.symbol).is_some_and(|prefix| prefix.ends_with('_'));
        has_prefix || alias.symbol.strip_suffix("64") == Some(&other.symbol)
    };
    alias.is_weak || alias.symbol.starts_with('_') || all.iter().any(extends)
}

/// They are sorted, so that the order in which the linker met the functions does not matter.
fn distinct<'a>(names: impl Iterator<Item = &'a Arc<str>>) -> Vec<&'a Arc<str>> {
    let mut names: Vec<_> = names.collect();
    names.sort();
    names.dedup();
    names
}

fn listed(names: &[&Arc<str>]) -> Arc<str> {
    if let [only] = names {
        return Arc::clone(only);
    }
    let mut names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    if names.len() > MAX_LISTED || names.iter().map(String::len).sum::<usize>() > READABLE_LEN {
        // Most of what is folded are instances of one generic function, which then stands once.
        names = names.into_iter().map(|name| without_generic_arguments(&name).unwrap_or(name)).collect();
        names.sort();
        names.dedup();
    }
    let mut parts: Vec<_> = names.iter().take(MAX_LISTED).map(|name| shortened(name, MAX_PART_LEN)).collect();
    if names.len() > MAX_LISTED {
        parts[MAX_LISTED - 1] = "others".into();
    }
    format!("{} [shared]", parts.join(" or ")).into()
}

/// Turns `<Vec<u8>>::push` into `<Vec<…>>::push`. Gives `None` if the brackets do not match, as after `operator<`.
fn without_generic_arguments(name: &str) -> Option<String> {
    let mut plain = String::new();
    // How many brackets are open within the arguments that are being left out.
    let mut depth = 0;
    let mut previous = ' ';
    for next in name.chars() {
        match next {
            '<' if depth > 0 || previous == ':' || previous.is_alphanumeric() => depth += 1,
            '>' if depth > 0 && previous != '-' => {
                depth -= 1;
                if depth == 0 {
                    plain.push_str("<…>");
                }
            }
            _ if depth == 0 => plain.push(next),
            _ => {}
        }
        previous = next;
    }
    (depth == 0).then_some(plain)
}
