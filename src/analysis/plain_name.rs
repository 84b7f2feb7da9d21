//! Reduces a Rust or C++ name to its path.

/// The C++ operators of several characters that could be taken for brackets, each before any that it begins with.
const BRACKET_OPERATORS: [&str; 7] = ["()", "<=>", "<<=", ">>=", "<<", ">>", "->"];

/// Drops generic arguments and parameter lists, and turns `<Type as Trait>::method` into `Type::method`.
pub(crate) fn without_arguments(name: &str) -> String {
    let mut plain = String::new();
    // Where each `<Type …` or `<impl …` that is still open began in `plain`.
    let mut open_types = Vec::new();
    let mut rest = name;
    while let Some(next) = rest.chars().next() {
        let after_next = &rest[next.len_utf8()..];
        if plain.ends_with("operator") && "<>-(".contains(next) {
            let operator = BRACKET_OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
            let operator = operator.unwrap_or(&rest[..1]);
            plain += operator;
            rest = &rest[operator.len()..];
        } else if let Some(after) = rest.strip_prefix("(anonymous namespace)::") {
            rest = after;
        } else if let Some(after) = rest.strip_prefix("<impl ") {
            open_types.push(plain.len());
            rest = after;
        } else if next == '<' && plain.is_empty() {
            open_types.push(0);
            rest = after_next;
        } else if next == '<' || (next == '(' && ends_in_name(&plain)) {
            remove_suffix(&mut plain, "::");
            rest = after_closing_bracket(after_next);
        } else if rest.starts_with(" as ") && !open_types.is_empty() {
            open_types.pop();
            rest = after_closing_bracket(after_next);
        } else if let Some(after) = rest.strip_prefix(" for ")
            && let Some(&start) = open_types.last()
        {
            // What came before is the trait's name.
            plain.truncate(plain.floor_char_boundary(start));
            rest = after;
        } else if next == '>' && !open_types.is_empty() {
            open_types.pop();
            rest = after_next;
        } else {
            plain.push(next);
            rest = after_next;
        }
    }
    remove_suffix(&mut plain, " const");
    plain
}

/// Whether a `(` after this text would open a list of parameters.
fn ends_in_name(text: &str) -> bool {
    !text.is_empty() && !text.ends_with([' ', '.', '&'])
}

fn remove_suffix(text: &mut String, suffix: &str) {
    if text.ends_with(suffix) {
        text.truncate(text.len() - suffix.len());
    }
}

/// What follows the bracket that closes one which was opened just before `text`.
fn after_closing_bracket(text: &str) -> &str {
    let mut depth = 1;
    for (at, next) in text.char_indices() {
        match next {
            '<' | '(' => depth += 1,
            // The arrow before a return type is no bracket.
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            return &text[at + 1..];
        }
    }
    ""
}
