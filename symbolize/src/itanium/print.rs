//! Spells out a parsed symbol, much as `c++filt` does, but without return types and constraints.

use super::tree::{Id, Node, Qualifiers, Reference, final_arguments, innermost};

/// How deeply nodes may lie inside one another, which bounds the stack that printing takes.
const MAX_DEPTH: usize = 512;
/// Shared nodes that print as nothing could otherwise take exponential time.
const MAX_STEPS: usize = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    #[default]
    Name,
    /// With the parameters of the function, and of those that it is declared in.
    Signature,
}

pub(crate) struct Text {
    pub text: String,
    /// Whether there was more than the limit allowed.
    pub is_cut: bool,
}

/// What a node means where it is used.
#[derive(Clone, Copy, Default)]
struct Context<'c> {
    detail: Detail,
    /// The arguments that template parameters stand for here, and the context of those arguments themselves.
    template: Option<(&'c [Id], &'c Context<'c>)>,
    /// Which element of each pack is meant, within an expansion.
    pack_index: Option<usize>,
}

impl Context<'_> {
    fn without_signatures(self) -> Self {
        Self { detail: Detail::Name, ..self }
    }
}

struct Printer<'n> {
    nodes: &'n [Node<'n>],
    out: Text,
    max_len: usize,
    depth: usize,
    steps: usize,
}

pub(super) fn print(nodes: &[Node], root: Id, detail: Detail, max_len: usize) -> Option<Text> {
    let out = Text { text: String::new(), is_cut: false };
    let mut printer = Printer { nodes, out, max_len, depth: 0, steps: 0 };
    let outcome = printer.whole(root, Context { detail, ..Context::default() });
    (outcome.is_some() || printer.out.is_cut).then_some(printer.out)
}

/// Each method gives `None` once a limit is reached.
impl<'n> Printer<'n> {
    fn write(&mut self, text: &str) -> Option<()> {
        let fitting = text.floor_char_boundary(self.max_len - self.out.text.len());
        self.out.text.push_str(&text[..fitting]);
        self.out.is_cut = fitting < text.len();
        (!self.out.is_cut).then_some(())
    }

    fn descend<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == MAX_DEPTH || self.steps == MAX_STEPS {
            return None;
        }
        self.steps += 1;
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Follows a template's parameter to its argument, if it has one here.
    fn resolve<'c>(&self, mut id: Id, mut context: Context<'c>) -> (&'n Node<'n>, Id, Context<'c>) {
        while let Node::Parameter(index) = self.nodes[id]
            && let Some((arguments, outer)) = context.template
            && let Some(&argument) = arguments.get(index)
        {
            id = match (&self.nodes[argument], context.pack_index) {
                (Node::Pack(elements), Some(index)) => elements.get(index).copied().unwrap_or(argument),
                _ => argument,
            };
            context = outer.without_signatures();
        }
        (&self.nodes[id], id, context)
    }

    fn whole(&mut self, id: Id, context: Context) -> Option<()> {
        self.left(id, context)?;
        self.right(id, context)
    }

    /// Prints all of a name, or the part of a type that stands before a variable's name: `void (*` of `void (*)(int)`.
    fn left(&mut self, id: Id, context: Context) -> Option<()> {
        let (node, _, context) = self.resolve(id, context);
        self.descend(|printer| printer.left_of(node, context))
    }

    fn left_of(&mut self, node: &Node, context: Context) -> Option<()> {
        match *node {
            Node::Text(text) => self.write(text),
            Node::Number(number) => self.write(&number.to_string()),
            Node::Sequence(ref parts) => parts.iter().try_for_each(|&part| self.whole(part, context)),
            Node::List(ref items) | Node::Pack(ref items) => self.list(items, context),
            Node::Nested { scope, name } => {
                self.whole(scope, context)?;
                self.write("::")?;
                self.whole(name, context)
            }
            Node::Template { name, ref arguments } => self.template(name, arguments, context),
            Node::Tagged { name, tag } => {
                self.whole(name, context)?;
                self.write(&format!("[abi:{tag}]"))
            }
            Node::Constructor { class } => self.whole(innermost(self.nodes, class), context),
            Node::Destructor { class } => {
                self.write("~")?;
                self.whole(innermost(self.nodes, class), context)
            }
            Node::Conversion { target } => {
                self.write("operator ")?;
                self.whole(target, context.without_signatures())
            }
            Node::Lambda { ref parameters, number } => {
                self.write("{lambda")?;
                // Template parameters here are the lambda's own `auto`s, which have no arguments.
                self.parameters(parameters, Context::default())?;
                self.write(&format!("#{number}}}"))
            }
            Node::Module => Some(()),
            Node::Function { name, ref parameters, qualifiers } => self.function(name, parameters, qualifiers, context),
            Node::Qualified { inner, qualifiers } => {
                self.left(inner, context)?;
                match *self.resolve(inner, context).0 {
                    Node::Reference(..) | Node::FunctionType { .. } => Some(()),
                    Node::Qualified { qualifiers: given, .. } if given.is_const => {
                        self.qualifiers(Qualifiers { is_const: false, ..qualifiers })
                    }
                    _ => self.qualifiers(qualifiers),
                }
            }
            Node::Pointer(target) => {
                self.open_declarator(target, context)?;
                self.write("*")
            }
            Node::Reference(target, kind) => {
                let (target, kind, context) = self.collapse(target, kind, context)?;
                self.open_declarator(target, context)?;
                self.write(if kind == Reference::Lvalue { "&" } else { "&&" })
            }
            Node::MemberPointer { class, member } => {
                if !self.open_declarator(member, context)? {
                    self.write(" ")?;
                }
                self.whole(class, context)?;
                self.write("::*")
            }
            Node::FunctionType { result, .. } => {
                self.left(result, context)?;
                self.write(" ")
            }
            Node::Array { element, .. } => self.left(element, context),
            Node::Parameter(index) => self.write(&format!("auto:{}", index + 1)),
            Node::Expansion(pattern) => self.expansion(pattern, context),
        }
    }

    /// Prints the part of a type that stands after a variable's name.
    fn right(&mut self, id: Id, context: Context) -> Option<()> {
        let (node, _, context) = self.resolve(id, context);
        self.descend(|printer| match *node {
            Node::Qualified { inner, .. } => printer.right(inner, context),
            Node::Pointer(target) | Node::MemberPointer { member: target, .. } => {
                printer.close_declarator(target, context)
            }
            Node::Reference(target, kind) => {
                let (target, _, context) = printer.collapse(target, kind, context)?;
                printer.close_declarator(target, context)
            }
            Node::FunctionType { result, ref parameters, qualifiers } => {
                printer.parameters(parameters, context)?;
                printer.qualifiers(qualifiers)?;
                printer.right(result, context)
            }
            Node::Array { element, size } => {
                printer.write(if printer.out.text.ends_with(']') { "[" } else { " [" })?;
                printer.whole(size, context)?;
                printer.write("]")?;
                printer.right(element, context)
            }
            _ => Some(()),
        })
    }

    /// A reference to a reference is one reference, and an rvalue one only if both are.
    fn collapse<'c>(&mut self, target: Id, kind: Reference, at: Context<'c>) -> Option<(Id, Reference, Context<'c>)> {
        match self.resolve(target, at) {
            (&Node::Reference(inner, inner_kind), _, context) => {
                let kind = if kind == Reference::Lvalue { kind } else { inner_kind };
                self.descend(|printer| printer.collapse(inner, kind, context))
            }
            (&Node::Qualified { inner, .. }, _, context)
                if matches!(self.resolve(inner, context).0, Node::Reference(..)) =>
            {
                self.descend(|printer| printer.collapse(inner, kind, context))
            }
            (_, target, context) => Some((target, kind, context)),
        }
    }

    /// Whether a pointer to this needs parentheses, as one to a function or an array does.
    fn needs_parentheses(&mut self, target: Id, context: Context) -> Option<bool> {
        match self.resolve(target, context) {
            (Node::FunctionType { .. } | Node::Array { .. }, ..) => Some(true),
            (&Node::Qualified { inner, .. }, _, context) => {
                self.descend(|printer| printer.needs_parentheses(inner, context))
            }
            _ => Some(false),
        }
    }

    /// Returns whether it opened a parenthesis.
    fn open_declarator(&mut self, target: Id, context: Context) -> Option<bool> {
        self.left(target, context)?;
        let opens = self.needs_parentheses(target, context)?;
        if opens {
            self.write(if self.out.text.ends_with(' ') { "(" } else { " (" })?;
        }
        Some(opens)
    }

    fn close_declarator(&mut self, target: Id, context: Context) -> Option<()> {
        if self.needs_parentheses(target, context)? {
            self.write(")")?;
        }
        self.right(target, context)
    }

    fn function(&mut self, name: Id, parameters: &[Id], qualifiers: Qualifiers, context: Context) -> Option<()> {
        self.whole(name, context)?;
        if context.detail == Detail::Name {
            return Some(());
        }
        let template = final_arguments(self.nodes, name).map(|arguments| (arguments, &context));
        self.parameters(parameters, Context { template, ..Context::default() })?;
        self.qualifiers(qualifiers)
    }

    fn template(&mut self, name: Id, arguments: &[Id], context: Context) -> Option<()> {
        if matches!(self.nodes[innermost(self.nodes, name)], Node::Conversion { .. }) {
            // The operator's type refers to the arguments that follow it.
            self.whole(name, Context { template: Some((arguments, &context)), ..context })?;
        } else {
            self.whole(name, context)?;
        }
        self.write(if self.out.text.ends_with('<') { " <" } else { "<" })?;
        self.list(arguments, context.without_signatures())?;
        self.write(if self.out.text.ends_with('>') { " >" } else { ">" })
    }

    fn parameters(&mut self, parameters: &[Id], context: Context) -> Option<()> {
        self.write("(")?;
        self.list(parameters, context.without_signatures())?;
        self.write(")")
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Option<()> {
        let words = [
            (qualifiers.is_const, " const"),
            (qualifiers.is_volatile, " volatile"),
            (qualifiers.is_restrict, " restrict"),
            (qualifiers.reference == Some(Reference::Lvalue), " &"),
            (qualifiers.reference == Some(Reference::Rvalue), " &&"),
            (qualifiers.is_noexcept, " noexcept"),
        ];
        for (applies, word) in words {
            if applies {
                self.write(word)?;
            }
        }
        Some(())
    }

    fn list(&mut self, items: &[Id], context: Context) -> Option<()> {
        self.with_commas(items.iter().map(|&item| (item, context)))
    }

    /// An empty pack prints as nothing, and gets no comma.
    fn with_commas<'c>(&mut self, items: impl Iterator<Item = (Id, Context<'c>)>) -> Option<()> {
        let start = self.out.text.len();
        for (item, context) in items {
            let before_comma = self.out.text.len();
            if before_comma > start {
                self.write(", ")?;
            }
            let before_item = self.out.text.len();
            self.whole(item, context)?;
            if self.out.text.len() == before_item {
                self.out.text.truncate(before_comma);
            }
        }
        Some(())
    }

    fn expansion(&mut self, pattern: Id, context: Context) -> Option<()> {
        match self.pack_len(pattern, Context { pack_index: None, ..context }) {
            Some(len) => self.with_commas((0..len).map(|at| (pattern, Context { pack_index: Some(at), ..context }))),
            None => {
                self.whole(pattern, context)?;
                self.write("...")
            }
        }
    }

    /// The length of the first pack that a pattern refers to.
    fn pack_len(&mut self, pattern: Id, context: Context) -> Option<usize> {
        let children = match self.nodes[pattern] {
            Node::Parameter(_) => {
                let (Node::Pack(elements), ..) = self.resolve(pattern, context) else { return None };
                return Some(elements.len());
            }
            Node::Sequence(ref items) | Node::List(ref items) | Node::Pack(ref items) => items.clone(),
            Node::Template { name: first, arguments: ref rest }
            | Node::FunctionType { result: first, parameters: ref rest, .. } => [&[first], &rest[..]].concat(),
            Node::Nested { scope: first, name: second }
            | Node::MemberPointer { class: first, member: second }
            | Node::Array { element: first, size: second } => vec![first, second],
            Node::Qualified { inner, .. } | Node::Pointer(inner) | Node::Reference(inner, _) => vec![inner],
            _ => return None,
        };
        // Each child takes a step, so that wide nodes count for what they cost.
        self.steps = MAX_STEPS.min(self.steps + children.len());
        self.descend(|printer| children.into_iter().find_map(|child| printer.pack_len(child, context)))
    }
}
