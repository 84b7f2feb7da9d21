//! Shortens long names and texts to fit a column.

use std::borrow::Cow;

use crate::base::text::printable;

/// The C++ operators of several characters that could be taken for brackets, each before any that it begins with.
const BRACKET_OPERATORS: [&str; 7] = ["()", "<=>", "<<=", ">>=", "<<", ">>", "->"];

/// Makes a name printable and at most `width` characters long. Arguments go first, then the leading parts of
/// the path, and only then the end of the function's own name.
pub(crate) fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    let name = printable(name);
    if name.chars().count() <= width {
        return name;
    }
    let plain = without_arguments(&name);
    let plain = if plain.is_empty() { &*name } else { &plain };
    let mut length = plain.chars().count();
    if length <= width {
        return plain.to_owned().into();
    }
    let mut tail = plain;
    while let Some((first, rest)) = tail.split_once("::") {
        // A closure's name says nothing without that of its function.
        if rest.starts_with('{') {
            break;
        }
        tail = rest;
        length -= first.chars().count() + "::".len();
        if length < width {
            return format!("…{tail}").into();
        }
    }
    clip(tail, width).into_owned().into()
}

/// Makes a text printable, and cuts off what goes beyond `width` characters.
pub(crate) fn clip(text: &str, width: usize) -> Cow<'_, str> {
    let text = printable(text);
    if text.chars().count() <= width {
        return text;
    }
    if width == 0 {
        return "".into();
    }
    let mut clipped: String = text.chars().take(width - 1).collect();
    clipped.push('…');
    clipped.into()
}

/// Drops generic arguments and parameter lists, and turns `<Type as Trait>::method` into `Type::method`.
fn without_arguments(name: &str) -> String {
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

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn shortening_keeps_the_function_readable() {
        for (name, width, expected) in [
            ("alloc::vec::Vec<T,A>::push", 26, "alloc::vec::Vec<T,A>::push"),
            ("alloc::vec::Vec<T,A>::push", 25, "alloc::vec::Vec::push"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", 30, "alloc::vec::Vec::drop"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", 12, "…Vec::drop"),
            ("core::ptr::drop_in_place::<Box<dyn Fn(u8) -> u8>>", 30, "core::ptr::drop_in_place"),
            ("core::iter::range::<impl core::iter::Iterator for Range<A>>::next", 40, "core::iter::range::Range::next"),
            ("bank::replay::execute::{{closure}}", 22, "…execute::{{closure}}"),
            ("std::map<int, std::less<int>>::operator<<(int const&) const", 30, "std::map::operator<<"),
            ("(anonymous namespace)::Pool::operator()(void*)", 30, "Pool::operator()"),
            ("a_very_long_plain_name", 8, "a_very_…"),
            ("esc\x1b[2J", 20, "esc?[2J"),
        ] {
            assert_eq!(shorten(name, width), expected);
        }
    }

    #[test]
    fn any_name_fits_any_width() {
        let pieces = ["<", ">", "(", ")", "::", " as ", " for ", "<impl ", "operator", "é", "ab", "->", "{"];
        let mut dice = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let name: String = (0..dice.usize(..16)).map(|_| pieces[dice.usize(..pieces.len())]).collect();
            let width = dice.usize(..20);
            assert!(shorten(&name, width).chars().count() <= width, "{name} in {width}");
        }
    }
}
