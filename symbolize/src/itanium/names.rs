//! The rules for functions and names.

use super::operators::operator;
use super::parser::Parser;
use super::tree::{Id, Node, Qualifiers, Reference, final_arguments, innermost};

/// A name, and the qualifiers that it has if it is a method's.
type QualifiedName = (Id, Qualifiers);

impl Parser<'_> {
    /// All that follows `_Z`.
    pub fn whole_symbol(&mut self) -> Option<Id> {
        let mut symbol = self.encoding()?;
        // The parts of a coroutine differ only in suffixes such as `.resume`.
        if self.is_at(".") {
            let suffix = std::mem::take(&mut self.rest);
            let suffix = self.text(suffix);
            symbol = self.format("$ [clone $]", &[symbol, suffix]);
        }
        self.rest.is_empty().then_some(symbol)
    }

    /// A function with its parameters, a variable, or something that the compiler made for one of those.
    pub fn encoding(&mut self) -> Option<Id> {
        self.descend(|parser| match parser.peek() {
            [b'T' | b'G', _] => parser.special_name(),
            _ => parser.function_or_variable(),
        })
    }

    fn function_or_variable(&mut self) -> Option<Id> {
        let (name, qualifiers) = self.name()?;
        if matches!(self.peek(), [0 | b'E' | b'.', _]) {
            return Some(name);
        }
        if self.eat("Ua9enable_if") {
            self.template_arguments()?;
        }
        let has_result = !matches!(
            self.nodes[innermost(&self.nodes, name)],
            Node::Constructor { .. } | Node::Destructor { .. } | Node::Conversion { .. }
        );
        if has_result && final_arguments(&self.nodes, name).is_some() {
            self.type_()?;
        }
        let parameters = self.parameters()?;
        self.skip_requires_clause()?;
        Some(self.add(Node::Function { name, parameters, qualifiers }))
    }

    fn special_name(&mut self) -> Option<Id> {
        let (form, subject) = match self.take(2)? {
            "Th" => ("non-virtual thunk to $", self.thunk_target(1)?),
            "Tv" => ("virtual thunk to $", self.thunk_target(2)?),
            "Tc" => {
                let offsets = if self.take(1)? == "v" { 2 } else { 1 };
                self.skip_offsets(offsets)?;
                let offsets = if self.take(1)? == "v" { 2 } else { 1 };
                ("covariant return thunk to $", self.thunk_target(offsets)?)
            }
            "TV" => ("vtable for $", self.type_()?),
            "TT" => ("VTT for $", self.type_()?),
            "TI" => ("typeinfo for $", self.type_()?),
            "TS" => ("typeinfo name for $", self.type_()?),
            "TH" => ("TLS init function for $", self.plain_name()?),
            "TW" => ("TLS wrapper function for $", self.plain_name()?),
            "GV" => ("guard variable for $", self.plain_name()?),
            "GI" => ("initializer for module $", self.module_name()?),
            "GA" => ("hidden alias for $", self.encoding()?),
            "GT" if self.eat("t") => ("transaction clone for $", self.encoding()?),
            "GT" if self.eat("n") => ("non-transaction clone for $", self.encoding()?),
            _ => return None,
        };
        Some(self.format(form, &[subject]))
    }

    fn thunk_target(&mut self, offsets: usize) -> Option<Id> {
        self.skip_offsets(offsets)?;
        self.encoding()
    }

    /// Steps over the numbers by which a thunk adjusts a pointer.
    fn skip_offsets(&mut self, count: usize) -> Option<()> {
        for _ in 0..count {
            self.eat("n");
            self.digits();
            self.expect("_")?;
        }
        Some(())
    }

    pub fn plain_name(&mut self) -> Option<Id> {
        Some(self.name()?.0)
    }

    fn name(&mut self) -> Option<QualifiedName> {
        self.descend(|parser| match parser.peek() {
            [b'N', _] => parser.nested_name(),
            [b'Z', _] => parser.local_name(),
            _ => Some((parser.unscoped_name()?, Qualifiers::default())),
        })
    }

    fn unscoped_name(&mut self) -> Option<Id> {
        let scope = if self.eat("St") { Some(self.text("std")) } else { None };
        if self.is_at("S") {
            let known = self.substitution()?;
            if !matches!(self.nodes[known], Node::Module) {
                return self.with_any_arguments(known);
            }
        }
        let name = self.unqualified_name(scope)?;
        if self.is_at("I") {
            self.remember(name);
        }
        self.with_any_arguments(name)
    }

    fn nested_name(&mut self) -> Option<QualifiedName> {
        self.expect("N")?;
        // This marks a method that declares `this` as a parameter.
        self.eat("H");
        let mut qualifiers = self.qualifiers();
        if self.eat("R") {
            qualifiers.reference = Some(Reference::Lvalue);
        } else if self.eat("O") {
            qualifiers.reference = Some(Reference::Rvalue);
        }
        let mut prefix = None;
        loop {
            let longer = match self.peek() {
                [b'S', b't'] => {
                    self.expect("St")?;
                    prefix = Some(self.text("std"));
                    continue;
                }
                [b'S', _] => {
                    let known = self.substitution()?;
                    if !matches!(self.nodes[known], Node::Module) {
                        prefix = Some(known);
                    }
                    continue;
                }
                // This follows a variable whose initializer holds a lambda.
                [b'M', _] => {
                    self.expect("M")?;
                    continue;
                }
                [b'T', _] => self.template_parameter()?,
                [b'D', b't' | b'T'] => self.decltype()?,
                [b'I', _] => self.with_any_arguments(prefix?)?,
                _ => self.unqualified_name(prefix)?,
            };
            if self.eat("E") {
                return Some((longer, qualifiers));
            }
            prefix = Some(self.remember(longer));
        }
    }

    /// Something that is declared inside a function.
    fn local_name(&mut self) -> Option<QualifiedName> {
        self.expect("Z")?;
        let mut scope = self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            let number = self.ordinal()?;
            scope = self.format("$::{default arg#$}", &[scope, number]);
        }
        let is_string = matches!(self.peek(), [b's', next] if !next.is_ascii_lowercase()) && self.eat("s");
        let (name, qualifiers) =
            if is_string { (self.text("string literal"), Qualifiers::default()) } else { self.name()? };
        self.skip_discriminator();
        Some((self.add(Node::Nested { scope, name }), qualifiers))
    }

    /// Steps over the number that tells local things of one name apart.
    fn skip_discriminator(&mut self) {
        if matches!(self.peek(), [b'_', b'0'..=b'9']) {
            self.take(2);
        } else if self.eat("__") {
            self.digits();
            self.eat("_");
        }
    }

    /// One part of a name, which is returned inside `scope`.
    fn unqualified_name(&mut self, scope: Option<Id>) -> Option<Id> {
        if self.is_at("W") {
            self.module_name()?;
        }
        // These mark a friend that has constraints, and a name with internal linkage.
        self.eat("F");
        self.eat("L");
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'U', _] => self.unnamed_type()?,
            [b'D', b'C'] => {
                self.expect("DC")?;
                let names = self.until("E", Self::source_name)?;
                let names = self.add(Node::List(names));
                self.format("[$]", &[names])
            }
            [b'C' | b'D', _] => self.constructor_or_destructor(scope?)?,
            _ => self.operator_name()?,
        };
        while self.eat("B") {
            let tag = self.identifier()?;
            name = self.add(Node::Tagged { name, tag });
        }
        Some(scope.map_or(name, |scope| self.add(Node::Nested { scope, name })))
    }

    fn module_name(&mut self) -> Option<Id> {
        let mut whole = None;
        while self.eat("W") {
            let form = if self.eat("P") { "$:$" } else { "$.$" };
            let part = self.source_name()?;
            whole = Some(whole.map_or(part, |start| self.format(form, &[start, part])));
            let module = self.add(Node::Module);
            self.remember(module);
        }
        whole
    }

    pub fn source_name(&mut self) -> Option<Id> {
        let name = self.identifier()?;
        Some(self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }))
    }

    fn constructor_or_destructor(&mut self, class: Id) -> Option<Id> {
        let is_destructor = self.take(1)? == "D";
        let is_inherited = self.eat("I");
        // The digit says which variant this is. All go by one name.
        self.take(1)?.parse::<u8>().ok()?;
        if is_inherited {
            self.plain_name()?;
        }
        Some(self.add(if is_destructor { Node::Destructor { class } } else { Node::Constructor { class } }))
    }

    pub fn unnamed_type(&mut self) -> Option<Id> {
        if self.eat("Ut") {
            let number = self.ordinal()?;
            return Some(self.format("{unnamed type#$}", &[number]));
        }
        self.expect("Ul")?;
        while self.is_at_parameter_declaration() {
            self.skip_parameter_declaration()?;
        }
        self.skip_requires_clause()?;
        let parameters = self.parameters()?;
        self.skip_requires_clause()?;
        self.expect("E")?;
        let number = self.index(10)? + 1;
        Some(self.add(Node::Lambda { parameters, number }))
    }

    /// An index, to be printed as counted from 1.
    pub fn ordinal(&mut self) -> Option<Id> {
        let number = self.index(10)? + 1;
        Some(self.add(Node::Number(number)))
    }

    pub fn operator_name(&mut self) -> Option<Id> {
        let (form, name) = match self.take(2)? {
            "cv" => {
                let was_in_conversion = std::mem::replace(&mut self.is_in_conversion, true);
                let target = self.type_()?;
                self.is_in_conversion = was_in_conversion;
                return Some(self.add(Node::Conversion { target }));
            }
            "li" => ("operator\"\" $", self.source_name()?),
            code => ("operator$", self.text(operator(code)?.0)),
        };
        Some(self.format(form, &[name]))
    }

    /// A reference to an earlier part of the symbol, or to one of a few names in `std`.
    pub fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        if !self.peek()[0].is_ascii_lowercase() {
            let index = self.index(36)?;
            return self.substitutions.get(index).copied();
        }
        let name = match self.take(1)? {
            "a" => "allocator",
            "b" => "basic_string",
            "s" => "string",
            "i" => "istream",
            "o" => "ostream",
            "d" => "iostream",
            _ => return None,
        };
        let scope = self.text("std");
        let name = self.text(name);
        Some(self.add(Node::Nested { scope, name }))
    }
}
