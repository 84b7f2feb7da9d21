//! Turns the bytes from a terminal into keys.
//!
//! crossterm's reader blocks on half a sequence and spins once the terminal has hung up, so it is not used.

use std::iter::Peekable;
use std::str::Chars;

const ESCAPE: char = '\x1b';
const DELETE: char = '\x7f';
const CTRL_H: char = '\x08';
const CTRL_L: char = '\x0c';
const CTRL_U: char = '\x15';
const CTRL_W: char = '\x17';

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
    let mut rest = text.chars().peekable();
    let mut keys = Vec::new();
    while let Some(first) = rest.next() {
        let begins_sequence = first == ESCAPE && rest.next_if(|c| matches!(c, '[' | 'O')).is_some();
        let key = if begins_sequence { key_of_sequence(&mut rest) } else { key_of_character(first) };
        keys.extend(key);
    }
    keys
}

/// Reads the rest of an escape sequence: its parameters, and the character that ends it.
fn key_of_sequence(rest: &mut Peekable<Chars>) -> Option<Key> {
    let mut parameters = String::new();
    while let Some(next) = rest.next_if(|c| (' '..='?').contains(c)) {
        parameters.push(next);
    }
    // Any further parameters are modifiers, such as Shift.
    let number = parameters.split(';').next().unwrap_or_default();
    match (number, rest.next()?) {
        (_, 'A') => Some(Key::Up),
        (_, 'B') => Some(Key::Down),
        (_, 'C') => Some(Key::NextPane),
        (_, 'D' | 'Z') => Some(Key::PreviousPane),
        (_, 'H') | ("1" | "7", '~') => Some(Key::Home),
        (_, 'F') | ("4" | "8", '~') => Some(Key::End),
        ("5", '~') => Some(Key::PageUp),
        ("6", '~') => Some(Key::PageDown),
        _ => None,
    }
}

fn key_of_character(character: char) -> Option<Key> {
    match character {
        ESCAPE => Some(Key::Escape),
        '\t' => Some(Key::NextPane),
        '\r' | '\n' => Some(Key::Enter),
        DELETE | CTRL_H => Some(Key::Backspace),
        CTRL_U | CTRL_W => Some(Key::ClearLine),
        CTRL_L => Some(Key::Redraw),
        char::REPLACEMENT_CHARACTER => None,
        _ if character.is_control() => None,
        _ => Some(Key::Char(character)),
    }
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
