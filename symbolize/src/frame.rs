//! What a lookup gives: a function, with a source file and line.

use std::sync::Arc;

use crate::demangle::Name;

/// One function at an address, physical or inlined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The demangled name.
    pub function: Arc<str>,
    /// The name with its parameters, for a C++ function.
    pub signature: Option<Arc<str>>,
    /// The source file in which execution stands.
    pub file: Option<Arc<str>>,
    /// The line in `file`, or 0 when unknown.
    pub line: u32,
}

impl Frame {
    /// A frame with no file or line.
    pub fn named(name: impl Into<Name>) -> Frame {
        let Name { plain, signature } = name.into();
        Frame { function: plain, signature, file: None, line: 0 }
    }
}
