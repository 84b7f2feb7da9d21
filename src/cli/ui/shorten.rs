//! Shortens long names and texts to fit a column.

use std::borrow::Cow;

use crate::analysis::plain_name::without_arguments;
use crate::base::text::printable;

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
