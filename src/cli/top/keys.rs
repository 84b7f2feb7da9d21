//! Turns the bytes from a terminal into keys.
//!
//! crossterm's reader blocks on half a sequence and spins once the terminal has hung up, so it is not used.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key {
    Char(char),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    NextPane,
    PreviousPane,
    Enter,
    Escape,
    Backspace,
    ClearLine,
    Redraw,
}

/// A terminal sends each sequence in one piece, so an escape with nothing after it is the key of that name.
pub(super) fn parse(bytes: &[u8]) -> Vec<Key> {
    let text = String::from_utf8_lossy(bytes);
    let (mut rest, mut keys) = (text.chars().peekable(), Vec::new());
    while let Some(c) = rest.next() {
        keys.push(match c {
            '\x1b' if rest.next_if(|c| matches!(c, '[' | 'O')).is_some() => {
                let numbers: String = std::iter::from_fn(|| rest.next_if(|c| (' '..='?').contains(c))).collect();
                match (numbers.split(';').next().unwrap_or_default(), rest.next()) {
                    (_, Some('A')) => Key::Up,
                    (_, Some('B')) => Key::Down,
                    (_, Some('C')) => Key::NextPane,
                    (_, Some('D' | 'Z')) => Key::PreviousPane,
                    (_, Some('H')) | ("1" | "7", Some('~')) => Key::Home,
                    (_, Some('F')) | ("4" | "8", Some('~')) => Key::End,
                    ("5", Some('~')) => Key::PageUp,
                    ("6", Some('~')) => Key::PageDown,
                    _ => continue,
                }
            }
            '\x1b' => Key::Escape,
            '\t' => Key::NextPane,
            '\r' | '\n' => Key::Enter,
            '\x7f' | '\x08' => Key::Backspace,
            '\x15' | '\x17' => Key::ClearLine,
            '\x0c' => Key::Redraw,
            c if c.is_control() || c == char::REPLACEMENT_CHARACTER => continue,
            c => Key::Char(c),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::Key::*;
    use super::parse;

    #[test]
    fn sequences_become_keys_and_unknown_ones_nothing() {
        assert_eq!(
            parse("é\x1b[A\x1bOB\x1b[6;5~\x1b[Z\x1b".as_bytes()),
            [Char('é'), Up, Down, PageDown, PreviousPane, Escape]
        );
        assert_eq!(parse(b"\x1b[15~\x1bOP\x00\xff\x1b[1;"), []);
    }
}
