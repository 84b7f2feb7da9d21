//! Regular expressions for frames, and the traces that they match.

#[cfg(feature = "regex")]
use crate::base::{Error, ErrorKind, Result};
use crate::profile::tables::{SpanId, StackId, Table, Tables};
use crate::profile::{BORROWED, Ending, STATES, TRUNCATED, Trace, UNCERTAIN};

#[cfg(feature = "regex")]
#[derive(Clone, Debug)]
pub(crate) struct Pattern(regex::Regex);

#[cfg(feature = "regex")]
impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        regex::Regex::new(text).map(Self).map_err(|error| {
            // The crate draws the pattern, indented by four, with carets under the fault, and then names the fault.
            let drawing = error.to_string();
            let why = drawing.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let place = match drawing.lines().nth(2).and_then(|carets| carets.find('^')?.checked_sub(3)) {
                Some(at) => format!(" at character {at}"),
                None => String::new(),
            };
            Error::new(ErrorKind::InvalidInput, format!("the regex `{text}` is malformed{place}: {why}"))
                .with_cure("put \\ before any of ( ) [ ] { } * + ? to match it as it is")
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    pub fn text(&self) -> &str {
        self.0.as_str()
    }
}

/// Without the feature, no pattern can be made.
#[cfg(not(feature = "regex"))]
#[derive(Clone, Debug)]
pub(crate) enum Pattern {}

#[cfg(not(feature = "regex"))]
impl Pattern {
    pub fn matches(&self, _name: &str) -> bool {
        match *self {}
    }
}

/// Tells in constant time whether a trace has a frame or a marker that one of some patterns matches.
pub(crate) struct FrameMatches {
    stacks: Table<StackId, bool>,
    spans: Table<SpanId, bool>,
    markers: Vec<&'static str>,
}

impl FrameMatches {
    pub fn new(tables: &Tables, patterns: &[Pattern]) -> Self {
        let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        let functions = tables.functions.map(|name| matches(name));
        let locations = tables.locations.map(|location| location.frames.iter().any(|frame| functions[frame.function]));
        let mut stacks = Table::from(vec![false]);
        for node in tables.stacks.rows().skip(1) {
            stacks.push(stacks[node.caller] || locations[node.location]);
        }
        let states = STATES.iter().filter_map(|state| state.marker()).chain(Ending::ALL.map(Ending::marker));
        Self {
            stacks,
            spans: spans_within(tables, |name| matches(&format!("[span:{name}]"))),
            markers: states.chain([TRUNCATED, BORROWED, UNCERTAIN]).filter(|marker| matches(marker)).collect(),
        }
    }

    pub fn trace(&self, trace: &Trace) -> bool {
        let mut markers = trace.leaf_markers().chain(trace.cut.is_some().then_some(TRUNCATED));
        self.stacks[trace.stack] || self.spans[trace.span] || markers.any(|marker| self.markers.contains(&marker))
    }
}

/// For each span, whether it or one around it has a wanted name.
pub(super) fn spans_within(tables: &Tables, is_wanted: impl Fn(&str) -> bool) -> Table<SpanId, bool> {
    let mut within = Table::from(vec![false]);
    for span in tables.spans.rows().skip(1) {
        within.push(within[span.parent] || is_wanted(&span.name));
    }
    within
}
