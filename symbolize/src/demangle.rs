//! Turns a symbol into the plain name that a programmer wrote.

use std::fmt::{self, Write};
use std::sync::Arc;

/// The longest name, in bytes. A longer one is cut and ends in `…`.
pub const MAX_NAME_LEN: usize = 4096;
/// The longest symbol that is read and demangled.
pub(crate) const MAX_SYMBOL_LEN: usize = 16 << 10;

const CUT_MARK: char = '…';

/// The plain name of a Rust, C++ or C symbol: no hash, parameters, version or compiler suffix.
pub fn demangle(symbol: &[u8]) -> Arc<str> {
    let symbol = String::from_utf8_lossy(&symbol[..symbol.len().min(MAX_SYMBOL_LEN)]);
    let symbol = undecorated(&symbol);
    match demangle_rust(symbol).or_else(|| demangle_cpp(symbol)) {
        Some(name) => name.finish(),
        None => bounded(symbol.as_bytes()),
    }
}

/// Runtimes for compiled languages pass on mangled names. Any other name stays as it is.
pub(crate) fn demangle_jit_name(name: &[u8]) -> Arc<str> {
    if is_mangled(name) && !name.contains(&b' ') { demangle(name) } else { bounded(name) }
}

/// Text as it is, but valid UTF-8 and no longer than the limit.
pub(crate) fn bounded(text: &[u8]) -> Arc<str> {
    let text = String::from_utf8_lossy(&text[..text.len().min(MAX_SYMBOL_LEN)]);
    if text.len() <= MAX_NAME_LEN {
        return text.into();
    }
    let mut name = Bounded::default();
    // The write fails at the limit, which `finish` marks.
    let _ = name.write_str(&text);
    name.finish()
}

/// A symbol without its version, glibc's prefix for internal aliases, and the suffixes of compiler-made copies.
pub(crate) fn undecorated(symbol: &str) -> &str {
    let mut name = symbol.split_once('@').map_or(symbol, |(name, _version)| name);
    name = name.strip_prefix("__GI_").unwrap_or(name);
    while let Some(shorter) = without_clone_suffix(name) {
        name = shorter;
    }
    if name.is_empty() { symbol } else { name }
}

pub(crate) fn is_mangled(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_Z") || symbol.starts_with(b"_R")
}

/// `name` without one suffix such as `.cold` or `.constprop.0`, if it ends in one.
fn without_clone_suffix(name: &str) -> Option<&str> {
    const NUMBERED: [&str; 9] =
        ["cold", "constprop", "isra", "part", "lto_priv", "llvm", "__uniq", "specialized", "localalias"];
    let (rest, last) = name.rsplit_once('.')?;
    if matches!(last, "cold" | "localalias") {
        return Some(rest);
    }
    if last.is_empty() || !last.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    match rest.rsplit_once('.') {
        Some((base, kind)) if NUMBERED.contains(&kind) => Some(base),
        // LLVM numbers local symbols that clash. In other languages, such as Go, the number is part of the name.
        _ => is_mangled(name.as_bytes()).then_some(rest),
    }
}

fn demangle_rust(symbol: &str) -> Option<Bounded> {
    if !symbol.starts_with("_ZN") && !symbol.starts_with("_R") {
        return None;
    }
    let parsed = rustc_demangle::try_demangle(symbol).ok()?;
    let mut name = Bounded::default();
    // The alternate form has no hash.
    let written = write!(name, "{parsed:#}");
    (written.is_ok() || name.cut).then_some(name)
}

fn demangle_cpp(symbol: &str) -> Option<Bounded> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed = cpp_demangle::Symbol::new(symbol.as_bytes()).ok()?;
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded::default();
    if parsed.structured_demangle(&mut name, &options).is_err() && !name.cut {
        return None;
    }
    // The demangler writes the comma before an empty parameter pack.
    name.text = without_outer_parameters(&name.text).replace(", , ", ", ").replace(", >", ">");
    Some(name)
}

/// The demangler keeps the parameters of a function that a lambda or local class is in, and the qualifiers of both:
/// `run(int) const::{lambda()#1}::operator() const`.
fn without_outer_parameters(mut rest: &str) -> String {
    const QUALIFIERS: [&str; 4] = [" const", " volatile", " &&", " &"];
    let mut plain = String::with_capacity(rest.len());
    // Where each parenthesis that is still open is in `plain`.
    let mut open = Vec::new();
    while let Some(at) = rest.find(['(', ')']) {
        plain.push_str(&rest[..=at]);
        rest = &rest[at + 1..];
        if plain.ends_with('(') {
            open.push(plain.len() - 1);
        } else if let Some(start) = open.pop() {
            let mut after = rest;
            for qualifier in QUALIFIERS {
                after = after.strip_prefix(qualifier).unwrap_or(after);
            }
            let follows_name =
                start > 0 && !plain[..start].ends_with([' ', ':', '(']) && !plain[..start].ends_with("operator");
            if after.starts_with("::") && follows_name && &plain[start..] != "(anonymous namespace)" {
                plain.truncate(start);
                rest = after;
            }
        }
    }
    for qualifier in QUALIFIERS.iter().rev() {
        rest = rest.strip_suffix(qualifier).unwrap_or(rest);
    }
    plain + rest
}

/// A writer that fails at the limit, which stops a demangler whose output would grow exponentially.
#[derive(Default)]
struct Bounded {
    text: String,
    cut: bool,
}

impl Bounded {
    fn finish(mut self) -> Arc<str> {
        if self.cut {
            self.text.truncate(self.text.floor_char_boundary(MAX_NAME_LEN - CUT_MARK.len_utf8()));
            self.text.push(CUT_MARK);
        }
        self.text.into()
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = if self.cut { 0 } else { MAX_NAME_LEN - self.text.len() };
        if text.len() <= room {
            self.text.push_str(text);
            return Ok(());
        }
        self.text.push_str(&text[..text.floor_char_boundary(room)]);
        self.cut = true;
        Err(fmt::Error)
    }
}
