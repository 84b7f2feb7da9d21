//! What the text after `/` finds, by the same rules as the page's search.

use regex::{Regex, RegexBuilder};

use crate::analysis::plain_name::without_arguments;

/// With `None` it finds nothing.
pub(super) struct Search(Option<Regex>);

impl Search {
    /// The text is a regex, unless one of `names` has it as it stands, or it is none yet, as with half a bracket.
    /// Case counts only if it has a capital.
    pub fn among<'a>(mut names: impl Iterator<Item = &'a str>, text: &str) -> Self {
        let letters = text.char_indices().filter(|&(at, _)| !text[..at].ends_with('\\'));
        let has_capital = letters.into_iter().any(|(_, letter)| letter.is_uppercase());
        let build = |pattern: &str| Self(RegexBuilder::new(pattern).case_insensitive(!has_capital).build().ok());
        let literal = build(&regex::escape(text));
        let regex = build(text);
        if regex.0.is_none() || names.any(|name| literal.finds(name)) { literal } else { regex }
    }

    /// It looks at the whole name, and at the one that a narrow pane shows.
    pub fn finds(&self, name: &str) -> bool {
        let Some(regex) = &self.0 else { return false };
        regex.is_match(name) || (name.contains(['<', '(']) && regex.is_match(&without_arguments(name)))
    }
}
