//! The rules for types, and for the parameters and arguments of templates.

use super::parser::Parser;
use super::tree::{Id, Node, Qualifiers, Reference};

impl Parser<'_> {
    pub fn type_(&mut self) -> Option<Id> {
        if let Some((name, code_len)) = builtin(self.peek()) {
            self.take(code_len)?;
            return Some(self.text(name));
        }
        if self.is_at("DF") || self.is_at("DB") || self.is_at("DU") {
            return self.sized_number_type();
        }
        let first_new_node = self.nodes.len();
        let is_abbreviation = matches!(self.peek(), [b'S', next] if next != b't' && next.is_ascii_lowercase());
        let id = self.descend(Self::compound_type)?;
        // A mere substitution does not become another.
        let is_known = id < first_new_node || (is_abbreviation && !matches!(self.nodes[id], Node::Template { .. }));
        Some(if is_known { id } else { self.remember(id) })
    }

    fn compound_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        if matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x']) {
            return self.function_type(qualifiers);
        }
        let node = match self.peek() {
            _ if qualifiers.is_const || qualifiers.is_volatile || qualifiers.is_restrict => {
                Node::Qualified { inner: self.type_()?, qualifiers }
            }
            _ if self.eat("P") => Node::Pointer(self.type_()?),
            _ if self.eat("R") => Node::Reference(self.type_()?, Reference::Lvalue),
            _ if self.eat("O") => Node::Reference(self.type_()?, Reference::Rvalue),
            _ if self.eat("M") => Node::MemberPointer { class: self.type_()?, member: self.type_()? },
            _ if self.eat("A") => Node::Array { size: self.dimension()?, element: self.type_()? },
            _ if self.eat("Dp") => Node::Expansion(self.type_()?),
            // These say whether the name is a struct, a union or an enum.
            _ if self.eat("Ts") || self.eat("Tu") || self.eat("Te") => return self.plain_name(),
            [b'T', _] => return self.parameter_as_type(),
            [b'D', b't' | b'T'] => return self.decltype(),
            [b'C' | b'G' | b'u' | b'D', _] | [b'U', b'0'..=b'9'] => return self.unusual_type(),
            [b'N' | b'Z' | b'S' | b'W' | b'U' | b'L' | b'0'..=b'9', _] => return self.plain_name(),
            _ => return None,
        };
        Some(self.add(node))
    }

    fn unusual_type(&mut self) -> Option<Id> {
        let (form, parts) = if self.eat("C") {
            ("$ complex", vec![self.type_()?])
        } else if self.eat("G") {
            ("$ imaginary", vec![self.type_()?])
        } else if self.eat("Dk") {
            ("$ auto", vec![self.plain_name()?])
        } else if self.eat("DK") {
            ("$ decltype(auto)", vec![self.plain_name()?])
        } else if self.eat("Dv") {
            self.eat("_");
            let size = self.dimension()?;
            ("$ __vector($)", vec![self.type_()?, size])
        } else if self.eat("u") {
            ("$", vec![self.simple_name()?])
        } else {
            self.expect("U")?;
            let qualifier = self.simple_name()?;
            ("$ $", vec![self.type_()?, qualifier])
        };
        Some(self.format(form, &parts))
    }

    fn sized_number_type(&mut self) -> Option<Id> {
        if self.eat("DF16b") {
            return Some(self.text("std::bfloat16_t"));
        }
        let (form, bits) = match self.take(2)? {
            "DB" => ("_BitInt($)", self.dimension()?),
            "DU" => ("unsigned _BitInt($)", self.dimension()?),
            _ => {
                let bits = self.digits();
                (if self.take(1)? == "x" { "_Float$x" } else { "_Float$" }, self.text(bits))
            }
        };
        Some(self.format(form, &[bits]))
    }

    /// A number, an expression or nothing, and then `_`.
    fn dimension(&mut self) -> Option<Id> {
        let size = if self.is_at_digit() || self.is_at("_") {
            let digits = self.digits();
            self.text(digits)
        } else {
            self.expression()?
        };
        self.expect("_")?;
        Some(size)
    }

    pub fn qualifiers(&mut self) -> Qualifiers {
        let is_restrict = self.eat("r");
        let is_volatile = self.eat("V");
        let is_const = self.eat("K");
        Qualifiers { is_const, is_volatile, is_restrict, ..Qualifiers::default() }
    }

    fn function_type(&mut self, mut qualifiers: Qualifiers) -> Option<Id> {
        qualifiers.is_noexcept = self.eat("Do");
        if self.eat("DO") {
            self.until("E", Self::expression)?;
        } else if self.eat("Dw") {
            self.until("E", Self::type_)?;
        }
        // These mark a function that is safe in transactions, and one that is `extern "C"`.
        self.eat("Dx");
        self.expect("F")?;
        self.eat("Y");
        let result = self.type_()?;
        let parameters = self.parameters()?;
        if self.eat("R") {
            qualifiers.reference = Some(Reference::Lvalue);
        } else if self.eat("O") {
            qualifiers.reference = Some(Reference::Rvalue);
        }
        self.expect("E")?;
        Some(self.add(Node::FunctionType { result, parameters, qualifiers }))
    }

    /// The types of a function's parameters. A lone `void` stands for none.
    pub fn parameters(&mut self) -> Option<Vec<Id>> {
        let mut parameters = Vec::new();
        if self.eat("v") {
            return Some(parameters);
        }
        while !matches!(self.peek(), [0 | b'E' | b'.' | b'Q', _] | [b'R' | b'O', b'E']) {
            parameters.push(self.type_()?);
        }
        Some(parameters)
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.take(2)?;
        let expression = self.expression()?;
        self.expect("E")?;
        Some(self.format("decltype ($)", &[expression]))
    }

    fn parameter_as_type(&mut self) -> Option<Id> {
        let parameter = self.template_parameter()?;
        if self.is_in_conversion || !self.is_at("I") {
            return Some(parameter);
        }
        self.remember(parameter);
        self.with_any_arguments(parameter)
    }

    pub fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        // Only constraints and generic lambdas state a level, and no argument is looked up for either.
        if self.eat("L") {
            self.index(10)?;
        }
        let index = self.index(10)?;
        Some(self.add(Node::Parameter(index)))
    }

    /// An identifier, with its template arguments if it has any.
    pub fn simple_name(&mut self) -> Option<Id> {
        let name = self.source_name()?;
        self.with_any_arguments(name)
    }

    pub fn with_any_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.is_at("I") {
            return Some(name);
        }
        let arguments = self.template_arguments()?;
        Some(self.add(Node::Template { name, arguments }))
    }

    pub fn template_arguments(&mut self) -> Option<Vec<Id>> {
        self.expect("I")?;
        let was_in_conversion = std::mem::take(&mut self.is_in_conversion);
        let mut arguments = Vec::new();
        while !self.eat("E") {
            arguments.push(self.template_argument()?);
            self.skip_requires_clause()?;
        }
        self.is_in_conversion = was_in_conversion;
        Some(arguments)
    }

    pub fn template_argument(&mut self) -> Option<Id> {
        if self.is_at_parameter_declaration() {
            self.skip_parameter_declaration()?;
        }
        if self.eat("X") {
            let expression = self.expression()?;
            self.expect("E")?;
            Some(expression)
        } else if self.eat("J") || self.eat("I") {
            let arguments = self.descend(|parser| parser.until("E", Self::template_argument))?;
            Some(self.add(Node::Pack(arguments)))
        } else if self.is_at("L") {
            self.expression()
        } else {
            self.type_()
        }
    }

    pub fn is_at_parameter_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// Steps over what a template says of one of its parameters, such as the concept that it must satisfy.
    pub fn skip_parameter_declaration(&mut self) -> Option<()> {
        match self.take(2)? {
            "Ty" => {}
            "Tk" => _ = self.plain_name()?,
            "Tn" => _ = self.type_()?,
            "Tp" => self.descend(Self::skip_parameter_declaration)?,
            "Tt" => {
                while !self.eat("E") {
                    self.descend(Self::skip_parameter_declaration)?;
                    self.skip_requires_clause()?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub fn skip_requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }
}

/// The built-in type whose code begins with these bytes, and the length of that code.
fn builtin(code: [u8; 2]) -> Option<(&'static str, usize)> {
    let name = match code {
        [b'v', _] => "void",
        [b'w', _] => "wchar_t",
        [b'b', _] => "bool",
        [b'c', _] => "char",
        [b'a', _] => "signed char",
        [b'h', _] => "unsigned char",
        [b's', _] => "short",
        [b't', _] => "unsigned short",
        [b'i', _] => "int",
        [b'j', _] => "unsigned int",
        [b'l', _] => "long",
        [b'm', _] => "unsigned long",
        [b'x', _] => "long long",
        [b'y', _] => "unsigned long long",
        [b'n', _] => "__int128",
        [b'o', _] => "unsigned __int128",
        [b'f', _] => "float",
        [b'd', _] => "double",
        [b'e', _] => "long double",
        [b'g', _] => "__float128",
        [b'z', _] => "...",
        [b'D', b'd'] => "decimal64",
        [b'D', b'e'] => "decimal128",
        [b'D', b'f'] => "decimal32",
        [b'D', b'h'] => "half",
        [b'D', b'i'] => "char32_t",
        [b'D', b's'] => "char16_t",
        [b'D', b'u'] => "char8_t",
        [b'D', b'a'] => "auto",
        [b'D', b'c'] => "decltype(auto)",
        [b'D', b'n'] => "std::nullptr_t",
        _ => return None,
    };
    Some((name, if code[0] == b'D' { 2 } else { 1 }))
}
