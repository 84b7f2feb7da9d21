//! Shell-style patterns for the names of threads and events.

use glob::Pattern;

use super::error::{Error, ErrorKind, Result};

/// The kernel keeps this many bytes of a thread's name.
const KEPT_BYTES: usize = 15;

/// A pattern of `*`, `?`, `[a-z]` and `[!a-z]`, which must match a whole name.
#[derive(Clone, Debug)]
pub(crate) struct Glob {
    whole: Pattern,
    /// The starts of the pattern that come before its first `*`, for names that the kernel has cut.
    starts: Vec<Pattern>,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self> {
        // In a path `**` crosses folders, and may stand only between slashes. In a name it means what `*` does.
        let mut characters: Vec<_> = text.chars().collect();
        characters.dedup_by(|next, previous| *next == '*' && *previous == '*');
        let whole = Pattern::new(&String::from_iter(&characters)).map_err(|fault| {
            let message = format!("the pattern `{text}` is malformed at character {}: {}", fault.pos + 1, fault.msg);
            Error::new(ErrorKind::InvalidInput, message)
                .with_cure("patterns take *, ? and [a-z]; to match one of those as it is, write [*], [?] or [[]")
        })?;

        /// Enough for 15 classes such as `[a-zA-Z0-9]`.
        const LONGEST_START: usize = 256;
        let start_len = characters.iter().take(LONGEST_START).take_while(|&&character| character != '*').count();
        // A start that ends inside a class is no pattern.
        let starts = (1..=start_len).filter_map(|len| Pattern::new(&String::from_iter(&characters[..len])).ok());
        Ok(Self { whole, starts: starts.collect() })
    }

    /// For a name that is never cut, such as an event's.
    pub fn matches_whole(&self, name: &str) -> bool {
        self.whole.matches(name)
    }

    /// A name as long as the kernel keeps also matches a pattern that spells it out and goes on.
    pub fn matches(&self, name: &str) -> bool {
        // The cut may have fallen inside a character.
        let kept = name.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(name);
        let may_be_cut = kept.len() <= KEPT_BYTES && name.len() >= KEPT_BYTES;
        self.whole.matches(name) || (may_be_cut && self.starts.iter().any(|start| start.matches(kept)))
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
            ("a**b", "a/xb", true),
            ("kworker*", "kworker/0:1", true),
            ("net:[0-3]", "net:2", true),
            ("net:[!0-3]", "net:2", false),
            ("?[*]", "é*", true),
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
    fn many_stars_take_no_long_search() {
        let pattern = Glob::new(&("*a".repeat(30) + "b")).unwrap();
        assert!(!pattern.matches(&"a".repeat(200)));
    }

    #[test]
    fn a_malformed_pattern_is_refused_with_its_position() {
        assert!(Glob::new("net:[0-").unwrap_err().to_string().contains("character 5"));
    }
}
