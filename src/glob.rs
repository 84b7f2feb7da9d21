//! Shell-style patterns for thread names.

use crate::{Error, ErrorKind, Result};

/// A pattern of `*`, `?`, `[a-z]`, `[!a-z]` and `\`-escapes, which must match a whole name.
#[derive(Clone, Debug)]
pub(crate) struct Glob {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Anything,
    /// One character that is in one of the ranges, or with `negated` in none.
    One {
        ranges: Vec<(char, char)>,
        negated: bool,
    },
}

impl Part {
    fn is_one(&self, letter: char) -> bool {
        match self {
            Self::Anything => false,
            Self::One { ranges, negated } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&letter)) != *negated
            }
        }
    }
}

impl Glob {
    pub fn new(text: &str) -> Result<Self> {
        let malformed = |at: usize, why: &str| {
            Error::new(
                ErrorKind::InvalidInput,
                format!("the pattern `{text}` is malformed at character {}: {why}", at + 1),
            )
            .with_cure("patterns take *, ? and [a-z]; put \\ before one of those to match it as it is")
        };
        let chars: Vec<_> = text.chars().collect();
        let (mut parts, mut at) = (Vec::new(), 0);
        while let Some(&first) = chars.get(at) {
            let (start, mut ranges, mut negated) = (at, Vec::new(), first == '?');
            at += 1;
            match first {
                '*' | '?' => {}
                '\\' => {
                    let &escaped = chars.get(at).ok_or_else(|| malformed(start, "nothing follows the \\"))?;
                    ranges.push((escaped, escaped));
                    at += 1;
                }
                '[' => {
                    negated = matches!(chars.get(at), Some('!' | '^'));
                    at += usize::from(negated);
                    while ranges.is_empty() || chars.get(at) != Some(&']') {
                        let (low, high, length) = match chars[at..] {
                            [low, '-', high, ..] if high != ']' => (low, high, 3),
                            [only, ..] => (only, only, 1),
                            [] => return Err(malformed(start, "the [ is never closed")),
                        };
                        if low > high {
                            return Err(malformed(at, "the range runs backwards"));
                        }
                        ranges.push((low, high));
                        at += length;
                    }
                    at += 1;
                }
                _ => ranges.push((first, first)),
            }
            parts.push(if first == '*' { Part::Anything } else { Part::One { ranges, negated } });
        }
        Ok(Self { parts })
    }

    /// The kernel keeps 15 bytes of a thread's name, so one that long also matches a pattern that spells it out
    /// and goes on.
    pub fn matches(&self, name: &str) -> bool {
        const KEPT_BYTES: usize = 15;
        // The cut may have fallen inside a character.
        let start = name.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(name);
        let may_be_cut = start.len() <= KEPT_BYTES && name.len() >= KEPT_BYTES;
        self.matches_whole(name) || (may_be_cut && self.begins_with(start))
    }

    fn begins_with(&self, start: &str) -> bool {
        let mut parts = self.parts.iter();
        start.chars().all(|letter| parts.next().is_some_and(|part| part.is_one(letter)))
    }

    fn matches_whole(&self, name: &str) -> bool {
        let name: Vec<_> = name.chars().collect();
        // Only the latest `*` ever has to take more, so there is no exponential search.
        let (mut part, mut at, mut latest_star) = (0, 0, None);
        while let Some(c) = name.get(at) {
            match self.parts.get(part) {
                Some(Part::Anything) => (latest_star, part) = (Some((part, at)), part + 1),
                Some(one) if one.is_one(*c) => (part, at) = (part + 1, at + 1),
                _ => match latest_star {
                    Some((star, taken)) => (part, at) = (star, taken + 1),
                    None => return false,
                },
            }
        }
        self.parts[part..].iter().all(|part| matches!(part, Part::Anything))
    }
}

#[cfg(test)]
mod tests {
    use super::Glob;

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, name, expected) in [
            ("verify:*", "verify:10", true),
            ("verify", "verify:0", false),
            ("*a*b", "xaxxbxb", true),
            ("*a*b", "xaxxbx", false),
            ("net:[0-3]", "net:2", true),
            ("net:[!0-3]", "net:2", false),
            ("?\\*", "é*", true),
            ("[]]", "]", true),
            ("*", "", true),
            ("tokio-runtime-worker", "tokio-runtime-w", true),
            ("tokio-runtime-worker-*", "tokio-runtime-w", true),
            ("tokio-runtime-worker", "tokio-runtime-", false),
            ("vérification-éclair", "vérification-\u{fffd}", true),
            ("*worker", "tokio-runtime-x", false),
        ] {
            assert_eq!(Glob::new(pattern).unwrap().matches(name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn a_malformed_pattern_is_refused_with_its_position() {
        assert!(Glob::new("net:[0-").unwrap_err().to_string().contains("character 5"));
    }
}
