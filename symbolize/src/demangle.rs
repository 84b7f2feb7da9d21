//! Turns a symbol into the plain name that a programmer wrote.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

use crate::itanium::{self, Detail, Text};

/// The longest name, in bytes. A longer one is cut and ends in `…`.
pub const MAX_NAME_LEN: usize = 4096;
/// The longest symbol that is read and demangled.
pub(crate) const MAX_SYMBOL_LEN: usize = 16 << 10;

const CUT_MARK: char = '…';

/// What a function is called.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Without hash, parameters, version or compiler suffix.
    pub plain: Arc<str>,
    /// With its parameters. Only C++ functions have this.
    pub signature: Option<Arc<str>>,
}

impl Name {
    /// Demangles a Rust, C++ or C symbol.
    pub fn of(symbol: &[u8]) -> Name {
        let symbol = String::from_utf8_lossy(&symbol[..symbol.len().min(MAX_SYMBOL_LEN)]);
        let symbol = undecorated(&symbol);
        if let Some(name) = demangle_rust(symbol) {
            return name.finish().into();
        }
        demangle_cpp(symbol).unwrap_or_else(|| bounded(symbol.as_bytes()).into())
    }

    pub(crate) fn new(plain: Arc<str>, signature: Option<Arc<str>>) -> Name {
        Name { signature: signature.filter(|signature| *signature != plain), plain }
    }

    /// The signature, or else the plain name.
    pub(crate) fn fullest(&self) -> &Arc<str> {
        self.signature.as_ref().unwrap_or(&self.plain)
    }
}

impl From<Arc<str>> for Name {
    fn from(plain: Arc<str>) -> Name {
        Name { plain, signature: None }
    }
}

/// The plain name of a Rust, C++ or C symbol: no hash, parameters, version or compiler suffix.
pub fn demangle(symbol: &[u8]) -> Arc<str> {
    Name::of(symbol).plain
}

/// Runtimes for compiled languages pass on mangled names. Any other name stays as it is.
pub(crate) fn demangle_jit_name(name: &[u8]) -> Arc<str> {
    if is_mangled(name) && !name.contains(&b' ') { demangle(name) } else { bounded(name) }
}

/// Text as it is, but valid UTF-8 and no longer than the limit.
pub(crate) fn bounded(text: &[u8]) -> Arc<str> {
    let text = String::from_utf8_lossy(&text[..text.len().min(MAX_SYMBOL_LEN)]);
    shortened(&text, MAX_NAME_LEN).into()
}

/// A text that is cut to `max_len` bytes, with a mark, if it is longer.
pub(crate) fn shortened(text: &str, max_len: usize) -> Cow<'_, str> {
    if text.len() <= max_len { text.into() } else { with_cut_mark(text, max_len).into() }
}

fn with_cut_mark(text: &str, max_len: usize) -> String {
    format!("{}{CUT_MARK}", &text[..text.floor_char_boundary(max_len - CUT_MARK.len_utf8())])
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
    const NUMBERED: [&str; 12] = [
        "cold",
        "warm",
        "org",
        "constprop",
        "isra",
        "part",
        "__part",
        "lto_priv",
        "llvm",
        "__uniq",
        "specialized",
        "localalias",
    ];
    let (rest, last) = name.rsplit_once('.')?;
    if matches!(last, "cold" | "warm" | "localalias") {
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

fn demangle_cpp(symbol: &str) -> Option<Name> {
    let parsed = itanium::Symbol::parse(symbol)?;
    let print = |detail| {
        let Text { text, is_cut } = parsed.print(detail, MAX_NAME_LEN)?;
        Some(Bounded { text, cut: is_cut }.finish())
    };
    Some(Name::new(print(Detail::Name)?, print(Detail::Signature)))
}

/// A writer that fails at the limit, which stops a demangler whose output would grow exponentially.
#[derive(Default)]
struct Bounded {
    text: String,
    cut: bool,
}

impl Bounded {
    fn finish(self) -> Arc<str> {
        if self.cut { with_cut_mark(&self.text, MAX_NAME_LEN).into() } else { self.text.into() }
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
