//! The rules for expressions. Most are in constraints and return types, which are read only to get past them.

use super::operators::operator;
use super::parser::{Dialect, Parser};
use super::tree::{Id, Node};

impl Parser<'_> {
    pub fn expression(&mut self) -> Option<Id> {
        // This stands for a leading `::`.
        self.eat("gs");
        self.descend(|parser| match parser.peek() {
            [b'L', _] => parser.literal(),
            [b'T', _] => {
                let parameter = parser.template_parameter()?;
                parser.with_any_arguments(parameter)
            }
            [b'f', _] => parser.function_parameter_or_fold(),
            [b'r', b'q' | b'Q'] => parser.requires_expression(),
            [b's', b'r'] => parser.dependent_name(),
            [b'0'..=b'9', _] | [b'o' | b'd', b'n'] => parser.unresolved_name(),
            [b'u', _] => {
                parser.expect("u")?;
                let parts = [parser.source_name()?, parser.list("E", Self::template_argument)?];
                Some(parser.format("$($)", &parts))
            }
            _ => parser.operation(),
        })
    }

    fn list(&mut self, end: &str, rule: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let items = self.until(end, rule)?;
        Some(self.add(Node::List(items)))
    }

    fn operation(&mut self) -> Option<Id> {
        let (form, parts) = match self.take(2)? {
            "cl" | "cp" => ("$($)", vec![self.expression()?, self.list("E", Self::expression)?]),
            "cv" => {
                let target = self.type_()?;
                let source = if self.eat("_") { self.list("E", Self::expression)? } else { self.expression()? };
                ("($)($)", vec![target, source])
            }
            "tl" => ("${$}", vec![self.type_()?, self.list("E", Self::expression)?]),
            "il" => ("{$}", vec![self.list("E", Self::expression)?]),
            "di" => (".$ = $", vec![self.source_name()?, self.expression()?]),
            "dx" => ("[$] = $", vec![self.expression()?, self.expression()?]),
            "dX" => ("[$ ... $] = $", vec![self.expression()?, self.expression()?, self.expression()?]),
            "qu" => ("($) ? ($) : ($)", vec![self.expression()?, self.expression()?, self.expression()?]),
            "ix" => ("$[$]", vec![self.expression()?, self.expression()?]),
            "dt" => ("$.$", vec![self.expression()?, self.expression()?]),
            "pt" => ("$->$", vec![self.expression()?, self.expression()?]),
            "dc" => ("dynamic_cast<$>($)", vec![self.type_()?, self.expression()?]),
            "sc" => ("static_cast<$>($)", vec![self.type_()?, self.expression()?]),
            "cc" => ("const_cast<$>($)", vec![self.type_()?, self.expression()?]),
            "rc" => ("reinterpret_cast<$>($)", vec![self.type_()?, self.expression()?]),
            "st" => ("sizeof ($)", vec![self.type_()?]),
            "sz" => ("sizeof ($)", vec![self.expression()?]),
            "at" => ("alignof ($)", vec![self.type_()?]),
            "az" => ("alignof ($)", vec![self.expression()?]),
            "ti" => ("typeid ($)", vec![self.type_()?]),
            "te" => ("typeid ($)", vec![self.expression()?]),
            "nx" => ("noexcept ($)", vec![self.expression()?]),
            "sZ" => ("sizeof...($)", vec![self.expression()?]),
            "sP" => ("sizeof...($)", vec![self.list("E", Self::template_argument)?]),
            "tw" => ("throw $", vec![self.expression()?]),
            "tr" => ("throw", Vec::new()),
            "nw" | "na" => ("new $", vec![self.allocated_type()?]),
            "so" | "mc" => {
                // A part of an object, or a converted pointer to a member. Offsets follow.
                let parts = vec![self.type_()?, self.expression()?];
                self.take_while(|c| c != 'E');
                self.expect("E")?;
                ("($)($)", parts)
            }
            "sp" => {
                let pattern = self.expression()?;
                return Some(self.add(Node::Expansion(pattern)));
            }
            code => {
                let (spelling, operands) = operator(code)?;
                let spelling = self.text(spelling);
                // This marks `++` and `--` as prefixes.
                self.eat("_");
                match operands {
                    1 if code == "ad" => ("$$", vec![spelling, self.expression()?]),
                    1 => ("$($)", vec![spelling, self.expression()?]),
                    _ => ("($)$($)", vec![self.expression()?, spelling, self.expression()?]),
                }
            }
        };
        Some(self.format(form, &parts))
    }

    /// Reads what follows `new`, and returns the type.
    fn allocated_type(&mut self) -> Option<Id> {
        self.until("_", Self::expression)?;
        let allocated = self.type_()?;
        if self.is_at("il") {
            self.expression()?;
        } else {
            self.eat("pi");
            self.until("E", Self::expression)?;
        }
        Some(allocated)
    }

    fn literal(&mut self) -> Option<Id> {
        self.expect("L")?;
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding()?
        } else if self.eat("b0") {
            self.text("false")
        } else if self.eat("b1") {
            self.text("true")
        } else if self.eat("Dn") {
            self.eat("0");
            self.text("nullptr")
        } else {
            let type_ = if self.eat("i") { None } else { Some(self.type_()?) };
            let sign = if self.eat("n") { "-" } else { "" };
            let value = self.take_while(|c| c != 'E');
            let sign = self.text(sign);
            let value = self.text(value);
            match type_ {
                Some(type_) => self.format("($)$$", &[type_, sign, value]),
                None => self.format("$$", &[sign, value]),
            }
        };
        self.expect("E")?;
        Some(literal)
    }

    fn function_parameter_or_fold(&mut self) -> Option<Id> {
        let code = self.take(2)?;
        if code == "fp" && self.eat("T") {
            return Some(self.text("this"));
        }
        if code == "fp" || (code == "fL" && self.is_at_digit()) {
            if code == "fL" {
                self.digits();
                self.expect("p")?;
            }
            self.qualifiers();
            let number = self.ordinal()?;
            return Some(self.format("{parm#$}", &[number]));
        }
        let (spelling, _) = operator(self.take(2)?)?;
        let spelling = self.text(spelling);
        let (form, parts) = match code {
            "fl" => ("(... $ $)", vec![spelling, self.expression()?]),
            "fr" => ("($ $ ...)", vec![self.expression()?, spelling]),
            "fL" | "fR" => ("($ $ ... $ $)", vec![self.expression()?, spelling, spelling, self.expression()?]),
            _ => return None,
        };
        Some(self.format(form, &parts))
    }

    fn requires_expression(&mut self) -> Option<Id> {
        if self.take(2)? == "rQ" {
            self.until("_", Self::type_)?;
        }
        while !self.eat("E") {
            match self.take(1)? {
                "X" => {
                    self.expression()?;
                    // These are `noexcept`, and the concept that the result must satisfy.
                    self.eat("N");
                    if self.eat("R") {
                        self.plain_name()?;
                    }
                }
                "T" => _ = self.type_()?,
                "Q" => _ = self.expression()?,
                _ => return None,
            }
        }
        Some(self.text("requires {...}"))
    }

    /// A member of something that depends on a template's parameters, as in `A<T>::b`.
    fn dependent_name(&mut self) -> Option<Id> {
        self.expect("sr")?;
        // gcc writes the scope as a type. clang lists its parts, and those do not become substitutions.
        let is_clang = self.dialect == Dialect::Clang;
        let first_part = match self.peek() {
            [b'0'..=b'9', _] if is_clang => Some(self.simple_name()?),
            [b'N', b'T' | b'D' | b'S'] if is_clang && !self.is_at("NSt") => {
                self.expect("N")?;
                Some(self.type_()?)
            }
            _ => None,
        };
        let scope = match first_part {
            Some(first) => {
                let parts = self.until("E", Self::simple_name)?;
                parts.into_iter().fold(first, |scope, name| self.add(Node::Nested { scope, name }))
            }
            None => self.type_()?,
        };
        let name = self.unresolved_name()?;
        Some(self.add(Node::Nested { scope, name }))
    }

    fn unresolved_name(&mut self) -> Option<Id> {
        if self.is_at_digit() {
            return self.simple_name();
        }
        if self.eat("dn") {
            let class = if self.is_at_digit() { self.simple_name()? } else { self.type_()? };
            return Some(self.format("~$", &[class]));
        }
        self.eat("on");
        let name = self.operator_name()?;
        self.with_any_arguments(name)
    }
}
