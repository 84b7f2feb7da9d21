//! Reads C++ symbols, as the Itanium ABI and its extensions for C++20 mangle them.
//!
//! The `cpp_demangle` crate refuses what clang has written for concepts since version 18, and modules. Constraints
//! cannot be cut out of a symbol for it, because the rest refers back to their parts by number.

mod expressions;
mod names;
mod operators;
mod parser;
mod print;
mod tree;
mod types;

use parser::{Dialect, Parser};
pub(crate) use print::{Detail, Text};
use tree::{Id, Node};

/// A parsed symbol.
pub(crate) struct Symbol<'a> {
    nodes: Vec<Node<'a>>,
    root: Id,
}

impl<'a> Symbol<'a> {
    pub fn parse(symbol: &'a str) -> Option<Symbol<'a>> {
        let mangled = symbol.strip_prefix("_Z")?;
        let whole = |dialect| Symbol::read(Parser::new(mangled, dialect), Parser::whole_symbol);
        // A name comes before its parameters, so it is still known if those are cut off or not understood.
        let name_alone = || Symbol::read(Parser::new(mangled, Dialect::Clang), Parser::plain_name);
        whole(Dialect::Clang).or_else(|| whole(Dialect::Gcc)).or_else(name_alone)
    }

    fn read(mut parser: Parser<'a>, rule: fn(&mut Parser<'a>) -> Option<Id>) -> Option<Symbol<'a>> {
        let root = rule(&mut parser)?;
        Some(Symbol { nodes: parser.nodes, root })
    }

    /// Spells it out, up to `max_len` bytes. Gives `None` for a symbol that is nested too deeply.
    pub fn print(&self, detail: Detail, max_len: usize) -> Option<Text> {
        print::print(&self.nodes, self.root, detail, max_len)
    }
}
