//! Splits what perf takes after `-e` into events, their terms and their modifiers. It looks no name up.

/// Every letter that perf has a modifier for. They tell `cycles:u` from a tracepoint.
const MODIFIERS: &str = "ukhpPGHSDIWebR";

/// One event, as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventText {
    /// All of it, without the modifiers of its group.
    pub spelling: String,
    /// The name of an event or a PMU, or `GROUP:NAME` for a tracepoint.
    pub name: String,
    /// What stood between the slashes.
    pub terms: Vec<Term>,
    /// Its own modifiers, and those of its group.
    pub modifiers: String,
}

/// `KEY` or `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// What comes before the `=`.
    pub key: String,
    /// What comes after it, without quotes.
    pub value: Option<String>,
}

/// Why a text is no list of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyntaxError {
    /// There is nothing where an event should be.
    MissingName,
    /// This brace, slash or quote has no partner.
    Unpaired(char),
    /// A group stands within an event or another group.
    MisplacedGroup,
}

impl EventText {
    /// Parses a list such as `cycles:u,{cpu/event=0x3c,umask=1/,faults}:k`. A group gives its members.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, SyntaxError> {
        let mut events = Vec::new();
        for item in split_at_commas(text)? {
            let Some(group) = item.strip_prefix('{') else {
                events.push(Self::parse(item, "")?);
                continue;
            };
            let (members, modifiers) = group.rsplit_once('}').ok_or(SyntaxError::Unpaired('{'))?;
            for member in split_at_commas(members)? {
                events.push(Self::parse(member, modifiers.trim_start_matches(':'))?);
            }
        }
        Ok(events)
    }

    fn parse(spelling: &str, group_modifiers: &str) -> Result<Self, SyntaxError> {
        let (head, terms, last_modifiers) = match spelling.split_once('/') {
            Some((head, rest)) => {
                let (terms, modifiers) = rest.rsplit_once('/').ok_or(SyntaxError::Unpaired('/'))?;
                (head, Term::parse_list(terms)?, modifiers.trim_start_matches(':'))
            }
            None => (spelling, Vec::new(), ""),
        };
        if head.contains(['{', '}']) {
            return Err(SyntaxError::MisplacedGroup);
        }
        let (name, modifiers) = match head.rsplit_once(':') {
            Some((name, last)) if name.contains(':') || last.chars().all(|letter| MODIFIERS.contains(letter)) => {
                (name, last)
            }
            _ => (head, ""),
        };
        if name.is_empty() {
            return Err(SyntaxError::MissingName);
        }
        let modifiers = [modifiers, last_modifiers, group_modifiers].concat();
        Ok(Self { spelling: spelling.into(), name: name.into(), terms, modifiers })
    }
}

impl Term {
    /// Parses a list such as `event=0x3c,inv`, which is also what a PMU's `events` folder holds.
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, SyntaxError> {
        let parse = |term: &str| match term.split_once('=') {
            Some((key, value)) => Self { key: key.trim().into(), value: Some(value.trim().trim_matches('\'').into()) },
            None => Self { key: term.into(), value: None },
        };
        Ok(split_at_commas(text)?.into_iter().filter(|term| !term.is_empty()).map(parse).collect())
    }

    /// Its value, which is decimal, or hexadecimal after `0x`. A term without one means 1.
    pub fn number(&self) -> Option<u64> {
        let Some(value) = &self.value else { return Some(1) };
        match value.strip_prefix("0x").or(value.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => value.parse().ok(),
        }
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.value {
            Some(value) => write!(out, "{}={value}", self.key),
            None => out.write_str(&self.key),
        }
    }
}

/// Splits at the commas that are not within braces, slashes or quotes.
fn split_at_commas(text: &str) -> Result<Vec<&str>, SyntaxError> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut unclosed = Vec::new();
    for (at, character) in text.char_indices() {
        match (unclosed.last(), character) {
            (Some('\''), '\'') | (Some('/'), '/') | (Some('{'), '}') => {
                unclosed.pop();
            }
            (Some('\''), _) => {}
            (None, '{') | (_, '\'' | '/') => unclosed.push(character),
            (Some(_), '{') => return Err(SyntaxError::MisplacedGroup),
            (None, '}') => return Err(SyntaxError::Unpaired('}')),
            (None, ',') => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    if let Some(&opener) = unclosed.last() {
        return Err(SyntaxError::Unpaired(opener));
    }
    parts.push(text[start..].trim());
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An event's spelling, name, terms and modifiers.
    const EVENTS: [[&str; 4]; 8] = [
        ["cycles", "cycles", "", ""],
        ["cycles:upp", "cycles", "", "upp"],
        ["sched:sched_switch", "sched:sched_switch", "", ""],
        ["sched:sched_wak*:k", "sched:sched_wak*", "", "k"],
        ["sched:sched_switch/period=2/", "sched:sched_switch", "period=2", ""],
        ["cpu/event=0x3c, inv/u", "cpu", "event=0x3c inv", "u"],
        ["cpu/r1a8,name='a,b/{c}:d'/:k", "cpu", "r1a8 name=a,b/{c}:d", "k"],
        ["intel_pt//", "intel_pt", "", ""],
    ];

    #[test]
    fn any_list_of_events_and_groups_gives_its_events_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut items = Vec::new();
            let mut expected = Vec::new();
            for _ in 0..random.usize(1..5) {
                let is_group = random.bool();
                let mut members = Vec::new();
                for _ in 0..random.usize(1..4) {
                    let [spelling, name, terms, modifiers] = random.choice(EVENTS).unwrap();
                    members.push(spelling);
                    let modifiers = format!("{modifiers}{}", if is_group { "H" } else { "" });
                    expected.push([spelling.into(), name.into(), terms.into(), modifiers]);
                }
                items.push(if is_group { format!("{{{}}}:H", members.join(",")) } else { members.join(", ") });
            }
            let parts = |event: EventText| {
                let terms: Vec<_> = event.terms.iter().map(Term::to_string).collect();
                [event.spelling, event.name, terms.join(" "), event.modifiers]
            };
            let parsed = EventText::parse_list(&items.join(",")).unwrap();
            assert_eq!(parsed.into_iter().map(parts).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_malformed_list_says_what_is_wrong() {
        for (text, error) in [
            ("", SyntaxError::MissingName),
            ("a,,b", SyntaxError::MissingName),
            ("{}", SyntaxError::MissingName),
            ("cpu/event=1", SyntaxError::Unpaired('/')),
            ("{a,b", SyntaxError::Unpaired('{')),
            ("a}", SyntaxError::Unpaired('}')),
            ("{a,{b}}", SyntaxError::MisplacedGroup),
        ] {
            assert_eq!(EventText::parse_list(text), Err(error), "{text}");
        }
    }
}
