//! The parts of a parsed symbol. A node refers only to earlier ones, and may be shared by several later ones.

/// A node's place in the list of all nodes.
pub(super) type Id = usize;

pub(super) enum Node<'a> {
    Text(&'a str),
    Number(usize),
    /// Parts that are printed one after another.
    Sequence(Vec<Id>),
    /// Parts that are printed with commas between them.
    List(Vec<Id>),

    /// `scope::name`
    Nested {
        scope: Id,
        name: Id,
    },
    /// `name<arguments>`
    Template {
        name: Id,
        arguments: Vec<Id>,
    },
    /// `name[abi:tag]`
    Tagged {
        name: Id,
        tag: &'a str,
    },
    Constructor {
        class: Id,
    },
    Destructor {
        class: Id,
    },
    /// `operator target`
    Conversion {
        target: Id,
    },
    Lambda {
        parameters: Vec<Id>,
        number: usize,
    },
    /// The C++20 module that a name belongs to. It is not printed, but takes up a number among the substitutions.
    Module,
    Function {
        name: Id,
        parameters: Vec<Id>,
        qualifiers: Qualifiers,
    },

    Qualified {
        inner: Id,
        qualifiers: Qualifiers,
    },
    Pointer(Id),
    Reference(Id, Reference),
    MemberPointer {
        class: Id,
        member: Id,
    },
    FunctionType {
        result: Id,
        parameters: Vec<Id>,
        qualifiers: Qualifiers,
    },
    Array {
        element: Id,
        size: Id,
    },
    /// A template's parameter, by its index. Which template is meant depends on where the node is used.
    Parameter(usize),
    /// The arguments that one variadic parameter stands for.
    Pack(Vec<Id>),
    /// `pattern...`
    Expansion(Id),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reference {
    Lvalue,
    Rvalue,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Qualifiers {
    pub is_const: bool,
    pub is_volatile: bool,
    pub is_restrict: bool,
    /// Only a function has these two.
    pub reference: Option<Reference>,
    pub is_noexcept: bool,
}

/// The last part of a name, without its scopes, template arguments and tags.
pub(super) fn innermost(nodes: &[Node], mut id: Id) -> Id {
    while let Node::Nested { name, .. } | Node::Template { name, .. } | Node::Tagged { name, .. } = nodes[id] {
        id = name;
    }
    id
}

/// The template arguments that a name ends in.
pub(super) fn final_arguments<'n>(nodes: &'n [Node], mut id: Id) -> Option<&'n [Id]> {
    loop {
        match &nodes[id] {
            Node::Nested { name, .. } => id = *name,
            Node::Template { arguments, .. } => return Some(arguments),
            _ => return None,
        }
    }
}
