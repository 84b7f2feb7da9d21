//! Lays out and prints tables, and shortens long names to fit them.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use crate::analysis::ranking::FunctionWeight;
use crate::base::text::{self, percent, printable};
use crate::format::file::buffered;
use crate::{Error, Result, Unit};

pub(super) fn print(text: &str) -> Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}

/// Writes to stdout. It is no error if the reader leaves early, as `head` does.
pub(super) fn stream(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match buffered(io::stdout().lock(), fill) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write to stdout", &cause)),
        _ => Ok(()),
    }
}

/// The columns and rows of the terminal, if `stream` is one.
pub(super) fn terminal_size(stream: &impl IsTerminal) -> Option<(usize, usize)> {
    let size = stream.is_terminal().then(ratatui::crossterm::terminal::size)?;
    let (columns, rows) = size.ok().filter(|&(columns, rows)| columns > 0 && rows > 0).unwrap_or((80, 24));
    Some((columns.into(), rows.into()))
}

/// A weight in its unit, such as `1.25 s` or `12,345`.
pub(super) fn amount(weight: u64, unit: Unit) -> String {
    if unit == Unit::Nanoseconds { text::time_weight(weight) } else { text::count(weight) }
}

/// Lines of right-aligned figures, each followed by a name. The first row is the heading.
/// `fit` makes each name printable, and short enough for `width` if there is one.
pub(super) fn columns(
    rows: &[(Vec<String>, impl AsRef<str>)],
    width: Option<usize>,
    fit: fn(&str, usize) -> Cow<'_, str>,
) -> String {
    let count = rows.first().map_or(0, |row| row.0.len());
    let widest = |column: usize| rows.iter().map(|row| row.0[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..count).map(widest).collect();
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(widths.iter().sum::<usize>() + 2 * count).max(16));
    let mut table = String::new();
    for (figures, name) in rows {
        for (figure, width) in figures.iter().zip(&widths) {
            let _ = write!(table, "{figure:>width$}  ");
        }
        table += &fit(name.as_ref(), room);
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}

/// A line for each function, with its own and total weight as shares of `whole` and in `unit`.
pub(super) fn functions(rows: &[FunctionWeight], whole: u64, unit: Unit, width: Option<usize>) -> String {
    let has_waits = rows.iter().any(|row| row.off_cpu > 0);
    let mut heading = ["self", "", "total", ""].map(String::from).to_vec();
    heading.extend(has_waits.then(|| "off CPU".into()));
    let share = |weight| format!("{:.1}%", percent(weight, whole));
    let lines = rows.iter().map(|row| {
        let mut figures = vec![share(row.own), amount(row.own, unit), share(row.total), amount(row.total, unit)];
        figures.extend(has_waits.then(|| amount(row.off_cpu, unit)));
        (figures, row.name)
    });
    columns(&[(heading, "function")].into_iter().chain(lines).collect::<Vec<_>>(), width, shorten)
}

/// Makes a name printable and at most `width` characters long. Arguments go first, then the leading parts of
/// the path, and only then the end of the function's own name.
pub(super) fn shorten(name: &str, width: usize) -> Cow<'_, str> {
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
    // A closure's name says nothing without that of its function.
    while let Some((part, rest)) = tail.split_once("::").filter(|(_, rest)| !rest.starts_with('{')) {
        (tail, length) = (rest, length - part.chars().count() - 2);
        if length < width {
            return format!("…{tail}").into();
        }
    }
    clip(tail, width).into_owned().into()
}

/// Makes a text printable, and cuts off what goes beyond `width` characters.
pub(super) fn clip(text: &str, width: usize) -> Cow<'_, str> {
    let text = printable(text);
    if text.chars().count() <= width {
        return text;
    }
    text.chars().take(width.saturating_sub(1)).chain((width > 0).then_some('…')).collect::<String>().into()
}

/// Drops generic arguments and parameter lists, and turns `<Type as Trait>::method` into `Type::method`.
fn without_arguments(name: &str) -> String {
    let (mut plain, mut rest) = (String::new(), name);
    // The depth inside brackets that are being dropped, and where each open `<Type …` began in `plain`.
    let (mut dropping, mut types) = (0usize, Vec::new());
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        if dropping > 0 {
            match c {
                '-' if rest.starts_with("->") => length = 2,
                '<' | '(' => dropping += 1,
                '>' | ')' => dropping -= 1,
                _ => {}
            }
        } else if plain.ends_with("operator") && "<>-(".contains(c) {
            let operators = ["()", "<=>", "<<=", ">>=", "<<", ">>", "->"];
            length = operators.iter().find(|operator| rest.starts_with(**operator)).map_or(1, |found| found.len());
            plain += &rest[..length];
        } else if let Some(after) = rest.strip_prefix("(anonymous namespace)::") {
            length = rest.len() - after.len();
        } else if c == '<' && (plain.is_empty() || rest.starts_with("<impl ")) {
            length = if rest.starts_with("<impl ") { "<impl ".len() } else { 1 };
            types.push(plain.len());
        } else if c == '<' || (c == '(' && !plain.is_empty() && !plain.ends_with([' ', '.', '&'])) {
            plain.truncate(plain.strip_suffix("::").unwrap_or(&plain).len());
            dropping = 1;
        } else if rest.starts_with(" as ") && types.pop().is_some() {
            dropping = 1;
        } else if let Some(&start) = types.last().filter(|_| rest.starts_with(" for ")) {
            plain.truncate(plain.floor_char_boundary(start));
            length = " for ".len();
        } else if c != '>' || types.pop().is_none() {
            plain.push(c);
        }
        rest = &rest[length..];
    }
    plain.truncate(plain.strip_suffix(" const").unwrap_or(&plain).len());
    plain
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
        let parts = ["<", ">", "(", ")", "::", " as ", " for ", "<impl ", "operator", "é", "ab", "->", "{"];
        let mut dice = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let name: String = (0..dice.usize(..16)).map(|_| parts[dice.usize(..parts.len())]).collect();
            let width = dice.usize(..20);
            assert!(shorten(&name, width).chars().count() <= width, "{name} in {width}");
        }
    }
}
