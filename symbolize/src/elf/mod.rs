//! Reads ELF files: their headers, sections, symbol tables and PLT stubs.

mod contents;
mod dynamic;
mod file;
mod headers;
mod image;
mod plt;
mod source;
mod table;
mod xz;

pub(crate) use contents::Contents;
pub use file::{Elf, Section};
pub(crate) use plt::{Plt, Target};
pub use source::Access;
pub(crate) use source::Source;
pub(crate) use table::{Function, Symbol, SymbolTable};
pub(crate) use xz::decompress_xz;
