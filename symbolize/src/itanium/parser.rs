//! The state of a parse, and the smallest pieces of the grammar. Its rules give `None` for what does not fit them.

use super::tree::{Id, Node};

/// How deeply the rules may call each other, which bounds the stack that they take.
const MAX_DEPTH: usize = 256;

/// The compilers mangle `A<T>::b` in an expression differently, and a symbol does not say which one made it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Clang,
    Gcc,
}

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    pub dialect: Dialect,
    pub nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_`, `S1_` and so on stand for.
    pub substitutions: Vec<Id>,
    /// In the type of a conversion operator, template arguments after a parameter are the operator's own.
    pub is_in_conversion: bool,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(mangled: &'a str, dialect: Dialect) -> Self {
        Self { rest: mangled, dialect, nodes: Vec::new(), substitutions: Vec::new(), is_in_conversion: false, depth: 0 }
    }

    /// Applies a rule that may lead back to itself.
    pub fn descend<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// The next two bytes, with zeros for those past the end.
    pub fn peek(&self) -> [u8; 2] {
        [0, 1].map(|index| self.rest.as_bytes().get(index).copied().unwrap_or(0))
    }

    pub fn is_at(&self, prefix: &str) -> bool {
        self.rest.starts_with(prefix)
    }

    pub fn is_at_digit(&self) -> bool {
        self.peek()[0].is_ascii_digit()
    }

    /// Steps over `prefix` if it comes next.
    pub fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    pub fn expect(&mut self, prefix: &str) -> Option<()> {
        self.rest = self.rest.strip_prefix(prefix)?;
        Some(())
    }

    pub fn take(&mut self, len: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, `1_` is 2, and so on.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|c| c.is_digit(radix) && !c.is_ascii_lowercase());
        self.expect("_")?;
        if digits.is_empty() {
            return Some(0);
        }
        Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1)
    }

    /// A length, and then that many bytes.
    pub fn identifier(&mut self) -> Option<&'a str> {
        let len = self.digits().parse().ok().filter(|&len| len > 0)?;
        self.take(len)
    }

    /// Applies a rule again and again, up to and including `end`.
    pub fn until(&mut self, end: &str, rule: impl Fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(rule(self)?);
        }
        Some(items)
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn text(&mut self, text: &'a str) -> Id {
        self.add(Node::Text(text))
    }

    /// A node that prints as `form`, with a part in place of each `$`.
    pub fn format(&mut self, form: &'static str, parts: &[Id]) -> Id {
        let mut sequence = Vec::new();
        for (index, text) in form.split('$').enumerate() {
            sequence.push(self.text(text));
            sequence.extend(parts.get(index));
        }
        self.add(Node::Sequence(sequence))
    }

    /// Lets the rest of the symbol refer back to a node.
    pub fn remember(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }
}
